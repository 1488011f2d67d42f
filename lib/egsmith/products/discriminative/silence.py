"""The silence phones, which the criteria treat apart."""

import re

from egsmith.errors import DataError
from egsmith.experiment.files import Experiment
from egsmith.io.text import read_mapping
from egsmith.lattice.options import CriterionOptions, PosteriorOptions
from egsmith.products.discriminative.options import SilenceOptions


def posterior_options(
    experiment: Experiment, criterion: CriterionOptions, silence: SilenceOptions
) -> PosteriorOptions:
    return PosteriorOptions(
        **vars(criterion.narrowed(CriterionOptions)),
        silence_phones=silence_phones(experiment, silence),
        one_silence_class=silence.one_silence_class,
    )


def silence_phones(experiment: Experiment, options: SilenceOptions) -> tuple[int, ...]:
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
