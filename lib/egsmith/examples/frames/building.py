"""Making nnet2 examples from one utterance."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from egsmith.arrays import Bytes, Float32s, Int64s
from egsmith.errors import DataError
from egsmith.examples.frames.assembly import PLAN, Plans, assemble
from egsmith.examples.frames.options import FrameExampleOptions
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.casts import as_reals, as_speaker_vector
from egsmith.io.quantization import (
    MEASURED_RANGE,
    QUANTILE_FORM,
    TWO_BYTE_FORM,
    compress_into,
    matrix_bytes,
)
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.simd import WIDTH

_BLOCK_BYTES = 1 << 20


class Windows(NamedTuple):
    """Where the inputs of examples lie in `features`, of which the first `columns` are used."""

    features: Float32s
    """Frames x dimension, from `as_features`."""
    centres: Int64s
    """For each example, the row that goes with its first labelled frame."""
    columns: int
    left_context: int
    right_context: int


def build_examples(
    features: Float32s,
    posteriors: Posteriors,
    options: FrameExampleOptions,
    *,
    keys: str | ArrayLike,
    starts: ArrayLike | None = None,
    speaker_vector: Float32s | None = None,
    label_scales: ArrayLike | None = None,
) -> RecordBlock:
    """One example for each of `starts`, its first labelled frame. By default they tile the input.

    `features` is frames x dimension, and `posteriors` has as many frames. `keys` is the utterance,
    which gives Kaldi's keys `UTTERANCE-START`, or like `label_scales` a number for each example.
    `speaker_vector` is stored after the means of any constant columns. Only the stretch that the
    examples span is checked, so a long utterance can be made a part at a time.
    """
    features = as_features(features)
    _check_lengths(features, posteriors)
    total = len(features)
    step = options.num_frames
    firsts = np.arange(0, total, step) if starts is None else as_frames(starts, total)
    low = max(int(firsts.min(initial=total)) - options.left_context, 0)
    high = max(int(firsts.max(initial=0)) + step + options.right_context, low)
    labels = posteriors if low == 0 and high >= total else posteriors.frames(low, high)
    vector = check_utterance(features[low:high], labels, speaker_vector, options.num_pdfs)
    columns = features.shape[1] - options.const_feat_dim
    if columns < 1:
        raise DataError(
            f"const-feat-dim is {options.const_feat_dim}, "
            f"but the features have only {features.shape[1]} dimensions"
        )
    plans = np.zeros(len(firsts), PLAN)
    plans["first_frame"] = firsts
    plans["frames"] = np.minimum(step, total - firsts)
    plans["label_scale"] = 1 if label_scales is None else _each(label_scales, plans, "label scale")
    plans["number"] = firsts if isinstance(keys, str) else _each(keys, plans, "key")
    prefix = make_record(f"{keys}-", b"")[:-1] if isinstance(keys, str) else b""
    vectors = np.zeros((len(plans), options.const_feat_dim + len(vector)), np.float32)
    vectors[:, options.const_feat_dim :] = vector
    left, right = options.left_context, options.right_context
    if options.const_feat_dim:
        rows = left + plans["frames"] + right
        _average_columns(features, columns, firsts - left, rows, vectors)
    windows = Windows(features, firsts, columns, left, right)
    return encode_examples(plans, prefix, windows, posteriors, vectors)


def build_frame_examples(
    utterance: str, features: Float32s, posteriors: Posteriors, options: FrameExampleOptions
) -> Iterator[RecordBlock]:
    """All of an utterance's examples, in blocks that stay small however long it is.

    `features` is frames x dimension, and `posteriors` has the pdf labels of as many frames. An
    example's input is (left context + labelled frames + right context) x dimension, with edge
    frames repeated. Its key is `UTTERANCE-START`, where START is its first labelled frame.
    """
    blocks = block_starts(features, options)
    if len(blocks) > 1:
        # A fault late in the utterance must come before the first block.
        check_utterance(as_features(features), posteriors, None, options.num_pdfs)
    for starts in blocks:
        yield build_examples(features, posteriors, options, keys=utterance, starts=starts)


def block_starts(features: Float32s, options: FrameExampleOptions) -> list[Int64s]:
    """The `starts` that tile an utterance, in lots that each make a small block."""
    rows = options.left_context + options.num_frames + options.right_context
    count = examples_per_block(rows, features.shape[1])
    starts = np.arange(0, len(features), options.num_frames)
    return [starts[first : first + count] for first in range(0, len(starts), count)]


def examples_per_block(rows: int, columns: int) -> int:
    return max(1, _BLOCK_BYTES // (rows * columns * 4 + 256))


def as_features(features: Float32s) -> Float32s:
    """A float32 matrix with one type in Numba. It is copied only if it must be."""
    matrix = np.require(as_reals(features, "the features"), None, ["C", "A", "E"]).view()
    if matrix.ndim != 2:
        raise DataError(f"features must be a matrix, not an array of shape {matrix.shape}")
    matrix.flags.writeable = False
    return matrix


def as_frames(frames: ArrayLike, total: int) -> Int64s:
    """Frame numbers that are safe to use on `total` frames."""
    chosen = np.array(frames, np.int64)
    if chosen.ndim != 1:
        raise DataError(f"frame numbers must be a list, not an array of shape {chosen.shape}")
    if len(chosen) and not 0 <= chosen.min() <= chosen.max() < total:
        raise DataError(f"frames {chosen.min()} to {chosen.max()} do not lie within {total} frames")
    return chosen


def check_utterance(
    features: Float32s, posteriors: Posteriors, vector: Float32s | None, num_pdfs: int | None
) -> Float32s:
    """Refuse what no example may hold. Returns the speaker vector, which may be empty."""
    _check_lengths(features, posteriors)
    posteriors.check_labels(num_pdfs)
    if not np.isfinite(features).all():
        raise DataError("has features that are NaN or infinite")
    if vector is None:
        return np.empty(0, np.float32)
    vector = as_speaker_vector(vector)
    if not np.isfinite(vector).all():
        raise DataError("has a speaker vector that is NaN or infinite")
    return vector


def encode_examples(
    plans: Plans, key_prefix: bytes, windows: Windows, labels: Posteriors, vectors: Float32s
) -> RecordBlock:
    """Finish plans that have their labels and key numbers. Nothing is checked.

    `vectors` is examples x speaker dimension.
    """
    plans["key_bytes"] = len(key_prefix)
    plans["left_context"] = windows.left_context
    plans["speaker_dim"] = vectors.shape[1]
    plans["speaker_at"] = np.arange(len(plans)) * (4 * vectors.shape[1])
    rows = plans["frames"] + (windows.left_context + windows.right_context)
    # Room for either form: `CM2` is used for up to 8 rows, where it is the smaller.
    matrices = np.empty((16 + windows.columns * (8 + rows)).sum(), np.uint8)
    if not _compress(windows, rows, int(rows.max(initial=0)), plans, matrices):
        raise DataError("has features too far apart to be compressed")
    keys = np.frombuffer(key_prefix, np.uint8)
    return assemble(plans, keys, labels, matrices, vectors.ravel().view(np.uint8))


def _check_lengths(features: Float32s, posteriors: Posteriors) -> None:
    if len(features) != len(posteriors):
        raise DataError(f"has {len(posteriors)} frames of labels, but {len(features)} of features")


def _each(values: ArrayLike, plans: Plans, what: str) -> ArrayLike:
    array = np.asarray(values)
    if array.shape != plans.shape:
        raise DataError(f"{len(plans)} examples need a {what} each, not the shape {array.shape}")
    if not (np.isfinite(array) & (array >= 0)).all():
        raise DataError(f"a {what} is negative, NaN or infinite")
    return array


@inline_kernel
def _copy_window(features: Float32s, first: int, window: Float32s) -> None:
    """Fill `window` from row `first` on, with as many columns as it has. Edge rows repeat."""
    rows, columns = window.shape
    for row in range(rows):
        source = np.uint64(min(max(first + row, 0), len(features) - 1))
        for column in range(columns):
            window[row, column] = features[source, column]


@kernel
def _compress(windows: Windows, rows: Int64s, longest: int, plans: Plans, matrices: Bytes) -> bool:
    features, centres, columns, left_context, _ = windows
    whole = np.empty((longest, columns), np.float32)
    scratch = np.empty((longest, columns + WIDTH), np.float32)
    at = np.int64(0)
    for i in range(len(plans)):
        plan = plans[i]
        window = whole[: rows[i]]
        _copy_window(features, centres[i] - left_context, window)
        form = QUANTILE_FORM if rows[i] > 8 else TWO_BYTE_FORM
        if not compress_into(window, form, MEASURED_RANGE, matrices, int(at), scratch):
            return False
        plan["matrix_at"], plan["form"] = at, form
        plan["matrix_bytes"] = matrix_bytes(form, rows[i], columns)
        at += plan["matrix_bytes"]
    return True


@kernel
def _average_columns(
    features: Float32s, column: int, firsts: Int64s, rows: Int64s, means: Float32s
) -> None:
    for i in range(len(firsts)):
        share = np.float32(1.0 / rows[i])
        for row in range(firsts[i], firsts[i] + rows[i]):
            source = features[min(max(row, 0), len(features) - 1)]
            for j in range(len(source) - column):
                means[i, j] += share * source[column + j]
