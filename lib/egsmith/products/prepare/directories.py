"""The last step of `prepared/`: it chooses the utterances, and writes Kaldi's directories."""

import itertools
import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egsmith.alignment.misfit import MISFIT, misfits, too_high
from egsmith.alignment.options import AlignOptions
from egsmith.alignment.stand_in import StandIn
from egsmith.arrays import Float64s
from egsmith.digests import file_md5
from egsmith.errors import located
from egsmith.examples.chain.denominator import make_normalization
from egsmith.experiment.model_files import BaseModel
from egsmith.fst.codec import FST
from egsmith.hmm.transition_model import TRANSITION_MODEL
from egsmith.hmm.tree import TREE
from egsmith.io.blocks import make_record
from egsmith.io.codec import read_object
from egsmith.io.matrices import DOUBLE_MATRIX, INT_VECTOR, MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_archive
from egsmith.io.text import encode_text, read_pairs
from egsmith.products.chain import files as chain
from egsmith.products.prepare.align import Aligned
from egsmith.products.prepare.features import Computed, Features, start_writing
from egsmith.products.prepare.options import PreparedFiles
from egsmith.products.prepare.transcripts import Coverage, Transcripts
from egsmith.recipe.provenance.recording import remove_all_but
from egsmith.recipe.receipts import FileRecord, publish, read_receipts, write_receipt
from egsmith.shards.layout import PerJob
from egsmith.shards.skips import Skip, by_reason, check_skips, listing_skips, write_skips
from egsmith.shards.stored import load_document, load_documents, save_document

_WORST_KEPT = 10

_log = logging.getLogger(__name__)


class Doubtful(NamedTuple):
    key: str
    misfit: float
    text: str


@dataclass(frozen=True)
class PreparedFacts:
    utterances: int
    seconds: float
    rates: list[tuple[int, int]]
    """Each sampling rate with its number of utterances, the lowest first."""
    usual_misfit: float | None
    """The median, if the transcripts were aligned."""
    worst: list[Doubtful]
    """Of the utterances that were kept."""


def run(
    files: PreparedFiles,
    root: Path,
    output_dir: str,
    base: BaseModel | None,
    known: dict[str, str],
    aligning: AlignOptions | None,
    max_skipped: float,
    jobs: int,
) -> None:
    """`known` has the small files that the other products were promised, with any known text."""
    features = load_documents(files.features, Features, jobs)
    utterances = {each.key: each for part in features for each in part.utterances}
    skips = [skip for part in features for skip in part.skips]
    written = [part.archive for part in features]
    texts: dict[str, str] = {}
    scores: dict[str, float] = {}
    if base and aligning:
        aligned = load_documents(files.aligned, Aligned, jobs)
        written += [part.archive for part in aligned]
        skips += load_document(files.vocabulary, Coverage).skips
        skips += [skip for part in aligned for skip in part.skips]
        for part in load_documents(files.transcripts, Transcripts, jobs):
            texts |= {key: each.text for key, each in part.by_key.items()}
        scores = _misfits(files, base, root, jobs)
        skips += _misfit_skips(scores, texts, aligning)
    skipped = {skip.utterance: skip for skip in reversed(skips)}
    skips = sorted(skipped.values())
    kept = [utterances[key] for key in sorted(utterances.keys() - skipped, key=encode_text)]
    with listing_skips(files.name, skips):
        check_skips(skips, len(kept), max_skipped)
    for reason, count, example in by_reason(skips):
        _log.info("%d skipped (%s), such as %s", count, reason, example)

    keys = dict.fromkeys(each.key for each in kept)
    contents: dict[Path, bytes | str] = {Path(n): f"{text}\n" for n, text in known.items() if text}
    contents |= _data_directory(files, kept, texts, output_dir, base, jobs)
    if base and base.extractor:
        written += read_receipts(files.ivector_receipt.of_all(jobs))
        script = _script(files.ivector_script, keys, output_dir, jobs)
        contents[files.ivectors / "ivector_online.scp"] = script
        contents[files.ivectors / "final.ie.id"] = f"{file_md5(root / base.extractor.extractor)}\n"
    if base and aligning:
        has_tree = str(files.tree / chain.TREE) in known
        contents |= _model_files(files, base, root, has_tree)
        written += [_write_alignments(files, keys, jobs)] if has_tree else []
    remove_all_but(files.name, {*(file.path for file in written), *map(str, contents)})
    for path, content in contents.items():
        start_writing(path)
        written.append(publish(path, content))
    write_skips(files.skips, {files.name: skips})
    save_document(files.facts, _facts(kept, scores, texts))
    write_receipt(files.finish_receipt, written)


def _misfits(files: PreparedFiles, base: BaseModel, root: Path, jobs: int) -> dict[str, float]:
    paths = files.evidence.of_all(jobs)
    return misfits(
        lambda: (entry for path in paths for entry in read_archive(path, MATRIX)),
        read_object(base.model, TRANSITION_MODEL, root=root).num_pdfs,
    )


def _misfit_skips(
    scores: dict[str, float], texts: Mapping[str, str], options: AlignOptions
) -> list[Skip]:
    return [
        Skip(
            key,
            MISFIT,
            f"utterance {key}: its misfit is {scores[key]:.2f}, above the `max-misfit` of "
            f"{options.max_misfit:g}, so the audio may not say: {texts[key][:200]}",
        )
        for key in too_high(scores, options)
    ]


