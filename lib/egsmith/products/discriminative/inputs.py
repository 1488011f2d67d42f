"""The inputs of `degs/`: its tables, its silence phones, and the plans that check them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import msgspec

from egsmith.errors import DataError
from egsmith.experiment import tables
from egsmith.experiment.files import RATE, Experiment, TablePart
from egsmith.experiment.tables import Table
from egsmith.features.cmvn_keys import CmvnChoice
from egsmith.features.nnet2 import check_fit, plan_nnet2, unused_input_warnings
from egsmith.features.plan import Plan
from egsmith.features.planning import cmvn_pipeline, load_transitions, plan_for_model, with_ivectors
from egsmith.io.text import read_mapping
from egsmith.lattice.options import CriterionOptions, PosteriorOptions
from egsmith.products.discriminative.options import DiscriminativeInputs, SilenceOptions

DiscriminativeExperiment: TypeAlias = Experiment[DiscriminativeInputs]


@Table("lattices", "lattice", tables.LATTICE, group="lattices")
def lattices(experiment: DiscriminativeExperiment) -> list[TablePart]:
    return experiment.parts("lattices", "lat")


@Table("log-likelihoods", "log-likelihoods", tables.MATRIX, group=None)
def log_likelihoods(experiment: DiscriminativeExperiment) -> list[TablePart]:
    """It is large, and seldom needed."""
    return experiment.named_table("log-likelihoods", "loglikes")


def label_files(experiment: DiscriminativeExperiment, silence: SilenceOptions) -> Iterator[Path]:
    """The small files that tell the lattices' tree and the silence phones."""
    yield from (experiment.directory("lattices") / name for name in ("final.mdl", "tree"))
    if silence.silence_phones is None:
        yield experiment.file("lang", "phones/silence.csl")
        yield experiment.directory("lang") / "phones.txt"


def make_nnet2_plan(
    inputs: DiscriminativeInputs, context: tuple[int | None, int | None], silence: SilenceOptions
) -> tuple[Plan, list[str]]:
    experiment = Experiment(inputs)
    silence_phones(experiment, silence)  # A fault in them should not wait for `split`.
    plan, model = plan_nnet2(experiment, [tables.alignments, lattices], context)
    if model is not None:
        check_fit(experiment, model, plan)
    return plan, list(unused_input_warnings(experiment, plan))


def make_nnet3_plan(
    inputs: DiscriminativeInputs,
    cmvn: CmvnChoice,
    context: tuple[int, int],
    factor: int,
    silence: SilenceOptions,
) -> tuple[Plan, list[str]]:
    experiment, labels = Experiment(inputs), [tables.alignments, lattices]
    silence_phones(experiment, silence)  # A fault in them should not wait for the verification.
    for path in (experiment.directory(table.key) / RATE for table in labels):
        if experiment.has(path) and (stated := experiment.number(path)) != factor:
            raise DataError(f"{path}: is {stated}, but frame-subsampling-factor is {factor}")
    pipeline = cmvn_pipeline(experiment, cmvn)
    plan = plan_for_model(experiment, pipeline, labels, load_transitions(experiment))
    plan = with_ivectors(experiment, plan)
    return msgspec.structs.replace(plan, left_context=context[0], right_context=context[1]), []


def posterior_options(
    experiment: DiscriminativeExperiment, criterion: CriterionOptions, silence: SilenceOptions
) -> PosteriorOptions:
    return PosteriorOptions(
        **vars(criterion.narrowed(CriterionOptions)),
        silence_phones=silence_phones(experiment, silence),
        one_silence_class=silence.one_silence_class,
    )


def silence_phones(
    experiment: DiscriminativeExperiment, options: SilenceOptions
) -> tuple[int, ...]:
    """Those given, or the language directory's, if it numbers phones as the alignments do."""
    if options.silence_phones is not None:
        return options.silence_phones
    ours = experiment.directory("lang") / "phones.txt"
    theirs = experiment.system_directory / "phones.txt"
    if experiment.has(ours) and experiment.has(theirs):
        numbers, others = (read_mapping(path, experiment.root) for path in (ours, theirs))
        for phone in sorted(numbers.keys() | others.keys()):
            if not phone.startswith("#") and numbers.get(phone) != others.get(phone):
                raise DataError(f"{ours}: numbers the phone {phone} otherwise than {theirs}")
    path = experiment.file("lang", "phones/silence.csl")
    text = experiment.text(path)
    if not re.fullmatch(r"([1-9][0-9]*(:[1-9][0-9]*)*)?", text):
        raise DataError(f"{path}: expected phone numbers such as 1:2:3, but found {text[:40]!r}")
    return tuple(int(phone) for phone in text.split(":") if phone)
