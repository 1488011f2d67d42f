"""Several corpora in one run. Those here share keys and speakers, but not their utterances."""

import itertools
import re
import shutil
from collections import Counter

import numpy as np
import pytest
import yaml

from audio_runs import MODEL, TEST, TRAIN, need_finetuning
from chain_runs import account_of, examples_in, make_archives, verified_run
from egsmith.errors import DataError, EgsmithError, OptionError
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.codec import read_object
from egsmith.io.matrices import INT_VECTOR, MATRIX, VECTOR
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import Lattice
from egsmith.recipe.run import Run
from egsmith.shards.holdout import Holdout
from egsmith.shards.skips import read_skips
from experiments import catalog_of, copy_demo, digests, load_config, planned_rules, run_recipe
from nnet3_networks import network, spliced, write_network
from support import DEMO, egsmith, folder_of_all_workers, refusal

WEIGHT = 0.25
CONTEXT = {"left-context": 2, "right-context": 2, "compress": False}
SECTIONS = {
    "chain": {**CONTEXT, "frames-per-iter": 6000},
    "nnet3": {**CONTEXT, "samples-per-iter": 1000, "frames-per-eg": 40},
}


def lines_of(path):
    return dict(line.split(None, 1) for line in path.read_text().splitlines())


def write_lines(path, pairs):
    path.write_text("".join(f"{key} {value}\n" for key, value in sorted(pairs)))


def make_corpus(root, name, renamed, lattices="exp/tri_lats", alignments="exp/nnet2_ali"):
    """The demo's utterances in `renamed`, each under another's key and speaker."""
    data = root / "data" / name
    data.mkdir()
    feats, speakers, text = (
        lines_of(DEMO / "data/train" / n) for n in ("feats.scp", "utt2spk", "text")
    )
    stats = lines_of(DEMO / "data/train/cmvn.scp")
    write_lines(data / "feats.scp", ((new, feats[old]) for old, new in renamed.items()))
    write_lines(data / "text", ((new, text[old]) for old, new in renamed.items()))
    write_lines(data / "utt2spk", ((new, speakers[new]) for new in renamed.values()))
    write_lines(
        data / "cmvn.scp", {speakers[n]: stats[speakers[o]] for o, n in renamed.items()}.items()
    )
    for source, stem, codec in (
        (lattices, "lat", COMPACT_LATTICE),
        (alignments, "ali", INT_VECTOR),
    ):
        folder = root / "exp" / f"{name}_{stem}"
        shutil.copytree(
            root / source, folder, ignore=shutil.ignore_patterns("*.[0-9]*", "num_jobs")
        )
        with TableWriter(folder / f"{stem}.1.gz", codec) as table:
            for key, value in read_table(f"ark:gunzip -c {root / source}/{stem}.*.gz |", codec):
                if key in renamed:
                    table.write(renamed[key], value)
    return {
        "data": f"data/{name}",
        "numerator-lattices": f"exp/{name}_lat",
        "alignments": f"exp/{name}_ali",
    }


def make_corpora(root):
    """`old` has two speakers, on which the tree's alignments are. `new` has two others."""
    keys = sorted(lines_of(copy_demo(root) / "data/train/utt2spk"))
    old = make_corpus(root, "old", dict(zip(keys[:50], keys[:50], strict=True)))
    new = make_corpus(root, "new", dict(zip(keys[100:150], keys[:50], strict=True)))
    tree = root / "exp/chain_tree"
    kept = [
        e for e in read_table(f"ark:gunzip -c {tree}/ali.*.gz |", INT_VECTOR) if e[0] in keys[:50]
    ]
    for name in ("ali.2.gz", "num_jobs", "frame_subsampling_factor"):
        (tree / name).unlink()
    with TableWriter(tree / "ali.1.gz", INT_VECTOR) as table:
        for key, alignment in kept:
            table.write(key, alignment)
    return {"old": old | {"weight": WEIGHT}, "New": new}


def write(folder, root, inputs, sections=SECTIONS, **keys):
    folder.mkdir(exist_ok=True)
    shared = {"root": str(root)} | ({"chain-tree": "exp/chain_tree"} if "chain" in sections else {})
    config = {"output-dir": str(folder / "out"), "inputs": shared | inputs, **sections, **keys}
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return folder / "config.yaml"


