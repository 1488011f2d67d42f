"""Verifying nnet3 discriminative examples from disk, in two steps.

`reread` lists the chunks of each archive. `compare` then checks that the files hold the chunks that
were made, that no frame is forgotten, and that a sample has the gradient of its whole lattices.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Int64s
from egsmith.errors import DataError, located
from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE
from egsmith.experiment.files import Experiment
from egsmith.experiment.speakers import find_sorted
from egsmith.io.blocks import RecordBlock, joined, read_blocks
from egsmith.io.streams import take
from egsmith.io.text import encode_text
from egsmith.lattice.options import CriterionOptions
from egsmith.process import keep_freed_memory
from egsmith.products.chain.chunk_list import CHUNK, MADE, covered_frames, load_chunks, positions
from egsmith.products.discriminative.inputs import posterior_options
from egsmith.products.discriminative.nnet3.account import Account
from egsmith.products.discriminative.nnet3.chunk import Making
from egsmith.products.discriminative.nnet3.sample import Gradients, check_sample
from egsmith.products.discriminative.options import NNET3_FILES as FILES
from egsmith.products.discriminative.options import DiscriminativeInputs, SilenceOptions
from egsmith.progress import tracked
from egsmith.randomness import derive_key, permute
from egsmith.recipe.provenance.recording import retract
from egsmith.recipe.receipts import read_receipts
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.shards.skips import read_skips
from egsmith.shards.stored import load_arrays, load_document, save_arrays, save_document
from egsmith.steps import diagnostics

MOST_SAMPLED = 300
"""Utterances whose gradient is compared."""
FAILURE = f"{FILES.name}: verification failed"

_MOST_SAMPLED_FRAMES = 200_000
_BLOCK_BYTES = 1 << 22

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Verification:
    examples: int
    """Read back from the archives."""
    subsets: dict[str, int]
    """The examples in each diagnostic set."""
    gradients: Gradients


def reread(seed: int, job: int) -> None:
    retract(FILES.name)
    keep_freed_memory()
    catalog = Catalog(FILES.work)
    sampled = _sampled(catalog, seed)
    found, kept = [np.zeros(0, CHUNK)], []
    with located(FAILURE):
        for file in tracked(read_receipts([FILES.archives_receipt(job)]), "archives"):
            for block, chunks in _read(Path(file.path), catalog):
                found.append(chunks)
                kept.append(take(block, np.flatnonzero(np.isin(chunks["utterance"], sampled))))
    sample = RecordBlock.concatenate(kept)
    save_arrays(FILES.found(job), chunks=np.concatenate(found), **vars(sample))


def _sampled(catalog: Catalog, seed: int) -> Int64s:
    """Some of the utterances that are in the archives: at least one, however long it is."""
    is_trained = Holdout.load(FILES.holdout).training_examples() > 0
    uncut = [encode_text(skip.utterance) for skip in read_skips(FILES.later_skips)]
    trained = np.flatnonzero(is_trained & ~np.isin(catalog.utterances["key"], uncut))
    draws = np.arange(min(MOST_SAMPLED, len(trained)))
    drawn = trained[permute(derive_key(seed, "gradient sample"), len(trained), draws)]
    fitting = np.searchsorted(np.cumsum(catalog.frames[drawn]), _MOST_SAMPLED_FRAMES, "right")
    return np.sort(drawn[: max(1, int(fitting))])


def _read(path: Path, catalog: Catalog) -> Iterator[tuple[RecordBlock, NDArray[Any]]]:
    """Blocks of records, with a CHUNK for each that has its place and its checksum."""
    names = np.ascontiguousarray(catalog.utterances["key"])
    for block in joined(read_blocks(f"ark:{path}", NNET3_DISCRIMINATIVE_EXAMPLE), _BLOCK_BYTES):
        keys, chunks = block.keys(), np.zeros(len(block), CHUNK)
        parts = [encode_text(key).rpartition(b"-") for key in keys]
        chunks["utterance"] = find_sorted(names, np.array([part[0] for part in parts], np.bytes_))
        chunks["start"] = [int(part[2][:9]) if part[2].isdigit() else -1 for part in parts]
        for odd in np.flatnonzero((chunks["utterance"] < 0) | (chunks["start"] < 0))[:1]:
            raise DataError(f"{path}: example {keys[odd]}: is of no utterance that was selected")
        chunks["checksum"] = block.checksums()
        yield block, chunks


def compare(
    inputs: DiscriminativeInputs,
    making: Making,
    criterion: CriterionOptions,
    silence: SilenceOptions,
    subset_size: int,
    jobs: int,
) -> None:
    retract(FILES.name)
    catalog, holdout = Catalog(FILES.work), Holdout.load(FILES.holdout)
    made = load_chunks(FILES.chunks.of_all(jobs))
    made = made[made["outcome"] == MADE]
    paths = FILES.found.of_all(jobs)
    found = load_chunks(paths)
    options = posterior_options(Experiment(inputs), criterion, silence)
    with located(FAILURE):
        expected = made[~np.isin(made["utterance"], holdout.validation)]
        _check_chunks(catalog, found, expected)
        for chunk in expected[~np.isin(positions(expected), positions(found))][:1]:
            raise DataError(
                f"the archives have {len(found)} of {len(expected)} chunks, and lack "
                f"{_key(catalog, chunk)}"
            )
        _check_frames(covered_frames(expected, catalog.frames))
        subsets = _check_subsets(catalog, holdout, made, subset_size)
        blocks = (RecordBlock(each["data"], each["bounds"]) for each in map(load_arrays, paths))
        records = {key: data for block in blocks for key, data in block.items()}
        sampled = _sampled(catalog, making.placing.seed)
        gradients = check_sample(catalog, sampled, records, making, options)
    _log.info("verified %d examples, and the gradient of %d utterances", len(found), len(sampled))
    result = Verification(examples=len(found), subsets=subsets, gradients=gradients)
    save_document(FILES.verification, result)


def _check_chunks(
    catalog: Catalog, found: NDArray[Any], expected: NDArray[Any], *, with_bytes: bool = True
) -> None:
    """Each chunk that was found must be one of those expected, once. Both are in order."""
    places, known = positions(found), positions(expected)
    for chunk in found[1:][np.diff(places) == 0][:1]:
        raise DataError(f"the chunk {_key(catalog, chunk)} appears twice")
    for chunk in found[~np.isin(places, known)][:1]:
        raise DataError(f"the chunk {_key(catalog, chunk)} does not belong there")
    is_changed = found["checksum"] != expected["checksum"][np.searchsorted(known, places)]
    for chunk in found[is_changed & with_bytes][:1]:
        raise DataError(f"the chunk {_key(catalog, chunk)} is not as it was made")


def _check_frames(covered: int) -> None:
    account = load_document(FILES.account, Account)
    frames = account.frames
    if covered + frames.held_out + frames.lost + frames.skipped != account.corpus_frames:
        raise DataError(
            f"the corpus has {account.corpus_frames} frames, but {covered} are in the archives, "
            f"{frames.held_out} held out and {frames.lost + frames.skipped} lost"
        )


def _check_subsets(
    catalog: Catalog, holdout: Holdout, made: NDArray[Any], wanted: int
) -> dict[str, int]:
    """Gives the number of examples in each diagnostic set."""
    sizes = {}
    sets = (holdout.validation, holdout.train_subset)
    for name, utterances in zip(diagnostics.SETS, sets, strict=False):
        path = Path(FILES.name, f"{name}.{FILES.stem}")
        found = np.concatenate([made[:0], *(chunks for _, chunks in _read(path, catalog))])
        expected = made[np.isin(made["utterance"], utterances)]
        # With online CMVN, the training subset has other features there than in the archives.
        is_remade = catalog.plan.pipeline.needs_histories and utterances is holdout.train_subset
        with located(str(path)):
            in_order = found[np.argsort(positions(found))]
            _check_chunks(catalog, in_order, expected, with_bytes=not is_remade)
            if len(found) != (size := min(wanted, len(expected))):
                raise DataError(f"has {len(found)} examples, not {size}")
        sizes[path.name] = size
    return sizes


def _key(catalog: Catalog, chunk: np.void) -> str:
    return f"{catalog.key(chunk['utterance'])}-{chunk['start']}"
