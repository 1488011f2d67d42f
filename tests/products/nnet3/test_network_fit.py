"""What `init`, `check` and `run` make of the network that is to train on the examples."""

import re
import shutil

import numpy as np
import pytest
import yaml

from egsmith.hmm.transition_model import TRANSITION_MODEL, TransitionModel
from egsmith.io.codec import read_object, write_object
from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table
from experiments import catalog_of, load_config, planned_rules, run_recipe, small_demo, write_config
from nnet3_networks import affine, lstm, network, spliced, write_network
from support import egsmith, refusal, relative_error

TDNN = spliced("last", "first", -5, 0, 5)
BLSTM = lstm("a", "first", -1) + lstm("b", "first", 1) + affine("last", "Append(a, b)", 8)
LSTM = spliced("a", "first", -2, 3) + lstm("last", "a", -3)
FRAME_INPUTS = ("data/train", "exp/tri_ali")
CHAIN_INPUTS = ("data/train", "exp/tri_lats", "exp/chain_tree")
IVECTORS = {"online-ivectors": "exp/ivectors"}
FITS = {"left-context": 5, "right-context": 5}


@pytest.fixture(scope="module")
def root(kaldi, tmp_path_factory):
    """A small demo with networks. Do not change it."""
    root = small_demo(tmp_path_factory.mktemp("networks"))
    exp = root / "exp"
    pdfs = int(re.search(rb"num-pdfs (\d+)", kaldi("tree-info chain/tree", cwd=exp).stdout)[1])
    command = "feat-to-dim scp:exp/ivectors/ivector_online.scp -"
    ivector_dim = int(kaldi(command, cwd=root).stdout)
    chain = network(TDNN, pdfs=pdfs, is_chain=True)
    write_network(kaldi, exp / "tdnn/final.mdl", network(TDNN), exp / "tri_ali/final.mdl")
    write_network(kaldi, exp / "chain/final.mdl", chain, exp / "chain/0.trans_mdl")
    for name, config in {
        "new/configs/ref.raw": network(TDNN),
        "lstm.raw": network(LSTM),
        "blstm.raw": network(BLSTM),
        "chain.raw": chain,
        "wide.raw": network(TDNN, dim=40),
        "few.raw": network(TDNN, pdfs=99),
        "other_ivectors.raw": network(TDNN, ivector_dim=100),
        "adapted/final.raw": network(TDNN, ivector_dim=ivector_dim),
    }.items():
        write_network(kaldi, exp / name, config)
    shutil.copytree(exp / "new", exp / "trained")
    shutil.copy(exp / "tdnn/final.mdl", exp / "trained")
    (exp / "adapted/final.ie.id").write_text("abc\n")
    (exp / "bare/configs").mkdir(parents=True)
    for name in ("new", "bare"):
        (exp / name / "configs/vars").write_text("model_left_context=5\nmodel_right_context=5\n")
    (exp / "cut.raw").write_bytes((exp / "lstm.raw").read_bytes()[:-200])
    (exp / "odd.raw").write_bytes((exp / "lstm.raw").read_bytes().replace(b"LogSoftmax", b"Odd"))
    write_records(kaldi, root, chain)
    return root