def only(corpus, *keys):
    return {key: corpus[key] for key in ("data", *keys)}


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """The root of an experiment, and its two corpora. Do not change them."""
    root = tmp_path_factory.mktemp("corpora")
    return root, make_corpora(root)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A run on both, shared by all workers: its root, corpora and output. Do not change it."""
    with folder_of_all_workers(tmp_path_factory, "corpora-run") as folder:
        if not (folder / "out/manifest.json").exists():
            (folder / "root").mkdir()
            run_recipe(write(folder, folder / "root", {"corpora": make_corpora(folder / "root")}))
    corpora = yaml.safe_load((folder / "config.yaml").read_text())["inputs"]["corpora"]
    return folder / "root", corpora, folder / "out"


def nnet3_examples(output):
    paths = sorted((output / "nnet3_egs").glob("egs.*.ark"))
    return [record for path in paths for record in read_table(f"ark:{path}", NNET3_EXAMPLE)]


def parts_of(key):
    corpus, utterance, start = re.fullmatch(r"(\w+)/(.*)-(\d+)", key).groups()
    return corpus, utterance, int(start)


@pytest.mark.slow
class TestARun:
    def test_examples_have_their_own_corpus_features_and_labels_as_kaldi_makes_them(
        self, mixed, kaldi
    ):
        root, corpora, output = mixed
        features, pdfs = {}, {}
        for name, corpus in corpora.items():
            data, ali = corpus["data"], corpus["alignments"]
            normalize = f"apply-cmvn --utt2spk=ark:{data}/utt2spk scp:{data}/cmvn.scp"
            table = f"ark:{normalize} scp:{data}/feats.scp ark:- |"
            features[name] = dict(read_table(table, MATRIX, root=root))
            table = f"ark:gunzip -c {ali}/ali.1.gz | ali-to-pdf {ali}/final.mdl ark:- ark:- |"
            pdfs[name] = dict(read_table(table, INT_VECTOR, root=root))
        assert features["old"].keys() == features["New"].keys()
        for key, example in [*nnet3_examples(output), *examples_in(output).items()]:
            corpus, utterance, start = parts_of(key)
            rows = (example.inputs if hasattr(example, "inputs") else example.io)[0]
            expected = features[corpus][utterance].take(start + rows.indexes[:, 1], 0, mode="clip")
            assert np.allclose(rows.to_dense(), expected, atol=1e-4)
        for key, example in nnet3_examples(output):
            corpus, utterance, start = parts_of(key)
            assert (
                example.io[1].to_dense().argmax(1).tolist()
                == pdfs[corpus][utterance][start : start + 40].tolist()
            )

    def test_each_archive_mixes_the_corpora_and_each_frame_has_its_weight(self, mixed):
        output = mixed[2]
        for path in (output / "cegs").glob("cegs.*.ark"):
            names = [parts_of(key)[0] for key in examples_in(output, path.name)]
            assert sum(a != b for a, b in itertools.pairwise(names)) > len(names) / 4
        chain, labels = Counter(), Counter()
        for key, example in examples_in(output).items():
            corpus, utterance, start = parts_of(key)
            assert example.outputs[0].supervision.weight == 1
            for frame, weight in enumerate(example.outputs[0].deriv_weights, start // 3):
                chain[corpus, utterance, frame] += weight
        for key, example in nnet3_examples(output):
            corpus, utterance, start = parts_of(key)
            for frame, weight in enumerate(example.io[1].to_dense().sum(1), start):
                labels[corpus, utterance, frame] += weight
        for weights in (chain, labels):
            found = {(key[0], round(float(weight), 5)) for key, weight in weights.items()}
            assert found == {("old", WEIGHT), ("New", 1)}

    def test_kaldi_merges_and_trains_on_them(self, mixed, kaldi, tmp_path):
        """A supervision's own weight would stop the merging."""
        cegs = mixed[2] / "cegs"
        (tmp_path / "config").write_text(
            "input-node name=input dim=13\n"
            "component name=a type=AffineComponent input-dim=13 output-dim=120\n"
            "component-node name=a component=a input=input\n"
            "output-node name=output input=a\n"
        )
        merged = f"ark:nnet3-chain-merge-egs --minibatch-size=1:16 ark:{cegs}/cegs.1.ark ark:- |"
        script = "nnet3-init config 0.raw && "
        script += f"nnet3-chain-train --use-gpu=no 0.raw {cegs}/den.fst '{merged}' 1.raw"
        assert "Overall average objective function" in kaldi(script, cwd=tmp_path).stderr

    def test_each_has_the_hold_out_that_it_has_alone_and_its_own_figures(self, mixed, tmp_path):
        root, corpora, output = mixed
        held_out = (output / "cegs/valid_uttlist").read_text().split()
        summary = (output / "work/summary.txt").read_text().partition("/cegs:")[2]
        account, examples = account_of(output), Counter(parts_of(k)[0] for k in examples_in(output))
        for name, corpus in corpora.items():
            config = write(tmp_path / name, root, only(corpus, "alignments"), {"nnet3": {}})
            catalog, _ = catalog_of(config, "nnet3_egs", holding_out=True)
            alone = Holdout.load(tmp_path / name / "out/work/nnet3_egs/holdout.npz").validation
            own = [key for key in held_out if key.startswith(f"{name}/")]
            assert own == [f"{name}/{catalog.key(each)}" for each in alone]
            frames = account.corpora[name].frames
            assert frames.usable == catalog.frames.sum()
            assert account.corpora[name].examples == examples[name]
            said = f"50 utterances used (5 held out), 0 skipped, {frames.lost:,} frames lost"
            assert f"corpus {name}: {said}" in summary
        assert "--stage -4" in summary
        assert "--chain.apply-deriv-weights true" in summary
        assert "The corpora of nnet3_egs" in (output / "report.html").read_text()
        egsmith("verify", output, "--inputs")

    def test_the_phone_model_has_seen_both(self, mixed, tmp_path):
        root, corpora, output = mixed
        assert not account_of(output).dropped_chunks
        alone = write(tmp_path, root, only(corpora["New"], "numerator-lattices"), {"chain": {}})
        with pytest.raises(DataError, match="was the phone model estimated on speech like this"):
            make_archives(alone)

    def test_other_jobs_and_another_order_give_the_same_bytes_and_no_corpus_is_read_twice(
        self, mixed, tmp_path
    ):
        root, corpora, output = mixed
        first = write(tmp_path, root, {"corpora": {"New": corpora["New"]}}, jobs=3)
        run_recipe(first, "--until", "select_cegs", "select_nnet3_egs")
        both = write(tmp_path, root, {"corpora": dict(reversed(corpora.items()))}, jobs=3)
        ingested = {rule for rule in planned_rules(both) if rule.startswith("ingest")}
        assert ingested == {
            f"ingest_{group}_old" for group in ("features", "labels", "numerator_lattices")
        }
        assert digests(run_recipe(both)) == digests(output)

    @pytest.mark.parametrize("section", SECTIONS)
    def test_shard_chunks_have_the_weights_of_the_archives(self, mixed, section):
        datasets = pytest.importorskip("egsmith.torch")
        output = mixed[2]
        batches = list(datasets.ShardChunks(output, section))
        if section == "chain":
            ours = [
                row for batch in batches for row in batch.deriv_weights["output"].sum(1).tolist()
            ]
            theirs = [each.outputs[0].deriv_weights.sum() for each in examples_in(output).values()]
        else:
            ours = [
                w for batch in batches for w in batch.labels["output"].weights.sum((1, 2)).tolist()
            ]
            theirs = [each.io[1].to_dense().sum() for _, each in nnet3_examples(output)]
        assert sorted(ours) == pytest.approx(sorted(theirs), rel=1e-5)


