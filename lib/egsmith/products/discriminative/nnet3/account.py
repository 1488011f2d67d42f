"""Where every frame goes, and how many may be lost."""

import logging
from dataclasses import dataclass

import numpy as np

from egsmith.errors import DataError, located
from egsmith.examples.nnet3.chunks import TOO_SHORT
from egsmith.products.chain.account import FrameAccount, check_losses, count_frames, skipped_frames
from egsmith.products.chain.chunk_list import load_chunks
from egsmith.products.discriminative.options import NNET3_FILES as FILES
from egsmith.report.wording import counted
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.shards.skips import by_reason, check_skips, listing_skips, read_skips, write_skips
from egsmith.shards.stored import save_document

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Account:
    frames: FrameAccount
    corpus_frames: int
    """Of every entry of `feats.scp`."""


def run(max_skipped: float, max_lost: float, jobs: int) -> None:
    """An utterance that no job has listed counts nowhere, and so fails the verification."""
    catalog = Catalog(FILES.work)
    lengths, features = catalog.frames, catalog.features_index()
    chunks = load_chunks(FILES.chunks.of_all(jobs))
    earlier = read_skips(FILES.skips)
    uncut = sorted(skip for path in FILES.job_skips.of_all(jobs) for skip in read_skips(path))
    short = [skip for skip in earlier if skip.reason == TOO_SHORT]
    unusable = [skip for skip in earlier if skip.reason != TOO_SHORT]

    is_held_out = np.isin(chunks["utterance"], Holdout.load(FILES.holdout).validation)
    left_out = (skipped_frames(skips, features) for skips in (short, unusable))
    frames = count_frames(chunks, is_held_out, lengths, *left_out)
    with listing_skips(FILES.name, earlier + uncut), located(FILES.name):
        if uncut:
            check_skips(uncut + unusable, len(lengths) - len(uncut) + len(short), max_skipped)
        check_frames(frames, max_lost)

    for reason, count, example in by_reason(uncut):
        _log.warning("%s skipped (%s), such as %s", counted(count, "utterance"), reason, example)
    _log.info("lost %s", frames.describe())
    write_skips(FILES.later_skips, {FILES.name: uncut})
    corpus_frames = int(features.shapes[:, 0].sum(dtype=np.int64))
    save_document(FILES.account, Account(frames, corpus_frames))


def check_frames(frames: FrameAccount, max_lost: float) -> None:
    """Refuse to go on with no frame, or with more than the share `max_lost` of them lost."""
    try:
        check_losses(frames, [], {}, max_lost)
    except DataError as error:
        remedy = "; close-gaps: true leaves no gaps" if frames.gaps else ""
        raise DataError(f"{error}{remedy}") from None
