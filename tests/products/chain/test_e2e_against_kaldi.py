"""End-to-end numerators, of the command and of the recipe, beside those of Kaldi's programs."""

import dataclasses
import itertools
import shutil

import numpy as np
import pytest

from chain_objectives import kaldi_objective, random_network
from chain_runs import end_to_end_archives, end_to_end_config, examples_in
from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.examples.chain.objective import numerator_total
from egsmith.examples.chain.padding import choose_lengths
from egsmith.io.tables import read_table
from experiments import copy_demo, edit_lines
from support import DEMO, egsmith, refusal

pytestmark = pytest.mark.kernels

FLAGS = ["--left-context=4", "--right-context=2", "--frame-subsampling-factor=3"]
UTTERANCES = 10
TREES = {
    "monophone": "gmm-init-mono topo 10 tree/0.mdl tree/tree",
    "biphone": "gmm-init-biphone topo 10 tree/0.mdl tree/tree",
    "triphone": "cp exp/tri_ali/{tree,final.mdl} tree && ln -s final.mdl tree/0.mdl",
}
TOPOLOGY = """<Topology> <TopologyEntry> <ForPhones> {} </ForPhones>
<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State>
<State> 1 </State> </TopologyEntry> </Topology>
"""


def lexicon_lines(rng):
    """With silence probabilities, rival pronunciations, and a word that is said as silence."""
    lines, states = ["0 1 0 0 0.9", "0 2 1 0 0.4", "1 0.2", "2 -0.1"], itertools.count(3)
    for word in range(1, 65):
        for count in rng.permutation([1, 2, 3])[: rng.integers(1, 4)]:
            first, *rest = [1] * count if word == 1 else rng.integers(2, 32, count)
            state = next(states)
            lines += [f"{at} {state} {first} {word} {rng.uniform(-0.3, 1)}" for at in (1, 2)]
            for phone in rest:
                lines.append(f"{state} {(state := next(states))} {phone} 0")
            lines += [f"{state} 1 0 0 {rng.random()}", f"{state} 2 1 0 {rng.random()}"]
    return "\n".join(lines) + "\n"


def totals(examples):
    """Each on outputs that are random, but follow from its length."""
    found = {}
    for key, example in examples.items():
        supervision = example["output"].supervision
        shape = supervision.num_frames, supervision.label_dim
        outputs = 2 * np.random.default_rng(shape).standard_normal(shape)
        found[key.removesuffix("-0")] = numerator_total(supervision, outputs)
    return found


@pytest.mark.parametrize("tree", TREES)
def test_numerators_have_the_totals_of_kaldis(kaldi, tmp_path, tree):
    root = copy_demo(tmp_path / "experiment")
    (root / "tree").mkdir()
    (root / "topo").write_text(TOPOLOGY.format(" ".join(map(str, range(1, 32)))))
    lexicon = lexicon_lines(np.random.default_rng(0)).encode()
    kaldi(f"fstcompile - data/lang/L.fst && {TREES[tree]}", input=lexicon, cwd=root)
    for name in ("feats.scp", "utt2spk", "text"):
        edit_lines(root / "data/train" / name, lambda lines: lines[:UTTERANCES])
    edit_lines(root / "data/train/text", lambda lines: [" ".join(x.split()[:4]) for x in lines])
    edit_lines(root / "data/train/text", lambda lines: [f"{lines[0]} banana", *lines[1:]])
    (root / "data/lang/oov.int").write_text("1\n")
    labels = dict(map(str.split, (root / "data/lang/words.txt").read_text().splitlines()))
    shutil.copy(root / "data/train/text", root / "text.int")
    edit_lines(
        root / "text.int",
        lambda lines: [
            " ".join([key, *(labels.get(word, "1") for word in words)])
            for key, *words in map(str.split, lines)
        ],
    )
    chain = {"num-lengths": UTTERANCES, "num-utts-subset": 0}
    output = end_to_end_archives(end_to_end_config(tmp_path, root, chain))
    recipe, graphs = examples_in(output), output / "work/cegs"

    lengths = {3 * example["output"].supervision.num_frames for example in recipe.values()}
    arguments = [*FLAGS, f"--num-frames={','.join(map(str, sorted(lengths)[::-1]))}"]
    arguments += [
        f"{graphs}/normalization.fst",
        "scp:data/train/feats.scp",
        "ark:fsts",
        "tree/0.mdl",
    ]
    kaldi(
        "compile-train-graphs --transition-scale=0 --self-loop-scale=0 tree/tree tree/0.mdl "
        "data/lang/L.fst ark:text.int ark:fsts && "
        f"nnet3-chain-e2e-get-egs {' '.join(arguments)} ark:theirs",
        cwd=root,
    )
    egsmith("nnet3-chain-e2e-get-egs", *arguments, "ark:ours", cwd=root)
    ours, theirs = (dict(read_table(f"ark:{root / n}", CHAIN_EXAMPLE)) for n in ("ours", "theirs"))
    assert list(ours) == list(theirs)
    assert len(theirs) == UTTERANCES
    assert totals(ours) == pytest.approx(totals(theirs), abs=5e-3)
    for key, example in theirs.items():
        np.testing.assert_array_equal(ours[key]["input"].indexes, example["input"].indexes)
        np.testing.assert_array_equal(ours[key]["output"].indexes, example["output"].indexes)
        np.testing.assert_allclose(
            ours[key]["input"].to_dense(), example["input"].to_dense(), atol=1
        )

    # The recipe never cuts a frame off, so Kaldi's graphs are given its lengths.
    alike = {
        f"{key}-0": with_frames(example, recipe[f"{key}-0"]) for key, example in theirs.items()
    }
    assert totals(recipe) == pytest.approx(totals(alike), abs=5e-3)
    pdfs = next(iter(ours.values()))["output"].supervision.label_dim
    network = random_network(kaldi, tmp_path / "random.raw", 13, pdfs)
    objective, frames = kaldi_objective(
        kaldi, network, graphs / "den.fst", f"ark:{output}/cegs/cegs.1.ark"
    )
    assert -10 < objective < 0
    assert frames == sum(e["output"].supervision.num_frames for e in recipe.values())


