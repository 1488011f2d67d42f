"""Cutting and normalizing real supervisions, against Kaldi's programs."""

import contextlib
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from chain_objectives import kaldi_objective, random_network
from chain_systems import kaldi_chain_examples
from egsmith.errors import DataError
from egsmith.examples.chain.codec import CHAIN_EXAMPLE, SUPERVISION
from egsmith.examples.chain.cutting import ChunkCutter
from egsmith.examples.chain.example import ChainExample, ChainOutput, Supervision
from egsmith.examples.chain.normalization import NO_PATH, Normalizer
from egsmith.examples.chain.objective import numerator_total
from egsmith.examples.chain.renormalization import was_normalized
from egsmith.examples.nnet3.example import NnetIo
from egsmith.fst.acceptor import from_arcs
from egsmith.fst.codec import FST
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.codec import read_object, write_object
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from support import assert_survives_damage, egsmith, refusal
from timed_graphs import is_deterministic, random_timed, state_times

COMMAND = "nnet3-chain-normalize-egs"


def examples_in(archive):
    return dict(read_table(f"ark:{archive}", CHAIN_EXAMPLE))


def supervisions_in(archive):
    return {key: example["output"].supervision for key, example in examples_in(archive).items()}


def assert_alike(ours, kaldis):
    """The same chunks, with the same totals on random outputs, in about as many arcs."""
    assert list(ours) == list(kaldis) != []
    frames = max(each.num_frames for each in ours.values())
    label_dim = next(iter(ours.values())).label_dim
    outputs = 2 * np.random.default_rng(0).normal(size=(frames, label_dim))
    for key, theirs in kaldis.items():
        own = ours[key]
        assert replace(own, graphs=theirs.graphs, alignment_pdfs=theirs.alignment_pdfs) == theirs
        totals = [numerator_total(each, outputs[: own.num_frames]) for each in (own, theirs)]
        assert np.isfinite(totals[0])
        assert totals[0] == pytest.approx(totals[1], abs=3e-3), key
    arcs = [sum(each.graphs[0].num_arcs for each in table.values()) for table in (ours, kaldis)]
    assert arcs[0] <= 1.02 * arcs[1]


def first_lattices(count):
    return f"(lattice-copy ark:- ark,t:- | awk 'ended < {count} {{print}} /^$/ {{ended++}}')"


def normalize_both_ways(kaldi, system, raw, flags=""):
    """Our archive, Kaldi's, and our log."""
    graph = system.root / system.graphs / "normalization.fst"
    ours, kaldis = raw.with_suffix(".ours"), raw.with_suffix(".kaldi")
    kaldi(f"{COMMAND} {flags} {graph} ark:{raw} ark:{kaldis}")
    done = egsmith(COMMAND, *flags.split(), graph, f"ark:{raw}", f"ark:{ours}")
    return ours, kaldis, done.stderr


