"""What `init`, `check` and `run` make of the network that is to train on the examples."""

import re
import shutil

import pytest
import yaml

from experiments import load_config, planned_rules, small_demo, write_config
from nnet3_networks import affine, lstm, network, spliced, write_network
from support import egsmith, refusal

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
    return root


def check(config):
    return egsmith("check", config, "--seconds=inf", check=False).stdout.decode()


def config_for(root, folder, inputs, **sections):
    unused = dict.fromkeys(["lattices", "transforms", "model"])
    return write_config(folder, {"root": root, **unused, **inputs}, **sections)


def warnings(text):
    return re.findall(r"warning: ((?:nnet3|chain): .*)", text)


@pytest.mark.parametrize(
    ("paths", "section", "key", "context"),
    [
        ((*FRAME_INPUTS, "exp/tdnn/final.mdl"), "nnet3", "model", (5, 5)),
        ((*FRAME_INPUTS, "exp/denlats", "exp/tdnn"), "nnet3", "model", (5, 5)),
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
    assert warnings(text) == []
    assert text.endswith("no problems found\n")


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
        ({"model": "exp/tdnn/final.mdl"}, {}, "are 4 and 4, but exp/tdnn/final.mdl needs 5 and 5"),
        ({"network": "exp/bare"}, {"left-context": 9}, "are 9 and 4, but exp/bare/configs/vars ne"),
        ({"network": "exp/wide.raw"}, FITS, "dimension 13, but exp/wide.raw takes 40"),
        ({"network": "exp/few.raw"}, FITS, "have 160 outputs, but exp/few.raw has 99"),
        ({"network": "exp/adapted"}, FITS, r"no iVectors, but \S+ takes iVectors of dimension \d"),
        (
            {"network": "exp/new", **IVECTORS},
            FITS,
            r"of dimension \d+, but \S+ takes none",
        ),
        ({"network": "exp/other_ivectors.raw", **IVECTORS}, FITS, r"dimension \d+, but .* 100"),
        ({"network": "exp/adapted", **IVECTORS}, FITS, r"extractor \w+, but \S+ie.id has abc"),
        ({"network": "exp/lstm.raw"}, {"right-context-final": 2}, r"final is 2, but \S+ needs 3"),
        ({"network": "exp/lstm.raw"}, {"right-context-final": -2}, "is -2, but .* only -1"),
        ({"network": "exp/new"}, FITS | {"left-context-initial": 5}, "is 5, but train_dnn.py"),
        ({"network": "exp/odd.raw"}, {}, "cannot be told, since .* is not checked"),
    ],
)
def test_check_warns_with_both_values(root, tmp_path, inputs, keys, expected):
    text = check(config_for(root, tmp_path, inputs, nnet3=keys))
    (warning,) = warnings(text)
    assert re.search(expected, warning)
    assert text.endswith("no problems found\n")


@pytest.mark.parametrize(("left", "right"), [(5, 5), (4, 5), (5, 4)])
def test_check_warns_just_where_kaldi_cannot_compute(kaldi, root, tmp_path, left, right):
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
    assert bool(warnings(text)) == (done.returncode != 0) == (min(left, right) < 5)


def test_each_section_is_compared_with_its_own_network(root, tmp_path):
    inputs = {"network": "exp/chain.raw", "model": "exp/tdnn"}
    assert warnings(check(config_for(root, tmp_path, inputs, nnet3={}, chain=FITS))) == [
        "nnet3: left-context and right-context are 4 and 4, but exp/tdnn/final.mdl needs 5 and 5",
        "chain: left-context and right-context are 5 and 5, but exp/chain.raw needs 6 and 6, with "
        "1 for the trainer's frame shifts",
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


def test_a_run_warns_and_another_network_reruns_nothing(root, tmp_path):
    config = config_for(root, tmp_path, {"network": "exp/wide.raw"}, nnet3={})
    assert warnings(egsmith("run", config, "nnet3_egs", "--cores", 2).stderr) == [
        "nnet3: left-context and right-context are 4 and 4, but exp/wide.raw needs 5 and 5",
        "nnet3: the features have dimension 13, but exp/wide.raw takes 40",
    ]
    config = config_for(root, tmp_path, {"network": "exp/new"}, nnet3={})
    assert planned_rules(config, "nnet3_egs") == set()