def test_a_corpus_keeps_its_jobs_however_large_the_others_are(two, tmp_path, monkeypatch):
    root, corpora = two
    monkeypatch.setattr(
        "egsmith.recipe.sources._BYTES_FOR_TWO_JOBS",
        1.5 * sum(p.stat().st_size for p in (root / "mfcc").glob("*.ark")) / 2,
    )
    run = Run(load_config([write(tmp_path, root, {"corpora": corpora})]))
    assert (run.jobs, run.sources.jobs) == (2, {"New": 1, "old": 1})
    # A job on a cluster reads the config as the run has written it out.
    assert (
        Run(type(run.config).from_mapping(run.config.to_mapping())).sources.jobs == run.sources.jobs
    )


def test_one_corpus_may_have_posteriors_and_the_priors_count_by_weight(two, tmp_path):
    root, corpora = two
    model = read_transition_model(root / "exp/nnet2_ali/final.mdl")
    pdfs = {
        name: {
            key: model.pdfs[ids]
            for key, ids in read_table(f"ark:{root / each['alignments']}/ali.1.gz", INT_VECTOR)
        }
        for name, each in corpora.items()
    }
    with TableWriter(tmp_path / "post.ark", POSTERIORS) as table:
        for key, labels in pdfs["New"].items():
            table.write(key, Posteriors.from_labels(labels))
    mixed = corpora | {"New": only(corpora["New"]) | {"posteriors": str(tmp_path / "post.ark")}}
    config = write(tmp_path, root, {"corpora": mixed}, {"nnet3": {"num-pdfs": model.num_pdfs}})
    catalog, _ = catalog_of(config, "nnet3_egs")
    counts = np.zeros(model.num_pdfs)
    for utterance in range(len(catalog)):
        name, key = catalog.key(utterance).split("/")
        assert catalog.labels(utterance).labels.tolist() == pdfs[name][key].tolist()
        np.add.at(counts, pdfs[name][key], corpora[name].get("weight", 1))
    priors, seen = read_object(tmp_path / "out/work/nnet3_egs/priors.vec", VECTOR), counts >= 1
    assert priors[seen] / priors[seen].sum() == pytest.approx(
        counts[seen] / counts[seen].sum(), rel=1e-4
    )
    catalog.check_shards("nnet3")