def _data_directory(
    files: PreparedFiles,
    kept: list[Computed],
    texts: Mapping[str, str],
    output_dir: str,
    base: BaseModel | None,
    jobs: int,
) -> dict[Path, bytes | str]:
    # Online CMVN would start from a speaker's earlier utterances, which the decoder does not know.
    is_online = base is not None and base.cmvn_stats is not None
    speakers = {each.key: each.key if is_online else each.speaker for each in kept}
    of_speakers: dict[str, list[str]] = {
        name: [] for name in sorted(speakers.values(), key=encode_text)
    }
    for key, speaker in speakers.items():
        of_speakers[speaker].append(key)
    statistics, script = _statistics(files, of_speakers, output_dir, jobs)
    contents: dict[str, bytes | str] = {
        "feats.scp": _script(files.feature_script, speakers, output_dir, jobs),
        "utt2spk": _table(speakers.items()),
        "spk2utt": _table((name, " ".join(keys)) for name, keys in of_speakers.items()),
        "utt2num_frames": _table((each.key, each.frames) for each in kept),
        "cmvn.ark": statistics,
        "cmvn.scp": script,
    }
    if texts:
        contents["text"] = _table((key, texts[key]) for key in speakers)
    return {files.data / name: content for name, content in contents.items()}


def _table(pairs: Iterable[tuple[str, object]]) -> str:
    return "".join(f"{key} {value}\n" for key, value in pairs)


def _script(scripts: PerJob, keys: Iterable[str], output_dir: str, jobs: int) -> str:
    """With full paths, as Kaldi's scripts write them."""
    places = dict(pair for path in scripts.of_all(jobs) for pair in read_pairs(path))
    return _table((key, os.path.join(output_dir, places[key])) for key in keys)


def _statistics(
    files: PreparedFiles, of_speakers: Mapping[str, list[str]], output_dir: str, jobs: int
) -> tuple[bytes, str]:
    """`cmvn.ark` and `cmvn.scp`. The sums go in the order of the keys, whatever the jobs were."""
    archives = (read_archive(path, DOUBLE_MATRIX) for path in files.statistics.of_all(jobs))
    sums: dict[str, Float64s] = dict(itertools.chain.from_iterable(archives))
    archive, places = bytearray(), []
    for speaker, keys in of_speakers.items():
        encoded = DOUBLE_MATRIX.encode(np.sum([sums[key] for key in keys], axis=0))
        archive += make_record(speaker, encoded)
        offset = len(archive) - len(encoded)
        places.append((speaker, f"{output_dir}/{files.data}/cmvn.ark:{offset}"))
    return bytes(archive), _table(places)


def _model_files(
    files: PreparedFiles, base: BaseModel, root: Path, has_tree: bool
) -> dict[Path, bytes | str]:
    """Those that give the lattices their meaning and, with `has_tree`, those of `tree/`."""
    transitions = read_object(base.model, TRANSITION_MODEL, root=root)
    contents: dict[str, bytes | str] = {chain.MODEL: TRANSITION_MODEL.encode(transitions)}
    if has_tree and base.tree:
        contents[chain.TREE] = (root / base.tree).read_bytes()
        numbers = sorted(transitions.topology.entry_of_phone)
        unnamed = _table([("<eps>", 0), *((f"phone{number}", number) for number in numbers)])
        contents[chain.PHONES] = (root / base.phones).read_bytes() if base.phones else unnamed
    elif has_tree:
        with located(str(base.model)):
            stand_in = StandIn(transitions)
        contents[chain.REAL_TRANSITIONS] = contents[chain.MODEL]
        contents[chain.MODEL] = TRANSITION_MODEL.encode(stand_in.transitions)
        contents[chain.TREE] = TREE.encode(stand_in.tree)
        contents[chain.PHONES] = stand_in.phone_names()
    if has_tree and base.denominator:
        denominator = read_object(base.denominator, FST, root=root)
        contents[chain.DENOMINATOR] = (root / base.denominator).read_bytes()
        with located(str(base.denominator)):
            contents[chain.NORMALIZATION] = FST.encode(make_normalization(denominator))
    in_tree = {files.tree / name: content for name, content in contents.items() if has_tree}
    return {files.lattices / chain.MODEL: contents[chain.MODEL], **in_tree}


def _write_alignments(files: PreparedFiles, keys: Collection[str], jobs: int) -> FileRecord:
    """What the phone model is estimated from: the best paths, and the walks through the graph."""
    start_writing(path := files.tree / "ali.1.gz")
    archives = (read_archive(each, INT_VECTOR) for each in files.best_paths.of_all(jobs))
    best_paths = dict(itertools.chain.from_iterable(archives))
    with TableWriter(path, INT_VECTOR) as writer:
        for key in keys:
            writer.write(key, best_paths[key])
        for key, walk in read_archive(files.walks, INT_VECTOR):
            writer.write(key, walk)
    return FileRecord.of(path)


def _facts(
    kept: list[Computed], scores: Mapping[str, float], texts: Mapping[str, str]
) -> PreparedFacts:
    scored = [Doubtful(e.key, scores[e.key], texts[e.key]) for e in kept if e.key in scores]
    return PreparedFacts(
        utterances=len(kept),
        seconds=sum(each.seconds for each in kept),
        rates=sorted(Counter(each.rate for each in kept).items()),
        usual_misfit=float(np.median([each.misfit for each in scored])) if scored else None,
        worst=sorted(scored, key=lambda each: -each.misfit)[:_WORST_KEPT],
    )
