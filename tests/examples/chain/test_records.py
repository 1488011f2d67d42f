"""Chain examples as objects and as bytes: validation, codecs, the scanner and path lengths."""

import dataclasses
import struct

import numpy as np
import pytest

from chain_records import as_block, decoded, layered_graph, small_example, small_output
from egsmith.errors import DataError
from egsmith.examples.chain import layout as columns
from egsmith.examples.chain.codec import CHAIN_EXAMPLE, SUPERVISION, lay_out, read_records
from egsmith.examples.chain.example import ChainExample, ChainOutput, Supervision
from egsmith.examples.chain.layout import example_end
from egsmith.examples.chain.lengths import check_lengths, fits, misfits
from egsmith.examples.chain.merging import ChainMergeOptions, minibatches
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.examples.nnet3.example import Nnet3Example
from egsmith.fst.acceptor import from_arcs, trimmed
from egsmith.io.blocks import RecordBlock
from graphs import paths, random_acceptor
from support import assert_survives_damage, damaged

pytestmark = pytest.mark.kernels

GRAPH = from_arcs([(0, 1, 1, 0), (1, 2, 3, 0)], {2: 0})


def several_outputs(seed=1):
    other = small_output(seed, "other", constrained=False, weight=0.5, stride=2)
    return small_example(seed, small_output(seed, epsilons=True), other)


def merged():
    blocks = [as_block([several_outputs(1), several_outputs(2)])]
    return decoded(minibatches(blocks, ChainMergeOptions(minibatch_size="2")))["merged-0-2"]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("make", [several_outputs, merged])
def test_examples_read_back(make, binary):
    example = make()
    assert CHAIN_EXAMPLE.decode(CHAIN_EXAMPLE.encode(example, binary=binary)) == example
    assert example != several_outputs(3)


def test_lookup_and_equality():
    example = several_outputs()
    other = example["other"]
    assert (example["ivector"], other) == (example.inputs[1], example.outputs[1])
    assert "input" in example
    assert "absent" not in example
    assert other.indexes.tolist() == [[0, 0, 0], [0, 2, 0], [0, 4, 0]]
    assert (other.first_time, other.frame_stride) == (0, 2)
    for change in ({"weight": 2}, {"label_dim": 4}, {"alignment_pdfs": None}, {"graphs": (GRAPH,)}):
        assert dataclasses.replace(other.supervision, **change) != other.supervision
    for change in ({"name": "x"}, {"deriv_weights": []}, {"indexes": other.indexes * 2}):
        assert dataclasses.replace(other, **change) != other


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"label_dim": 2}, "has 2 labels, but an arc with 3"),
        ({"frames_per_sequence": 0}, "frames_per_sequence must be above 0"),
        ({"weight": np.nan}, "the weight nan"),
        ({"num_sequences": 2, "is_constrained": False}, "has 1 graphs, but needs 2"),
        ({"graphs": (trimmed(from_arcs([], {})),)}, "no states"),
        ({"graphs": (GRAPH._replace(targets=GRAPH.targets + 1),)}, "corrupt"),
        ({"graphs": (GRAPH._replace(costs=GRAPH.costs[:1]),)}, "corrupt"),
        ({"graphs": (GRAPH._replace(start=3),)}, "corrupt"),
        ({"alignment_pdfs": [0]}, "2 frames, but an alignment of 1"),
        ({"alignment_pdfs": [0, 3]}, "the pdfs 0 to 3"),
        ({"alignment_pdfs": [0, -1]}, "the pdfs -1 to 0"),
    ],
)
def test_bad_supervisions(change, cause):
    with pytest.raises(DataError, match=cause):
        dataclasses.replace(Supervision((GRAPH,), 2, 3), **change)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"indexes": [[0, 0, 0], [0, 3, 0], [0, 7, 0]]}, "evenly rising"),
        ({"indexes": [[0, 6, 0], [0, 3, 0], [0, 0, 0]]}, "evenly rising"),
        ({"indexes": [[0, 0, 0], [1, 3, 0], [0, 6, 0]]}, "evenly rising"),
        ({"supervision": Supervision((GRAPH,), 2, 3)}, "3 indexes, but its supervision has 1 x 2"),
        ({"supervision": Supervision((GRAPH,), 1, 3, num_sequences=3)}, "has 1 frame"),
        ({"deriv_weights": [1, 1]}, "3 indexes, but derivative weights"),
        ({"deriv_weights": [1, -1, 1]}, "the derivative weight -1"),
    ],
)
def test_bad_outputs(change, cause):
    with pytest.raises(DataError, match=cause):
        dataclasses.replace(small_output(0), **change)


