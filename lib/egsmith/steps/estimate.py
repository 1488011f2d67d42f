"""Estimates of a run's archives and disk space, from the utterances that `check` has read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from egsmith.corpus.plan import Plan
from egsmith.corpus.selection import Selection
from egsmith.errors import UnusableUtteranceError
from egsmith.examples.discriminative.splitting import Splitter
from egsmith.examples.frames.sampling import count_draws
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.matrices import INT_VECTOR
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.recipe.config import Discriminative, Frames, Nnet3
from egsmith.recipe.layout import Product
from egsmith.recipe.run import Run

_NNET2_RECORD_BYTES = 110
_NNET3_RECORD_BYTES = 200
_SHARD_BYTES_PER_GZIP_BYTE = 1.5


@dataclass(frozen=True)
class Sample:
    """Some encoded lattices and their alignments. `partial` if any table was not read whole."""

    lattices: dict[str, bytes]
    alignments: dict[str, bytes]
    partial: bool


@dataclass(frozen=True)
class _Size:
    archives: int
    final_bytes: float
    work_bytes: float


def estimate_lines(
    run: Run,
    transitions: TransitionModel,
    plans: Mapping[Product, Plan],
    selections: Mapping[Product, Selection],
    sample: Sample,
) -> Iterator[str]:
    config, final = run.config, 0.0
    work = run.watched("features").size + _SHARD_BYTES_PER_GZIP_BYTE * sum(
        run.watched(group).size for group in run.tables if group != "features"
    )
    for product, selection in selections.items():
        lengths, plan = selection.utterances["frames"].astype(np.int64), plans[product]
        if len(lengths) == 0:
            continue
        utterances = run.watched("features").entries if sample.partial else len(lengths)
        frames = int(lengths.sum()) * utterances // len(lengths)
        if product == "degs" and config.discriminative:
            size = _degs(config.discriminative, plan, transitions, sample, utterances, frames)
        elif product == "egs" and config.frames:
            size = _egs(config.frames, plan, utterances, frames)
        elif config.nnet3:
            size = _nnet3_egs(config.nnet3, plan, utterances, frames)
        final, work = final + size.final_bytes, work + size.work_bytes
        yield (
            f"{product}: {utterances} utterances and {frames} frames give about {size.archives} "
            f"archive{'s' if size.archives > 1 else ''} and {_megabytes(size.final_bytes)}"
        )
    yield f"disk: about {_megabytes(final)} of products, and up to {_megabytes(work)} in work/"


def _degs(
    options: Discriminative,
    plan: Plan,
    transitions: TransitionModel,
    sample: Sample,
    utterances: int,
    frames: int,
) -> _Size:
    context = {"left_context": plan.left_context, "right_context": plan.right_context}
    splitter = Splitter(transitions, options, **context)
    dim = plan.feature_dim + plan.ivector_dim + plan.speaker_dim
    sampled = written = stored = 0
    for key, alignment in sample.alignments.items():
        try:
            lattice = COMPACT_LATTICE.decode(sample.lattices[key])
            split = splitter.split(lattice, INT_VECTOR.decode(alignment), name=f"utterance {key}")
        except UnusableUtteranceError:
            continue
        sampled += len(split.alignment)
        for piece in split.pieces:
            written += len(COMPACT_LATTICE.encode(piece.lattice)) + len(piece.rows) * (dim + 4)
            stored += len(piece.encode())
    scale = frames / max(sampled, 1)
    priors = frames * min(1, options.num_utts_subset / utterances) * _nnet2_bytes(plan, 1)
    return _Size(frames // options.samples_per_iter + 1, written * scale + priors, stored * scale)


def _egs(options: Frames, plan: Plan, utterances: int, frames: int) -> _Size:
    training = _training_frames(options.num_utts_subset, utterances, frames)
    examples = count_draws(options.sampling(0), -(-training // options.frames_per_eg))
    size = examples * _nnet2_bytes(plan, options.frames_per_eg)
    final = size + _subset_frames(options, utterances, frames) * _nnet2_bytes(plan, 1)
    return _Size(examples // options.samples_per_iter + 1, final, size + 16 * examples)


def _nnet3_egs(options: Nnet3, plan: Plan, utterances: int, frames: int) -> _Size:
    chunk = options.frames_per_eg[0] if options.frames_per_eg[0] > 0 else frames // utterances
    step = max(1, chunk - options.num_frames_overlap)
    examples = _training_frames(options.num_utts_subset, utterances, frames) // step
    rows = options.left_context + chunk + options.right_context
    values = (rows + 8) * plan.feature_dim + 2 * plan.ivector_dim
    each = _NNET3_RECORD_BYTES + values * (1 if options.compress else 4) + rows + 24 * chunk
    final = (examples + _subset_frames(options, utterances, frames) // chunk) * each
    return _Size(examples // options.samples_per_iter + 1, final, examples * (each + 16))


def _training_frames(held_out: int, utterances: int, frames: int) -> int:
    return frames - frames * min(held_out, utterances // 10) // utterances


def _subset_frames(options: Frames | Nnet3, utterances: int, frames: int) -> int:
    """Those of `combine.egs` and both diagnostic sets, which a small corpus cannot fill."""
    training = _training_frames(options.num_utts_subset, utterances, frames)
    from_training = (options.num_frames_diagnostic, options.num_train_frames_combine)
    from_validation = (options.num_frames_diagnostic, options.num_valid_frames_combine)
    return sum(min(wanted, training) for wanted in from_training) + sum(
        min(wanted, frames - training) for wanted in from_validation
    )


def _nnet2_bytes(plan: Plan, labelled: int) -> int:
    rows = plan.left_context + labelled + plan.right_context
    matrix = plan.feature_dim * (rows + 8 if rows > 8 else 2 * rows)
    return _NNET2_RECORD_BYTES + matrix + 5 * labelled + 4 * (plan.ivector_dim + plan.speaker_dim)


def _megabytes(size: float) -> str:
    return f"{size / 1e6:.1f} MB" if size < 1e9 else f"{size / 1e9:,.1f} GB"
