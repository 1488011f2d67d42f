"""The whole path, from a folder of recordings to a model that Vosk loads."""

import json
import os
import re
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from audio_runs import MODEL, TEST, TRAIN, audio_config, copy_recordings, need_finetuning
from egsmith.hmm.transition_model import TRANSITION_MODEL, read_transition_model
from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table
from egsmith.jit.cache import TRACE_VARIABLE
from egsmith.products.finetune.word_errors import WordErrors, count_errors
from egsmith.shards.skips import read_skips
from experiments import digests, paused_run, planned_rules, run_recipe, snapshot
from kernels import assert_compiled_ahead
from support import egsmith, refusal, relative_error

FINETUNE = {"num-epochs": 6, "test-sets": {"new": str(TEST)}}
LIMITS = {"max-skipped": 0.1}


@pytest.fixture(scope="module")
def finetuned(tmp_path_factory):
    """A run with `chain` too, on recordings of which four are of no use. Do not change it."""
    need_finetuning()
    folder = tmp_path_factory.mktemp("finetuned") / "my récordings"
    folder.mkdir()
    audio = sorted(copy_recordings(folder, TRAIN), key=lambda path: -path.stat().st_size)
    wrong, empty, marked = audio[:3]
    wrong.with_suffix(".txt").write_text("Zero.")
    empty.unlink()
    soundfile.write(empty.with_suffix(".wav"), np.zeros(0), 8000)
    marked.with_suffix(".txt").write_text("Bat <b>x</b> window")
    shutil.copytree(MODEL, folder / "base")
    base = snapshot(folder / "base")
    inputs = {"base-model": "base"}
    config = audio_config(folder, inputs, jobs=2, finetune=FINETUNE, chain={}, **LIMITS)
    environment = os.environ | {TRACE_VARIABLE: str(folder / "trace")}
    said = egsmith("run", config, "--cores", 2, env=environment).stderr
    keys = [f"{path.parent.name}-{path.stem}" for path in audio[:3]]
    return SimpleNamespace(
        folder=folder, config=config, output=folder / "out", said=said, base=base, unusable=keys
    )


def error_rate(model):
    """On the test set, as a user of Vosk would find it."""
    import vosk

    loaded, total = vosk.Model(str(model)), WordErrors()
    for path in TEST.rglob("*.flac"):
        samples, rate = soundfile.read(path, dtype="int16")
        recognizer = vosk.KaldiRecognizer(loaded, rate)
        recognizer.AcceptWaveform(samples.tobytes())
        heard = json.loads(recognizer.FinalResult())["text"].split()
        total += count_errors(
            re.findall(r"\w+", path.with_suffix(".txt").read_text().lower()), heard
        )
    return total.rate


def test_vosk_decodes_the_result_as_the_summary_says(finetuned):
    before, after = map(error_rate, (MODEL, finetuned.output / "finetune"))
    assert before > 0.4
    assert after < 0.6 * before
    reported = re.search(r"rate on new: (\S+)% before, (\S+)% after", finetuned.said).groups()
    # Vosk's dither changes a few words.
    assert np.array(reported, float) / 100 == pytest.approx([before, after], abs=0.08)


def test_the_result_is_the_base_with_another_network(finetuned):
    base, result = digests(finetuned.folder, ["base"]), digests(finetuned.output, ["finetune"])
    base, result = ({k.partition("/")[2]: v for k, v in each.items()} for each in (base, result))
    assert result.keys() == base.keys()
    assert [name for name in base if base[name] != result[name]] == ["am/final.mdl"]
    models = (folder / "am/final.mdl" for folder in (MODEL, finetuned.output / "finetune"))
    assert len({TRANSITION_MODEL.encode(read_transition_model(path)) for path in models}) == 1
    assert snapshot(finetuned.folder / "base") == finetuned.base


def test_every_utterance_is_used_or_skipped_with_its_reason(finetuned):
    skips = {skip.utterance: skip.reason for skip in read_skips(finetuned.output / "skipped.tsv")}
    wrong, empty, marked = finetuned.unusable
    assert skips == {
        wrong: "transcript does not fit the audio",
        empty: "empty audio",
        marked: "word outside the vocabulary",
        "m5-m5-10": "word outside the vocabulary",
    }
    # Commands of one word are shorter than most widths.
    assert "utterances: 76 used" in finetuned.said
    assert len(list(TRAIN.rglob("*.flac"))) == 76 + len(skips)


def test_unknown_words_are_told_before_the_training_and_stay_text(finetuned):
    said, page = finetuned.said, (finetuned.output / "report.html").read_text()
    assert said.index("banana (1)") < said.index("epoch 1 of 6") < said.index("epoch 6 of 6")
    assert "<code>banana</code>" in page
    assert "&lt;b&gt;x" in page
    assert "<b>x" not in page
    for heading in ("fit worst", "changed most", "LF-MMI objective per frame"):
        assert heading in page


def test_a_finished_run_verifies_and_compiled_nothing(finetuned, tmp_path_factory):
    assert planned_rules(finetuned.config) == set()
    assert b"match the manifest" in egsmith("verify", "--inputs", finetuned.output).stdout
    assert_compiled_ahead(finetuned.folder / "trace", tmp_path_factory)