def write_records(kaldi, root, chain):
    """Directories that record how their networks were trained."""
    exp = root / "exp"
    records = {
        "plain/cmvn_opts": "--norm-means=false --norm-vars=false",
        "means/cmvn_opts": "",
        "online/cmvn_opts": "--config=online.conf",
        "online/online_cmvn": "",
        "../online.conf": "--cmn-window=300",
        "slow/frame_subsampling_factor": "2",
        "vosk/conf/model.conf": "",
        "graphs/cmvn_opts": "--norm-means=false",
        "graphs/info/left_context": "0",
        "graphs/info/right_context": "7",
    }
    for name in ("plain", "online", "asks"):
        shutil.copytree(exp / "tdnn", exp / name)
    for name in ("means", "slow"):
        shutil.copytree(exp / "bare", exp / name)
    shutil.copytree(exp / "chain", exp / "graphs", ignore=shutil.ignore_patterns("final.mdl"))
    shutil.copytree(exp / "chain", exp / "vosk/am")
    shutil.copy(exp / "chain/tree", exp / "asks")
    for name, text in records.items():
        (exp / name).parent.mkdir(parents=True, exist_ok=True)
        (exp / name).write_text(f"{text}\n")
    kaldi(
        "matrix-sum --binary=false scp:data/train/cmvn.scp own.stats &&"
        "matrix-sum 'scp:tail -1 data/train/cmvn.scp |' exp/online/global_cmvn.stats",
        cwd=root,
    )
    for name, source, config in (
        ("relabelled", "tri_ali", network(TDNN)),
        ("other", "chain", chain),
    ):
        model = read_object(exp / source / "final.mdl", TRANSITION_MODEL)
        tuples = model.tuples.copy()
        tuples[:, 2:] = model.num_pdfs - 1 - tuples[:, 2:]
        other = TransitionModel(model.topology, tuples[np.lexsort(tuples.T[::-1])], model.log_probs)
        write_object(root / "other.trans", TRANSITION_MODEL, other)
        write_network(kaldi, exp / name / "final.mdl", config, root / "other.trans")


def check(config):
    return egsmith("check", config, "--seconds=inf", check=False).stdout.decode()


def config_for(root, folder, inputs, **sections):
    unused = dict.fromkeys(["lang", "lattices", "transforms", "model"])
    return write_config(folder, {"root": root, **unused, **inputs}, **sections)


def warnings(text):
    return re.findall(r"warning: ((?:nnet3|chain): .*)", text)


def problems(text):
    return re.findall(r"problem: (.*)", text)


@pytest.mark.parametrize(
    ("paths", "section", "key", "context"),
    [
        ((*FRAME_INPUTS, "exp/tdnn/final.mdl"), "nnet3", "model", (5, 5)),
        ((*FRAME_INPUTS, "exp/tdnn"), "nnet3", "model", (5, 5)),
        ((*FRAME_INPUTS, "exp/denlats", "exp/new"), "nnet3", "network", (5, 5)),
        ((*FRAME_INPUTS, "exp/trained"), "nnet3", "network", (5, 5)),
        ((*FRAME_INPUTS, "exp/new"), "nnet3", "network", (5, 5)),
        ((*FRAME_INPUTS, "exp/bare/configs/vars"), "nnet3", "network", (5, 5)),
        ((*FRAME_INPUTS, "exp/lstm.raw"), "nnet3", "network", (42, 3)),
        ((*FRAME_INPUTS, "--model=exp/blstm.raw"), "nnet3", "network", (40, 40)),
        ((*CHAIN_INPUTS, "exp/chain"), "chain", "chain-graphs", (6, 6)),
        ((*CHAIN_INPUTS, "exp/chain/final.mdl"), "chain", "network", (6, 6)),
        ((*CHAIN_INPUTS, "exp/chain.raw"), "chain", "network", (6, 6)),
        ((*CHAIN_INPUTS, "exp/bare"), "chain", "network", (6, 6)),
    ],
)
def test_init_gives_the_section_its_context(root, tmp_path, paths, section, key, context):
    path = tmp_path / "config.yaml"
    egsmith("init", *paths, "-o", path, cwd=root)
    config = load_config([path])
    assert [product.section for product in config.products] == [section]
    assert config.inputs.get(key) == paths[-1].removeprefix("--model=")
    options = getattr(config, section)
    assert (options.left_context, options.right_context) == context
    text = check(path)
    assert ": network: exp/" in text
    assert warnings(text) == problems(text) == []
    assert ("no problems found" in text) == ("warning" not in text)


def test_init_takes_the_network_that_made_the_alignments(root, tmp_path):
    for path in (root / "exp/tri_ali").iterdir():
        model = root / "exp/tdnn/final.mdl"
        (tmp_path / path.name).symlink_to(model if path.name == model.name else path)
    config = yaml.safe_load(egsmith("init", "data/train", tmp_path, "-o", "-", cwd=root).stdout)
    assert (config["nnet3"], "frames" in config) == (FITS, False)


