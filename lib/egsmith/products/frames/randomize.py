"""Counting, drawing and making nnet2 examples."""

import numpy as np

from egsmith.arrays import Int64s
from egsmith.examples.frames.building import build_examples
from egsmith.examples.frames.options import FrameExampleOptions, SamplingOptions
from egsmith.examples.frames.sampling import Sampler, count_draws, frame_classes
from egsmith.features.plan import Plan
from egsmith.io.blocks import RecordBlock
from egsmith.products.frames.options import FILES
from egsmith.progress import tracked
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.shards.selection import Selection
from egsmith.shards.stored import load_arrays, save_arrays
from egsmith.steps.output_size import DrawCount, ExampleSize
from egsmith.steps.shuffle import SpillJob

_RECORD_BYTES = 110


def count(plan: Plan, selection: Selection, frames_per_eg: int) -> tuple[Selection, Int64s]:
    return selection, -(-selection.utterances["frames"].astype(np.int64) // frames_per_eg)


def draws(epoch: int, sampling: SamplingOptions) -> DrawCount:
    epochs = sampling.num_epochs
    cause = f"num-epochs {epochs:g}" if epochs else f"num-samples {sampling.num_samples}"
    return DrawCount(count_draws(sampling, epoch), cause)


def count_classes(jobs: int, job: int) -> None:
    """`frequency-power` needs the whole corpus's counts before any frame is drawn."""
    catalog = Catalog(FILES.work)
    holdout = Holdout.load(FILES.holdout)
    counts = np.zeros(catalog.plan.num_pdfs + 1, np.int64)
    for utterance, _, _ in tracked(holdout.share(job, jobs), "utterances"):
        np.add.at(counts, frame_classes(catalog.labels(utterance)), 1)
    save_arrays(FILES.classes(job), counts=counts)


def make(job: SpillJob, sampling: SamplingOptions, frames_per_eg: int, names_frames: bool) -> None:
    """With `names_frames`, keys are `UTTERANCE-FRAME`, by which Kaldi's trainers relabel."""
    is_weighted = sampling.frequency_power != 1
    counts, before = _class_counts(job.jobs, job.number) if is_weighted else (None, None)
    sampler = Sampler(sampling, int(job.holdout.training_examples().sum()), counts)
    catalog, shape = job.catalog, frame_options(job.catalog, frames_per_eg)
    for utterance, first, end in job.utterances():
        features = catalog.features_with_ivectors(utterance)
        labels = catalog.labels(utterance)
        vector = catalog.speaker_vector(utterance)
        classes = frame_classes(labels) if sampler.weighted else None
        for drawn in sampler.draws(first, end, classes=classes, counts_before=before):
            with catalog.blame("features", utterance):
                block = build_examples(
                    features,
                    labels,
                    shape,
                    keys=catalog.key(utterance) if names_frames else drawn.positions,
                    starts=(drawn.frames - first) * frames_per_eg,
                    speaker_vector=vector,
                    label_scales=drawn.label_scales,
                )
            job.spill.add(block, drawn.positions)
        if before is not None and classes is not None:
            np.add.at(before, classes, 1)
        job.count_labels(labels)


def make_diagnostic(catalog: Catalog, utterance: int, frames: Int64s) -> RecordBlock:
    """As in Kaldi, these examples have one frame each, whatever `frames-per-eg` is."""
    return build_examples(
        catalog.features_with_ivectors(utterance),
        catalog.labels(utterance),
        frame_options(catalog),
        keys=catalog.key(utterance),
        starts=frames,
        speaker_vector=catalog.speaker_vector(utterance),
    )


def frame_options(catalog: Catalog, frames_per_eg: int = 1) -> FrameExampleOptions:
    """As in Kaldi, an nnet2 example keeps the mean of its iVectors as its speaker vector."""
    plan = catalog.plan
    return FrameExampleOptions(
        left_context=plan.left_context,
        right_context=plan.right_context,
        num_frames=frames_per_eg,
        const_feat_dim=plan.ivector_dim,
    )


def _class_counts(jobs: int, job: int) -> tuple[Int64s, Int64s]:
    """Those of the whole corpus, and those of the jobs before this one."""
    counts = np.array([load_arrays(path)["counts"] for path in FILES.classes.of_all(jobs)])
    return counts.sum(axis=0), counts[: job - 1].sum(axis=0)


def example_size(plan: Plan, frames: float, frames_per_eg: int) -> ExampleSize:
    labelled = min(frames_per_eg, frames)
    rows = plan.left_context + labelled + plan.right_context
    matrix = plan.feature_dim * (rows + 8 if rows > 8 else 2 * rows)
    vector = 4 * (plan.ivector_dim + plan.speaker_dim)
    cause = f"left-context {plan.left_context} and right-context {plan.right_context}"
    return ExampleSize(labelled, labelled, _RECORD_BYTES + matrix + 5 * labelled + vector, cause)
