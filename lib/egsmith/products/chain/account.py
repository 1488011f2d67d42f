"""Where every frame goes, how many may be lost, and the widths that would keep more."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Int32s, Int64s
from egsmith.errors import DataError, OptionError, UnusableUtteranceError, located
from egsmith.examples.chain.chunks import plan_chain_chunks
from egsmith.examples.chain.example import LEAST_FRAMES
from egsmith.examples.chain.normalization import NO_PATH, TOO_LARGE
from egsmith.examples.chain.padding import Padding
from egsmith.examples.nnet3.chunks import TOO_SHORT
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE
from egsmith.experiment.inputs import in_corpus
from egsmith.io.text import encode_text
from egsmith.products.chain.chunk_list import (
    MADE,
    UNSUPERVISED,
    covered_frames,
    load_chunks,
    of_utterances,
)
from egsmith.products.chain.options import FILES, Cutting
from egsmith.report.wording import counted, percent
from egsmith.shards.catalog import Catalog
from egsmith.shards.corpora import StoredCorpus
from egsmith.shards.files import TableIndex
from egsmith.shards.holdout import Holdout
from egsmith.shards.layout import PerJob
from egsmith.shards.skips import (
    Skip,
    by_reason,
    check_skips,
    count_reasons,
    listing_skips,
    read_skips,
    write_skips,
)
from egsmith.shards.stored import save_document, settings_fingerprint

# Advice comes from this many lengths, spread evenly through the corpus's in sorted order.
_MOST_LENGTHS = 2000
_WIDTHS_TRIED_FOR_GAPS = 3


_log = logging.getLogger(__name__)


class WidthAdvice(NamedTuple):
    """What other widths would lose, in frames."""

    widths: str
    too_short: int
    gaps: int


@dataclass(frozen=True, kw_only=True)
class FrameAccount:
    """Where the corpus's input frames went. Each counts once, however many chunks have it."""

    trained: int
    held_out: int = 0
    too_short: int
    gaps: int
    dropped: int = 0
    unsupervised: int = 0
    skipped: int = 0
    """Of utterances that the selection skipped for any other reason than their length."""

    @property
    def lost(self) -> int:
        return self.too_short + self.gaps + self.dropped + self.unsupervised

    @property
    def usable(self) -> int:
        return self.trained + self.held_out + self.lost

    def is_within(self, max_lost: float) -> bool:
        return self.trained > 0 and self.lost <= max_lost * self.usable

    def describe(self) -> str:
        parts = {
            "too short": self.too_short,
            "gaps": self.gaps,
            "dropped chunks": self.dropped,
            "no supervision": self.unsupervised,
        }
        shares = [f"{name}: {percent(n, self.usable)}" for name, n in parts.items() if n]
        total = f"{self.lost:,} of {counted(self.usable, 'frame')}"
        return f"{total}, or {percent(self.lost, self.usable)}" + (
            f" ({', '.join(shares)})" if shares else ""
        )


@dataclass(frozen=True)
class CorpusAccount:
    """One corpus's part of an `Account`."""

    frames: FrameAccount
    examples: int
    """Those for training."""
    dropped_chunks: dict[str, int]
    unsupervised: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Account:
    frames: FrameAccount
    corpus_frames: int
    """Of every entry of `feats.scp`."""
    chunks: int
    """Of the utterances that have a supervision, held out or not."""
    dropped_chunks: dict[str, int]
    """By reason."""
    unsupervised: dict[str, int]
    """Utterances, by reason."""
    advice: list[WidthAdvice]
    settings: str
    """The fingerprint of the settings whose losses these are. A dataset trusts no others."""
    padding: Padding | None = None
    """Of end-to-end examples, held out or not."""
    corpora: dict[str, CorpusAccount] = field(default_factory=dict)


def _skipped_frames(skips: Iterable[Skip], features: TableIndex) -> Int32s:
    """The length of each of these utterances that has features."""
    entries = features.find(np.array([encode_text(skip.utterance) for skip in skips], np.bytes_))
    lengths: Int32s = features.shapes[entries[entries >= 0], 0]
    return lengths


def too_short_frames(skips: Iterable[Skip], features: TableIndex) -> Int32s:
    return _skipped_frames((skip for skip in skips if skip.reason == TOO_SHORT), features)