def test_other_kinds_are_named():
    example = small_example(0)
    with pytest.raises(DataError, match="expected an nnet3 example, but found a chain example"):
        NNET3_EXAMPLE.decode(CHAIN_EXAMPLE.encode(example))
    with pytest.raises(DataError, match="expected a chain example, but found an nnet3 example"):
        CHAIN_EXAMPLE.decode(NNET3_EXAMPLE.encode(Nnet3Example(example.inputs)))
    with pytest.raises(DataError, match="expected a chain example, but found a chain supervision"):
        CHAIN_EXAMPLE.decode(SUPERVISION.encode(example["output"].supervision, binary=False))
    with pytest.raises(DataError, match="needs inputs and outputs, but has 2 and 0"):
        ChainExample(example.inputs, ())


def test_layout():
    examples = [small_example(0), several_outputs(), merged()]
    layout = lay_out(as_block(examples))
    outputs = [output for example in examples for output in example.outputs]
    rows = layout.outputs()
    assert [layout.key(record) for record in layout.owners()[rows]] == [f"eg{n}" for n in "01122"]
    assert [layout.name(row) for row in rows] == [output.name for output in outputs]
    assert layout.weights(rows).tolist() == [1, 1, 0.5, 1, 0.5]
    assert layout.ios[rows, columns.SEQUENCES].tolist() == [1, 1, 1, 2, 2]
    for row, output in zip(rows, outputs, strict=True):
        assert layout.deriv_weights(row).tolist() == output.deriv_weights.tolist()
    graphs = [graph for output in outputs for graph in output.supervision.graphs]
    for (_, position, states, arcs), graph in zip(layout.graph_table(), graphs, strict=True):
        assert layout.graph(position).equals(graph)
        assert (states, arcs) == (graph.num_states, graph.num_arcs)


def test_older_weights_are_brought_up_to_date_as_by_kaldi(kaldi, tmp_path):
    record = as_block([small_example(0)]).data.tobytes()
    today = b"<DW2> FV \4" + struct.pack("<i3f", 3, 1, 0.5, 0)
    old = [record.replace(today, form) for form in (b"<DW> \1\3\0\0\0\xff\x4d\0", today, b"")]
    text = CHAIN_EXAMPLE.encode(small_example(0), binary=False).replace(b"<DW2>", b"<DW>")
    (tmp_path / "old").write_bytes(b"".join(old) + b"text " + text)
    ours = b"".join(block.data.tobytes() for block in read_records(f"ark:{tmp_path}/old"))
    assert ours == kaldi(f"nnet3-chain-copy-egs ark:{tmp_path}/old ark:-").stdout
    assert ours.count(b"<DW2>") == 4


@pytest.mark.parametrize("seed", range(60))
def test_lengths_agree_with_brute_force(seed):
    graph = random_acceptor(seed, states=5, arcs=6)
    if seed % 2:
        graph = from_arcs([(9, 0, 0, 0), (9, 1, 0, 0), *graph.to_arcs()], {3: 0}, start=9)
    lengths = {len(labels) for labels, _ in paths(graph, 12)}
    for frames in range(1, 6):
        assert fits(Supervision((graph,), frames, 3, False)) == (frames in lengths)
        if (connected := trimmed(graph)).num_states:
            assert fits(Supervision((connected,), frames, 3)) == (lengths == {frames})


def test_misfits_are_found_by_key():
    def example(graph, constrained):
        supervision = Supervision((graph,), 3, 3, constrained)
        return small_example(0, ChainOutput.from_supervision("output", supervision, frame_stride=3))

    shortcut = from_arcs([*layered_graph(0).to_arcs(), (0, 6, 1, 0)], {6: 0})
    good = [several_outputs(), merged(), example(shortcut, False)]
    check_lengths(lay_out(as_block(good)))
    bad = [example(shortcut, True), example(GRAPH, True), example(GRAPH, False)]
    layout = lay_out(as_block(good + bad))
    assert layout.owners()[misfits(layout)].tolist() == [3, 4, 5]
    with pytest.raises(DataError, match="example eg3: output has 3 frames, but a graph whose"):
        check_lengths(layout)


@pytest.mark.parametrize("make", [several_outputs, merged])
def test_damage(make):
    assert_survives_damage(CHAIN_EXAMPLE, make())
    for output in make().outputs:
        assert_survives_damage(SUPERVISION, output.supervision, fits)


@pytest.mark.parametrize("make", [several_outputs, merged])
def test_the_scanner_accepts_only_what_the_parser_does(make):
    data = CHAIN_EXAMPLE.encode(make())[2:]
    changes = [(at, step) for at in range(len(data)) for step in (1, 128, 255)]
    mutants = [data[:at] + bytes([(data[at] + by) % 256]) + data[at + 1 :] for at, by in changes]
    accepted = 0
    for mutant in [*mutants, *damaged(data), *(data[:end] for end in range(len(data)))]:
        if (end := example_end(mutant, 0)) < 0:
            continue
        accepted += 1
        example = CHAIN_EXAMPLE.decode(b"\0B" + mutant[:end])
        block = RecordBlock.join([b"key \0B" + mutant[:end]] * 2)
        unfit = sum(not fits(output.supervision) for output in example.outputs)
        assert len(misfits(lay_out(block))) == 2 * unfit
    assert 0 < accepted < len(mutants) / 2