@pytest.mark.parametrize("constrained", [True, False])
@pytest.mark.parametrize(
    ("data", "lattices", "graphs", "count", "lm_scale"),
    [
        ("train", "tri3_lats", "chain", 50, 0),
        ("train", "tri3_lats", "chain_big", 50, 0.5),
        ("deep", "denlats_deep", "chain_big", 2, 0.5),
    ],
)
def test_chunks_are_kaldis(
    kaldi, an4, tmp_path, constrained, data, lattices, graphs, count, lm_scale
):
    model, graph = (an4 / "exp" / graphs / name for name in ("0.trans_mdl", "normalization.fst"))
    kaldi(
        f"gunzip -c exp/{lattices}/lat.1.gz | {first_lattices(count)} |"
        "lattice-align-phones --replace-output-symbols=true exp/tri3_lats/final.mdl ark:- ark:- |"
        "chain-get-supervision --lattice-input=true --frame-subsampling-factor=3"
        f" --lm-scale={lm_scale} --convert-to-pdfs={str(constrained).lower()}"
        f" exp/{graphs}/tree {model} ark:- ark:{tmp_path}/whole &&"
        "nnet3-chain-get-egs --frame-subsampling-factor=3 --num-frames=150,110,100"
        f" {'' if constrained else f'--transition-model={model}'}"
        f" scp:data/{data}/feats.scp ark:{tmp_path}/whole ark:{tmp_path}/raw &&"
        f"{COMMAND} {graph} ark:{tmp_path}/raw ark:{tmp_path}/normalized",
        cwd=an4,
    )
    utterances = dict(read_table(f"ark:{tmp_path}/whole", SUPERVISION))
    raw, normalized = supervisions_in(tmp_path / "raw"), supervisions_in(tmp_path / "normalized")

    def cut(normalizer):
        cutter = ChunkCutter(normalizer, None if constrained else read_transition_model(model))
        for key, theirs in raw.items():
            utterance, _, first = key.rpartition("-")
            ranges = [[int(first) // 3, theirs.frames_per_sequence]]
            yield key, cutter.cut(utterances[utterance], ranges, 0)[0]

    normalizer = Normalizer(read_object(graph, FST))
    plain, weighed = dict(cut(None)), dict(cut(normalizer))
    for table, expected in ((raw, False), (plain, False), (normalized, True), (weighed, True)):
        assert {was_normalized(each, normalizer) for each in table.values()} == {expected}
    assert_alike(weighed, normalized)
    if constrained:
        assert plain == raw
        assert all(is_deterministic(each.graphs[0]) for each in weighed.values())
        assert all(state_times(each.graphs[0])[-1] == each.num_frames for each in weighed.values())
    else:
        assert_alike(plain, raw)

    with TableWriter(f"ark:{tmp_path}/ours", CHAIN_EXAMPLE) as writer:
        for key, example in examples_in(tmp_path / "raw").items():
            output = replace(example["output"], supervision=plain[key])
            writer.write(key, ChainExample(example.inputs, (output,)))
    kaldi(f"{COMMAND} {graph} ark:{tmp_path}/ours ark:{tmp_path}/mixed")
    assert_alike(weighed, supervisions_in(tmp_path / "mixed"))


@pytest.mark.parametrize(("constrained", "scale"), [(True, 0.5), (False, 0.5), (True, 0)])
def test_only_the_graphs_change_and_as_in_kaldi(kaldi, demo_chain, tmp_path, constrained, scale):
    raw = kaldi_chain_examples(
        kaldi, demo_chain, tmp_path / "raw", constrained=constrained, normalized=False
    )
    flags = f"--normalization-fst-scale={scale}"
    ours, kaldis, _ = normalize_both_ways(kaldi, demo_chain, raw, flags)
    assert_alike(supervisions_in(ours), supervisions_in(kaldis))

    def outside_graphs(archive):
        pieces = archive.read_bytes().split(b"<End2End>")
        ending = b"</Supervision>" if constrained else b"</Fsts>"
        return [pieces[0], *(piece[piece.index(ending) :] for piece in pieces[1:])]

    assert outside_graphs(ours) == outside_graphs(raw)

    graph = demo_chain.root / demo_chain.graphs / "normalization.fst"
    for once in (ours, kaldis) if scale else ():
        line = refusal(COMMAND, graph, f"ark:{once}", f"ark:{tmp_path}/twice")
        assert f"example {next(iter(examples_in(once)))}: is normalized already" in line
        assert not (tmp_path / "twice").exists()


@pytest.mark.parametrize("constrained", [True, False])
def test_the_chunks_that_kaldi_drops_are_dropped(kaldi, an4_chain, tmp_path, constrained):
    system = an4_chain._replace(data=Path("data/long"), lattices=Path("exp/tri3_lats_long"))
    raw = kaldi_chain_examples(
        kaldi, system, tmp_path / "raw", constrained=constrained, normalized=False
    )
    ours, kaldis, log = normalize_both_ways(kaldi, system, raw)
    kept, keys = supervisions_in(kaldis), list(examples_in(raw))
    assert_alike(supervisions_in(ours), kept)
    dropped = [key for key in keys if key not in kept]
    assert len(dropped) > 60
    assert all(f"example {key}: " in log for key in dropped)
    assert f"{len(dropped)} of {len(keys)} examples were dropped ({NO_PATH}: " in log


def test_it_takes_the_place_of_kaldis_in_a_pipe_of_text(kaldi, demo_chain, tmp_path):
    raw = kaldi_chain_examples(kaldi, demo_chain, tmp_path / "raw", normalized=False)
    example = next(iter(examples_in(raw).values()))
    dims = example["input"].dim, example["output"].supervision.label_dim
    network = random_network(kaldi, tmp_path / "network", *dims)
    graphs = demo_chain.root / demo_chain.graphs

    def objective(program):
        kaldi(
            f"nnet3-chain-copy-egs ark:{raw} ark,t:- |"
            f"{program} {graphs}/normalization.fst ark:- ark,t:- |"
            f"nnet3-chain-merge-egs --minibatch-size=1:8 ark:- ark:{tmp_path}/merged"
        )
        return kaldi_objective(kaldi, network, graphs / "den.fst", f"ark:{tmp_path}/merged")

    ours = objective(f"{sys.executable} -m egsmith {COMMAND}")
    assert ours == pytest.approx(objective(COMMAND), abs=1e-4)


@pytest.mark.parametrize("scale", [0, 1])
def test_end_to_end_examples_are_weighed_as_in_kaldi(kaldi, an4_chain, tmp_path, scale):
    root = an4_chain.root
    ids = dict(map(str.split, (root / "data/lang_chain/words.txt").read_text().splitlines()))
    texts = map(str.split, (root / "data/train/text").read_text().splitlines()[:30])
    texts = {key: " ".join(map(ids.get, words)) for key, *words in texts}
    features = (root / "data/train/feats.scp").read_text().splitlines(keepends=True)
    (tmp_path / "feats.scp").write_text("".join(features[:30]))
    kaldi(
        f"compile-train-graphs --transition-scale={scale} --self-loop-scale={scale} exp/chain/tree"
        " exp/chain/0.trans_mdl data/lang_chain/L.fst ark:- ark:- |"
        "nnet3-chain-e2e-get-egs --frame-subsampling-factor=3"
        f" --num-frames={','.join(map(str, range(3, 900, 3)))} scp:{tmp_path}/feats.scp"
        f" ark:- exp/chain/0.trans_mdl ark:{tmp_path}/raw",
        input="".join(f"{key} {words}\n" for key, words in texts.items()).encode(),
        cwd=root,
    )
    ours, kaldis, _ = normalize_both_ways(kaldi, an4_chain, tmp_path / "raw")
    assert len(examples_in(ours)) > 20
    normalizer = Normalizer(read_object(root / "exp/chain/normalization.fst", FST))
    for once in (ours, kaldis):
        assert all(was_normalized(each, normalizer) for each in supervisions_in(once).values())
    assert_alike(supervisions_in(ours), supervisions_in(kaldis))


@pytest.mark.parametrize("constrained", [True, False])
def test_merged_examples_are_weighed_rightly_or_refused(kaldi, demo_chain, tmp_path, constrained):
    raw = kaldi_chain_examples(
        kaldi, demo_chain, tmp_path / "raw", constrained=constrained, normalized=False
    )
    graph = demo_chain.root / demo_chain.graphs / "normalization.fst"
    merge = "nnet3-chain-merge-egs --minibatch-size=4"
    arguments = COMMAND, graph, f"ark:{merge} ark:{raw} ark:- |", f"ark:{tmp_path}/ours"
    if constrained:
        assert "has 4 constrained sequences in one graph: normalize" in refusal(*arguments)
        return
    egsmith(*arguments)
    kaldi(f"{COMMAND} {graph} ark:{raw} ark:- | {merge} ark:- ark:{tmp_path}/kaldi")
    assert_alike(supervisions_in(tmp_path / "ours"), supervisions_in(tmp_path / "kaldi"))


def small_example(graph, frames=2, names=("output",), **settings):
    supervision = Supervision((graph,), frames, 3, **settings)
    outputs = [ChainOutput.from_supervision(name, supervision, frame_stride=1) for name in names]
    features = np.zeros((frames, 1), np.float32)
    return ChainExample((NnetIo("input", outputs[0].indexes, features),), tuple(outputs))


def twice(label, **settings):
    return small_example(from_arcs([(0, 1, label, 0.0), (1, 2, label, 0.0)], {2: 0.0}), **settings)


@pytest.mark.parametrize(
    ("examples", "labels", "message"),
    [
        ([], [1], "in: holds no examples"),
        ([twice(1, names=("a", "b"))], [1], "example 0: has 2 outputs"),
        ([twice(1)], [0, 1], "graph.fst: the normalization graph must have no epsilons"),
        ([twice(1)], [1, 7], "example 0: the normalization graph has labels up to 7, but the su"),
        ([twice(1)], [2], f"1 of 1 examples were dropped ({NO_PATH}: 1), so none is left"),
        ([twice(1), twice(2), twice(2)], [1], "more than max-skipped (0.5) allows"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_no_archive(tmp_path, examples, labels, message):
    loops = from_arcs([(0, 0, label, 0.0) for label in labels], {0: 0.0})
    write_object(tmp_path / "graph.fst", FST, loops)
    with TableWriter(f"ark:{tmp_path}/in", CHAIN_EXAMPLE) as writer:
        for key, example in enumerate(examples):
            writer.write(str(key), example)
    assert message in refusal(COMMAND, "graph.fst", "ark:in", "ark:out", cwd=tmp_path)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "arcs",
    [
        [(0, 1, 1, 0.0), (1, 2, 1, 0.0)],
        [(0, 1, 1, 2.0), (1, 2, 1, 3.0)],
        [(0, 1, 1, 2.0), (0, 1, 1, 3.0), (1, 2, 1, 0.0)],
    ],
)
def test_a_graph_built_without_epsilons_is_not_taken_for_normalized(arcs):
    normalizer = Normalizer(from_arcs([(0, 0, 1, 0.5)], {0: 0.0}))
    supervision = Supervision((from_arcs(arcs, {2: 0.0}),), 2, 3)
    assert not was_normalized(supervision, normalizer)
    assert was_normalized(normalizer.normalized(supervision), normalizer)


@pytest.mark.kernels
@pytest.mark.parametrize("constrained", [True, False])
def test_damaged_supervisions_are_refused_or_normalized(constrained):
    loops = [(0, 0, 1, 0.5), (0, 1, 2, 0.0), (1, 0, 3, 1.0), (0, 0, 2, 0.0), (0, 0, 3, 2.0)]
    normalizer = Normalizer(from_arcs(loops, {0: 0.0, 1: 0.0}), budget=10**5)

    def use(supervision):
        with contextlib.suppress(DataError):
            ChunkCutter(normalizer, None).cut(supervision, [[1, 3]], 0)
        was_normalized(supervision, normalizer)
        normalizer.normalized(supervision)

    assert_survives_damage(SUPERVISION, Supervision((random_timed(0),), 5, 3, constrained), use)