def test_online_cmvn_starts_from_all_corpora_but_keeps_their_speakers_apart(two, kaldi, tmp_path):
    root, corpora = two
    config = write(tmp_path, root, {"corpora": corpora}, {"nnet3": {"online-cmvn": True}})
    catalog, _ = catalog_of(config, "nnet3_egs")
    stats = "'scp:sed s/^/old/ data/old/cmvn.scp | cat - data/new/cmvn.scp |'"
    kaldi(f"matrix-sum --binary=false {stats} {tmp_path}/stats", cwd=root)
    expected = {}
    for name, corpus in corpora.items():
        speakers = {}
        for key, speaker in lines_of(root / corpus["data"] / "utt2spk").items():
            speakers[speaker] = f"{speakers.get(speaker, '')} {key}"
        write_lines(tmp_path / "spk2utt", speakers.items())
        program = f"apply-cmvn-online --spk2utt=ark:{tmp_path}/spk2utt {tmp_path}/stats"
        table = read_table(
            f"ark:{program} scp:{corpus['data']}/feats.scp ark:- |", MATRIX, root=root
        )
        expected |= {f"{name}/{key}": matrix for key, matrix in table}
    assert len(catalog) == len(expected)
    for utterance in range(len(catalog)):
        assert np.allclose(catalog.features(utterance), expected[catalog.key(utterance)], atol=1e-3)