def with_frames(example, other):
    supervision = dataclasses.replace(
        other["output"].supervision, graphs=example["output"].supervision.graphs
    )
    return dataclasses.replace(
        other, outputs=(dataclasses.replace(other["output"], supervision=supervision),)
    )


def command(tmp_path, graphs, *flags, call=egsmith):
    """On the demo's features, with graphs in text form."""
    (tmp_path / "graphs").write_text("".join(f"{key} \n{text}\n\n" for key, text in graphs.items()))
    tables = "scp:data/train/feats.scp", f"ark:{tmp_path}/graphs", "exp/chain/0.trans_mdl"
    return call("nnet3-chain-e2e-get-egs", *FLAGS, *flags, *tables, f"ark:{tmp_path}/out", cwd=DEMO)


def chain_of(phones):
    arcs = [f"{n} {n + 1} 2 7\n{n + 1} {n + 1} 1 0" for n in range(phones)]
    return "\n".join([*arcs, str(phones)])


def test_the_command_pads_where_kaldi_fails_and_counts_its_skips(tmp_path):
    frames = dict(map(str.split, (DEMO / "data/train/utt2num_frames").read_text().splitlines()))
    shortest, *_, longest = by_length = sorted(frames, key=lambda key: int(frames[key]))
    own = -(-int(frames[shortest]) // 3)
    graphs = {key: chain_of(2) for key in (longest, by_length[100], "absent")}
    done = command(
        tmp_path,
        graphs | {shortest: chain_of(own + 1)},
        "--num-frames=150,300",
        "--max-skipped=0.7",
    )
    ((key, example),) = read_table(f"ark:{tmp_path}/out", CHAIN_EXAMPLE)
    assert (key, example["output"].supervision.num_frames) == (by_length[100], 100)
    assert "longer than every length: 1; no features: 1; transcript too long: 1" in done.stderr
    assert f"{300 - int(frames[key])} of their 300 frames are padding" in done.stderr
    command(tmp_path, {shortest: chain_of(own)})
    ((_, example),) = read_table(f"ark:{tmp_path}/out", CHAIN_EXAMPLE)
    assert example["output"].supervision.num_frames == own


@pytest.mark.parametrize(
    ("graph", "flag", "cause"),
    [
        ("0 1 9999 0\n1", "--srand=1", "utterance ada-001: the graph has the transition-id 9999"),
        ("0 1 2 0\n1", "--srand=1", "no path of the example's length: 1"),
        ("0 1 0 3\n1", "--srand=1", "empty graph: 1"),
        (chain_of(2), "--num-frames-overlap=3", "num-frames-overlap must be 0"),
        (chain_of(2), "--num-frames=0,9", "num-frames must be -1, or lengths"),
    ],
)
def test_the_command_refuses(tmp_path, graph, flag, cause):
    assert cause in command(tmp_path, {"ada-001": graph}, flag, call=refusal)


@pytest.mark.parametrize("seed", range(6))
def test_no_other_lengths_need_less_padding(seed):
    frames = np.random.default_rng(seed).integers(1, 40, 25).astype(np.int32)

    def padded(lengths):
        return np.array(lengths)[np.searchsorted(lengths, frames)].sum()

    chosen = choose_lengths(frames, seed + 1, 3)
    others = itertools.combinations_with_replacement(range(6, 42, 3), seed + 1)
    assert len(chosen) <= seed + 1
    assert not any(length % 3 for length in chosen)
    assert padded(chosen) == min(padded(each) for each in others if each[-1] >= frames.max())
