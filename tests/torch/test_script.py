import re
import runpy
import sys

import numpy as np

from egsmith import INT_VECTOR, MATRIX, read_table
from support import DEMO


def test_the_example_learns_and_saves_a_model_for_kaldi(
    kaldi, demo_output, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train_with_pytorch.py", str(demo_output)])
    runpy.run_path(str(DEMO / "train_with_pytorch.py"), run_name="__main__")
    printed = capsys.readouterr().out
    frames, sequences = (
        [float(value) for value in re.findall(rf"{name} (\S+)", printed)]
        for name in ("log-probability", "objective")
    )
    assert frames[-1] > frames[0] + 0.5
    assert sequences[-1] > sequences[0] + 0.01
    examples = demo_output / "egs/valid_diagnostic.egs"
    assert float(kaldi(f"nnet-compute-prob pytorch.mdl ark:{examples}").stdout) > -1.2


def test_the_nnet3_example_learns_and_saves_a_model_for_kaldi(
    kaldi, demo_output, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    arguments = [str(demo_output), str(DEMO / "exp/tdnnf/0.mdl"), "final.mdl", "--epochs=2"]
    monkeypatch.setattr(sys, "argv", ["train_nnet3_with_pytorch.py", *arguments])
    runpy.run_path(str(DEMO / "train_nnet3_with_pytorch.py"), run_name="__main__")
    first, last = map(float, re.findall(r"objective (\S+)", capsys.readouterr().out))
    assert first + 0.01 < last < 0
    cegs = demo_output / "cegs"
    log = kaldi(
        f"nnet3-chain-compute-prob --leaky-hmm-coefficient=0.1 final.mdl {cegs}/den.fst "
        f"'ark:nnet3-chain-merge-egs --minibatch-size=1:64 ark:{cegs}/valid_diagnostic.cegs ark:-|'"
    ).stderr
    assert abs(float(re.search(r"for 'output' is (\S+)", log)[1]) - last) < 0.02


def test_the_chain_example_learns_and_writes_its_outputs(
    kaldi, demo_output, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    arguments = [str(demo_output), "data/train", f"--root={DEMO}", "--epochs=4"]
    monkeypatch.setattr(sys, "argv", ["train_chain_with_pytorch.py", *arguments])
    runpy.run_path(str(DEMO / "train_chain_with_pytorch.py"), run_name="__main__")
    objectives = [float(x) for x in re.findall(r"objective (\S+)", capsys.readouterr().out)]
    assert objectives[0] + 0.05 < objectives[-1] < 0
    tree = DEMO / "exp/chain_tree"
    kaldi(f"gunzip -c {tree}/ali.*.gz | ali-to-pdf {tree}/final.mdl ark:- ark:aligned")
    aligned = dict(read_table("ark:aligned", INT_VECTOR))
    outputs = dict(read_table("ark:loglikes.ark", MATRIX))
    assert {key: len(rows) for key, rows in outputs.items()} == {
        key: len(pdfs) for key, pdfs in aligned.items()
    }
    # Better than guessing the commonest pdf.
    pdfs = np.concatenate(list(aligned.values()))
    best = np.concatenate([outputs[key].argmax(axis=1) for key in aligned])
    assert np.mean(best == pdfs) > 0.4 > np.bincount(pdfs).max() / len(pdfs)
