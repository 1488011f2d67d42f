"""Reading the files of an iVector extractor, and checking that they fit one another."""

import math
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from egsmith.arrays import Float32s, Float64s, Floats
from egsmith.errors import DataError, located
from egsmith.experiment.flags import Flags
from egsmith.experiment.model_files import ExtractorFiles
from egsmith.features.plan import OnlineCmvnOptions
from egsmith.io.codec import Codec, read_object
from egsmith.io.matrices import DOUBLE_MATRIX, DOUBLE_VECTOR, MATRIX
from egsmith.io.reader import Reader, parse_floats
from egsmith.io.text import read_flags

_MOST_PRECISION_VALUES = 1 << 28
"""Of the Gaussians times the square of the dimension. Usual extractors have 5 million."""


class DiagonalGmm(NamedTuple):
    weights: Float64s
    """(Gaussians,)."""
    scaled_means: Float64s
    """(Gaussians, dim): each mean over its variance."""
    precisions: Float64s
    """(Gaussians, dim): the inverse variances."""


class Subspace(NamedTuple):
    """`final.ie`: the mean of each Gaussian is its basis times the iVector."""

    bases: list[Float64s]
    """For each Gaussian, (dim, iVector dim)."""
    precisions: list[Float64s]
    """For each Gaussian, the lower triangle of its inverse covariance, row by row."""
    prior_offset: float
    """The prior's mean is this in the first dimension, and zero in the others."""


class ExtractorModel(NamedTuple):
    cmvn: OnlineCmvnOptions
    cmvn_stats: Float64s
    lda: Float32s
    ubm: DiagonalGmm
    subspace: Subspace


def read_extractor(files: ExtractorFiles, root: Path) -> ExtractorModel:
    """The contents of `files`, which may be binary or text, and start in `root`."""
    flags = " ".join(flag for _, flag in read_flags(files.cmvn_config, root))
    model = ExtractorModel(
        Flags(flags, str(files.cmvn_config)).parse(OnlineCmvnOptions, root),
        read_object(files.cmvn_stats, DOUBLE_MATRIX, root=root),
        read_object(files.lda, MATRIX, root=root),
        read_object(files.ubm, Codec(_read_gmm, _never_written), root=root),
        read_object(files.extractor, Codec(_read_subspace, _never_written), root=root),
    )
    _check_fit(model, files)
    return model


def _check_fit(model: ExtractorModel, files: ExtractorFiles) -> None:
    stats, (rows, columns) = model.cmvn_stats, model.lda.shape
    with located(str(files.cmvn_stats)):
        _check_finite(stats)
        if len(stats) != 2 or stats.shape[1] < 2 or stats[0, -1] < 1:
            raise DataError("expected two rows of CMVN statistics that count at least one frame")
    dim = stats.shape[1] - 1
    if max(model.cmvn.skip_dims, default=-1) >= dim:
        raise DataError(f"{files.cmvn_config}: skip-dims exceed the dimension {dim}")
    width = files.left_context + 1 + files.right_context
    with located(str(files.lda)):
        _check_finite(model.lda)
        if columns not in (width * dim, width * dim + 1):
            raise DataError(
                f"has {columns} columns, but the splicing gives {width} frames of the {dim} "
                f"features of {files.cmvn_stats}, which make {width * dim}"
            )
    gaussians, ubm_dim = model.ubm.precisions.shape
    if ubm_dim != rows:
        raise DataError(f"{files.ubm}: has dimension {ubm_dim}, but {files.lda} gives {rows}")
    bases = model.subspace.bases
    if (len(bases), len(bases[0])) != (gaussians, ubm_dim):
        raise DataError(
            f"{files.extractor}: has {len(bases)} Gaussians of dimension {len(bases[0])}, but "
            f"{files.ubm} has {gaussians} of dimension {ubm_dim}"
        )


def _read_gmm(reader: Reader) -> DiagonalGmm:
    is_old = reader.accept("<DiagGMMBegin>")
    if not is_old:
        reader.expect("<DiagGMM>")
    # These follow from the rest.
    if reader.accept("<GCONSTS>"):
        DOUBLE_VECTOR.read(reader)
    reader.expect("<WEIGHTS>")
    weights = DOUBLE_VECTOR.read(reader)
    reader.expect("<MEANS_INVVARS>")
    scaled_means = DOUBLE_MATRIX.read(reader)
    reader.expect("<INV_VARS>")
    precisions = DOUBLE_MATRIX.read(reader)
    reader.expect("<DiagGMMEnd>" if is_old else "</DiagGMM>")
    if scaled_means.shape != precisions.shape or len(weights) != len(precisions):
        raise DataError("corrupt: its weights, means and variances differ in size")
    for values in (weights, scaled_means, precisions):
        _check_finite(values)
    if not (weights.any() and (weights >= 0).all() and (precisions > 0).all()):
        raise DataError("corrupt: its weights or variances are not positive")
    return DiagonalGmm(weights, scaled_means, precisions)


def _read_subspace(reader: Reader) -> Subspace:
    reader.expect("<IvectorExtractor>", "<w>")
    if DOUBLE_MATRIX.read(reader).size:
        raise DataError("was trained with --use-weights=true, which no online decoder can use")
    reader.expect("<w_vec>")
    DOUBLE_VECTOR.read(reader)
    reader.expect("<M>")
    bases = [DOUBLE_MATRIX.read(reader) for _ in range(reader.count("Gaussians"))]
    if len({basis.shape for basis in bases}) != 1 or not bases[0].size:
        raise DataError("corrupt: its Gaussians are empty, or differ in size")
    dim, ivector_dim = bases[0].shape
    if len(bases) * ivector_dim**2 > _MOST_PRECISION_VALUES:
        raise DataError(f"is too large, with {len(bases)} Gaussians and iVectors of {ivector_dim}")
    reader.expect("<SigmaInv>")
    precisions = [_read_triangle(reader, dim) for _ in bases]
    reader.expect("<IvectorOffset>")
    offset = reader.real()
    reader.expect("</IvectorExtractor>")
    for values in (*bases, *precisions, np.array(offset)):
        _check_finite(values)
    return Subspace(bases, precisions, offset)


def _read_triangle(reader: Reader, dim: int) -> Float64s:
    """A symmetric matrix in Kaldi's packed form."""
    count = math.comb(dim + 1, 2)
    if reader.binary:
        dtype = np.float32 if reader.accept("FP") else np.float64
        if dtype is np.float64:
            reader.expect("DP")
        values = reader.array(dtype, count if reader.int32() == dim else 0)
    else:
        values = parse_floats(reader.bracketed().split(), np.float64)
    if len(values) != count:
        raise DataError(f"corrupt: a covariance does not have the dimension {dim}")
    return values.astype(np.float64, copy=False)


def _check_finite(values: Floats) -> None:
    if not np.isfinite(values).all():
        raise DataError("has NaN or infinite values")


def _never_written(*_: object) -> NoReturn:
    raise NotImplementedError
