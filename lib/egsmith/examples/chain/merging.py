"""Merging a stream of chain examples into minibatches, straight from their binary records."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import DataError, located
from egsmith.examples.chain.codec import binary_framing, lay_out, write_ending
from egsmith.examples.chain.concatenation import concatenated
from egsmith.examples.chain.example import output_indexes
from egsmith.examples.chain.layout import (
    FRAMES,
    GRAPHS_END,
    IS_CONSTRAINED,
    NUM_DERIV_WEIGHTS,
    SUPERVISION_END,
    ChainLayout,
    scan_examples,
)
from egsmith.examples.nnet3.codec import write_io
from egsmith.examples.nnet3.editing import renamed
from egsmith.examples.nnet3.example import Structure, check_name
from egsmith.examples.nnet3.indexes import write_indexes
from egsmith.examples.nnet3.layout import (
    COLUMNS,
    END,
    FIRST_TIME,
    LAST_TIME,
    MATRIX,
    VALUES,
)
from egsmith.examples.nnet3.merging import batched
from egsmith.examples.nnet3.options import MINIBATCH_SIZE_HELP, MergeOptions
from egsmith.fst.compact import encode_compact
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.streams import gather
from egsmith.io.text import encode_text
from egsmith.io.writer import Writer
from egsmith.options import option

_LANGUAGE = "lang="
_OUTPUT_OF_LANGUAGE = "output-"


@dataclass(frozen=True, kw_only=True)
class ChainMergeOptions(MergeOptions):
    minibatch_size: str = option("64", MINIBATCH_SIZE_HELP)
    multilingual_eg: bool = option(
        False,
        "Name the first output `output-LANG` after the `?lang=LANG` in each key, and end each "
        "minibatch's key likewise.",
    )


def minibatches(
    blocks: Iterable[RecordBlock], options: ChainMergeOptions, name: str = "examples"
) -> Iterator[RecordBlock]:
    """Yield each minibatch's record as soon as it has its largest size, and others at the end.

    Inputs have one example after another, and outputs one time after another. Examples too few
    for any allowed size are dropped, and counted in the log. `name` is the input's, for errors.
    """
    lay_out_block = lay_out_by_language if options.multilingual_eg else lay_out
    for key, structure, records in batched(blocks, options.minibatch_size, name, lay_out_block):
        layout = scan_examples(records)
        if options.multilingual_eg:
            language = layout.name(layout.outputs()[0]).removeprefix(_OUTPUT_OF_LANGUAGE)
            key += f"?{_LANGUAGE}{language}"
        with located(f"{name}: minibatch {key}"):
            record = make_record(key, _merge(layout, structure, compress=options.compress))
        yield RecordBlock.join([record])


def lay_out_by_language(block: RecordBlock) -> ChainLayout:
    layout = lay_out(block)
    outputs = layout.outputs()
    firsts = outputs[np.searchsorted(outputs, layout.io_bounds[:-1])]
    names = [_output_name(layout.key(record)) for record in range(len(layout))]
    return lay_out(renamed(layout, firsts, names))


def _output_name(key: str) -> bytes:
    """A key may end in a query, as in `utt-0?lang=en&tw=0.5`."""
    _, mark, query = key.rpartition("?")
    for field in query.split("&") if mark else ():
        if field.startswith(_LANGUAGE):
            name = _OUTPUT_OF_LANGUAGE + field.removeprefix(_LANGUAGE)
            check_name(name)
            return encode_text(name)
    raise DataError(f"example {key}: multilingual-eg needs ?{_LANGUAGE} in each key")


def _merge(layout: ChainLayout, structure: Structure, *, compress: bool) -> bytes:
    outputs = layout.outputs_to_merge()
    inputs = layout.merged_inputs(structure[: -outputs.shape[1]])
    writer = Writer().raw(b"\0B").token("<Nnet3ChainEg>").token("<NumInputs>").int32(len(inputs))
    for io in inputs:
        write_io(writer, io.compressed() if compress else io)
    writer.token("<NumOutputs>").int32(outputs.shape[1])
    for namesakes in outputs.T:
        _write_output(writer, layout, namesakes)
    return bytes(writer.token("</Nnet3ChainEg>").data)


def _write_output(writer: Writer, layout: ChainLayout, outputs: Int64s) -> None:
    """Merge one output of each record."""
    first = layout.ios[outputs[0]].tolist()
    stride = (first[LAST_TIME] - first[FIRST_TIME]) // (first[FRAMES] - 1)
    writer.token("<NnetChainSup>").raw(encode_text(layout.name(outputs[0])) + b" ")
    write_indexes(writer, output_indexes(len(outputs), first[FRAMES], first[FIRST_TIME], stride))
    if len(outputs) == 1:
        # Kaldi too leaves a lone supervision its epsilons and its alignment.
        writer.raw(layout.data[first[MATRIX] : first[SUPERVISION_END]].data)
    else:
        _write_supervision(writer, layout, outputs)
    write_ending(writer, _merge_deriv_weights(layout, outputs))


def _write_supervision(writer: Writer, layout: ChainLayout, outputs: Int64s) -> None:
    ios = layout.ios[outputs]
    weights = layout.weights(outputs)
    layout.check_alike(outputs, weights, "has the weight {}")
    kinds = np.where(ios[:, IS_CONSTRAINED], "constrained", "unconstrained")
    layout.check_alike(outputs, kinds, "is {}")
    is_constrained = bool(ios[0, IS_CONSTRAINED])
    shape = len(outputs), int(ios[0, FRAMES]), int(ios[0, COLUMNS])
    if is_constrained:
        graphs = encode_compact(concatenated(layout, outputs))
    else:
        graphs = gather(layout.data, ios[:, VALUES], ios[:, GRAPHS_END]).data.data
    heading, closing = binary_framing(float(weights[0]), shape, is_constrained)
    writer.raw(heading).raw(graphs).raw(closing)


def _merge_deriv_weights(layout: ChainLayout, outputs: Int64s) -> Float32s:
    """An output with no weights has ones, unless none has any."""
    ends, counts = layout.ios[outputs, END], layout.ios[outputs, NUM_DERIV_WEIGHTS]
    weights = np.ones((len(outputs), counts.max()), np.float32)
    if weights.size:
        stored = gather(layout.data, ends - 4 * counts, ends).data.view(np.float32)
        weights[counts > 0] = stored.reshape(-1, weights.shape[1])
    return weights.T.ravel()