def test_init_says_what_it_cannot_tell_or_use(root):
    done = egsmith("init", *FRAME_INPUTS, "exp/odd.raw", "-o", "-", cwd=root)
    assert "context of exp/odd.raw cannot be told, since logs is of the unknown" in done.stderr
    assert "left-context" not in yaml.safe_load(done.stdout)["nnet3"]
    for paths in ((*FRAME_INPUTS, "exp/chain.raw"), (*CHAIN_INPUTS, "exp/lstm.raw")):
        assert "labels for this network are missing" in refusal("init", *paths, "-o-", cwd=root)
    line = refusal("init", *FRAME_INPUTS, "exp/cut.raw", "-o-", cwd=root)
    assert re.search(r"exp/cut.raw: .*truncated", line)


@pytest.mark.parametrize(
    ("inputs", "keys", "expected"),
    [
        ({"network": "exp/bare"}, {"right-context": 4}, "are 5 and 4, but exp/bare/configs/vars"),
        ({"network": "exp/plain"}, {"cmvn-opts": ""}, r"get `apply-cmvn .*, but \S+ calls for no"),
        ({"network": "exp/plain"}, {"online-cmvn": True}, "get `apply-cmvn-online .* for no CMVN"),
        ({"network": "exp/online"}, {"online-cmvn": False}, "get `apply-cmvn .* `apply-cmvn-onl"),
        (
            {"network": "exp/online"},
            {"cmvn-opts": ""},
            "--cmn-window=600 .* --cmn-window=300 .*200",
        ),
        ({"network": "exp/online"}, {"global-cmvn-stats": "own.stats"}, "other statistics than"),
        ({"network": "exp/slow"}, {"frame-subsampling-factor": 1}, r"is 1, but \S+_factor has 2"),
        ({"network": "exp/relabelled"}, {}, "another tree .* has 160 pdfs .* for other phones"),
        ({"network": "exp/asks"}, {}, "another tree .* asks other questions than exp/asks/tree"),
        ({"network": "exp/wide.raw"}, FITS, "dimension 13, but exp/wide.raw takes 40"),
        ({"network": "exp/few.raw"}, FITS, "have 160 outputs, but exp/few.raw has 99"),
        ({"network": "exp/adapted"}, FITS, r"no iVectors, but \S+ takes iVectors of dimension \d"),
        (
            {"network": "exp/new", **IVECTORS},
            FITS,
            r"of dimension \d+, but \S+ takes none",
        ),
        ({"network": "exp/other_ivectors.raw", **IVECTORS}, FITS, r"dimension \d+, but .* 100"),
        ({"network": "exp/adapted", **IVECTORS}, FITS, r"extractor \w+, but .*adapted is abc"),
        ({"network": "exp/lstm.raw"}, {"right-context-final": 2}, r"final is 2, but \S+ needs 3"),
        ({"network": "exp/odd.raw"}, {}, "cannot be told, since .*; set left-context and right-c"),
    ],
)
def test_a_contradiction_is_a_problem_with_both_values(root, tmp_path, inputs, keys, expected):
    (problem,) = problems(check(config_for(root, tmp_path, inputs, nnet3=keys)))
    assert re.search(expected, problem)


@pytest.mark.parametrize(
    ("inputs", "keys", "expected"),
    [
        ({"model": "exp/tdnn"}, {"left-context": 4}, "4 and 5, but exp/tdnn/final.mdl needs 5 and"),
        ({"model": "exp/plain"}, {"cmvn-opts": ""}, "exp/plain/cmvn_opts calls for no CMVN"),
        ({"network": "exp/lstm.raw"}, {"right-context-final": -2}, "is -2, but .* only -1"),
        ({"network": "exp/new"}, {"left-context-initial": 5}, "is 5, but train_dnn.py"),
        ({"network": "exp/odd.raw"}, FITS, "cannot be told, since .* is not checked"),
    ],
)
def test_check_warns_of_what_may_be_meant(root, tmp_path, inputs, keys, expected):
    text = check(config_for(root, tmp_path, inputs, nnet3=keys))
    (warning,) = warnings(text)
    assert re.search(expected, warning)
    assert text.endswith("nothing stops a run, but see the 1 warning above\n")


