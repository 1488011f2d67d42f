"""The call of Kaldi's trainer that the summary and the report print."""

import html
import re
import shlex

import pytest

from egsmith.recipe.run import Run
from experiments import copy_demo, load_config, write_config
from nnet3_networks import lstm, network, spliced, write_network


def flags_of(words):
    return dict(re.findall(r"--([\w.-]+)[ =](\S+)", " ".join(words)))


def training(folder, product, inputs=(), archives=2, **sections):
    run = Run(load_config([write_config(folder, inputs, **sections)]))
    return run.builds[product].trainer()("out", archives)


@pytest.fixture(scope="module")
def printed(demo_output):
    summary = (demo_output / "work/summary.txt").read_text()
    return dict(re.findall(r"^\S+/(\w+): .*\n(?:  .*\n)*?  train: (.*)", summary, re.MULTILINE))


def test_the_summary_and_the_report_have_each_products_call(printed, demo_output):
    assert list(printed) == ["degs", "egs", "nnet3_egs", "cegs"]
    page = html.unescape(re.sub("</?span[^>]*>", "", (demo_output / "report.html").read_text()))
    assert all(line in page and f"{demo_output / name}" in line for name, line in printed.items())
    for product, flag in (("cegs", "egs.chunk-width"), ("nnet3_egs", "egs.frames-per-eg")):
        widths = (demo_output / product / "info/frames_per_eg").read_text().strip()
        assert flags_of(shlex.split(printed[product]))[flag] == widths
    assert "--chain.lm-opts=--num-extra-lm-states=2000" in printed["cegs"]
    assert "--transform-dir exp/tri_ali" in printed["egs"]
    assert "--criterion smbr --drop-frames false" in printed["degs"]


def test_kaldi_discards_no_chunk_with_the_printed_minibatch_rule(kaldi, printed, demo_output):
    def discarded(size):
        command = f"nnet3-chain-merge-egs --minibatch-size={size} ark:cegs.1.ark ark:/dev/null"
        log = kaldi(command, cwd=demo_output / "cegs", check=False).stderr
        return float(re.search(r"discarding ([\d.]+)%", log)[1])

    rule = flags_of(shlex.split(printed["cegs"]))["trainer.num-chunk-per-minibatch"]
    assert discarded(rule) == 0 < discarded(128)


def test_the_rule_of_frame_trainers_serves_for_combining_too(kaldi, printed, demo_output):
    """There they put `1:` in front of it."""
    rule = flags_of(shlex.split(printed["nnet3_egs"]))["trainer.optimization.minibatch-size"]
    for size in (rule, f"1:{rule}"):
        command = f"nnet3-merge-egs --minibatch-size={size} ark:combine.egs ark:/dev/null"
        assert "discarding 0%" in kaldi(command, cwd=demo_output / "nnet3_egs").stderr


def test_the_trainer_builds_only_graphs_that_it_would_build_alike(tmp_path):
    built = training(tmp_path, "cegs", chain={"ngram-order": 3, "num-extra-lm-states": 5})
    assert "--chain.lm-opts='--ngram-order=3 --num-extra-lm-states=5'" in built.words()
    assert (built.flags["stage"], built.first) == (-6, "")
    assert built.flags["trainer.optimization.num-jobs-final"] == 6
    taken = training(tmp_path, "cegs", {"chain-graphs": "exp/chain"}, archives=3, chain={})
    assert (taken.flags["stage"], "den.fst" in taken.first) == (-4, True)
    assert not re.search("lm-opts|num-jobs-final", " ".join(taken.words()))


def test_contexts_are_counted_beyond_the_networks(kaldi, tmp_path):
    root = copy_demo(tmp_path)
    body = spliced("a", "first", -2, 3) + lstm("last", "a", -3)
    write_network(kaldi, root / "exp/lstm.raw", network(body))
    keys = {"left-context": 32, "left-context-initial": 2, "frames-per-eg": [30, 20]}
    call = training(tmp_path, "nnet3_egs", {"root": root, "network": "exp/lstm.raw"}, nnet3=keys)
    assert call.script == "steps/nnet3/train_rnn.py"
    assert {k: v for k, v in flags_of(call.words()).items() if "egs.chunk" in k} == {
        "egs.chunk-width": "30,20",
        "egs.chunk-left-context": "30",
        "egs.chunk-right-context": "0",
        "egs.chunk-left-context-initial": "0",
    }
