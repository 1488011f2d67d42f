"""Inputs that do not belong together, utterances that are lost, options, and `init`."""

import dataclasses
import re
import shutil

import numpy as np
import pytest

from chain_runs import (
    account_of,
    chain_config,
    examples_in,
    make_archives,
    utterances_of,
    verified_run,
)
from chain_systems import ChainSystem
from egsmith.errors import EgsmithError, OptionError
from egsmith.examples.chain import cutting, supervision
from egsmith.fst.codec import FST
from egsmith.hmm.transition_model import TRANSITION_MODEL, TransitionModel
from egsmith.io.codec import read_object, write_object
from egsmith.io.matrices import VECTOR
from egsmith.io.table_writer import TableWriter
from egsmith.products.chain import files
from egsmith.products.chain.options import FILES, Chain
from egsmith.shards.skips import read_skips
from egsmith.steps.preflight import preflight
from experiments import copy_demo, edit_lines, load_config, small_demo
from support import DEMO, egsmith, refusal

pytestmark = pytest.mark.kernels

FROM_TREE = {"chain-graphs": None, "chain-tree": "exp/chain_tree"}
FRAMES = dict(map(str.split, (DEMO / "data/train/utt2num_frames").read_text().splitlines()))


@pytest.fixture
def system(tmp_path):
    return ChainSystem(copy_demo(tmp_path / "experiment"))


def checked(config):
    return preflight(load_config([config]), float("inf"))


def stops(config, pattern):
    """Both `check` and the run's steps."""
    (problem,) = checked(config).problems
    assert re.search(pattern, problem), problem
    with pytest.raises(EgsmithError, match=pattern):
        verified_run(config)


def copied(source, target):
    return lambda root: shutil.copy(root / "exp" / source, root / "exp" / target)


def written(name, text):
    return lambda root: (root / "exp" / name).write_text(text)


def removed(name):
    return lambda root: (root / "exp" / name).unlink()


def gmm_as_chain_tree(root):
    for name in ("tree", "final.mdl"):
        shutil.copy(root / "exp/tri_ali" / name, root / "exp/chain_tree")


def another_phone(root):
    path = root / "exp/tri_lats/final.mdl"
    model = read_object(path, TRANSITION_MODEL)
    entries = model.topology.entry_of_phone | {99: 0}
    topology = dataclasses.replace(model.topology, entry_of_phone=entries)
    write_object(path, TRANSITION_MODEL, TransitionModel(topology, model.tuples, model.log_probs))


def renamed_phone(root):
    edit_lines(root / "exp/tri_lats/phones.txt", lambda lines: [*lines[:2], "zz 2", *lines[3:]])


def relabelled(change):
    def edit(root):
        for name in ("den.fst", "normalization.fst"):
            graph = read_object(root / "exp/chain" / name, FST)
            write_object(
                root / "exp/chain" / name, FST, graph._replace(labels=change(graph.labels))
            )

    return edit


def another_phone_model(root):
    egsmith("chain-est-phone-lm", "ark,t:-", root / "lm.fst", input=b"a 1 2 3 1\n")
    model = (root / "exp/chain" / name for name in ("tree", "0.trans_mdl"))
    outputs = (root / "den.fst", root / "exp/chain/normalization.fst")
    egsmith("chain-make-den-fst", *model, root / "lm.fst", *outputs)


def with_costs(name, field, change):
    def edit(root):
        graph = read_object(root / "exp/chain" / name, FST)
        costs = getattr(graph, field).copy()
        change(graph, costs)
        write_object(root / "exp/chain" / name, FST, graph._replace(**{field: costs}))

    return edit