def test_a_chain_network_of_another_tree_with_as_many_pdfs_is_a_problem(root, tmp_path):
    (problem,) = problems(check(config_for(root, tmp_path, {"network": "exp/other"}, chain={})))
    assert re.search(r"another tree .* and exp/other/final.mdl has as many, but for", problem)


@pytest.mark.parametrize(("left", "right"), [(5, 5), (4, 5), (5, 4)])
def test_check_refuses_just_where_kaldi_cannot_compute(kaldi, root, tmp_path, left, right):
    done = kaldi(
        "ali-to-pdf exp/tri_ali/final.mdl 'ark:gunzip -c exp/tri_ali/ali.*.gz |' ark:- |"
        f"ali-to-post ark:- ark:- | nnet3-get-egs --num-pdfs=160 --left-context={left} "
        f"--right-context={right} 'scp:head -1 data/train/feats.scp |' ark:- ark:{tmp_path}/egs;"
        f"nnet3-compute-prob exp/new/configs/ref.raw ark:{tmp_path}/egs",
        cwd=root,
        check=False,
    )
    keys = {"left-context": left, "right-context": right}
    text = check(config_for(root, tmp_path, {"network": "exp/new"}, nnet3=keys))
    assert bool(problems(text)) == (done.returncode != 0) == (min(left, right) < 5)


def test_each_section_is_compared_with_its_own_network(root, tmp_path):
    inputs = {"network": "exp/chain.raw", "model": "exp/tdnn"}
    text = check(config_for(root, tmp_path, inputs, nnet3={"left-context": 4}, chain=FITS))
    assert warnings(text) == [
        "nnet3: left-context and right-context are 4 and 5, but exp/tdnn/final.mdl needs 5 and 5"
    ]
    assert problems(text) == [
        "chain: left-context and right-context are 5 and 5, but exp/chain.raw needs 6 and 6, with "
        "1 for the trainer's frame shifts"
    ]
    text = check(config_for(root, tmp_path, inputs, nnet3=FITS))
    assert "exp/chain.raw is made for chain training, not frame-level training" in text


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"network": "exp/none"}, "inputs: network: exp/none does not exist"),
        ({"network": "exp/nnet2"}, "inputs: network: exp/nnet2 is no nnet3 model"),
        ({"network": "exp/cut.raw"}, "exp/cut.raw: component logs: truncated"),
        ({"model": "exp/lstm.raw"}, "has no transition model; give it as `network`"),
        ({"model": "exp/new"}, "; give exp/new as `network`"),
    ],
)
def test_a_wrong_path_is_a_problem(root, tmp_path, inputs, expected):
    text = check(config_for(root, tmp_path, inputs, nnet3={}))
    assert expected in text.partition("problem: ")[2]


NO_CMVN = {"cmvn-opts": "--norm-means=false", "online-cmvn": False}
MEANS = {"cmvn-opts": "", "online-cmvn": False}
ONLINE = {"cmvn-opts": "--cmn-window=300", "online-cmvn": True}
GRAPHS = {"chain-tree": None, "chain-graphs": "exp/graphs"}


