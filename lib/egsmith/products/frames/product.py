"""The record of `egs/`. Its own rules are in `rules/frames.smk`."""

import dataclasses

from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import NNET2_KEYS
from egsmith.features.nnet2 import nnet2_feature_files, nnet2_flag_files
from egsmith.products.frames.options import Frames
from egsmith.products.frames.starter import without_deltas
from egsmith.recipe import stages
from egsmith.recipe.calls import call
from egsmith.recipe.config import Config
from egsmith.recipe.numbering import Numbering
from egsmith.recipe.product import Calls, Cost, Product, Shuffling, Step
from egsmith.recipe.workload import Workload
from egsmith.shards import layout

_DRAWS_AT_ONCE = 1 << 14


def _calls(options: Frames, config: Config) -> Calls:
    width, sampling = options.frames_per_eg, options.sampling(config.seed)
    context = (options.left_context, options.right_context)
    is_older = options.num_jobs_nnet is not None
    trainer = "train_pnorm_fast.sh" if is_older else "train_pnorm_simple2.sh"
    return Calls(
        plan=call(f"{__package__}.planning:make_plan", context=context, trainer=trainer),
        shuffling=Shuffling(
            count=call(f"{__package__}.randomize:count", frames_per_eg=width),
            size=call(f"{__package__}.sizes:example_size", frames_per_eg=width),
            draws=call(f"{__package__}.randomize:draws", sampling=sampling),
            make=call(
                f"{__package__}.randomize:make",
                sampling=sampling,
                frames_per_eg=width,
                names_frames=is_older,
            ),
            make_after=(layout.joined("egs/counted"),) if options.frequency_power != 1 else (),
            make_diagnostic=call(f"{__package__}.randomize:make_diagnostic"),
            single_frames=True,
        ),
        info=call(f"{__package__}.info:info", frames_per_eg=width),
        report=stages.shuffled_report("egs", "nnet2 frame examples", config),
        trainer=call(f"{__package__}.trainer:training", inputs=config.inputs, script=trainer),
        numbering=Numbering(options.num_jobs_nnet),
    )


def _counting(job: Workload) -> Cost:
    return Cost(job.reading(), 30 * job.gigabytes("labels"))


def _randomizing(job: Workload) -> Cost:
    """A block of examples is compressed, assembled and spilled, beside the last block."""
    block = min(_DRAWS_AT_ONCE * job.example(), job.examples(job.sizes.longest))
    epochs = max(1, job.options.num_epochs or 1)
    return Cost(600e6 + job.reading() + 4 * block, 60 * epochs * job.gigabytes("features"))


_STEPS = (
    stages.PLAN,
    stages.SELECT,
    Step(
        "count_classes",
        _counting,
        "classes.N.npz counted.joined counted.joined.log",
        is_parallel=True,
    ),
    dataclasses.replace(stages.MAKE, name="randomize", cost=_randomizing),
    stages.GATHER,
    stages.DIAGNOSTICS,
    stages.FINISH,
)

PRODUCT = Product(
    name="egs",
    section="frames",
    options=Frames,
    calls=_calls,
    steps=_STEPS,
    results="info/frames_per_eg info/left_context info/right_context",
    optional_results=lambda experiment, _: ["priors.vec", *nnet2_feature_files(experiment)],
    labels=Experiment.frame_labels,
    input_keys=("posteriors", *NNET2_KEYS),
    watched=lambda experiment, _: nnet2_flag_files(experiment),
    shard_files=(layout.holdout("egs"),),
    adapt_inputs=without_deltas,
)
