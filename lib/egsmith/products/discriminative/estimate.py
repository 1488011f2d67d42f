"""For `check`: splitting or cutting some lattices, to measure them and meet what a run would."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from egsmith.arrays import Float32s
from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.examples.discriminative.options import SplitOptions
from egsmith.examples.discriminative.segmentation import Segmentation
from egsmith.examples.discriminative.splitting import Splitter
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.examples.nnet3_discriminative.building import build_examples
from egsmith.features.nnet2 import load_model
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.text import decode_text
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.products.chain.account import (
    FrameAccount,
    check_skipped,
    too_short_frames,
    total_frames,
)
from egsmith.products.chain.chunk_list import covered_frames, list_chunks
from egsmith.products.chain.estimate import LEAST_TRIED, blank_inputs, judging
from egsmith.products.discriminative.facts import archive_quota, pieces_size, priors_size
from egsmith.products.discriminative.inputs import DiscriminativeExperiment
from egsmith.products.discriminative.nnet3.account import check_frames
from egsmith.products.discriminative.nnet3.chunk import Making, example_size
from egsmith.products.discriminative.options import FILES, Discriminative
from egsmith.products.discriminative.split import LikelihoodTable
from egsmith.progress import within
from egsmith.report.wording import counted
from egsmith.shards.skips import Skip, check_skips, count_reasons
from egsmith.steps.output_size import Size
from egsmith.steps.scan import Trial

_LEAST_SPLIT = 100


def for_nnet2(trial: Trial, experiment: DiscriminativeExperiment, options: Discriminative) -> Size:
    statistics, lattice_bytes, stored_bytes = SplitStatistics(), 0, 0
    for split in _splits(trial, experiment, options):
        statistics += split.statistics
        lattice_bytes += sum(len(COMPACT_LATTICE.encode(piece.lattice)) for piece in split.pieces)
        stored_bytes += sum(len(piece.encode()) for piece in split.pieces)
    if statistics.lattices and not statistics.segments_kept:
        if statistics.lattices == trial.utterances:
            raise DataError("no lattice has competing paths, so there is nothing to train on")
        trial.warn(
            f"none of the {statistics.lattices} lattices that were split has competing paths"
        )
    quota = archive_quota(options.samples_per_iter, options.num_jobs_nnet)
    if statistics.lattices == trial.utterances:
        trial.sizes.check_training_jobs(statistics.segments_kept, quota)
    scale = trial.sizes.frames / max(statistics.frames, 1)
    total = pieces_size(trial.sizes, statistics, quota)
    total += Size(0, lattice_bytes * scale, stored_bytes * scale)
    total += priors_size(trial.sizes, options)
    return dataclasses.replace(total, archives=max(1, total.archives))


def _splits(
    trial: Trial, experiment: DiscriminativeExperiment, options: SplitOptions
) -> Iterator[Segmentation]:
    """Those of the first lattices, and then of more for as long as the trial may take."""
    plan = trial.sizes.plan
    transitions, model = load_model(experiment)
    splitter = Splitter(
        transitions, options, left_context=plan.left_context, right_context=plan.right_context
    )

    def likelihoods(key: str, frames: int) -> Float32s | None:
        if (scores := table.get(key)) is not None or model is None:
            return scores
        with located(str(experiment.model)):
            model.check_scores()
        # Any scores give pieces of about the same sizes, so the network need not run.
        return np.zeros((frames, plan.num_pdfs), np.float32)

    with contextlib.closing(LikelihoodTable(experiment)) as table:
        for key, source, (lattice, encoded) in within(trial.seconds, trial.sample, _LEAST_SPLIT):
            alignment = INT_VECTOR.decode(encoded)
            scores = functools.partial(likelihoods, key, len(alignment))
            with located(f"{source}: utterance {key}"):
                whole = COMPACT_LATTICE.decode(lattice)
                split = splitter.split(whole, alignment, scores, name=f"utterance {key}")
            yield split


def for_nnet3(trial: Trial, making: Making, max_skipped: float, max_lost: float) -> Size:
    corpus, lengths = trial.sizes.plan, trial.sizes.lengths
    names = map(decode_text, trial.selection.utterances["key"].tolist())
    plans = {
        name: making.placing.plan(name, frames)
        for name, frames in zip(names, lengths.tolist(), strict=True)
    }
    cutter = making.cutter()
    tried, uncut, examples, size = [], [], 0, 0
    for key, source, (lattice, alignment) in within(trial.seconds, trial.sample, LEAST_TRIED):
        tried.append(plan := plans[key])
        try:
            with located(f"{source}: utterance {key}"):
                made = cutter.cut(
                    INT_VECTOR.decode(alignment), COMPACT_LATTICE.decode(lattice), plan
                )
        except UnusableUtteranceError as error:
            uncut.append(Skip(key, error.reason, str(error)))
        else:
            features, ivectors = blank_inputs(trial, plan.num_frames)
            block = build_examples(
                key, plan, features, made, ivectors=ivectors, compress=making.compress
            )
            examples, size = examples + len(block), size + len(block.data)
    for reason, count in count_reasons(uncut).items():
        trial.note(
            f"{FILES.name}: leaves out {counted(count, 'utterance')} ({reason}) of the "
            f"{len(tried):,} that were tried"
        )

    lacking = {skip.utterance for skip in uncut}
    rows = [row for row, name in enumerate(plans) if name not in lacking]
    kept = [plan for name, plan in plans.items() if name not in lacking]
    covered = covered_frames(list_chunks(kept, rows), lengths) if kept else 0
    total, cut = total_frames(lengths), total_frames(lengths[rows])
    unsupervised = (total - cut) * total // max(sum(plan.num_frames for plan in tried), 1)
    frames = FrameAccount(
        trained=max(covered + total - cut - unsupervised, 0),
        too_short=total_frames(too_short_frames(trial.selection.skips, trial.features)),
        gaps=cut - covered,
        unsupervised=unsupervised,
    )
    with judging(trial, FILES.name, frames, len(tried), max_lost):
        if len(tried) == trial.utterances:
            check_skipped(trial.selection.skips, uncut, len(plans), max_skipped)
        elif uncut:
            check_skips(uncut, len(tried) - len(uncut), max_skipped)
        check_frames(frames, max_lost)

    assert trial.expected is not None
    usual = example_size(corpus, float(lengths.mean()), making.placing.chunks, making.compress)
    return trial.expected.scaled(size / (examples * usual.bytes) if examples else 1)