@pytest.mark.parametrize(
    ("inputs", "section", "keys", "expected"),
    [
        ({}, "nnet3", {}, MEANS | {"left-context": 4}),
        (IVECTORS, "nnet3", {}, NO_CMVN),
        (IVECTORS, "chain", {}, NO_CMVN),
        (IVECTORS, "chain", {"cmvn-opts": ""}, MEANS),
        (IVECTORS, "chain", {"online-cmvn": True}, {"cmvn-opts": ""}),
        (IVECTORS | {"network": "exp/means"}, "nnet3", {}, MEANS),
        ({"network": "exp/plain"}, "nnet3", {"cmvn-opts": None}, NO_CMVN | FITS),
        (
            {"model": "exp/plain/final.mdl"},
            "nnet3",
            {"left-context": 9},
            NO_CMVN | {"left-context": 9, "right-context": 5},
        ),
        (
            {"network": "exp/online"},
            "nnet3",
            {},
            ONLINE | {"global-cmvn-stats": "exp/online/global_cmvn.stats"},
        ),
        ({"network": "exp/slow"}, "nnet3", {}, {"frame-subsampling-factor": 2}),
        ({"network": "exp/lstm.raw"}, "nnet3", {}, {"left-context": 42, "right-context": 3}),
        ({"network": "exp/vosk/am/final.mdl"}, "chain", {}, NO_CMVN | {"left-context": 6}),
        (GRAPHS, "chain", {}, NO_CMVN | {"left-context": 0, "right-context": 7}),
        (GRAPHS | {"network": "exp/bare"}, "chain", {}, NO_CMVN | {"left-context": 6}),
        (GRAPHS | {"network": "exp/means"}, "chain", {}, MEANS),
        ({}, "chain", {}, {"alignment-subsampling-factor": 3, "left-tolerance": 5}),
        (
            {"numerator-lattices": "exp/chain"},
            "chain",
            {},
            {"alignment-subsampling-factor": 1, "left-tolerance": 1, "right-tolerance": 1},
        ),
        (
            {},
            "chain",
            {"alignment-subsampling-factor": 1, "left-tolerance": 0},
            {"left-tolerance": 0, "right-tolerance": 1},
        ),
        (
            {"network": "exp/slow"},
            "chain",
            {},
            {"frame-subsampling-factor": 2, "alignment-subsampling-factor": 2, "right-context": 6},
        ),
    ],
)
def test_what_a_section_leaves_unset(root, tmp_path, inputs, section, keys, expected):
    config = load_config([config_for(root, tmp_path, inputs, **{section: keys})])
    found = getattr(config, section).to_mapping()
    assert {key: found[key] for key in expected} == expected
    # Queued jobs read the resolved config, and must find the same in it.
    assert load_config([], config.to_mapping()) == config


def test_online_cmvn_starts_from_the_networks_statistics(kaldi, root, tmp_path):
    config = config_for(root, tmp_path, {"network": "exp/online"}, nnet3={})
    catalog, _ = catalog_of(config, "nnet3_egs")
    features = (
        "ark:apply-cmvn-online --cmn-window=300 exp/online/global_cmvn.stats "
        "'scp:head -1 data/train/feats.scp |' ark:- |"
    )
    ((_, theirs),) = read_table(features, MATRIX, root=root)
    assert relative_error(catalog.features(0), theirs) < 1e-5


def test_a_run_stops_at_a_contradiction(root, tmp_path):
    config = config_for(root, tmp_path, {"network": "exp/wide.raw"}, nnet3={"left-context": 4})
    line = refusal("run", config)
    assert "are 4 and 5, but exp/wide.raw needs 5 and 5; nnet3: the features have dimen" in line
    assert not (tmp_path / "out/work").exists()


def test_training_reruns_nothing_but_other_values_do(kaldi, root, tmp_path):
    """The network is trained in the directory of the graphs, which has no 0.trans_mdl."""
    home = shutil.copytree(root / "exp/chain", tmp_path / "chain")
    (home / "0.trans_mdl").unlink()
    inputs = {"chain-tree": None, "chain-graphs": home, "network": home}
    config = config_for(root, tmp_path, inputs, chain={"online-cmvn": True, "keep-short": True})
    cegs = run_recipe(config) / "cegs"
    kaldi("nnet3-am-copy --scale=0.5 final.mdl 1.mdl && mv 1.mdl final.mdl", cwd=home)
    for name in ("cmvn_opts", "online_cmvn", "global_cmvn.stats", "phones.txt", "den.fst"):
        shutil.copy(cegs / name, home)
    (home / "frame_subsampling_factor").touch()
    assert planned_rules(config) == set()
    (home / "cmvn_opts").write_text("--norm-vars=true\n")
    rules = planned_rules(config)
    assert {"plan_cegs", "supervise"} <= rules
    assert "ingest_features" not in rules
