"""The dataset over archives of chain examples."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Unpack

import numpy as np

from egsmith.arrays import Float32s
from egsmith.errors import located
from egsmith.examples.chain import wire
from egsmith.examples.chain.codec import lay_out
from egsmith.examples.chain.editing import ChainEditOptions, edited
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.layout import (
    FRAMES,
    GRAPHS_END,
    IS_CONSTRAINED,
    POSITION,
    SEQUENCES,
    SUPERVISION_END,
    ChainLayout,
    scan_examples,
)
from egsmith.examples.chain.merging import lay_out_by_language
from egsmith.examples.nnet3.layout import COLUMNS
from egsmith.io.blocks import RecordBlock
from egsmith.products.chain.format import FORMAT
from egsmith.torch.batches import ChainBatch
from egsmith.torch.epochs import Share
from egsmith.torch.kaldi_indexes import IndexTables
from egsmith.torch.options import Context, Reading
from egsmith.torch.resuming import Identity
from egsmith.torch.sources import Archives
from egsmith.torch.windowed_dataset import WindowedDataset, stacked


class ChainExamples(WindowedDataset[ChainBatch]):
    """Minibatches of chain examples of one shape. Left-over examples make smaller ones.

    Context beyond what is asked for is dropped, and less is an error. By default each example
    keeps its own. With `frame_shifts`, epoch e has the inputs that Kaldi's `--frame-shift` of
    e mod the subsampling factor would give, in the same shapes. A merged record counts as its
    sequences and stays whole, even if they are more than `batch_size`.
    """

    _format = FORMAT
    _lay_out = staticmethod(lay_out)

    def __init__(
        self,
        archives: Archives,
        *,
        left_context: int | None = None,
        right_context: int | None = None,
        frame_shifts: bool = True,
        **reading: Unpack[Reading],
    ) -> None:
        context = Context(left_context=left_context, right_context=right_context)
        options = {"batch_size": 64, "buffer_size": 5_000, **reading}
        super().__init__(archives, context, frame_shifts, options)

    def _identity(self) -> Identity:
        return super()._identity() | {"frame_shifts": self._frame_shifts}

    def _batches(self, share: Share) -> Iterator[ChainBatch]:
        for name, blocks in self._tables(share):
            for records in self._minibatches(name, blocks, share):
                yield ChainBatch(*stacked(name, records, scan_examples, _outputs))

    def _edited(
        self, blocks: Iterable[RecordBlock], tables: IndexTables, name: str
    ) -> Iterator[RecordBlock]:
        options = ChainEditOptions(weights=tables.weights, outputs=tables.outputs)
        for block in edited(blocks, options, name):
            if tables.has_languages and len(block):
                with located(name):
                    layout = lay_out_by_language(block)
                block = RecordBlock(layout.data, layout.bounds)
            yield block


def _outputs(layout: ChainLayout) -> Iterator[tuple[Supervision, Float32s]]:
    """The supervision and the derivative weights of each output."""
    outputs = layout.outputs()
    graphs = map(layout.graph, layout.graph_table()[:, POSITION].tolist())
    rows = layout.ios[outputs].tolist()
    for output, row, weight in zip(
        outputs.tolist(), rows, layout.weights(outputs).tolist(), strict=True
    ):
        sequences, frames, is_constrained = row[SEQUENCES], row[FRAMES], bool(row[IS_CONSTRAINED])
        own = tuple(itertools.islice(graphs, 1 if is_constrained else sequences))
        end = row[SUPERVISION_END] - len(wire.SUPERVISION_END)
        pdfs = None
        if end - row[GRAPHS_END] > len(wire.UNCONSTRAINED_END):
            pdfs = layout.data[end - 4 * sequences * frames : end].copy().view(np.int32)
        supervision = Supervision(
            own, frames, row[COLUMNS], is_constrained, sequences, weight, pdfs
        )
        yield supervision, layout.deriv_weights(output)
