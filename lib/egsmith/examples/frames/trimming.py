"""Copying nnet2 examples: bringing old label encodings up to date, and cutting examples down."""

import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bytes, Int64s
from egsmith.errors import DataError, located
from egsmith.examples.frames.assembly import NO_NUMBER, PLAN, Plans, assemble
from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.examples.frames.layout import Layouts
from egsmith.examples.frames.options import TrimOptions
from egsmith.examples.frames.records import ExampleRecords
from egsmith.io.blocks import RecordBlock, read_blocks
from egsmith.io.quantization import (
    HEADER_BYTES,
    MEASURED_RANGE,
    QUANTILE_FORM,
    TWO_BYTE_FORM,
    compress_into,
    decompress_into,
    matrix_bytes,
)
from egsmith.jit import kernel
from egsmith.jit.buffers import read_only
from egsmith.jit.unaligned import copy_bytes, store_int32
from egsmith.progress import tracked
from egsmith.randomness import derive_key, uniform

_log = logging.getLogger(__name__)


class _Cuts(NamedTuple):
    """For each example, the first input row to keep and the number of rows."""

    firsts: Int64s
    rows: Int64s


def read_current_blocks(specifier: str) -> Iterator[RecordBlock]:
    """A table's records as Kaldi writes them today, whatever encoding they were stored in."""
    for block in tracked(read_blocks(specifier, FRAME_EXAMPLE), "blocks"):
        records = ExampleRecords.of(block)
        if records.layouts["current"].all():
            yield records.block
        else:
            data = records.block.data
            yield assemble(_whole_plans(records), data, records.labels(), data, data)


def trimmed(
    blocks: Iterable[RecordBlock], options: TrimOptions, name: str = "input"
) -> Iterator[RecordBlock]:
    """Examples with one labelled frame or less context. `name` is their source, for messages."""
    if (options.frame, options.left_context, options.right_context) == ("", -1, -1):
        yield from blocks
        return
    key = derive_key(options.srand, "frame")
    seen = 0
    warned: set[str] = set()
    for block in blocks:
        with located(name):
            records = ExampleRecords.of(block)
            layouts = records.layouts
            plans = _whole_plans(records)
            right = _cut(records.right_contexts(), options.right_context, "right", warned)
            left = _cut(layouts["left_context"], options.left_context, "left", warned)
            offsets = np.zeros(len(block), np.int64)
            if options.frame == "random":
                offsets[:] = uniform(key, seen + np.arange(len(block))) * layouts["frames"]
            elif options.frame:
                offsets[:] = int(options.frame)
            if options.frame:
                plans["frames"] = 1
            plans["first_frame"] += offsets
            plans["left_context"] = left
            kept = np.flatnonzero(offsets < layouts["frames"])
            firsts = layouts["left_context"] - left + offsets
            rows = left + plans["frames"] + right
            result = _with_rows(records, kept, plans[kept], _Cuts(firsts[kept], rows[kept]))
        seen += len(block)
        yield result


def _cut(held: Int64s, wanted: int, side: str, warned: set[str]) -> Int64s:
    if side not in warned and (held < wanted).any():
        _log.warning("%s-context is %d, but some examples have only %d", side, wanted, held.min())
        warned.add(side)
    return held if wanted < 0 else np.minimum(held, wanted)


def _whole_plans(records: ExampleRecords) -> Plans:
    layouts = records.layouts
    starts = records.block.bounds[:-1]
    plans = np.empty(len(layouts), PLAN)
    for name in ("frames", "matrix_at", "form", "left_context", "speaker_at", "speaker_dim"):
        plans[name] = layouts[name]
    plans["key_at"], plans["key_bytes"] = starts, layouts["key_end"] - starts
    plans["number"] = NO_NUMBER
    plans["label_scale"] = 1
    plans["first_frame"] = np.cumsum(layouts["frames"]) - layouts["frames"]
    plans["matrix_bytes"] = layouts["matrix_end"] - layouts["matrix_at"]
    return plans


def _with_rows(records: ExampleRecords, kept: Int64s, plans: Plans, cuts: _Cuts) -> RecordBlock:
    data = records.block.data
    # No cut makes a matrix larger.
    matrices = np.empty(plans["matrix_bytes"].sum(), np.uint8)
    bad = _take_rows(data, records.layouts[kept], cuts, plans, matrices, read_only(matrices))
    if bad >= 0:
        raise DataError(f"example {records.key(kept[bad])}: has input that is NaN or infinite")
    return assemble(plans, data, records.labels(), matrices, data)


@kernel
def _take_rows(
    data: Bytes, layouts: Layouts, cuts: _Cuts, plans: Plans, matrices: Bytes, written: Bytes
) -> int:
    """Copy coded rows as they are. Returns the first example that cannot be recoded, or -1.

    `written` is `matrices` with the type that `decompress_into` is already compiled for.
    """
    at = 0
    for i in range(len(plans)):
        layout, plan = layouts[i], plans[i]
        first, rows = cuts.firsts[i], cuts.rows[i]
        form, columns, source = layout["form"], layout["columns"], layout["matrix_at"]
        headers = HEADER_BYTES + (8 * columns if form == QUANTILE_FORM else 0)
        copy_bytes(matrices, at, data, source, headers)
        store_int32(matrices, at + 8, rows)
        body, source = at + headers, source + headers
        if form == QUANTILE_FORM:
            for column in range(columns):
                origin = source + column * layout["rows"] + first
                copy_bytes(matrices, body + column * rows, data, origin, rows)
        else:
            row_bytes = columns * (2 if form == TWO_BYTE_FORM else 1)
            copy_bytes(matrices, body, data, source + first * row_bytes, rows * row_bytes)
        plan["matrix_at"] = at
        if form == QUANTILE_FORM and rows < 8:
            # Below 8 rows, two bytes an element take less room than the quantiles do.
            values = np.empty((rows, columns), np.float32)
            decompress_into(form, written, plan["matrix_at"], values)
            plan["form"] = TWO_BYTE_FORM
            if not compress_into(
                values, plan["form"], MEASURED_RANGE, matrices, plan["matrix_at"], values
            ):
                return i
        plan["matrix_bytes"] = matrix_bytes(plan["form"], rows, columns)
        at += plan["matrix_bytes"]
    return -1
