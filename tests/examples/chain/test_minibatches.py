"""Editing and merging small chain examples."""

import contextlib
import dataclasses
import itertools

import pytest

from chain_records import FRAMES, as_block, decoded, layered_graph, small_example, small_output
from egsmith.errors import DataError
from egsmith.examples.chain.editing import ChainEditOptions, edited
from egsmith.examples.chain.example import ChainExample
from egsmith.examples.chain.lengths import fits
from egsmith.examples.chain.merging import ChainMergeOptions, minibatches
from egsmith.fst.acceptor import from_arcs
from egsmith.io.blocks import RecordBlock
from graphs import best_costs
from support import damaged

pytestmark = pytest.mark.kernels


def merge(examples, **options):
    options = ChainMergeOptions(minibatch_size=str(len(examples)), **options)
    (minibatch,) = decoded(minibatches([as_block(examples)], options)).values()
    return minibatch


def with_graph(graph):
    output = small_output(0)
    supervision = dataclasses.replace(output.supervision, graphs=(graph,))
    return small_example(0, dataclasses.replace(output, supervision=supervision))


@pytest.mark.parametrize("seed", range(12))
def test_a_merged_graph_has_each_run_of_paths(seed):
    examples = [small_example(3 * seed + n, epsilons=bool(seed >> n & 1)) for n in range(2)]
    parts = [best_costs(eg["output"].supervision.graphs[0], FRAMES).items() for eg in examples]
    expected = {one + other: a + b for (one, a), (other, b) in itertools.product(*parts)}
    assert best_costs(merge(examples)["output"].supervision.graphs[0], 2 * FRAMES) == expected


@pytest.mark.parametrize("size", [1, 2, 7])
def test_odd_graphs_and_several_outputs_merge_to_kaldis_bytes(kaldi, size):
    examples = []
    for seed in range(70):
        other = small_output(seed, "a", constrained=False, stride=2)
        example = small_example(seed, small_output(seed, epsilons=seed % 3 == 0), other)
        examples.append(ChainExample(example.inputs[::-1], example.outputs))
    block = as_block(examples)
    ours = minibatches([block], ChainMergeOptions(minibatch_size=str(size)))
    command = f"nnet3-chain-merge-egs --minibatch-size={size} ark:- ark:-"
    theirs = kaldi(command, input=block.data.tobytes()).stdout
    assert b"".join(minibatch.data.tobytes() for minibatch in ours) == theirs


def test_missing_derivative_weights_are_ones():
    bare = small_example(0, dataclasses.replace(small_output(0), deriv_weights=[]))
    assert merge([bare, small_example(2)])["output"].deriv_weights.tolist() == [1, 1, 1, 0.5, 1, 2]
    assert merge([bare, bare])["output"].deriv_weights.size == 0


def test_inputs_of_one_name_are_stacked():
    example = small_example(0)
    twice = ChainExample(example.inputs[:1] * 2, example.outputs)
    assert merge([twice, twice])["input"].indexes[:, 0].tolist() == [0] * 26 + [1] * 26


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: small_example(1, weight=0.5), "weight 1.0 in example eg0, but has the weight 0.5"),
        (lambda: small_example(1, constrained=False), "eg0, but is unconstrained in example eg1"),
        (
            lambda: with_graph(layered_graph(0, 4)),
            "eg1: output needs a graph whose paths all have 3",
        ),
        (
            lambda: with_graph(
                from_arcs([(n, n + 1, n % 4, 0) for n in range(1, 5)], {5: 0}, start=1)
            ),
            "epsilons only at its start",
        ),
    ],
)
def test_what_cannot_be_merged(make, cause):
    with pytest.raises(DataError, match=cause):
        merge([small_example(0), make()])


def test_minibatches_are_neither_merged_nor_trimmed():
    minibatch = merge([small_example(0), small_example(1)])
    with pytest.raises(DataError, match="example eg0: is already merged"):
        merge([minibatch, minibatch])
    with pytest.raises(DataError, match="example eg0: is already merged"):
        list(edited([as_block([minibatch])], ChainEditOptions(left_context=1)))


def test_a_key_without_a_language_is_refused():
    with pytest.raises(DataError, match=r"example eg0: multilingual-eg needs \?lang= in each key"):
        merge([small_example(0)], multilingual_eg=True)


@pytest.mark.parametrize(
    ("shift", "moves"), [(1, [0, 2]), (2, [3, 2]), (-1, [0, 0]), (-5, [-6, -4])]
)
def test_each_output_moves_by_whole_strides(shift, moves):
    example = small_example(0, small_output(0), small_output(0, "other", stride=2))
    shifted = decoded(edited([as_block([example])], ChainEditOptions(frame_shift=shift)))["eg0"]
    assert [io.indexes[0, 1] for io in shifted.inputs] == [shift - 2, 0]
    assert [output.first_time for output in shifted.outputs] == moves


def test_overflows_are_refused(tmp_path):
    blocks = [as_block([small_example(0, weight=1e30)])]
    with pytest.raises(DataError, match="eg0: has times that would not fit in 32 bits"):
        list(edited(blocks, ChainEditOptions(frame_shift=2**31 - 5)))
    (tmp_path / "weights").write_text("eg0 1e30\n")
    with pytest.raises(DataError, match="eg0: would have an infinite weight"):
        list(edited(blocks, ChainEditOptions(weights=f"ark:{tmp_path}/weights")))


def test_damaged_records_are_refused_or_give_sound_minibatches():
    record = as_block([small_example(1, epsilons=True)]).data.tobytes()
    options = ChainEditOptions(frame_shift=2, left_context=1)
    sound = []
    for mutant in damaged(record, rounds=1500):
        with contextlib.suppress(DataError):
            blocks = edited([RecordBlock.join([mutant] * 2)], options)
            sound += minibatches(blocks, ChainMergeOptions(minibatch_size="2"))
    assert sound
    for block in sound:
        (minibatch,) = decoded([block]).values()
        assert fits(minibatch.outputs[0].supervision)
