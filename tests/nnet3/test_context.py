"""The context and dimensions of nnet3 networks, against `nnet3-info` and `nnet3-am-info`."""

import json
import os
import random
import re
from pathlib import Path

import pytest

from egsmith.errors import DataError
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.experiment.network_needs import read_needs
from nnet3_networks import (
    DIM,
    affine,
    attention,
    convolution,
    factored,
    layer,
    lstm,
    network,
    pooling,
    spliced,
    write_network,
)
from support import DEMO, damaged, egsmith

MODEL = DEMO / "exp/tri_ali/final.mdl"
TDNN = spliced("a", "first", -2, 0, 1) + spliced("last", "a", -3, 3)
BODIES = {
    "tdnn": TDNN,
    "tdnn-f": factored("a", "first", "-3,0")
    + factored("b", "a", "0,2")
    + layer("last", "Sum(Scale(0.66, first), b)"),
    "lstm": spliced("a", "first", -1, 2) + lstm("last", "a", -3),
    "blstm": lstm("a", "first", -1) + lstm("b", "first", 1) + affine("last", "Append(a, b)", 8),
    "cnn": convolution("a", "first", "-1,0,1", "-1,1") + convolution("last", "a", "-3,0,3", "0,3"),
    "pooling": spliced("a", "first", -2, 2)
    + pooling("b", "a", 99, 3, 9, 99)
    + layer("last", "Sum(Offset(a, -3), b)"),
    "x-vector": spliced("a", "first", -4, 4) + pooling("last", "a", 0, 1, 1, 10000),
    "attention": attention("a", "first", 3, 3, 2) + attention("last", "a", 2, 1, 0),
    "dropout mask": layer("a", "Offset(first, 9)", "DropoutMaskComponent", f"output-dim={DIM}")
    + layer("last", "Sum(a, Offset(first, -1))"),
    "optional": layer("last", "Sum(first, IfDefined(Offset(first, -9)))"),
    "long": spliced("last", "first", -300, 250),
}
RECURRENCES = {"lstm": (True, False), "blstm": (True, True)}
ROUNDS = 25 * int(os.environ.get("EGSMITH_FUZZ", 1))


def needs_of(path):
    return read_needs(Experiment(Inputs()), Path(path))


def figures(done):
    return {k: int(v) for k, v in re.findall(r"^([\w-]+): (-?\d+)$", done.stdout.decode(), re.M)}


@pytest.mark.parametrize(
    ("kind", "ivector_dim"), [*((kind, 5) for kind in BODIES), ("tdnn", 0), ("lstm", 0)]
)
def test_each_kind_of_network_in_each_kind_of_file(kaldi, tmp_path, kind, ivector_dim):
    config = network(BODIES[kind], ivector_dim=ivector_dim, delay=int(kind == "lstm"))
    write_network(kaldi, tmp_path / "raw", config)
    done = kaldi(
        f"nnet3-copy --binary=false raw raw.txt && nnet3-am-init {MODEL} raw mdl && "
        "nnet3-am-copy --binary=false mdl mdl.txt && nnet3-am-info mdl",
        cwd=tmp_path,
    )
    info = figures(done)
    for name in ("raw", "raw.txt", "mdl", "mdl.txt"):
        needs = needs_of(tmp_path / name)
        assert needs.why_no_context == ""
        assert needs.context == (info["left-context"], info["right-context"])
        assert needs.inputs["input"] == info["input-dim"]
        assert needs.inputs.get("ivector", -1) == info["ivector-dim"]
        assert needs.output_dim == info["num-pdfs"]
        assert needs.recurrence == RECURRENCES.get(kind, (False, False))


def random_body(rng):
    nodes, body = ["first"], ""

    def shifted():
        return f"Offset({rng.choice(nodes[-2:])}, {rng.randint(-3, 3)})"

    for name in ("a", "b", "c", "last"):
        one, other, source = shifted(), shifted(), nodes[-1]
        step = rng.randint(1, 3)
        body += rng.choice(
            [
                layer(name, f"Sum({one}, {other})"),
                layer(name, f"Failover({one}, {other})"),
                layer(name, f"Sum({one}, IfDefined({other}))"),
                layer(name, f"Sum({one}, Const(1.5, {DIM}))"),
                layer(name, f"Switch({one}, {other})"),
                layer(name, f"Round({one}, {step})"),
                factored(name, one, f"-{step},0,1"),
                lstm(name, source, -step),
                pooling(name, one, 2 * step, 1, step, step * rng.randint(0, 1)),
                attention(name, one, step, rng.randint(0, 2), rng.randint(0, 1)),
            ]
        )
        nodes.append(name)
    return body


