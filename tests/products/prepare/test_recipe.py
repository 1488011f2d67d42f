"""Runs from audio that end in examples, or in `prepared/` itself."""

import shutil

import numpy as np
import pytest
import soundfile

from audio_runs import MODEL, TEST, audio_config, need_finetuning
from egsmith import RunFeatures
from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table
from egsmith.io.text import read_mapping
from experiments import planned_rules, run_recipe
from sounds import voice
from support import reference_data, refusal, relative_error


def test_a_feature_config_serves_another_section_as_kaldi_would(kaldi, tmp_path):
    """From segments of a recording that a command prints, at another rate than the features'."""
    soundfile.write(tmp_path / "talk.wav", voice(44_100, seconds=12), 44_100)
    keys = [f"ann-{number:02d}" for number in range(12)]
    (tmp_path / "data").mkdir()
    for name, lines in {
        "data/wav.scp": ["talk cat talk.wav |"],
        "data/segments": [f"{key} talk {n} {n + 1}" for n, key in enumerate(keys)],
        "data/utt2spk": [f"{key} ann" for key in keys],
        "posteriors": [f"{key} {' [ 1 1 ]' * 98}" for key in keys],
        "mfcc.conf": ["--dither=0", "--allow-downsample=true"],
    }.items():
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
    inputs = {"data": "data", "base-model": None, "feature-config": "mfcc.conf"}
    config = audio_config(tmp_path, inputs | {"posteriors": "posteriors"}, nnet3={"num-pdfs": 2})
    output = run_recipe(config)
    kaldi(
        "extract-segments scp:data/wav.scp data/segments ark:- |"
        "compute-mfcc-feats --config=mfcc.conf ark:- ark:plain &&"
        "compute-cmvn-stats --spk2utt=ark:out/prepared/data/spk2utt ark:plain ark:stats &&"
        "apply-cmvn --utt2spk=ark:data/utt2spk ark:stats ark:plain ark:normalized",
        cwd=tmp_path,
    )
    theirs = dict(read_table("ark:normalized", MATRIX, root=tmp_path))
    ours = RunFeatures(output, left_context=0, right_context=0).read(output / "prepared/data")
    errors = [relative_error(each.inputs, theirs[each.key]) for each in ours]
    assert len(errors) == len(keys)
    assert max(errors) < 1e-3
    assert (output / "nnet3_egs/info/num_frames").read_text() == f"{98 * len(keys)}\n"

    assert planned_rules(config) == set()
    (tmp_path / "talk.wav").write_bytes(b"RIFF")
    assert planned_rules(config) >= {"features", "chunk"}
    assert "cat talk.wav |" in refusal("run", config)


def test_online_cmvn_starts_anew_for_each_utterance(kaldi, tmp_path):
    """As it does in Vosk, which applies it if there are statistics beside the network."""
    need_finetuning()
    shutil.copytree(MODEL, tmp_path / "base")
    shutil.copy(MODEL / "ivector/global_cmvn.stats", tmp_path / "base/am")
    sections = {"chain": {}, "prepare": {"max-misfit": 0}}
    output = run_recipe(
        audio_config(tmp_path, {"data": TEST, "base-model": "base"}, **sections), "shards"
    )
    kaldi(
        "apply-cmvn-online base/am/global_cmvn.stats scp:out/prepared/data/feats.scp ark:theirs",
        cwd=tmp_path,
    )
    theirs = dict(read_table("ark:theirs", MATRIX, root=tmp_path))
    ours = RunFeatures(output, left_context=0, right_context=0).read(
        output / "prepared/data", online_ivectors=output / "prepared/ivectors"
    )
    errors = [np.abs(each.inputs - theirs[each.key]).max() for each in ours]
    assert len(errors) == 20
    assert max(errors) < 1e-3


@pytest.mark.slow
def test_a_kaldi_directory_brings_its_tree_and_denominator(an4, tmp_path):
    need_finetuning()
    published = reference_data("published")
    base = tmp_path / "tdnn"
    shutil.copytree(an4 / "exp/chain_graph", base / "graph")
    for name in ("tree", "den.fst", "frame_subsampling_factor"):
        shutil.copy(an4 / "exp/chain" / name, base)
    shutil.copy(published / "model/am/final.mdl", base)
    (base / "cmvn_opts").write_text("--norm-means=false --norm-vars=false")
    (tmp_path / "recordings").mkdir()
    for key, text in list(read_mapping(published / "train/text").items())[::12]:
        (tmp_path / f"recordings/{key}.flac").symlink_to(published / f"train/audio/{key}.flac")
        (tmp_path / f"recordings/{key}.lab").write_text(text.lower())
    inputs = {"base-model": "tdnn", "base-extractor": published / "model/ivector"}
    inputs["feature-config"] = published / "model/conf/mfcc.conf"
    config = audio_config(tmp_path, inputs, finetune={"num-epochs": 3}, **{"max-skipped": 0.3})
    output = run_recipe(config)
    for name in ("tree", "den.fst"):
        copies = (base, output / "work/cegs", output / "finetune/am")
        assert len({(folder / name).read_bytes() for folder in copies}) == 1
    assert "a model for Vosk, from epoch" in (output / "work/summary.txt").read_text()
    assert (output / "finetune/graph/HCLG.fst").is_file()
