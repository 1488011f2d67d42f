"""Which steps lead from stored features to a network's input, found as Kaldi's scripts find it."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from egsmith.corpus.experiment import Experiment, Table
from egsmith.corpus.options import CmvnOptions, DeltaOptions, SpliceOptions
from egsmith.errors import DataError, OptionError, located
from egsmith.io.codec import read_object
from egsmith.io.matrices import MATRIX
from egsmith.options import Options, OptionsT


@dataclass(frozen=True)
class ChainSpec:
    """The steps, in order: CMVN, raw fMLLR, deltas or splicing with LDA, and fMLLR."""

    cmvn: CmvnOptions
    deltas: DeltaOptions | None = None
    splice: SpliceOptions | None = None
    lda: list[list[float]] | None = None
    lda_file: str | None = None
    transforms: Literal["transforms", "raw_transforms"] | None = None

    @property
    def tables(self) -> list[Table]:
        """The speaker tables that it reads."""
        cmvn: list[Table] = ["cmvn"] if self.cmvn.norm_means else []
        return cmvn + ([self.transforms] if self.transforms else [])

    def output_dim(self, stored_dim: int) -> int:
        if max(self.cmvn.skip_dims, default=-1) >= stored_dim:
            raise DataError(f"skip-dims {self.cmvn.skip_dims} exceed the dimension {stored_dim}")
        if self.lda is None or self.splice is None:
            return stored_dim * (1 + (self.deltas.delta_order if self.deltas else 0))
        spliced = stored_dim * (self.splice.left_context + 1 + self.splice.right_context)
        if len(self.lda[0]) not in (spliced, spliced + 1):
            raise DataError(
                f"{self.lda_file}: has {len(self.lda[0])} columns, but features of dimension "
                f"{stored_dim} give {spliced} when spliced with {as_flags(self.splice)}"
            )
        return len(self.lda)

    def describe(self) -> str:
        """The chain as the Kaldi programs that would compute it."""
        stages = [f"apply-cmvn {as_flags(self.cmvn)}"]
        if self.transforms == "raw_transforms":
            stages.append("transform-feats raw_trans.N")
        if self.deltas:
            stages.append(f"add-deltas {as_flags(self.deltas)}")
        if self.splice:
            stages += [f"splice-feats {as_flags(self.splice)}", f"transform-feats {self.lda_file}"]
        if self.transforms == "transforms":
            stages.append("transform-feats trans.N")
        return " | ".join(stages)


def find_nnet2_chain(experiment: Experiment) -> ChainSpec:
    inputs, system = experiment.inputs, experiment.system_directory
    has_trans, has_raw_trans = (bool(experiment.parts(t)) for t in ("transforms", "raw_transforms"))
    if inputs.transforms is not None and not (has_trans or has_raw_trans):
        raise DataError(f"{inputs.transforms}: has neither trans.1 nor raw_trans.1")
    kind = inputs.feat_type
    if kind is None and experiment.has(system / "final.mat") and not has_raw_trans:
        kind = "lda"
    if kind is None:
        # Without LDA, trans.N can only have been estimated on deltas.
        asks_for_trans = inputs.transforms is not None and not has_raw_trans
        kind = "delta" if asks_for_trans or _delta_flags(experiment) is not None else "raw"

    transforms: Literal["transforms", "raw_transforms"] | None = None
    if has_trans and (kind == "lda" or (kind == "delta" and inputs.transforms)):
        transforms = "transforms"
    elif has_raw_trans:
        transforms = "raw_transforms"
    elif inputs.transforms is not None:
        raise DataError(f"{inputs.transforms}: has no raw_trans.1, which raw features need")

    cmvn = _options(experiment, CmvnOptions, "cmvn_opts", inputs.cmvn_opts)
    if kind == "raw":
        return ChainSpec(cmvn, transforms=transforms)
    if kind == "delta":
        with located("delta options"):
            deltas = parse_flags(DeltaOptions, _delta_flags(experiment) or "")
        return ChainSpec(cmvn, deltas=deltas, transforms=transforms)
    splice = _options(experiment, SpliceOptions, "splice_opts", inputs.splice_opts)
    lda = _read_lda(experiment, system / "final.mat", transforms == "transforms")
    return ChainSpec(cmvn, None, splice, lda, str(system / "final.mat"), transforms)


def parse_flags(kind: type[OptionsT], text: str) -> OptionsT:
    """Options from command-line text such as `--norm-vars=true`."""
    values: dict[str, str] = {}
    try:
        words = shlex.split(text, comments=True)
    except ValueError as error:
        raise OptionError(f"{text!r}: {error}") from None
    for word in words:
        if not word.startswith("--"):
            raise OptionError(f"expected --flag=value, but found {word!r}")
        name, equals, value = word[2:].partition("=")
        values[name] = value if equals else "true"
    return kind.from_mapping(values)


def as_flags(options: Options, *, with_defaults: bool = True) -> str:
    """The inverse of `parse_flags`."""
    flags, defaults = [], type(options)().to_mapping()
    for name, value in options.to_mapping().items():
        if value == defaults[name] and not with_defaults:
            continue
        text = ":".join(map(str, value)) if isinstance(value, list) else str(value).lower()
        flags += [f"--{name}={text}"] if text else []
    return " ".join(flags)


def _options(
    experiment: Experiment, kind: type[OptionsT], name: str, override: str | None
) -> OptionsT:
    path = experiment.system_directory / name
    text = experiment.text(path) if override is None else override
    with located(str(path) if override is None else f"inputs: {name.replace('_', '-')}"):
        return parse_flags(kind, text)


def _delta_flags(experiment: Experiment) -> str | None:
    """nnet2 scripts record deltas in `delta_order`, and GMM scripts in `delta_opts`."""
    if experiment.inputs.delta_opts is not None:
        return experiment.inputs.delta_opts
    system = experiment.system_directory
    for directory in (system, experiment.model.parent):
        if order := experiment.text(directory / "delta_order"):
            return f"--delta-order={order}"
    return experiment.text(system / "delta_opts") if experiment.has(system / "delta_opts") else None


def _read_lda(experiment: Experiment, path: Path, with_transforms: bool) -> list[list[float]]:
    lda = read_object(path, MATRIX, root=experiment.root)
    if lda.size == 0 or not np.isfinite(lda).all():
        raise DataError(f"{path}: is empty, or has NaN or infinite values")
    if with_transforms and experiment.transform_directory is not None:
        other_path = experiment.transform_directory / "final.mat"
        if experiment.has(other_path):
            other = read_object(other_path, MATRIX, root=experiment.root)
            if other.shape != lda.shape or not np.allclose(other, lda, rtol=1e-5, atol=1e-7):
                raise DataError(f"{other_path}: differs from {path}, so its transforms do not fit")
    rows: list[list[float]] = lda.tolist()
    return rows