@pytest.mark.parametrize(
    ("change", "first", "spared"),
    [
        ("finetune={num-epochs: 7}", "train", {"align", "supervise", "recognize_before"}),
        ("prepare={lattice-beam: 3}", "align", {"features", "ivectors", "transcripts"}),
    ],
)
def test_an_option_reruns_only_what_follows_from_it(finetuned, change, first, spared):
    rules = planned_rules(finetuned.config, "--config", change)
    assert rules >= {first, "train", "recognize_after", "finish_finetune"}
    assert not rules & spared


def test_kaldi_trains_the_base_on_the_examples(finetuned, kaldi, tmp_path):
    """As `train.py` does with `--trainer.input-model`. The result must fit the base's graph."""
    assert "--trainer.input-model base/am/final.mdl" in finetuned.said
    (tmp_path / "cegs").symlink_to(finetuned.output / "cegs")
    examples = "'ark:nnet3-chain-merge-egs --minibatch-size=1:8 ark:cegs/cegs.1.ark ark:- |'"
    kaldi(
        f"nnet3-am-init cegs/0.trans_mdl {MODEL}/am/final.mdl 0.mdl &&"
        "nnet3-am-copy --raw --learning-rate=0.001 0.mdl 0.raw &&"
        f"nnet3-chain-train --use-gpu=no 0.raw cegs/den.fst {examples} 1.raw",
        cwd=tmp_path,
    )
    logs = (
        kaldi(f"nnet3-chain-compute-prob {n}.raw cegs/den.fst {examples}", cwd=tmp_path).stderr
        for n in (0, 1)
    )
    before, after = (float(re.search(r"for 'output' is (\S+)", log)[1]) for log in logs)
    assert before < after - 0.1 < 0
    models = (tmp_path / "0.mdl", MODEL / "am/final.mdl")
    assert len({TRANSITION_MODEL.encode(read_transition_model(path)) for path in models}) == 1


def test_the_prepared_ivectors_are_those_of_kaldi(finetuned, kaldi, tmp_path):
    (tmp_path / "prepared").symlink_to(finetuned.output / "prepared")
    files = {"ivector-extractor": "final.ie", "diag-ubm": "final.dubm", "lda-matrix": "final.mat"}
    files |= {"global-cmvn-stats": "global_cmvn.stats", "cmvn-config": "online_cmvn.conf"}
    flags = [
        f"--{k}={MODEL}/ivector/{v}" for k, v in (files | {"splice-config": "splice.conf"}).items()
    ]
    kaldi(
        "awk '{print $1, $1}' prepared/data/utt2spk > alone &&"
        f"ivector-extract-online2 {' '.join(flags)} --max-count=100 "
        "ark:alone scp:prepared/data/feats.scp ark:theirs",
        cwd=tmp_path,
    )
    ours, theirs = (
        dict(read_table(table, MATRIX, root=tmp_path))
        for table in ("scp:prepared/ivectors/ivector_online.scp", "ark:theirs")
    )
    assert list(ours) == list(theirs)
    assert relative_error(*(np.concatenate(list(each.values())) for each in (ours, theirs))) < 1e-3


def test_other_jobs_and_a_kill_give_the_same_model(finetuned, tmp_path):
    inputs = {"root": finetuned.folder, "base-model": "base"}
    config = audio_config(tmp_path, inputs, jobs=1, finetune=FINETUNE, **LIMITS)
    with paused_run(config, "work/finetune/checkpoint.pt") as process:
        os.killpg(process.pid, signal.SIGKILL)
    output = tmp_path / "out"
    assert not (output / "finetune/am/final.mdl").exists()
    run_recipe(config)
    assert "continuing after epoch" in (output / "logs/finetune.train.log").read_text()
    assert digests(output, ["finetune"]) == digests(finetuned.output, ["finetune"])
    assert not (output / "cegs").exists()
    losses = re.search(r"  lost: .*", finetuned.said)[0]
    assert losses in (output / "work/summary.txt").read_text()

    # The same directory serves for a training that goes wrong.
    harmful = "finetune={num-epochs: 1, initial-effective-lrate: 1, final-effective-lrate: 1}"
    said = egsmith("run", config, "--cores", 2, "--config", harmful).stderr
    assert "the base model unchanged" in said
    assert (output / "finetune/am/final.mdl").read_bytes() == (MODEL / "am/final.mdl").read_bytes()


def test_a_corrected_transcript_leaves_the_features(finetuned):
    """This changes the shared run's input, and so comes last."""
    next((finetuned.folder / "recordings").rglob("*.txt")).write_text("Seven.")
    rules = planned_rules(finetuned.config)
    assert rules >= {"transcripts", "align", "train"}
    assert not rules & {"features", "ivectors"}


@pytest.mark.slow
def test_neither_the_base_nor_a_file_of_the_user_is_replaced(tmp_path):
    need_finetuning()
    copy_recordings(tmp_path)
    shutil.copytree(MODEL, tmp_path / "out/finetune")
    before = snapshot(tmp_path / "out")
    config = audio_config(tmp_path, {"base-model": "out/finetune"}, finetune={})
    assert "would be written into base-model" in refusal("run", config)
    assert "finetune/am/final.mdl" in refusal("run", audio_config(tmp_path, finetune={}))
    assert snapshot(tmp_path / "out") == before