def test_each_corpus_has_its_own_lattice_model_and_derivative_weights(an4, tmp_path):
    """The lattices of one are the alignments of another tree."""
    for name in ("data", "lats"):
        (tmp_path / name).mkdir()
    for name in ("feats.scp", "utt2spk", "cmvn.scp"):
        write_lines(
            tmp_path / "data" / name, list(lines_of(an4 / "data/train" / name).items())[:12]
        )
    shutil.copy(an4 / "exp/tri1_ali/final.mdl", tmp_path / "lats")
    with (
        TableWriter(tmp_path / "lats/lat.1.gz", COMPACT_LATTICE) as table,
        TableWriter(tmp_path / "weights", VECTOR) as weights,
    ):
        for key, ids in itertools.islice(
            read_table(f"ark:{an4}/exp/tri1_ali/ali.1.gz", INT_VECTOR), 12
        ):
            table.write(key, Lattice.from_arcs([(0, 1, 0, 0, 0, ids), (1, -1, 0, 0, 0, [])]))
            weights.write(key, np.full(len(ids) // 3 + 1, 0.5, np.float32))
    other = {
        "numerator-lattices": str(tmp_path / "lats"),
        "deriv-weights": str(tmp_path / "weights"),
    }
    corpora = {"a": {"numerator-lattices": "exp/tri3_lats"}, "b": other | {"weight": 3}}
    shared = {"data": str(tmp_path / "data"), "chain-tree": None, "chain-graphs": "exp/chain"}
    section, limit = {"chain": {"frames-per-eg": -1}}, {"max-skipped": 0.5}
    both, alone = (
        examples_in(verified_run(write(tmp_path / name, an4, shared | inputs, section, **limit)))
        for name, inputs in (("both", {"corpora": corpora}), ("alone", other))
    )
    assert len(alone) > 5
    for key, example in alone.items():
        ours, theirs = both[f"b/{key}"].outputs[0], example.outputs[0]
        assert ours.supervision.graphs[0].equals(theirs.supervision.graphs[0])
        assert ours.deriv_weights.tolist() == (3 * theirs.deriv_weights).tolist()
        assert both[f"a/{key}"].outputs[0].deriv_weights.min() == 1


def test_the_limits_hold_for_each_corpus(two, tmp_path):
    root, corpora = two
    small = tmp_path / "small"
    shutil.copytree(root / "data/new", small)
    write_lines(small / "feats.scp", list(lines_of(small / "feats.scp").items())[4:])
    inputs = {"corpora": corpora | {"New": corpora["New"] | {"data": str(small)}}}
    config = write(tmp_path, root, inputs, {"nnet3": {}})
    with pytest.raises(DataError, match=r"corpus New: .* 4 of 50 utterances are skipped"):
        catalog_of(config, "nnet3_egs")
    assert {skip.utterance[:4] for skip in read_skips(tmp_path / "out/skipped.tsv")} == {"New/"}
    assert (
        "problem: corpus New: nnet3_egs: " in egsmith("check", config, check=False).stdout.decode()
    )

    config = write(tmp_path, root, {"corpora": corpora}, {"chain": {"max-lost": 0.001}})
    with pytest.raises(DataError, match=r"cegs: corpus New: loses .* more than max-lost"):
        make_archives(config)


def test_check_follows_each_corpus_and_compares_them(two, tmp_path):
    root, corpora = two
    said = egsmith("check", write(tmp_path, root, {"corpora": corpora})).stdout.decode()
    assert all(f"corpus {name}: cegs: 50 utterances" in said for name in corpora)
    assert said.endswith("no problems found\n")
    for keys, cause in (
        (
            {"online-ivectors": "exp/ivectors"},
            "differ in the dimension of their iVectors: New has 5, and old has none",
        ),
        ({"alignments": "exp/chain_tree"}, "corpora with different trees are not supported"),
        ({"data": "data/none"}, "corpus New: inputs: data: data/none is not a directory"),
    ):
        inputs = {"corpora": corpora | {"New": corpora["New"] | keys}}
        config = write(tmp_path, root, inputs, {"nnet3": {}})
        assert egsmith("check", config, check=False).stdout.decode().count(cause) == 1
        with pytest.raises(EgsmithError, match=cause):
            catalog_of(config, "nnet3_egs")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("corpora: {a: {chain-tree: t}}}\nchain:", "corpora: a: chain-tree: .* different trees"),
        ("corpora: {a: {wieght: 2}}}\nchain:", "did you mean 'weight'"),
        ("corpora: {a: {weight: 0}}}\nchain:", "corpora: a: weight must be at least"),
        ("corpora: [a, b]}\nchain:", "corpora must be names with their keys"),
        ("corpora: {a: data/a}}\nchain:", "corpora: a: expected keys with values"),
        ("corpora: {../a: {}}}\nchain:", "the name '../a' must be"),
        ("corpora: {a: {}, A: {}}}\nchain:", "differ only in case"),
        ("corpora: {a: {}}}\nframes:", "frames: takes one corpus"),
        ("corpora: {a: {targets: t, weight: 2}}}\nnnet3:", "corpus a: weight must be 1 with dense"),
        ("data: d}\nchain2:", "the chain2 layout is not supported"),
        ("data: d}\nchain: {layout: chain2}", "the chain2 layout is not supported"),
        ("data: d}\nxvector:", "x-vector examples are not supported"),
    ],
)
def test_a_config_is_told_what_cannot_be_mixed_or_made(text, cause, tmp_path):
    (tmp_path / "config.yaml").write_text(f"inputs: {{{text}\n")
    with pytest.raises(OptionError, match=cause):
        load_config([tmp_path / "config.yaml"])


