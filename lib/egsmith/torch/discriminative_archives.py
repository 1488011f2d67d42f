"""The dataset over archives of discriminative examples, nnet2's and nnet3's."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import DataError, located
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.discriminative.example import DiscriminativeExample
from egsmith.examples.frames.batches import regrouped
from egsmith.examples.nnet3_discriminative.codec import (
    NNET3_DISCRIMINATIVE_EXAMPLE,
    lay_out,
    read_supervisions,
)
from egsmith.examples.nnet3_discriminative.layout import scan_examples
from egsmith.io.blocks import RecordBlock, read_blocks
from egsmith.io.codec import Codec
from egsmith.io.contents import first_token
from egsmith.io.reader import MAX_TOKEN_BYTES, Reader
from egsmith.io.tables import table_name
from egsmith.io.writer import Writer
from egsmith.products.discriminative.format import FORMAT, NNET3_FORMAT
from egsmith.torch.batches import Nnet3SequenceBatch, SequenceBatch
from egsmith.torch.epochs import Share
from egsmith.torch.made_for import MadeFor, read_made_for
from egsmith.torch.options import Context, Reading
from egsmith.torch.packing import RecordClass
from egsmith.torch.resuming import Identity
from egsmith.torch.sources import Archives, file_of, is_command
from egsmith.torch.windowed_dataset import WindowedDataset, stacked

_HEAD_BYTES = 256


def _read_either(reader: Reader) -> Any:
    is_nnet3 = first_token(reader.peek(_HEAD_BYTES)) == NNET3_FORMAT.token
    return (NNET3_DISCRIMINATIVE_EXAMPLE if is_nnet3 else DISCRIMINATIVE_EXAMPLE).read_from(reader)


def _write_either(writer: Writer, example: Any) -> None:
    format = FORMAT if isinstance(example, DiscriminativeExample) else NNET3_FORMAT
    writer.raw(format.codec.encode(example, binary=writer.binary))


def _scan_either(buffer: bytes, position: int) -> Int64s:
    codec = (NNET3_FORMAT if _is_nnet3(memoryview(buffer)[position:]) else FORMAT).codec
    assert codec.scan is not None
    return codec.scan(buffer, position)


def _is_nnet3(records: memoryview) -> bool:
    """Of the first of some binary records."""
    value = bytes(records[: MAX_TOKEN_BYTES + _HEAD_BYTES]).partition(b" ")[2]
    return first_token(value) == NNET3_FORMAT.token


# A command cannot be asked for its kind without running it, so each table tells as it is read.
_EITHER_KIND = Codec(_read_either, _write_either, marked=False, scan=_scan_either, item="example")


class DiscriminativeExamples(WindowedDataset[SequenceBatch | Nnet3SequenceBatch]):
    """Minibatches for `SequenceLoss`, of the kind of example that each archive holds.

    nnet2 examples give a `SequenceBatch`. Their context defaults to that of the first one read,
    and a speaker vector is appended to every frame of its example.

    nnet3 examples give an `Nnet3SequenceBatch` of one shape, and by default each keeps its own
    context. With `frame_shifts`, epoch e has the inputs that Kaldi's `--frame-shift` of e mod the
    subsampling factor would give. A merged record counts as its sequences and stays whole.

    For both, context beyond what is asked for is dropped, and less is an error.
    """

    _format = replace(
        FORMAT, codec=_EITHER_KIND, read_blocks=functools.partial(read_blocks, codec=_EITHER_KIND)
    )
    _lay_out = staticmethod(lay_out)

    def __init__(
        self,
        archives: Archives,
        *,
        left_context: int | None = None,
        right_context: int | None = None,
        frame_shifts: bool = False,
        **reading: Unpack[Reading],
    ) -> None:
        context = Context(left_context=left_context, right_context=right_context)
        options = {"batch_size": 4, "buffer_size": 500, **reading}
        super().__init__(archives, context, frame_shifts, options)
        read = functools.cache(read_made_for)
        self._made_for = {
            table_name(each): MadeFor() if is_command(each) else read(file_of(each).parent)
            for each in self._specifiers
        }

    def _identity(self) -> Identity:
        # A state that does not mention frame shifts is one without them.
        return super()._identity() | {"frame_shifts": self._frame_shifts or None}

    def _classify(self, block: RecordBlock) -> Iterable[tuple[RecordClass, Int64s]]:
        if _is_nnet3(block.data.data):
            return super()._classify(block)
        return [(RecordClass(), np.arange(len(block)))]

    def _batches(self, share: Share) -> Iterator[SequenceBatch | Nnet3SequenceBatch]:
        decoder = _Nnet2Decoder(self._context)
        for name, blocks in self._tables(share):
            if (first := next(filter(len, blocks), None)) is None:
                continue
            made_for, blocks = self._made_for[name], itertools.chain([first], blocks)
            if _is_nnet3(first.data.data):
                for records in self._minibatches(name, blocks, share):
                    fields = stacked(name, records, scan_examples, read_supervisions)
                    yield Nnet3SequenceBatch(*fields, made_for)
                continue
            for block in regrouped(blocks, self._options.batch_size):
                # The first minibatch is always decoded, as it gives the default context.
                if decoder.dim is None or not share.skip.takes():
                    yield decoder.decode(name, block, made_for)


class _Nnet2Decoder:
    """Holds all examples to the dimension of the first, and by default to its context."""

    def __init__(self, context: Context) -> None:
        self._left, self._right = context.left_context, context.right_context
        self.dim: int | None = None

    def decode(self, archive: str, block: RecordBlock, made_for: MadeFor) -> SequenceBatch:
        names, examples, inputs = [], [], []
        for key, encoded in block.items():
            names.append(f"{archive}: example {key}")
            with located(names[-1]):
                examples.append(DISCRIMINATIVE_EXAMPLE.decode(encoded))
                inputs.append(torch.tensor(self._inputs(examples[-1]), device="cpu"))
        alignments = [torch.from_numpy(example.alignment.astype(np.int64)) for example in examples]
        return SequenceBatch(
            pad_sequence(inputs, batch_first=True),
            torch.tensor([example.num_frames for example in examples], device="cpu"),
            torch.tensor([each.weight for each in examples], dtype=torch.float32, device="cpu"),
            pad_sequence(alignments, batch_first=True),
            [example.lattice for example in examples],
            names,
            made_for,
        )

    def _inputs(self, example: DiscriminativeExample) -> Float32s:
        left = self._left = example.left_context if self._left is None else self._left
        right = self._right = example.right_context if self._right is None else self._right
        if example.left_context < left or example.right_context < right:
            raise DataError(
                f"has a context of {example.left_context} and {example.right_context}, "
                f"but {left} and {right} are needed"
            )
        first = example.left_context - left
        inputs = example.inputs()[first : example.left_context + example.num_frames + right]
        if self.dim not in (None, inputs.shape[1]):
            raise DataError(f"has input of dimension {inputs.shape[1]}, but others have {self.dim}")
        if not np.isfinite(inputs).all():
            raise DataError("has input that is NaN or infinite")
        self.dim = inputs.shape[1]
        return inputs
