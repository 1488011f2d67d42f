"""The record of `nnet3_egs/`, which needs no rules of its own."""

import dataclasses

from egsmith.corpus.experiment import Experiment
from egsmith.examples.lengths import LengthRule
from egsmith.products.nnet3 import network, network_fit
from egsmith.products.nnet3.options import Nnet3
from egsmith.recipe import layout, stages
from egsmith.recipe.calls import call
from egsmith.recipe.config import Config
from egsmith.recipe.product import Calls, Product, Shuffling


def _calls(options: Nnet3, config: Config) -> Calls:
    chunking = options.chunk_options()
    context = (options.left_context, options.right_context)
    cmvn = options.cmvn_choice("nnet3")
    shape = {"chunking": chunking, "compress": options.compress}
    return Calls(
        plan=call(f"{__package__}.chunk:make_plan", cmvn=cmvn, context=context),
        lengths=LengthRule(
            subsampling=options.frame_subsampling_factor,
            tolerance=options.targets_length_tolerance,
            ivector_tolerance=options.length_tolerance,
        ),
        shuffling=Shuffling(
            count=call(f"{__package__}.chunk:count", **shape, seed=config.seed),
            size=call(f"{__package__}.sizes:example_size", **shape),
            make=call(f"{__package__}.chunk:make", **shape, seed=config.seed),
            make_diagnostic=call(f"{__package__}.chunk:make_diagnostic", **shape, seed=config.seed),
            settings=call(
                f"{__package__}.chunk:Nnet3Settings", chunking=chunking, seed=config.seed
            ),
            is_indexed=options.generate_egs_scp,
        ),
        info=call(f"{__package__}.info:info", chunking=chunking),
        report=stages.shuffled_report("nnet3_egs", "nnet3 examples", config),
    )


PRODUCT = Product(
    name="nnet3_egs",
    section="nnet3",
    options=Nnet3,
    calls=_calls,
    start=network.start,
    fit=network_fit.fit,
    steps=(
        stages.PLAN,
        stages.SELECT,
        stages.SETTINGS,
        dataclasses.replace(stages.MAKE, name="chunk"),
        stages.GATHER,
        stages.DIAGNOSTICS,
        stages.FINISH,
    ),
    results="info/frames_per_eg info/left_context info/right_context info/left_context_initial "
    "info/right_context_final info/feat_dim info/final.ie.id info/frame_subsampling_factor",
    optional_results=lambda _, options: ["priors.vec", *options.cmvn_results()],
    labels=Experiment.frame_labels,
    input_keys=("posteriors", "network"),
    shard_files=(layout.settings("nnet3_egs"),),
    watched=lambda _, options: options.cmvn_choice("nnet3").flags.files(),
)
