"""`egsmith inspect` on chain examples that Kaldi wrote, against Kaldi's text."""

import re
from collections import Counter

import numpy as np
import pytest
from matplotlib.image import imread

from chain_systems import ChainSystem, kaldi_chain_examples
from egsmith.examples.chain.codec import CHAIN_EXAMPLE, SUPERVISION
from egsmith.examples.chain.example import ChainExample, ChainOutput, Supervision
from egsmith.examples.nnet3.example import NnetIo
from egsmith.fst.acceptor import from_arcs
from egsmith.io.table_writer import TableWriter
from report_support import inspect, spread, summary_of
from support import DEMO

GRAPHS = DEMO / "exp/chain"
CONTEXT = "--left-context=5 --right-context=2"
FORMS = {
    "constrained": "constrained",
    "raw": "constrained",
    "unconstrained": "unconstrained",
    "merged_constrained": "constrained",
    "merged_unconstrained": "unconstrained",
    "end_to_end": "unconstrained",
}


@pytest.fixture(scope="module")
def written(kaldi, tmp_path_factory):
    """A few examples of each form: NAME.ark with NAME.scp, and NAME.txt."""
    folder = tmp_path_factory.mktemp("chain-examples")
    some = (DEMO / "data/train/feats.scp").read_text().splitlines(keepends=True)[:8]
    (folder / "some.scp").write_text("".join(some))
    (folder / "cut.scp").write_text("".join(f"{line.strip()}[0:59]\n" for line in some))
    (folder / "mfcc").symlink_to(DEMO / "mfcc")
    for name in ("constrained", "raw", "unconstrained"):
        kaldi_chain_examples(
            kaldi,
            ChainSystem(DEMO),
            folder / name,
            constrained=name != "unconstrained",
            normalized=name != "raw",
            lattice_filter=f"lattice-copy --include={folder}/some.scp ark:- ark:-",
            example_flags=f"--num-frames=60,45 {CONTEXT}",
        )
    # Any graph of transition-ids will do for an end-to-end example.
    (folder / "fsts").write_text(
        "".join(f"{line.split()[0]}\n0 1 2 0\n1 1 1 0\n1 2 4 7\n2 2 3 0\n2\n\n" for line in some)
    )
    commands = [
        f"nnet3-chain-e2e-get-egs {CONTEXT} --frame-subsampling-factor=3 --num-frames=60"
        f" scp:cut.scp ark:fsts {GRAPHS}/0.trans_mdl ark:end_to_end"
    ]
    for name in ("constrained", "unconstrained"):
        commands += [f"nnet3-chain-merge-egs --minibatch-size=1:3 ark:{name} ark:merged_{name}"]
    for name in FORMS:
        outputs = f"ark,scp:{name}.ark,{name}.scp", f"ark,t:{name}.txt"
        commands += [f"nnet3-chain-copy-egs ark:{name} {output}" for output in outputs]
    kaldi(" && ".join(commands), cwd=folder)
    return folder


def supervisions_in_text(text):
    """Sequences, frames, labels, and each graph's lines as numbers."""
    pattern = r"<NumSequences> (\d+) <FramesPerSeq> (\d+) <LabelDim> (\d+) .*?\n(.*?\n)\n<"
    for *shape, body in re.findall(pattern, text, re.DOTALL):
        graphs = [graph.strip().splitlines() for graph in body.split("\n\n")]
        yield *map(int, shape), [[list(map(float, x.split())) for x in graph] for graph in graphs]


def figures_in_text(text):
    found = list(supervisions_in_text(text))
    graphs = [graph for *_, graphs in found for graph in graphs]
    frames = sum(sequences * length for sequences, length, _, _ in found)
    arcs = sum(len(line) > 2 for graph in graphs for line in graph)
    return {
        "count": len(found),
        "frames": frames,
        "length": spread([length for sequences, length, _, _ in found for _ in range(sequences)]),
        "sequences": spread([sequences for sequences, *_ in found]),
        "output_dimension": spread([labels for _, _, labels, _ in found]),
        "states": sum(len({line[0] for line in graph}) for graph in graphs),
        "arcs": arcs,
    }


def pdfs_by_frame(lines, length):
    """Those on the paths of that length, through a graph without epsilons."""
    arcs = [line[:3] for line in lines if len(line) > 2]
    reached = [{lines[0][0]}]
    for _ in range(length - 1):
        reached.append({target for source, target, _ in arcs if source in reached[-1]})
    ending, pdfs = {line[0] for line in lines if len(line) <= 2}, []
    for states in reversed(reached):
        used = [arc for arc in arcs if arc[0] in states and arc[1] in ending]
        ending = {source for source, _, _ in used}
        pdfs.insert(0, {label - 1 for _, _, label in used})
    return pdfs


