"""Make one job's nnet2 examples, and spill them with their places in the random order."""

import numpy as np

from egsmith.arrays import Int64s
from egsmith.corpus.catalog import Catalog
from egsmith.corpus.stored import load_arrays, save_arrays, save_document
from egsmith.examples.frames.building import build_examples
from egsmith.examples.frames.options import SamplingOptions
from egsmith.examples.frames.sampling import Sampler, frame_classes
from egsmith.io.spill import Archives, SpillWriter
from egsmith.progress import tracked
from egsmith.recipe import layout
from egsmith.steps.makers import frame_options
from egsmith.steps.output_size import OutputSizes, check_room
from egsmith.steps.roles import Roles
from egsmith.steps.tallies import SpillTally


def count_classes(jobs: int, job: int) -> None:
    """`frequency-power` needs the whole corpus's counts before any frame is drawn."""
    catalog = Catalog(layout.folder("egs"))
    counts = np.zeros(catalog.plan.num_pdfs + 1, np.int64)
    for utterance, _, _ in tracked(Roles.load("egs").share(job, jobs), "utterances"):
        np.add.at(counts, frame_classes(catalog.labels(utterance)), 1)
    save_arrays(layout.part("egs", "classes", job), counts=counts)


def run(
    sampling: SamplingOptions, frames_per_eg: int, samples_per_iter: int, jobs: int, job: int
) -> None:
    catalog, roles = Catalog(layout.folder("egs")), Roles.load("egs")
    sizes = OutputSizes(catalog.plan, catalog.frames)
    check_room("egs", sizes.frame_archives(roles, sampling, frames_per_eg, samples_per_iter))
    counts, before = _class_counts(jobs, job) if sampling.frequency_power != 1 else (None, None)
    sampler = Sampler(sampling, int(roles.training_examples().sum()), counts)
    archives = Archives.of_about(sampler.count, samples_per_iter)
    shape, weights = frame_options(catalog, frames_per_eg), np.zeros(catalog.plan.num_pdfs)
    with SpillWriter(layout.part("egs", "spill", job, "data"), archives) as spill:
        for utterance, first, end in tracked(roles.share(job, jobs), "utterances"):
            features, labels = catalog.features_with_ivectors(utterance), catalog.labels(utterance)
            vector = catalog.speaker_vector(utterance)
            classes = frame_classes(labels) if sampler.weighted else None
            for draws in sampler.draws(first, end, classes=classes, counts_before=before):
                with catalog.blame("features", utterance):
                    block = build_examples(
                        features,
                        labels,
                        shape,
                        keys=draws.positions,
                        starts=(draws.frames - first) * frames_per_eg,
                        speaker_vector=vector,
                        label_scales=draws.label_scales,
                    )
                spill.add(block, draws.positions)
            if before is not None and classes is not None:
                np.add.at(before, classes, 1)
            np.add.at(weights, labels.labels, labels.weights.astype(float))
    tally = SpillTally(archives.records, archives.count, weights.tolist())
    save_document(layout.part("egs", "tally", job, "json"), tally)


def _class_counts(jobs: int, job: int) -> tuple[Int64s, Int64s]:
    """Those of the whole corpus, and those of the jobs before this one."""
    paths = (layout.part("egs", "classes", each + 1) for each in range(jobs))
    counts = np.array([load_arrays(path)["counts"] for path in paths])
    return counts.sum(axis=0), counts[: job - 1].sum(axis=0)