def test_data_beside_the_corpora_is_not_left_out_silently(two, tmp_path):
    root, corpora = two
    config = write(tmp_path, root, {"data": "data/train", "corpora": corpora})
    assert load_config([config]).warnings() == [
        "inputs: data is not used, since each of the corpora has its own"
    ]


@pytest.mark.parametrize("name", ["a", "z"])
def test_unset_keys_follow_any_corpus_and_may_not_differ(name, two, kaldi, tmp_path):
    root, corpora = two
    other = shutil.copytree(root / "exp/new_lat", tmp_path / "other")
    write_network(
        kaldi,
        other / "final.mdl",
        network(spliced("last", "first", -5, 0, 4)),
        root / "exp/tri_ali/final.mdl",
    )
    entries = {"m": corpora["old"], name: corpora["New"] | {"alignments": str(other)}}
    assert (
        load_config([write(tmp_path, root, {"corpora": entries}, {"nnet3": {}})]).nnet3.left_context
        == 5
    )
    (other / "frame_subsampling_factor").write_text("3\n")
    entries[name] = corpora["New"] | {"numerator-lattices": str(other)}
    with pytest.raises(DataError, match=r"calls for alignment-subsampling-factor \d, but . for \d"):
        load_config([write(tmp_path, root, {"corpora": entries}, {"chain": {}})])


def test_init_gives_each_corpus_its_keys(two, tmp_path):
    root, corpora = two
    entries = {name: only(each, "numerator-lattices") for name, each in corpora.items()}
    flags = [f"--corpus={name}={','.join(each.values())}" for name, each in entries.items()]
    egsmith("init", "--root", root, "exp/chain_tree", *flags, "-o", tmp_path / "config.yaml")
    written = yaml.safe_load((tmp_path / "config.yaml").read_text())
    assert written["inputs"] == {
        "root": str(root),
        "chain-tree": "exp/chain_tree",
        "corpora": {name: {"weight": 1, **each} for name, each in entries.items()},
    }
    assert [each.section for each in load_config([tmp_path / "config.yaml"]).products] == ["chain"]
    assert "--corpus" in refusal("init", "--root", root, "data/old", "data/new", "-o", "-")


@pytest.mark.slow
def test_end_to_end_examples_mix_too(two, tmp_path):
    root, corpora = two
    entries = {"old": only(corpora["old"], "weight"), "New": only(corpora["New"])}
    config = write(
        tmp_path, root, {"lang": "data/lang", "corpora": entries}, {"chain": {"e2e": True}}
    )
    examples = examples_in(run_recipe(config))
    weights = {
        (key.split("/")[0], *set(each.outputs[0].deriv_weights)) for key, each in examples.items()
    }
    assert (len(examples), weights) == (90, {("old", WEIGHT), ("New", 1)})


@pytest.mark.slow
def test_fine_tuning_scores_each_corpus_and_prepares_none_again_for_another(tmp_path):
    need_finetuning()
    corpora = {"a": {"data": str(TEST), "weight": 0.5}, "b": {"data": str(TRAIN / "m5")}}
    sections = {"prepare": {"num-walks": 200}, "finetune": {"num-epochs": 1}, "max-skipped": 0.1}
    config = write(tmp_path, tmp_path, {"base-model": str(MODEL), "corpora": corpora}, sections)
    summary = (run_recipe(config) / "work/summary.txt").read_text()
    assert re.findall(r"word error rate on (.*?):", summary) == ["held-out a", "held-out b"]
    assert "corpus a: 20 utterances used (2 held out)" in summary
    assert "prepared_b\tm5-10\tword outside" in (tmp_path / "out/skipped.tsv").read_text()
    corpora = {"0": {"data": str(TRAIN)}, **corpora}
    config = write(tmp_path, tmp_path, {"base-model": str(MODEL), "corpora": corpora}, sections)
    rules = planned_rules(config)
    assert {"features_0", "align_0", "ingest_features_0", "train"} <= rules
    assert not [rule for rule in rules if rule.endswith(("_a", "_b"))]
    assert planned_rules(config, "--", "prepared") & {"align_0", "train"} == {"align_0"}