@pytest.mark.parametrize("name", FORMS)
def test_the_figures_are_those_in_the_text(written, name):
    text = (written / f"{name}.txt").read_text()
    expected = figures_in_text(text)
    expected |= {"kind": "chain examples", "form": {FORMS[name]: expected["count"]}}
    expected |= {"left_context": spread([5]), "right_context": spread([2]), "weight": spread([1])}
    expected |= {"dimension": spread([13]), "frame_subsampling_factor": spread([3])}
    rows = Counter(map(int, re.findall(r"<NnetChainSup> output <I1V> (\d+)", text)))
    for extension in ("ark", "scp", "txt"):
        found = summary_of(written / f"{name}.{extension}")
        assert {key: found[key] for key in expected} == expected
        assert found["arcs_per_frame"]["mean"] == pytest.approx(found["arcs"] / found["frames"])
        counted = Counter()
        for structure in found["structures"]:
            counted[structure["parts"][-1]["rows"]] += structure["count"]
        assert counted == rows


@pytest.mark.parametrize("name", FORMS)
def test_one_example(written, tmp_path, name):
    text = (written / f"{name}.txt").read_text()
    key = text.split()[0]
    sequences, length, _, graphs = next(supervisions_in_text(text))
    given, output = summary_of(written / f"{name}.ark", "--key", key)["parts"]
    assert np.shape(given["values"]) == (sequences * (3 * length + 7), 13)
    for ours, lines in zip(output["graphs"], graphs, strict=True):
        arcs = [[*line[:3], sum(line[4:])] for line in lines if len(line) > 2]
        finals = [[line[0], sum(line[1:])] for line in lines if len(line) <= 2]
        assert ours["start"] == lines[0][0]
        np.testing.assert_allclose(sorted(ours["arcs"]), sorted(arcs), rtol=1e-5)
        np.testing.assert_allclose(ours["finals"], sorted(finals), rtol=1e-5)
    totals = [sum(share for _, share in frame) for frame in output["pdf_shares"]]
    assert totals == pytest.approx([1] * length)
    weights = re.search(r"<DW2> +\[(.*?)\]", text)[1].split()
    assert output["deriv_weights"] == pytest.approx(list(map(float, weights)))
    if name == "unconstrained":
        path = re.search(r"<AlignmentPdfs> \[(.*?)\]", text)[1].split()
        assert output["alignment_pdfs"] == list(map(int, path))
        # That path is drawn before normalization, which may remove it, so it is no reference.
        assert [set(dict(frame)) for frame in output["pdf_shares"]] == pdfs_by_frame(lines, length)
    printed = inspect(written / f"{name}.ark", "--plot", tmp_path / "out.png")
    assert f"output: {sequences * length} x 120, t = 0 to {3 * length - 3}" in printed
    assert len(printed.splitlines()) < 60
    assert imread(tmp_path / "out.png").std() > 0.1


def test_supervisions(kaldi, tmp_path):
    lattices = DEMO / "exp/tri_lats"
    align = f"lattice-align-phones --replace-output-symbols {lattices}/final.mdl ark:- ark:-"
    get = f"chain-get-supervision --lattice-input {GRAPHS}/tree {GRAPHS}/0.trans_mdl ark:phones"
    kaldi(
        f"gunzip -c {lattices}/lat.1.gz | {align} >phones && {get} ark:ark && {get} ark,t:txt",
        cwd=tmp_path,
    )
    text = (tmp_path / "txt").read_text()
    expected = figures_in_text(text) | {"kind": "chain supervisions"}
    for name in ("ark", "txt"):
        found = summary_of(tmp_path / name)
        assert {key: found[key] for key in expected} == expected
    *_, (lines,) = next(supervisions_in_text(text))
    shares = summary_of(tmp_path / "ark", "--key", text.split()[0])["label_shares"]
    assert {label for frame in shares for label, _ in frame} == {x[2] for x in lines if x[2:]}


def test_outputs_of_any_name_and_number(tmp_path):
    chain = Supervision((from_arcs([(0, 1, 1, 0.0), (1, 2, 2, 0.0)], {2: 0.0}),), 2, 4, weight=0.5)
    loops = Supervision((from_arcs([(0, 0, 1, 0.0)], {0: 0.0}),) * 2, 3, 6, False, 2)
    outputs = [
        ChainOutput.from_supervision(name, supervision, frame_stride=2, first_time=4)
        for name, supervision in (("first", chain), ("second", loops))
    ]
    example = ChainExample((NnetIo.from_features("input", np.eye(9)),), outputs)
    with TableWriter(tmp_path / "egs", CHAIN_EXAMPLE) as writer:
        for key in "abc":
            writer.write(key, example)
    found = summary_of(tmp_path / "egs")
    assert (found["frames"], found["states"], found["arcs"]) == (24, 15, 12)
    assert (found["left_context"], found["right_context"]) == (spread([4]), spread([1]))
    assert found["form"] == {"constrained": 3, "unconstrained": 3}
    assert found["weight"] == spread([0.5, 1])
    assert [structure["count"] for structure in found["structures"]] == [3]
    assert summary_of(tmp_path / "egs", "--key", "b")["form"] == "constrained, unconstrained"


def test_a_graph_that_does_not_fit_its_length_is_shown_as_unusable(tmp_path):
    supervision = Supervision((from_arcs([(0, 1, 1, 0.0)], {1: 0.0}),), 2, 4)
    (tmp_path / "one").write_bytes(SUPERVISION.encode(supervision))
    assert summary_of(tmp_path / "one")["unusable"] == "the graph's paths have 1 frames, not 2"
