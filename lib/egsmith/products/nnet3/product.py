"""The record of `nnet3_egs/`, which needs no rules of its own."""

import dataclasses

from egsmith.examples.lengths import LengthRule
from egsmith.products.nnet3 import costs, network, network_fit, outputs
from egsmith.products.nnet3.options import Nnet3
from egsmith.recipe import stages
from egsmith.recipe.calls import call
from egsmith.recipe.config import Config
from egsmith.recipe.product import Calls, Product, Shuffling
from egsmith.shards import layout


def _calls(options: Nnet3, config: Config) -> Calls:
    chunking = options.chunk_options()
    context = (options.left_context, options.right_context)
    cmvn = options.cmvn_choice("nnet3", config.inputs.root)
    shape = {"chunking": chunking, "compress": options.compress}
    report = stages.shuffled_report("nnet3_egs", "nnet3 examples", config)
    if config.inputs.targets:
        factor = options.frame_subsampling_factor
        report = call(f"{__package__}.report:with_targets", usual=report, factor=factor)
    return Calls(
        plan=call(
            f"{__package__}.chunk:make_plan",
            cmvn=cmvn,
            context=context,
            num_pdfs=options.num_pdfs,
        ),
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
        report=report,
        trainer=call(
            f"{__package__}.trainer:training",
            inputs=config.inputs,
            chunks=chunking,
            has_rival=network.has_rival(config),
        ),
    )


PRODUCT = Product(
    name="nnet3_egs",
    section="nnet3",
    options=Nnet3,
    calls=_calls,
    start=network.start,
    defaults=network.defaults,
    fit=network_fit.fit,
    steps=(
        costs.with_targets(stages.PLAN, entries=1),
        stages.SELECT,
        stages.SETTINGS,
        costs.with_targets(dataclasses.replace(stages.MAKE, name="chunk"), minutes_per_gb=30),
        costs.with_targets(stages.GATHER, minutes_per_gb=10),
        stages.DIAGNOSTICS,
        stages.FINISH,
    ),
    results="info/frames_per_eg info/left_context info/right_context info/left_context_initial "
    "info/right_context_final info/feat_dim info/final.ie.id info/frame_subsampling_factor",
    optional_results=lambda experiment, options: [
        *([] if experiment.inputs.targets else ["priors.vec"]),
        *options.cmvn_results(),
    ],
    labels=outputs.output_table,
    input_keys=("posteriors", "targets", "network"),
    waives_model=outputs.waives_model,
    shard_files=(layout.settings("nnet3_egs"),),
    watched=lambda _, options: options.cmvn_flags("nnet3").files(),
    review=outputs.review,
    recognise=outputs.recognise,
    adapt_inputs=outputs.ask_for_num_pdfs,
)