def advise_widths(used: Int32s, too_short: Int32s, cutting: Cutting) -> list[WidthAdvice]:
    """Widths that keep the short utterances, and then those with one more to close gaps."""
    given, factor = cutting.chunks.num_frames, cutting.chunks.frame_subsampling_factor
    if given == WHOLE_UTTERANCE:
        return []
    lengths = np.sort(np.concatenate([used, too_short]).astype(np.int64))
    keepable = too_short[too_short >= LEAST_FRAMES * factor]
    base = (*given, int(keepable.min()) // factor * factor) if len(keepable) else given
    if (first := _losses(base, lengths, cutting)) is None:
        return []
    # Gaps close when the widths' sums come near every length.
    spread = np.linspace(given[0] / 2, given[0], _WIDTHS_TRIED_FOR_GAPS + 1)[:-1]
    widths = {int(width) // factor * factor for width in spread} - set(base)
    tried = filter(None, (_losses((*base, width), lengths, cutting) for width in sorted(widths)))
    best = min(tried, key=lambda advice: advice.gaps, default=first)
    return [*([first] if base != given else []), *([best] if best.gaps < 0.8 * first.gaps else [])]


def describe_advice(advice: WidthAdvice, frames: FrameAccount) -> str:
    short = percent(advice.too_short, frames.usable) if advice.too_short else "none"
    return (
        f"frames-per-eg {advice.widths} would lose {short} as too short, and about "
        f"{percent(advice.gaps, frames.usable)} in gaps"
    )


def describe_padding(padding: Padding) -> str:
    added, first, last = sum(padding.added), padding.lengths[0], padding.lengths[-1]
    return (
        f"{counted(added, 'frame')}, or {percent(added, padding.frames)} of the examples and at "
        f"most {percent(padding.largest_share, 1)} of one, to reach "
        + (f"{len(padding.lengths)} lengths from {first} to {last}" if first < last else f"{last}")
    )


def check_skipped(
    unselected: Sequence[Skip], unsupervised: list[Skip], selected: int, max_skipped: float
) -> float:
    """Gives the share of the utterances that are skipped. Those too short count as lost frames."""
    skipped = unsupervised + [skip for skip in unselected if skip.reason != TOO_SHORT]
    total = selected + len(unselected)
    if unsupervised:
        check_skips(skipped, total - len(skipped), max_skipped)
    return len(skipped) / total


def check_losses(
    frames: FrameAccount, advice: list[WidthAdvice], dropped: Mapping[str, int], max_lost: float
) -> None:
    """`dropped` counts chunks by reason."""
    if frames.is_within(max_lost):
        return
    if frames.dropped > frames.too_short + frames.gaps + frames.unsupervised:
        remedy = _remedy_for_dropped(dropped)
    elif frames.too_short + frames.gaps > frames.unsupervised:
        remedy = f"; {describe_advice(advice[0], frames)}" if advice else ""
        remedy += "; keep-short: true keeps short utterances whole" if frames.too_short else ""
    else:
        remedy = ""
    limit = f"more than max-lost ({100 * max_lost:g}%) allows"
    raise DataError(
        f"loses {frames.describe()}, {limit if frames.trained else 'so none is left to train on'}"
        f"{remedy}"
    )


def check_dropped(
    dropped: Mapping[str, int], chunks: int, skipped: float, max_skipped: float
) -> None:
    """`dropped` counts some of the `chunks` by reason. `skipped` is the share of the utterances."""
    count = sum(dropped.values())
    if count and skipped + (1 - skipped) * count / chunks > max_skipped:
        reasons = ", ".join(f"{reason}: {number}" for reason, number in dropped.items())
        also = f", and {100 * skipped:.1f}% of the utterances are skipped" if skipped else ""
        raise DataError(
            f"{count} of {chunks} chunks are dropped ({reasons}){also}, more than max-skipped "
            f"({100 * max_skipped:g}%) allows{_remedy_for_dropped(dropped)}"
        )


def _remedy_for_dropped(dropped: Mapping[str, int]) -> str:
    if dropped.get(TOO_LARGE, 0) > dropped.get(NO_PATH, 0):
        return "; their graphs are too large, so set lattice-prune-beam or narrower widths"
    return "; was the phone model estimated on speech like this?"


def _losses(widths: tuple[int, ...], lengths: Int64s, cutting: Cutting) -> WidthAdvice | None:
    """None for widths that the options would refuse. `lengths` are sorted."""
    factor = cutting.chunks.frame_subsampling_factor
    try:
        options = dataclasses.replace(cutting.chunks, num_frames=widths)
        least = LEAST_FRAMES * factor if cutting.keep_short else min(options.chunk_sizes)
        kept = lengths[lengths >= least]
        sample = kept[:: len(kept) // _MOST_LENGTHS + 1]
        distinct, counts = np.unique(sample, return_counts=True)
        gaps = [
            plan_chain_chunks(length, options, length, keep_short=cutting.keep_short).lost_frames
            for length in distinct.tolist()
        ]
    except (OptionError, UnusableUtteranceError):
        return None
    total = factor * int(np.sum(counts * gaps)) * len(kept) // max(len(sample), 1)
    return WidthAdvice(",".join(map(str, widths)), int(lengths[lengths < least].sum()), total)


class Accounting(NamedTuple):
    cutting: Cutting
    max_skipped: float
    max_lost: float
    jobs: int
    is_padded: bool = False


def run(options: Accounting) -> None:
    _account(options, FILES.chunks, FILES.job_skips, FILES.account, FILES.later_skips)


def of_trial(options: Accounting) -> None:
    _account(
        options, FILES.trial_chunks, FILES.trial_job_skips, FILES.trial_account, FILES.trial_skips
    )


def _account(
    options: Accounting,
    chunk_lists: PerJob,
    skip_lists: PerJob,
    account_file: Path,
    skips_file: Path,
) -> None:
    cutting, max_skipped, max_lost, jobs, is_padded = options
    catalog = Catalog(FILES.work)
    features, validation = catalog.features_index(), Holdout.load(FILES.holdout).validation
    chunks = load_chunks(chunk_lists.of_all(jobs))
    earlier = read_skips(FILES.skips)
    later = sorted(skip for path in skip_lists.of_all(jobs) for skip in read_skips(path))
    lacking = np.unique(chunks["utterance"][chunks["outcome"] == UNSUPERVISED])
    names = {catalog.key(utterance) for utterance in lacking.tolist()}
    unsupervised = [skip for skip in later if skip.utterance in names]
    dropped = [skip for skip in later if skip.utterance not in names]

    def checked(corpus: StoredCorpus) -> CorpusAccount:
        """The limits hold for each corpus, or a small one could be lost beside a large one."""
        rows, unselected = catalog.rows_of(corpus), corpus.own(earlier)
        own, reasons = of_utterances(chunks, rows), count_reasons(corpus.own(dropped))
        frames = count_frames(own, validation, catalog.frames, unselected, features)
        skipped = check_skipped(unselected, corpus.own(unsupervised), len(rows), max_skipped)
        if not frames.is_within(max_lost):
            too_short = too_short_frames(unselected, features)
            advice = advise_widths(catalog.frames[rows.start : rows.stop], too_short, cutting)
            check_losses(frames, advice, reasons, max_lost)
        check_dropped(reasons, int((own["outcome"] != UNSUPERVISED).sum()), skipped, max_skipped)
        examples = int((~np.isin(own["utterance"], validation) & (own["outcome"] == MADE)).sum())
        return CorpusAccount(frames, examples, reasons, count_reasons(corpus.own(unsupervised)))

    by_corpus = {}
    with listing_skips(FILES.name, earlier + later), located(FILES.name):
        for corpus in catalog.corpora:
            with in_corpus(corpus.name):
                by_corpus[corpus.name] = checked(corpus)

    parts = [dataclasses.asdict(each.frames) for each in by_corpus.values()]
    frames = FrameAccount(**{name: sum(each[name] for each in parts) for name in parts[0]})
    warn_of(unsupervised, "skipped", "utterance")
    warn_of(dropped, "dropped", "chunk")
    _log.info("lost %s", frames.describe())
    write_skips(skips_file, {FILES.name: later})
    made = chunks[chunks["outcome"] == MADE]
    account = Account(
        frames=frames,
        corpus_frames=total_frames(features.shapes[:, 0]),
        chunks=int((chunks["outcome"] != UNSUPERVISED).sum()),
        dropped_chunks=count_reasons(dropped),
        unsupervised=count_reasons(unsupervised),
        advice=advise_widths(catalog.frames, too_short_frames(earlier, features), cutting),
        settings=settings_fingerprint(FILES.settings),
        padding=Padding.of(catalog.frames[made["utterance"]], made["size"]) if is_padded else None,
        corpora=by_corpus,
    )
    save_document(account_file, account)


def count_frames(
    chunks: NDArray[Any],
    validation: Int64s,
    lengths: Int32s,
    unselected: list[Skip],
    features: TableIndex,
) -> FrameAccount:
    """An utterance that no job has listed counts nowhere, and so fails the verification."""
    is_made, is_supervised = chunks["outcome"] == MADE, chunks["outcome"] != UNSUPERVISED
    is_held_out = np.isin(chunks["utterance"], validation)
    trained = covered_frames(chunks[is_made & ~is_held_out], lengths)
    held_out = covered_frames(chunks[is_made & is_held_out], lengths)
    planned = covered_frames(chunks[is_supervised], lengths)
    too_short = total_frames(too_short_frames(unselected, features))
    return FrameAccount(
        trained=trained,
        held_out=held_out,
        too_short=too_short,
        gaps=total_frames(lengths[np.unique(chunks["utterance"][is_supervised])]) - planned,
        dropped=planned - trained - held_out,
        unsupervised=total_frames(lengths[np.unique(chunks["utterance"][~is_supervised])]),
        skipped=total_frames(_skipped_frames(unselected, features)) - too_short,
    )


def total_frames(lengths: Int32s) -> int:
    return int(lengths.sum(dtype=np.int64))


def warn_of(skips: list[Skip], verb: str, noun: str) -> None:
    for reason, count, example in by_reason(skips):
        _log.warning("%s %s (%s), such as %s", counted(count, noun), verb, reason, example)
