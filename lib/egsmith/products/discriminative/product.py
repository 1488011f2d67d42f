"""The record of `degs/`. Its own rules are in `rules/discriminative.smk`."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import NNET2_KEYS
from egsmith.features.nnet2 import nnet2_feature_files, nnet2_flag_files
from egsmith.products.discriminative import costs
from egsmith.products.discriminative.options import Discriminative, SilenceOptions
from egsmith.recipe import stages
from egsmith.recipe.calls import call
from egsmith.recipe.config import Config
from egsmith.recipe.numbering import Numbering
from egsmith.recipe.product import Calls, Product, Step
from egsmith.shards import layout


def _calls(options: Discriminative, config: Config) -> Calls:
    context = (options.left_context, options.right_context)
    silence = options.narrowed(SilenceOptions)
    return Calls(
        plan=call(f"{__package__}.planning:make_plan", context=context, silence=silence),
        info=call(
            f"{__package__}.info:info",
            silence=silence,
            criterion=options.criterion,
            drop_frames=options.drop_frames,
        ),
        estimate=call(f"{__package__}.estimate:estimate", options=options),
        report=call(
            f"{__package__}.report:gather",
            criterion=options.criterion,
            combine_max_length=options.combine.max_length if options.combine else None,
            jobs=config.jobs,
        ),
        trainer=call(f"{__package__}.trainer:training", options=options),
        numbering=Numbering(options.num_jobs_nnet),
    )


def _watched(experiment: Experiment, options: Discriminative) -> Iterator[Path]:
    yield from nnet2_flag_files(experiment)
    yield from (experiment.directory("lattices") / name for name in ("final.mdl", "tree"))
    if options.silence_phones is None:
        yield experiment.file("lang", "phones/silence.csl")
        yield experiment.directory("lang") / "phones.txt"


def _review(options: Discriminative, config: Config) -> list[str]:
    if config.inputs.lang and options.silence_phones is not None:
        return ["inputs: lang is not used, since silence-phones is given"]
    return []


_STEPS = (
    stages.PLAN,
    dataclasses.replace(stages.SELECT, name="convert"),
    Step(
        "split",
        costs.split,
        "pieces.N.data pieces.N.npz counts.N.json split_hash.N.npz split.joined split.joined.log",
        is_parallel=True,
    ),
    Step(
        "shuffle",
        costs.shuffle,
        "order.N.npy order.N.json shuffled.joined shuffled.joined.log",
        is_parallel=True,
    ),
    Step(
        "combine",
        costs.combine,
        "archives.N.receipt combine_hash.N.npz",
        results="degs.{numbers}.ark",
        is_parallel=True,
    ),
    Step("rehash", costs.rehash, "written_hash.N.npz", is_parallel=True),
    Step("verify", costs.verify, "verification.json"),
    Step("priors", costs.priors, "subsets.receipt", results="priors_egs.N.ark priors_uttlist"),
    stages.FINISH,
)

PRODUCT = Product(
    name="degs",
    section="discriminative",
    options=Discriminative,
    calls=_calls,
    steps=_STEPS,
    stem="degs",
    results="final.mdl info/criterion info/drop_frames info/frames_per_archive "
    "info/num_archives_priors info/silence.csl",
    optional_results=lambda experiment, _: nnet2_feature_files(experiment),
    labels=lambda _: ["alignments", "lattices"],
    sampled=("lattices", "alignments"),
    input_keys=("lang", "lattices", "log-likelihoods", *NNET2_KEYS),
    watched=_watched,
    finish_after=(layout.whole("degs", "verification", "json"),),
    review=_review,
)