def test_random_networks(kaldi, tmp_path):
    rng, told = random.Random(0), set()
    for _ in range(ROUNDS):
        config = network(random_body(rng))
        (tmp_path / "config").write_text(config)
        done = kaldi("nnet3-init config raw && nnet3-info raw", cwd=tmp_path, check=False)
        needs = needs_of(tmp_path / "raw")
        if needs.context is None:
            assert needs.why_no_context == "its output has gaps in time", config
        else:
            info = figures(done)
            assert needs.context == (info["left-context"], info["right-context"]), config
            told.add(config)
    assert len(told) > 0.8 * ROUNDS


def test_the_chain_model_of_an4(kaldi, an4):
    info = figures(kaldi("nnet3-am-info exp/chain/final.mdl", cwd=an4))
    needs = needs_of(an4 / "exp/chain")
    assert needs.context == (info["left-context"], info["right-context"]) == (14, 11)
    assert (needs.output_dim, needs.is_lattice_free) == (info["num-pdfs"], True)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"LogSoftmaxComponent", b"NovelComponent", "logs is of the unknown type NovelComponent"),
        (b"Offset(a, 3)", b"Offset(a, 3, 1)", "it moves along the index x"),
        (b"Offset(a, 3)", b"Offset(a, 700)", "it gives no output from 640 frames"),
        (b"Offset(a, 3)", b"Offset(last, -1)", "last depends on itself outside IfDefined"),
        (b"Offset(a, 3)", b"Round(a, 1000)", "it repeats in time only after over 400 frames"),
        (b"node name=output ", b"node name=output-0 ", "it lacks a node named input or output"),
    ],
)
def test_a_context_that_cannot_be_told_is_not_guessed(kaldi, tmp_path, old, new, reason):
    raw = write_network(kaldi, tmp_path / "final.raw", network(TDNN))
    model = write_network(kaldi, tmp_path / "final.mdl", network(TDNN), MODEL)
    for path in (raw, model):
        path.write_bytes(path.read_bytes().replace(old, new))
    needs = needs_of(raw)
    assert (needs.context, needs.why_no_context, needs.inputs) == (None, reason, {"input": 13})
    summary = json.loads(egsmith("inspect", raw, "--json").stdout)
    assert summary["note"] == f"the context cannot be told, since {reason}"
    assert "left_context" not in summary
    assert needs_of(model).context == (5, 4)

    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/vars").write_text("model_left_context=7\nmodel_right_context=2\n")
    assert needs_of(raw).context == (7, 2)


@pytest.mark.parametrize(
    "text",
    [
        b"model_left_context=7\nmodel_right_context=2\n",
        b"\xef\xbb\xbfleft_context = 7\r\n\r\nnum_targets=9\r\nright_context=2 # frames",
    ],
)
def test_configs_without_a_network_file(tmp_path, text):
    configs = tmp_path / "configs"
    configs.mkdir()
    (configs / "vars").write_bytes(text)
    for path in (tmp_path, configs, configs / "vars"):
        assert (needs_of(path).context, needs_of(path).inputs) == ((7, 2), None)
    (configs / "final.config").write_text(network(TDNN, ivector_dim=5))
    assert needs_of(tmp_path).inputs == {"input": 13, "ivector": 5}
    (configs / "vars").write_bytes(text.replace(b"2", b"two"))
    with pytest.raises(DataError, match="vars: has no line such as model_right_context=5"):
        needs_of(tmp_path)


def test_a_directory_needs_the_larger_of_vars_and_its_newest_network(kaldi, tmp_path):
    write_network(kaldi, tmp_path / "final.mdl", network(BODIES["long"], dim=40), MODEL)
    write_network(kaldi, tmp_path / "configs/ref.raw", network(TDNN))
    (tmp_path / "configs/vars").write_text("model_left_context=7\nmodel_right_context=2\n")
    assert (needs_of(tmp_path).context, needs_of(tmp_path).inputs) == ((7, 4), {"input": 13})


@pytest.mark.parametrize("name", ["tri_ali/final.mdl", "nnet2", "chain", "chain/den.fst"])
def test_other_files_hold_no_network(name):
    assert needs_of(DEMO / "exp" / name) is None


@pytest.mark.parametrize("binary", ["true", "false"])
def test_damage_is_a_data_error(kaldi, tmp_path, binary):
    body = attention("a", "first", 2, 1, 1) + pooling("b", "a", 3, 1, 3, 3) + lstm("c", "b", -1)
    config = network(body + factored("last", "c", "-1,0"), dim=1, pdfs=1)
    data = kaldi(f"nnet3-init --binary={binary} - -", input=config.encode()).stdout
    refused = 0
    for mutant in damaged(data, rounds=200):
        (tmp_path / "raw").write_bytes(mutant)
        try:
            needs_of(tmp_path / "raw")
        except DataError:
            refused += 1
    assert refused > 50
