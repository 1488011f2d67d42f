"""Add up where every frame went, and stop before any archive is written if too many are lost."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Int32s
from egsmith.errors import DataError
from egsmith.examples.nnet3.chunks import TOO_SHORT
from egsmith.products.chain import files, losses
from egsmith.products.chain.chunk_list import MADE, UNSUPERVISED, covered_frames, load_chunks
from egsmith.products.chain.facts import Account, FrameAccount
from egsmith.products.chain.options import Cutting
from egsmith.report.wording import counted
from egsmith.shards import layout
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.shards.skips import Skip, check_skips, count_reasons, read_skips, write_skips
from egsmith.shards.stored import save_document, settings_fingerprint
from egsmith.steps.select import merged_index

_log = logging.getLogger(__name__)


def run(
    cutting: Cutting,
    max_skipped: float,
    max_lost: float,
    shards: int,
    jobs: int,
    *,
    is_trial: bool = False,
) -> None:
    """`shards` is the number that the features have."""
    catalog = Catalog(layout.folder(files.NAME))
    features = merged_index("features", shards)
    numbers = range(1, jobs + 1)
    chunks = load_chunks(files.planned_chunks(job, is_trial=is_trial) for job in numbers)
    earlier = read_skips(layout.skips(files.NAME))
    lists = (files.job_skips(job, is_trial=is_trial) for job in numbers)
    later = sorted(skip for path in lists for skip in read_skips(path))
    lacking = np.unique(chunks["utterance"][chunks["outcome"] == UNSUPERVISED])
    names = {catalog.key(utterance) for utterance in lacking.tolist()}
    unsupervised = [skip for skip in later if skip.utterance in names]
    dropped = [skip for skip in later if skip.utterance not in names]

    unusable = [skip for skip in earlier if skip.reason != TOO_SHORT]
    too_short = losses.too_short_frames(earlier, features)
    others = losses.skipped_frames(unusable, features)
    frames = _count_frames(chunks, catalog.frames, too_short, others)
    advice = losses.advise_widths(catalog.frames, too_short, cutting)
    supervised = int((chunks["outcome"] != UNSUPERVISED).sum())
    skipped, rest = unsupervised + unusable, len(catalog) - len(unsupervised) + len(too_short)
    try:
        if unsupervised:
            check_skips(skipped, rest, max_skipped)
        losses.check_losses(frames, advice, count_reasons(dropped), max_lost)
        share = len(skipped) / (len(skipped) + rest)
        losses.check_dropped(count_reasons(dropped), supervised, share, max_skipped)
    except DataError as error:
        write_skips(layout.SKIPPED, {files.NAME: earlier + later})
        raise DataError(f"{files.NAME}: {error}; see {layout.SKIPPED.absolute()}") from None

    _warn_of(unsupervised, "skipped", "utterance")
    _warn_of(dropped, "dropped", "chunk")
    _log.info("lost %s", frames.describe())
    write_skips(files.TRIAL_SKIPS if is_trial else files.LATER_SKIPS, {files.NAME: later})
    account = Account(
        frames=frames,
        corpus_frames=_total(features.shapes[:, 0]),
        chunks=supervised,
        dropped_chunks=count_reasons(dropped),
        unsupervised=count_reasons(unsupervised),
        advice=advice,
        settings=settings_fingerprint(layout.settings(files.NAME)),
    )
    save_document(files.TRIAL_ACCOUNT if is_trial else files.ACCOUNT, account)


def _count_frames(
    chunks: NDArray[Any], lengths: Int32s, too_short: Int32s, skipped: Int32s
) -> FrameAccount:
    """An utterance that no job has listed counts nowhere, and so fails the verification."""
    validation = Holdout.load(layout.holdout(files.NAME)).validation
    is_held_out = np.isin(chunks["utterance"], validation)
    is_made, is_supervised = chunks["outcome"] == MADE, chunks["outcome"] != UNSUPERVISED
    trained = covered_frames(chunks[is_made & ~is_held_out], lengths)
    held_out = covered_frames(chunks[is_made & is_held_out], lengths)
    planned = covered_frames(chunks[is_supervised], lengths)
    return FrameAccount(
        trained=trained,
        held_out=held_out,
        too_short=_total(too_short),
        gaps=_total(lengths[np.unique(chunks["utterance"][is_supervised])]) - planned,
        dropped=planned - trained - held_out,
        unsupervised=_total(lengths[np.unique(chunks["utterance"][~is_supervised])]),
        skipped=_total(skipped),
    )


def _total(lengths: Int32s) -> int:
    return int(lengths.sum(dtype=np.int64))


def _warn_of(skips: list[Skip], verb: str, noun: str) -> None:
    for reason, count in count_reasons(skips).items():
        example = next(skip.detail for skip in skips if skip.reason == reason)
        _log.warning("%s %s (%s), such as %s", counted(count, noun), verb, reason, example)
