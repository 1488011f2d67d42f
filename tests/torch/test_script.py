import re
import runpy
import sys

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
