"""Verifying nnet3 discriminative examples from disk, in two steps.

`reread` lists the chunks of each archive. `compare` then checks that the files hold the chunks that
were made, that no frame is forgotten, and that a sample has the gradient of its whole lattices.
"""

import logging
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Int64s
from egsmith.errors import located
from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE
from egsmith.experiment.files import Experiment
from egsmith.io.blocks import RecordBlock, read_blocks
from egsmith.io.streams import take
from egsmith.io.text import encode_text
from egsmith.lattice.options import CriterionOptions
from egsmith.process import keep_freed_memory
from egsmith.products.chain.chunk_check import ChunkChecker, locate
from egsmith.products.chain.chunk_list import CHUNK, MADE, load_chunks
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
    sampled = set(map(catalog.key, _sampled(catalog, seed)))
    found, kept = [np.zeros(0, CHUNK)], []
    with located(FAILURE):
        for file in tracked(read_receipts([FILES.archives_receipt(job)]), "archives"):
            chunks, sample = _read(Path(file.path), catalog, sampled)
            found.append(chunks)
            kept += sample
    save_arrays(
        FILES.found(job), chunks=np.concatenate(found), **vars(RecordBlock.concatenate(kept))
    )


def _sampled(catalog: Catalog, seed: int) -> Int64s:
    """Some of the utterances that are in the archives: at least one, however long it is."""
    is_trained = Holdout.load(FILES.holdout).training_examples() > 0
    uncut = [encode_text(skip.utterance) for skip in read_skips(FILES.later_skips)]
    trained = np.flatnonzero(is_trained & ~np.isin(catalog.utterances["key"], uncut))
    draws = np.arange(min(MOST_SAMPLED, len(trained)))
    drawn = trained[permute(derive_key(seed, "gradient sample"), len(trained), draws)]
    fitting = np.searchsorted(np.cumsum(catalog.frames[drawn]), _MOST_SAMPLED_FRAMES, "right")
    return np.sort(drawn[: max(1, int(fitting))])


def _read(
    path: Path, catalog: Catalog, sampled: Container[str] = ()
) -> tuple[NDArray[Any], list[RecordBlock]]:
    """A CHUNK with its place and checksum for each record, and the records of some utterances."""
    keys, checksums, kept = [], [], []
    for block in read_blocks(f"ark:{path}", NNET3_DISCRIMINATIVE_EXAMPLE):
        keys += (own := block.keys())
        checksums += block.checksums()
        if chosen := [n for n, key in enumerate(own) if key.rpartition("-")[0] in sampled]:
            kept.append(take(block, np.array(chosen)))
    chunks, names = np.zeros(len(keys), CHUNK), np.ascontiguousarray(catalog.utterances["key"])
    with located(str(path)):
        chunks["utterance"], chunks["start"] = locate(names, keys)
    chunks["checksum"] = checksums
    return chunks, kept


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
    planned = load_chunks(FILES.chunks.of_all(jobs))
    checker, account = ChunkChecker(catalog, planned), load_document(FILES.account, Account)
    paths = FILES.found.of_all(jobs)
    found = load_chunks(paths)
    options = posterior_options(Experiment(inputs), criterion, silence)
    with located(FAILURE):
        is_training = ~np.isin(planned["utterance"], holdout.validation)
        checker.check_archives(found, is_training)
        checker.check_bytes(found)
        in_archives = planned[is_training & (planned["outcome"] == MADE)]
        checker.check_frames(in_archives, account.frames, account.corpus_frames)
        subsets = _check_subsets(catalog, holdout, planned, subset_size)
        blocks = (RecordBlock(each["data"], each["bounds"]) for each in map(load_arrays, paths))
        records = {key: data for block in blocks for key, data in block.items()}
        sampled = _sampled(catalog, making.placing.seed)
        gradients = check_sample(catalog, sampled, records, making, options)
    _log.info("verified %d examples, and the gradient of %d utterances", len(found), len(sampled))
    result = Verification(examples=len(found), subsets=subsets, gradients=gradients)
    save_document(FILES.verification, result)


def _check_subsets(
    catalog: Catalog, holdout: Holdout, planned: NDArray[Any], wanted: int
) -> dict[str, int]:
    """Gives the number of examples in each diagnostic set."""
    sizes, checker = {}, ChunkChecker(catalog, planned)
    sets = (holdout.validation, holdout.train_subset)
    for name, utterances in zip(diagnostics.SETS, sets, strict=False):
        path = Path(FILES.name, f"{name}.{FILES.stem}")
        found = _read(path, catalog)[0]
        with located(str(path)):
            checker.check_subset(found, [(np.isin(planned["utterance"], utterances), wanted)])
            # With online CMVN, the training subset has other features there than in the archives.
            if not (catalog.plan.pipeline.needs_histories and utterances is holdout.train_subset):
                checker.check_bytes(found)
        sizes[path.name] = len(found)
    return sizes
