"""`<NnetIo>`s outside an `<Nnet3Eg>`."""

import numpy as np
import pytest

from egsmith.examples.nnet3.building import build_examples
from egsmith.examples.nnet3.chunks import plan_chunks
from egsmith.examples.nnet3.codec import read_io, write_io
from egsmith.examples.nnet3.inputs import InputSettings, checked_inputs, input_sizes, put_inputs
from egsmith.examples.nnet3.layout import COLUMNS, FIRST_TIME, IO_FIELDS, ROWS, scan_ios
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.compression import compress
from egsmith.io.reader import Reader
from egsmith.io.writer import Writer
from egsmith.jit import kernel
from egsmith.jit.buffers import as_array
from nnet3_support import decoded

pytestmark = pytest.mark.kernels

OPENING, CLOSING = b"<Other> <Inputs> ", b"<Rest> </Other> "


@kernel
def write(data, position, inputs, chunk, settings, scratch):
    return put_inputs(data, position, inputs, chunk, settings, scratch)


@kernel
def scan(data, position, count, ios):
    return scan_ios(data, position, count, ios, 0)


@pytest.mark.parametrize(("store", "compressed"), [(compress, True), (np.array, False)])
def test_inputs_are_written_scanned_and_read_inside_another_frame(store, compressed):
    rng = np.random.default_rng(0)
    features, ivectors = store(rng.normal(size=(30, 5))), rng.random((3, 4))
    plan = plan_chunks(30, ChunkOptions(num_frames=(10,), left_context=2, right_context=1), 0)
    labels = Posteriors.from_labels(np.zeros(30, np.int32))
    usual = build_examples(
        "u", plan, features, labels, 1, ivectors=ivectors, ivector_period=10, compress=compressed
    )
    inputs = checked_inputs(features, ivectors, plan)
    assert len(usual) == 3
    for chunk, (_, example) in zip(plan.chunks, decoded([usual]), strict=True):
        room, scratch_size = input_sizes(chunk[None], 5, 4, compress=compressed)
        data = np.frombuffer(bytearray(OPENING + bytes(room)), np.uint8)
        scratch = np.empty(scratch_size, np.float32)
        end = write(data, len(OPENING), inputs, chunk, InputSettings(10, compressed), scratch)
        record = data[:end].tobytes() + CLOSING

        writer = Writer().raw(OPENING)
        write_io(writer, example["input"])
        write_io(writer, example["ivector"])
        assert writer.raw(CLOSING).data == record

        reader = Reader(record)
        reader.expect("<Other>", "<Inputs>")
        assert (read_io(reader), read_io(reader)) == example.io[:2]
        reader.expect("<Rest>", "</Other>")

        ios = np.empty((2, IO_FIELDS), np.int64)
        assert scan(as_array(record), len(OPENING), 2, ios) == (end, 2)
        assert ios[:, [ROWS, COLUMNS, FIRST_TIME]].tolist() == [[13, 5, -2], [1, 4, 0]]
        assert scan(as_array(record), len(OPENING), 3, ios)[0] == -1
        assert scan(as_array(record[: end - 1]), len(OPENING), 2, ios)[0] == -1