def one_raised(graph, costs):
    costs[len(costs) // 2] += 0.5


def two_swapped(graph, costs):
    """Two arcs of one label, so that the graph has the same labels with the same costs."""
    labels = np.unique(graph.labels)
    arcs = max((np.flatnonzero(graph.labels == n) for n in labels), key=lambda a: np.ptp(costs[a]))
    pair = arcs[[costs[arcs].argmin(), costs[arcs].argmax()]]
    costs[pair] = costs[pair[::-1]]


def shorter_features(root):
    def cut(line):
        return f"{line}[0:{int(int(FRAMES[line.split()[0]]) * 0.8)}]"

    edit_lines(root / "data/train/feats.scp", lambda lines: map(cut, lines))


def late_subset_without_a_stated_rate(root):
    (root / "exp/chain_tree/frame_subsampling_factor").unlink()
    for name in ("feats.scp", "utt2spk"):
        edit_lines(root / "data/train" / name, lambda lines: lines[-30:])


def rate_in_info(root):
    """As in an earlier cegs/."""
    (root / "exp/chain/info").mkdir()
    stated = root / "exp/chain/frame_subsampling_factor"
    stated.rename(root / "exp/chain/info" / stated.name)


NOT_ITS_COSTS = r"normalization.fst: was not made with exp/chain/den.fst: a.* cost is \d"
BOTH_FACTORS = {"frame-subsampling-factor": 2, "alignment-subsampling-factor": 2}
MISMATCHES = {
    "phone sets": (another_phone, {}, {}, r"has \d+ phones, but \S+ has \d+, .* phone 99"),
    "phone names": (renamed_phone, {}, {}, r"phone 2 is zz, but in exp/chain/phones.txt it is \w"),
    "tree and model": (
        copied("tri_ali/tree", "chain/tree"),
        {},
        {},
        r"exp/chain/tree and exp/chain/0.trans_mdl: .*\d",
    ),
    "graphs of a larger tree": (
        relabelled(lambda labels: labels + 1000),
        {},
        {},
        r"den.fst: is of another tree: it has the pdf 1\d+, but \S+ has \d+ pdfs",
    ),
    "graphs of a smaller tree": (
        relabelled(lambda labels: (labels + 1) // 2),
        {},
        {},
        r"den.fst: is of another tree: its pdfs run to \d+, .* has \d+ pdfs",
    ),
    "two phone models": (another_phone_model, {}, {}, r"was not made with exp/chain/den.fst: .*\d"),
    "a cost": (with_costs("normalization.fst", "costs", one_raised), {}, {}, NOT_ITS_COSTS),
    "a final cost": (with_costs("normalization.fst", "finals", one_raised), {}, {}, NOT_ITS_COSTS),
    "swapped costs": (with_costs("normalization.fst", "costs", two_swapped), {}, {}, NOT_ITS_COSTS),
    "den.fst's cost": (with_costs("den.fst", "costs", one_raised), {}, {}, NOT_ITS_COSTS),
    "features and tree": (shorter_features, FROM_TREE, {}, "features are not the ones that the la"),
    "features and lattices": (shorter_features, {}, {}, "features are not the ones that the labe"),
    "iVectors' period": (
        written("ivectors/ivector_period", "11\n"),
        {"online-ivectors": "exp/ivectors"},
        {},
        "most have one for every 10, but ivector_period is 11",
    ),
    "graphs and tree": (
        gmm_as_chain_tree,
        {"chain-tree": "exp/chain_tree"},
        {},
        r"is of another tree than exp/chain_tree/final.mdl: \S+ has \d+ pdfs .* has 160",
    ),
    "tree's alignments": (
        copied("tri_ali/ali.2.gz", "chain_tree/ali.2.gz"),
        FROM_TREE,
        {},
        r"chain_tree/ali.2.gz: utterance \S+: .* is it from another tree",
    ),
    "lattices and their model": (
        copied("chain_tree/final.mdl", "tri_lats/final.mdl"),
        {},
        {},
        r"tri_lats/lat.\d.gz: utterance \S+: the lattice has .* is it from another tree",
    ),
    "lattices' rate": (
        lambda _: None,
        {},
        {"alignment-subsampling-factor": 1},
        "one label for 1 frames; frame-subsampling-factor 3 and alignment-subsampling-factor 1 "
        "call for one for 3",
    ),
    "lattices' stated rate": (
        written("tri_lats/frame_subsampling_factor", "3\n"),
        {},
        {"alignment-subsampling-factor": 3},
        "is 3, but .* call for 1; set alignment-subsampling-factor to 1",
    ),
    "graphs' stated rate": (lambda _: None, {}, BOTH_FACTORS, "is 3, but frame-subs.* is 2"),
    "tree's rate": (
        removed("chain_tree/frame_subsampling_factor"),
        FROM_TREE,
        BOTH_FACTORS,
        "built for a subsampling factor of 3, but frame-subsampling-factor is 2",
    ),
    "tree's rate on a subset": (
        late_subset_without_a_stated_rate,
        FROM_TREE,
        BOTH_FACTORS,
        "ali.2.gz: .* built for a subsampling factor of 3, but frame-subsampling-factor is 2",
    ),
    "earlier examples' rate": (rate_in_info, {}, BOTH_FACTORS, "info/frame_subs.*: is 3, but"),
    "one graph twice": (
        copied("chain/normalization.fst", "chain/den.fst"),
        {},
        {},
        "den.fst: is the same graph as exp/chain/normalization.fst",
    ),
    "no graphs": (lambda _: None, {"chain-graphs": None}, {}, "chain-tree or chain-graphs is need"),
    "no model": (removed("tri_lats/final.mdl"), {}, {}, "tri_lats/final.mdl: is needed"),
}


@pytest.mark.parametrize("case", MISMATCHES)
def test_inputs_that_do_not_belong_together(system, tmp_path, case):
    edit, inputs, section, pattern = MISMATCHES[case]
    edit(system.root)
    stops(chain_config(tmp_path, system, inputs, section), pattern)


def test_graphs_beside_their_tree_are_taken_as_they_are(demo_chain, tmp_path):
    inputs, section = {"chain-tree": demo_chain.tree}, {"ngram-order": 3, "acwt": 1}
    config = chain_config(tmp_path, demo_chain, inputs, section)
    assert [note for note in checked(config).notes if note.startswith("warning")] == [
        "warning: chain: ngram-order is not used, since the graphs are taken from chain-graphs",
        "warning: chain: acwt is not used without a lattice-prune-beam",
    ]
    output = verified_run(config)
    for name in files.GRAPH_FILES:
        assert (output / FILES.work / name).read_bytes() == (DEMO / "exp/chain" / name).read_bytes()


def test_a_rate_that_cannot_be_checked_gets_a_warning(system, tmp_path):
    (system.root / "exp/chain/frame_subsampling_factor").unlink()
    findings = checked(chain_config(tmp_path, system))
    (warning,) = (note for note in findings.notes if note.startswith("warning"))
    assert "not checked that the tree was built for frame-subsampling-factor 3" in warning
    assert findings.problems == []


def test_unconstrained_chunks_too_large_to_train_on_are_named_as_such(
    system, tmp_path, monkeypatch
):
    monkeypatch.setattr(cutting, "MOST_CELLS", 100)
    config = chain_config(tmp_path, system, chain={"constrained": False})
    stops(config, "their graphs are too large, so set lattice-prune-beam or narrower widths")
    assert "at most 100 are allowed" in read_skips(tmp_path / "out/skipped.tsv")[-1].detail


def test_keep_short_gives_each_short_utterance_one_chunk(demo_chain, tmp_path):
    section = {"frames-per-eg": 201, "keep-short": True, "num-utts-subset": 0}
    output = verified_run(chain_config(tmp_path, demo_chain, chain=section))
    examples = examples_in(output)
    assert utterances_of(examples) == FRAMES.keys()
    short = {key: int(frames) for key, frames in FRAMES.items() if int(frames) < 201}
    assert len(short) > 50
    assert all(len(examples[f"{key}-0"]["output"].indexes) == -(-short[key] // 3) for key in short)
    assert account_of(output).frames.too_short == 0


def test_the_advised_widths_keep_what_they_promise(demo_chain, tmp_path):
    config = chain_config(tmp_path, demo_chain, chain={"frames-per-eg": 150})
    before = account_of(verified_run(config))
    assert before.frames.too_short > 0
    for number, advice in enumerate(before.advice):
        section = {"frames-per-eg": advice.widths}
        config = chain_config(tmp_path / str(number), demo_chain, chain=section)
        after = account_of(verified_run(config)).frames
        assert after.too_short == advice.too_short == 0
        assert after.gaps == pytest.approx(advice.gaps, rel=0.35)
    assert after.gaps < before.frames.gaps


def from_few_alignments(system, tmp_path, max_skipped=1, **section):
    """A phone model of half the corpus lacks n-grams of the other half."""
    (system.root / "exp/chain_tree/ali.2.gz").unlink(missing_ok=True)
    (system.root / "exp/chain_tree/num_jobs").write_text("1\n")
    return chain_config(tmp_path, system, FROM_TREE, section, max_skipped=max_skipped)


def test_dropped_chunks_count_as_skipped(system, tmp_path):
    config = from_few_alignments(system, tmp_path, 0.05, **{"max-lost": 1})
    stops(config, r"\d+ of \d+ chunks are dropped \(no path .* than max-skipped \(5%\) allows")


def test_the_phone_model_beside_the_tree_is_used(kaldi, system, tmp_path):
    """It is of another order than the default, and the tree has no alignments to estimate one."""
    kaldi(
        "gunzip -c ali.*.gz | ali-to-phones final.mdl ark:- ark:- |"
        "chain-est-phone-lm --ngram-order=2 --no-prune-ngram-order=2 ark:- phone_lm.fst &&"
        f"chain-make-den-fst tree final.mdl phone_lm.fst {tmp_path}/den.fst /dev/null && rm ali.*",
        cwd=system.root / system.tree,
    )
    config = chain_config(tmp_path, system, FROM_TREE, {"ngram-order": 5})
    ours = read_object(verified_run(config) / FILES.work / "den.fst", FST)
    theirs = read_object(tmp_path / "den.fst", FST)
    assert (ours.num_states, ours.num_arcs) == (theirs.num_states, theirs.num_arcs)
    unused = "ngram-order is not used, since the phone model is exp/chain_tree/phone_lm.fst"
    assert f"warning: chain: {unused}" in checked(config).notes
    written = egsmith("init", system.data, system.lattices, system.tree, "-o-", cwd=system.root)
    assert b"\n  chain-tree: exp/chain_tree\n" in written.stdout


def test_the_transitions_may_be_those_of_final_mdl(system, tmp_path):
    graphs = system.root / system.graphs
    expected = TRANSITION_MODEL.encode(read_object(graphs / "0.trans_mdl", TRANSITION_MODEL))
    (graphs / "0.trans_mdl").unlink()
    stops(chain_config(tmp_path, system), "exp/chain: has neither 0.trans_mdl nor final.mdl")
    shutil.copy(system.root / system.tree / "final.mdl", graphs)
    output = verified_run(chain_config(tmp_path, system))
    assert (output / FILES.work / "0.trans_mdl").read_bytes() == expected


def test_graphs_whose_states_were_numbered_anew_are_taken(kaldi, system, tmp_path):
    kaldi(
        "for f in den normalization; do fstprint $f.fst | fstcompile > new && mv new $f.fst; done",
        cwd=system.root / system.graphs,
    )
    assert checked(chain_config(tmp_path, system)).problems == []


def test_dropped_chunks_are_listed_and_replaced_in_the_small_sets(system, tmp_path, caplog):
    section = {"num-egs-diagnostic": 10, "frames-overlap-per-eg": 30, "max-lost": 1}
    config = from_few_alignments(system, tmp_path, **section)
    output = verified_run(config)
    account, dropped = account_of(output), read_skips(output / FILES.later_skips)
    assert account.dropped_chunks == {"no path in the normalization graph": len(dropped)}
    assert len(dropped) > 5
    assert {skip.utterance for skip in dropped}.isdisjoint(examples_in(output))
    assert f"cegs: loses {account.frames.describe()}" in checked(config).notes
    for name in ("train", "valid"):
        assert len(examples_in(output, f"{name}_diagnostic.cegs")) == 10
    combined = len(examples_in(output, "combine.cegs"))
    assert f"train_combine has {combined} examples, not" in caplog.text

    config = from_few_alignments(system, tmp_path / "strict", **section | {"max-lost": 0.01})
    stops(config, r"dropped chunks: .* more than max-lost \(1%\) allows; was the phone model")
    assert read_skips(tmp_path / "strict/out/skipped.tsv") == dropped


def test_an_utterance_past_the_budget_is_skipped_by_name(demo_chain, tmp_path, monkeypatch):
    monkeypatch.setattr(supervision, "BUDGET", supervision.BUDGET._replace(arcs=450))
    stops(chain_config(tmp_path, demo_chain), r"max-skipped \(5%\) allows")
    output = verified_run(chain_config(tmp_path, demo_chain, **{"max-skipped": 0.6}))
    skips, account = read_skips(output / FILES.later_skips), account_of(output)
    assert account.unsupervised == {"graph too large": len(skips)}
    assert account.frames.unsupervised == sum(int(FRAMES[skip.utterance]) for skip in skips)
    assert all(f"utterance {skip.utterance}: " in skip.detail for skip in skips)
    assert utterances_of(examples_in(output)).isdisjoint(skip.utterance for skip in skips)


def test_derivative_weights_scale_each_frame(system, tmp_path):
    rng = np.random.default_rng(0)
    weights = {key: rng.random(-(-int(n) // 3), np.float32) for key, n in FRAMES.items()}
    del weights["ada-001"]
    weights["ada-002"] = weights["ada-002"][:-2]

    def config_with_weights():
        with TableWriter(system.root / "weights.ark", VECTOR) as table:
            for key, values in weights.items():
                table.write(key, values)
        inputs, section = {"deriv-weights": "weights.ark"}, {"num-utts-subset": 0}
        return chain_config(tmp_path, system, inputs, section)

    output = verified_run(config_with_weights())
    skips = {skip.utterance: skip.reason for skip in read_skips(output / "work/cegs/skipped.tsv")}
    assert skips == {
        "ada-001": "no derivative weights",
        "ada-002": "derivative weights of the wrong length",
    }
    totals = {key: np.zeros(len(values)) for key, values in weights.items()}
    for key, example in examples_in(output).items():
        utterance, _, start = key.rpartition("-")
        found = example["output"].deriv_weights
        totals[utterance][int(start) // 3 :][: len(found)] += found
    for key, total in totals.items():
        assert total[total > 0] == pytest.approx(weights[key][total > 0], abs=1e-6)
    assert sum(map(np.count_nonzero, totals.values())) > 0.9 * 43_180 / 3

    weights["ada-003"][5] = -1
    stops(config_with_weights(), "ada-003: has the negative weight -1")


def test_a_corpus_of_only_short_utterances_is_refused(tmp_path):
    system = ChainSystem(small_demo(tmp_path / "experiment"))
    config = chain_config(tmp_path, system, chain={"frames-per-eg": 900})
    stops(config, "as would keep-short; 20 of 20 utterances are skipped .* so none is left")


def test_check_takes_no_short_first_utterance_for_the_corpus(demo_chain, tmp_path):
    config = chain_config(tmp_path, demo_chain, chain={"frames-per-eg": 900})
    assert preflight(load_config([config]), 0).problems == []


def test_a_validation_set_whose_chunks_are_all_dropped_is_refused(system, tmp_path):
    section = {"frames-per-eg": -1, "num-utts-subset": 1, "max-lost": 1}
    config = from_few_alignments(system, tmp_path, **section)
    dropped = utterances_of(
        s.utterance for s in read_skips(make_archives(config) / FILES.later_skips)
    )
    # All other utterances are of one recording, so nearly any seed holds out a dropped one.
    lines = (f"{key} {key if key in dropped else 'rest'}\n" for key in FRAMES)
    (system.root / "data/train/utt2uniq").write_text("".join(lines))
    with pytest.raises(EgsmithError, match=r"valid_diagnostic\.cegs: is empty, since each"):
        verified_run(from_few_alignments(system, tmp_path / "again", **section))


def test_check_does_not_guess_from_part_of_the_trees_alignments(demo_chain, tmp_path):
    config = chain_config(tmp_path, demo_chain, FROM_TREE)
    findings = preflight(load_config([config]), 0)
    assert findings.problems == []
    assert any("not known which chunks the phone model drops" in note for note in findings.notes)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"frames-overlap-per-eg": 150}, "frames-overlap-per-eg is 150, but frames-per-eg is only"),
        ({"frames-per-eg": "150,3"}, "has the width 3, but each must be above"),
        ({"lattice-lm-scale": 1}, "lattice-lm-scale must be below 1"),
        ({"left-tolerance": 0, "right-tolerance": 1}, "could leave a phone no frame"),
        ({"samples-per-iter": 5}, "did you mean 'frames-per-iter'"),
    ],
)
def test_options_are_refused_by_their_own_names(section, message):
    with pytest.raises(OptionError, match=message):
        Chain.from_mapping(section)


def started(tmp_path, words):
    egsmith("init", *words.split(), "-o", tmp_path / "c.yaml", cwd=DEMO)
    config = load_config([tmp_path / "c.yaml"])
    given = {key: path for key, path in config.inputs.to_mapping().items() if path}
    return [product.name for product in config.products], given


@pytest.mark.parametrize(
    ("words", "products", "keys"),
    [
        ("exp/chain_tree exp/tri_lats", ["cegs"], "chain-tree numerator-lattices"),
        ("exp/tri_lats exp/chain", ["cegs"], "numerator-lattices chain-graphs"),
        ("--chain-tree=exp/chain_tree exp/tri_lats", ["cegs"], "chain-tree numerator-lattices"),
        (
            "--numerator-lattices=exp/tri_lats exp/chain",
            ["cegs"],
            "numerator-lattices chain-graphs",
        ),
        (
            "exp/denlats exp/tri_lats exp/nnet2_ali exp/chain_tree",
            ["degs", "cegs"],
            "lattices numerator-lattices alignments chain-tree",
        ),
        # Without the other half of a chain system, each is what it resembles.
        ("exp/chain_tree", ["egs"], "alignments"),
        ("exp/tri_lats exp/nnet2_ali", ["degs"], "lattices alignments"),
        ("exp/denlats exp/chain_tree", ["degs"], "lattices alignments"),
    ],
)
def test_init_tells_the_directories_apart(tmp_path, words, products, keys):
    paths = [word.rpartition("=")[2] for word in words.split()]
    expected = dict(zip(keys.split(), paths, strict=True))
    expected |= {"root": str(DEMO), "data": "data/train"}
    assert started(tmp_path, f"{words} data/train") == (products, expected)
    if products == ["cegs"]:
        assert checked(tmp_path / "c.yaml").problems == []


def test_init_asks_where_it_cannot_tell(system):
    shutil.copytree(system.root / "exp/tri_lats", system.root / "exp/more_lats")
    for words, cause in (
        ("exp/chain exp/tri_lats exp/more_lats", "could both be numerator-lattices"),
        ("--numerator-lattices=exp/tri_lats", "need a chain tree"),
    ):
        assert cause in refusal("init", "-o", "-", "data/train", *words.split(), cwd=system.root)
