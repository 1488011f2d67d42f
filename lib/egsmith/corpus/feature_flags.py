"""The options of the feature pipeline, as the config and the experiment's files give them.

Nothing here imports Numba, so `init` and the Snakefile can use it.
"""

import contextlib
import shlex
from pathlib import Path
from typing import Literal, NamedTuple

from egsmith.corpus.experiment import Experiment
from egsmith.corpus.network_needs import START_OF_NNET2, network_token
from egsmith.corpus.tables import TABLES
from egsmith.errors import EgsmithError, OptionError, located
from egsmith.io.text import read_flags
from egsmith.options import OptionsT

FeatureType = Literal["lda", "delta", "raw"]


class Flags(NamedTuple):
    """Command-line text such as `--norm-vars=true`, and the key or file that holds it."""

    text: str
    origin: str

    def parse(self, kind: type[OptionsT], root: Path) -> OptionsT:
        """As in Kaldi, each `--config=FILE` is read first, and a later flag replaces an earlier."""
        with located(self.origin):
            files, given = self._divided()
            flags = [flag for file in files for _, flag in read_flags(file, root)] + given
            return kind.from_mapping(dict(map(_name_and_value, flags)))

    def files(self) -> list[Path]:
        """Those that a `--config` names, relative to the root. They need not exist.

        Flags that cannot be read name none: the step that needs them says why.
        """
        with contextlib.suppress(OptionError):
            return self._divided()[0]
        return []

    def _divided(self) -> tuple[list[Path], list[str]]:
        try:
            words = shlex.split(self.text, comments=True)
        except ValueError as error:
            raise OptionError(f"{self.text!r}: {error}") from None
        files, others = [], []
        for word in words:
            name, value = _name_and_value(word)
            if name != "config":
                others.append(word)
            elif "=" in word and value:
                files.append(Path(value))
            else:
                raise OptionError("--config needs a file, as in --config=conf/cmvn.conf")
        return files, others


def _name_and_value(flag: str) -> tuple[str, str]:
    if not flag.startswith("--"):
        raise OptionError(f"expected --flag=value, but found {flag!r}")
    name, equals, value = flag[2:].partition("=")
    return name.lower().replace("_", "-"), value.strip() if equals else "true"


def nnet2_flag_files(experiment: Experiment) -> list[Path]:
    """Those that the options of the pipeline of nnet2 examples name."""
    files: list[Path] = []
    for find in (cmvn_flags, splice_flags, delta_flags):
        with contextlib.suppress(EgsmithError):
            flags = find(experiment)
            files += [] if flags is None else flags.files()
    return files


def nnet2_feature_files(experiment: Experiment) -> list[str]:
    """The names of the files that tell a trainer of that pipeline, beside `cmvn_opts`."""
    names = {"lda": ["final.mat", "splice_opts"], "delta": ["delta_opts", "delta_order"], "raw": []}
    return names[feature_type(experiment)]


def cmvn_flags(experiment: Experiment) -> Flags:
    """An nnet2 model may have been trained with other CMVN than the system that aligned."""
    if experiment.inputs.model and experiment.inputs.cmvn_opts is None:
        model, path = experiment.model, experiment.model.parent / "cmvn_opts"
        if experiment.has(path) and network_token(experiment, model) == START_OF_NNET2:
            return Flags(experiment.text(path), str(path))
    return _key_or_file(experiment, "cmvn_opts")


def splice_flags(experiment: Experiment) -> Flags:
    return _key_or_file(experiment, "splice_opts")


def delta_flags(experiment: Experiment) -> Flags | None:
    """nnet2 scripts record deltas in `delta_order`, and GMM scripts in `delta_opts`."""
    system = experiment.system_directory
    if experiment.inputs.delta_opts is None:
        for directory in (system, experiment.model.parent):
            if order := experiment.text(directory / "delta_order"):
                return Flags(f"--delta-order={order}", str(directory / "delta_order"))
        if not experiment.has(system / "delta_opts"):
            return None
    return _key_or_file(experiment, "delta_opts")


def _key_or_file(experiment: Experiment, name: str) -> Flags:
    if (given := experiment.inputs.get(name)) is not None:
        return Flags(given, f"inputs: {name.replace('_', '-')}")
    path = experiment.system_directory / name
    return Flags(experiment.text(path), str(path))


def feature_type(experiment: Experiment) -> FeatureType:
    """`feat-type`, or else that of the system that made the alignments."""
    inputs = experiment.inputs
    if inputs.feat_type is not None:
        return inputs.feat_type
    has_raw_trans = bool(TABLES["raw_transforms"].find(experiment))
    if experiment.has(experiment.system_directory / "final.mat") and not has_raw_trans:
        return "lda"
    # Without LDA, trans.N can only have been estimated on deltas.
    asks_for_trans = inputs.transforms is not None and not has_raw_trans
    return "delta" if asks_for_trans or delta_flags(experiment) is not None else "raw"
