"""What `check` and `init` make of recordings and a base model."""

import shutil
import zipfile

import numpy as np
import pytest
import soundfile

from audio_runs import MODEL, TEST, audio_config, copy_recordings, need_finetuning
from experiments import load_config
from support import DEMO, egsmith, refusal

LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.fixture(autouse=True)
def packages():
    need_finetuning()


def problems(config):
    done = egsmith("check", config, check=False)
    assert done.returncode == 1, done.stdout
    assert "Traceback" not in done.stderr
    lines = done.stdout.decode().splitlines()
    return [line for line in lines if line.startswith("problem: ")] or [done.stderr]


def test_sound_inputs_pass_and_nothing_is_written(tmp_path):
    config = audio_config(tmp_path, {"data": TEST}, finetune={"test-sets": {"t": str(TEST)}})
    text = egsmith("check", config).stdout.decode()
    assert "20 utterances, about 37.9 s at 11025 Hz" in text
    assert text.endswith("no problems found\n")
    assert not (tmp_path / "out").exists()


def test_all_faults_of_the_audio_are_listed_beside_one_of_the_model(tmp_path):
    pointer, cut, orphan, *_ = copy_recordings(tmp_path)
    pointer.write_text(LFS)
    cut.write_bytes(cut.read_bytes()[:2000])
    orphan.unlink()
    shutil.copytree(MODEL, tmp_path / "base")
    (tmp_path / "base/graph/HCLr.fst").write_text(LFS)
    found = problems(audio_config(tmp_path, {"base-model": "base"}, finetune={}))
    assert len(found) == 4
    for name, cause in (
        ("HCLr.fst", "Git LFS"),
        (pointer.name, "Git LFS"),
        (cut.name, "cut short"),
        (f"{orphan.stem}.txt", "has no audio file"),
    ):
        assert any(name in line and cause in line for line in found), (name, found)


def test_skips_and_unknown_words_are_counted(tmp_path):
    silent, untold, *others = copy_recordings(tmp_path)
    silent.unlink()
    soundfile.write(silent.with_suffix(".wav"), np.zeros(0), 8000)
    untold.with_suffix(".txt").unlink()
    for path, text in zip(others, ("Kiwi, kiwi!", "bat mango KIWI", "..."), strict=False):
        path.with_suffix(".txt").write_text(text)
    (problem,) = problems(audio_config(tmp_path, finetune={}))
    assert "5 of 20 utterances are skipped" in problem
    text = egsmith("check", audio_config(tmp_path, finetune={}, **{"max-skipped": 0.25})).stdout
    for part in ("lacks 2 words: kiwi (3), mango (1)", "1 (empty audio)", "2 (no transcript)"):
        assert part in text.decode()


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("am/final.mdl", lambda data: data[:90_000], "final.mdl"),
        ("am/final.mdl", lambda _: (DEMO / "exp/nnet2/final.mdl").read_bytes(), "no nnet3 model"),
        ("graph/HCLr.fst", lambda data: data[:9000], "HCLr.fst"),
        ("graph/Gr.fst", lambda data: data[:-40], "Gr.fst: truncated"),
        ("conf/model.conf", lambda data: data + b"--unheard-of=1\n", "Vosk cannot load"),
        ("ivector/final.ie", lambda data: data[:9000], "final.ie"),
        ("conf/mfcc.conf", lambda data: data + b"--num-ceps=13\n", "dimension 13, but"),
    ],
)
def test_a_damaged_model_is_named(tmp_path, name, change, cause):
    shutil.copytree(MODEL, tmp_path / "base")
    (tmp_path / "base" / name).write_bytes(change((MODEL / name).read_bytes()))
    found = problems(audio_config(tmp_path, {"data": TEST, "base-model": "base"}, finetune={}))
    assert cause in found[0]


@pytest.mark.parametrize(
    ("inputs", "sections", "cause"),
    [
        ({"base-model": "model.zip"}, {"finetune": {}}, "is a zip file; unpack it"),
        ({"base-model": None}, {"finetune": {}}, "finetune needs base-model"),
        ({"base-model": None}, {"prepare": {}}, "prepare needs base-model or feature-config"),
        ({"base-model": None}, {"chain": {}}, "to start from audio, give base-model"),
        ({"data": "."}, {"finetune": {}}, "output-dir is inside data"),
        ({"data": None}, {"finetune": {}}, "data is needed"),
        ({"data": DEMO / "data/train"}, {"finetune": {}}, "has no utterances"),
        ({"online-ivectors": "."}, {"chain": {}}, "remove online-ivectors"),
        (
            {},
            {"finetune": {"test-sets": {"old": "gone"}}},
            "test-sets: old: gone is not a directory",
        ),
        ({}, {"finetune": {"freeze": "tdnn99"}}, "no layer is named 'tdnn99'"),
        ({}, {"finetune": {}, "chain": {"num-utts-subset": 0}}, "needs held-out utterances"),
        ({}, {"finetune": {}, "chain": {"left-context": 1}}, "left-context and right-context"),
        ({"network": DEMO / "exp/tdnnf/0.mdl"}, {"prepare": {}}, "dimension 20, but"),
        ({"chain-tree": DEMO / "exp/chain_tree"}, {"finetune": {}}, "not that of base-model"),
    ],
)
def test_a_config_that_cannot_work_is_told_so(tmp_path, inputs, sections, cause):
    zipfile.ZipFile(tmp_path / "model.zip", "w").close()
    found = problems(audio_config(tmp_path, {"data": TEST, **inputs}, **sections))
    assert cause in found[0]


@pytest.mark.parametrize("paths", [("model", "recordings/test"), ("recordings/test", "model")])
def test_init_recognises_recordings_and_a_model(tmp_path, paths):
    egsmith("init", *paths, "-o", tmp_path / "c.yaml", cwd=DEMO)
    config = load_config([tmp_path / "c.yaml"])
    assert (config.inputs.data, config.inputs.base_model) == ("recordings/test", "model")
    assert [product.section for product in config.products] == ["prepare", "chain", "finetune"]
    assert config.only_shards == ("chain",)


def test_init_recognises_the_parts_of_a_kaldi_model(tmp_path):
    shutil.copytree(MODEL / "am", tmp_path / "tdnn")
    (tmp_path / "tdnn/frame_subsampling_factor").write_text("3")
    (tmp_path / "tdnn/cmvn_opts").write_text("--norm-means=false")
    parts = {"base-graph": "graph", "base-extractor": "ivector", "feature-config": "conf/mfcc.conf"}
    parts = {"base-model": "tdnn", "data": str(TEST)} | {
        k: str(MODEL / v) for k, v in parts.items()
    }
    egsmith("init", *parts.values(), cwd=tmp_path)
    assert load_config([tmp_path / "config.yaml"]).inputs.to_mapping().items() >= parts.items()
    assert egsmith("check", "config.yaml", cwd=tmp_path).stdout.endswith(b"no problems found\n")


def test_init_says_what_is_missing_or_twice():
    def complaint(*paths):
        return refusal("init", *paths, "-o", "-", cwd=DEMO)

    assert "could both be data" in complaint("model", "recordings/test", "recordings/train")
    assert "give a base model" in complaint("recordings/test")
    assert "give the recordings" in complaint("model")
