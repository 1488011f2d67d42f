"""Where every frame goes, and how many may be lost."""

import logging
from dataclasses import dataclass

from egsmith.errors import DataError, located
from egsmith.products.chain import account as chain
from egsmith.products.chain.account import FrameAccount
from egsmith.products.chain.chunk_list import load_chunks
from egsmith.products.discriminative.options import NNET3_FILES as FILES
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.shards.skips import listing_skips, read_skips, write_skips
from egsmith.shards.stored import save_document

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Account:
    frames: FrameAccount
    corpus_frames: int
    """Of every entry of `feats.scp`."""


def run(max_skipped: float, max_lost: float, jobs: int) -> None:
    catalog, validation = Catalog(FILES.work), Holdout.load(FILES.holdout).validation
    features, chunks = catalog.features_index(), load_chunks(FILES.chunks.of_all(jobs))
    earlier = read_skips(FILES.skips)
    uncut = sorted(skip for path in FILES.job_skips.of_all(jobs) for skip in read_skips(path))
    frames = chain.count_frames(chunks, validation, catalog.frames, earlier, features)
    with listing_skips(FILES.name, earlier + uncut), located(FILES.name):
        chain.check_skipped(earlier, uncut, len(catalog), max_skipped)
        check_frames(frames, max_lost)

    chain.warn_of(uncut, "skipped", "utterance")
    _log.info("lost %s", frames.describe())
    write_skips(FILES.later_skips, {FILES.name: uncut})
    save_document(FILES.account, Account(frames, chain.total_frames(features.shapes[:, 0])))


def check_frames(frames: FrameAccount, max_lost: float) -> None:
    """Refuse to go on with no frame, or with more than the share `max_lost` of them lost."""
    try:
        chain.check_losses(frames, [], {}, max_lost)
    except DataError as error:
        remedy = "; close-gaps: true leaves no gaps" if frames.gaps else ""
        raise DataError(f"{error}{remedy}") from None
