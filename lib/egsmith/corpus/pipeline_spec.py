"""Which steps lead from stored features to a network's input, found as Kaldi's scripts find it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from egsmith.corpus.experiment import Experiment, Table
from egsmith.corpus.feature_flags import cmvn_flags, delta_flags, feature_type, splice_flags
from egsmith.corpus.options import CmvnOptions, DeltaOptions, SpliceOptions
from egsmith.errors import DataError
from egsmith.io.codec import read_object
from egsmith.io.matrices import MATRIX
from egsmith.options import Options


@dataclass(frozen=True)
class PipelineSpec:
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
                f"{stored_dim} give {spliced} when spliced with {as_flags(self.splice)}; for other "
                "features than it was made for, set `feat-type: raw` under inputs"
            )
        return len(self.lda)

    def describe(self) -> str:
        """The pipeline as the Kaldi programs that would compute it."""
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


def find_nnet2_pipeline(experiment: Experiment) -> PipelineSpec:
    inputs, system = experiment.inputs, experiment.system_directory
    has_trans, has_raw_trans = (bool(experiment.parts(t)) for t in ("transforms", "raw_transforms"))
    if inputs.transforms is not None and not (has_trans or has_raw_trans):
        raise DataError(f"{inputs.transforms}: has neither trans.1 nor raw_trans.1")
    kind = feature_type(experiment)

    transforms: Literal["transforms", "raw_transforms"] | None = None
    if has_trans and (kind == "lda" or (kind == "delta" and inputs.transforms)):
        transforms = "transforms"
    elif has_raw_trans:
        transforms = "raw_transforms"
    elif inputs.transforms is not None:
        raise DataError(f"{inputs.transforms}: has no raw_trans.1, which raw features need")

    cmvn = cmvn_flags(experiment).parse(CmvnOptions, experiment.root)
    if kind == "raw":
        return PipelineSpec(cmvn, transforms=transforms)
    if kind == "delta":
        flags = delta_flags(experiment)
        deltas = DeltaOptions() if flags is None else flags.parse(DeltaOptions, experiment.root)
        return PipelineSpec(cmvn, deltas=deltas, transforms=transforms)
    splice = splice_flags(experiment).parse(SpliceOptions, experiment.root)
    lda = _read_lda(experiment, system / "final.mat", transforms == "transforms")
    return PipelineSpec(cmvn, None, splice, lda, str(system / "final.mat"), transforms)


def as_flags(options: Options, *, with_defaults: bool = True) -> str:
    """The inverse of `Flags.parse`."""
    flags, defaults = [], type(options)().to_mapping()
    for name, value in options.to_mapping().items():
        if value == defaults[name] and not with_defaults:
            continue
        text = ":".join(map(str, value)) if isinstance(value, list) else str(value).lower()
        flags += [f"--{name}={text}"] if text else []
    return " ".join(flags)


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
