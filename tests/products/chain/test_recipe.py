"""Whole runs of `cegs/` on the demo, and what a change runs again."""

import re
import shutil

import numpy as np
import pytest

from chain_runs import account_of, built_from_tree, chain_config, examples_in, utterances_of
from chain_systems import ChainSystem
from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table
from egsmith.recipe.run import Run
from egsmith.shards.skips import read_skips
from experiments import copy_demo, digests, load_config, planned_rules, run_recipe
from support import DEMO, egsmith, folder_of_all_workers, refusal

pytestmark = pytest.mark.slow

SECTION = {
    "frames-per-eg": "170,140,200",
    "frames-per-iter": 15_000,
    "left-context": 7,
    "right-context": 5,
    "left-context-initial": 0,
    "num-egs-diagnostic": 12,
    "num-train-egs-combine": 30,
    "num-valid-egs-combine": 5,
    "generate-egs-scp": True,
    "online-cmvn": True,
}
LENGTHS = {
    key: int(frames)
    for key, frames in map(str.split, (DEMO / "data/train/utt2num_frames").read_text().splitlines())
}
AFTER_SELECTION = {
    *("settings_cegs", "supervise", "account", "gather_cegs", "diagnostics_cegs"),
    *("reread", "verify_cegs", "finish_cegs", "report"),
}


def config_in(folder, root, chain=(), inputs=(), jobs=2):
    system = ChainSystem(root)
    given = built_from_tree(system) | {"online-ivectors": "exp/ivectors"} | dict(inputs)
    return chain_config(folder, system, given, SECTION | dict(chain), jobs=jobs)


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """A finished run on a copy of the demo, in which each recording has two utterances."""
    with folder_of_all_workers(tmp_path_factory, "chain-run") as folder:
        if not (folder / "out/manifest.json").exists():
            root = copy_demo(folder / "experiment")
            lines = (f"{key} recording-{number // 2}\n" for number, key in enumerate(LENGTHS))
            (root / "data/train/utt2uniq").write_text("".join(lines))
            run_recipe(config_in(folder, root), "shards")
            run_recipe(config_in(folder, root))
    return folder


def test_the_directory_is_what_the_trainer_expects(original):
    output = original / "out"
    cegs, training = output / "cegs", examples_in(output)
    info = {path.name: path.read_text().strip() for path in cegs.glob("info/*")}
    assert info == {
        "feat_dim": "13",
        "ivector_dim": "5",
        "final.ie.id": (DEMO / "exp/ivectors/final.ie.id").read_text().strip(),
        "left_context": "7",
        "right_context": "5",
        "left_context_initial": "0",
        "right_context_final": "-1",
        "frames_per_eg": "170,140,200",
        "frame_subsampling_factor": "3",
        "num_pdfs": str(next(iter(training.values()))["output"].supervision.label_dim),
        "num_archives": "3",
        "egs_per_archive": str(len(training) // 3),
        "num_frames": str(sum(frames for frames in LENGTHS.values() if frames >= 141)),
    }
    for name in ("tree", "phones.txt"):
        assert (cegs / name).read_bytes() == (DEMO / "exp/chain" / name).read_bytes()
    models = (read_transition_model(each / "0.trans_mdl") for each in (cegs, DEMO / "exp/chain"))
    assert next(models).numbers_like(next(models))
    for name in ("den.fst", "normalization.fst", "global_cmvn.stats"):
        assert (cegs / name).stat().st_size
    assert (cegs / "online_cmvn").exists()
    assert dict(read_table(f"scp:{cegs}/cegs.scp", CHAIN_EXAMPLE)) == training
    egsmith("verify", output, "--inputs")


def test_chunks_have_their_contexts_and_an_ivector_of_their_own_frames(original):
    ivectors = dict(read_table("scp:exp/ivectors/ivector_online.scp", MATRIX, root=DEMO))
    period = int((DEMO / "exp/ivectors/ivector_period").read_text())
    first_chunks = set()
    chunks = sorted(
        (key.rpartition("-")[0], int(key.rpartition("-")[2]), example)
        for key, example in examples_in(original / "out").items()
    )
    for utterance, start, example in chunks:
        size = 3 * example["output"].supervision.frames_per_sequence
        times = example["input"].indexes[:, 1]
        assert size in (171, 141, 201)
        assert (times[0], times[-1]) == (-7 if utterance in first_chunks else 0, size + 4)
        first_chunks.add(utterance)
        inside = ivectors[utterance][start // period : (start + size - 1) // period + 1]
        assert abs(inside - example["ivector"].to_dense()).max(axis=1).min() < 1e-3


def test_validation_shares_no_recording_with_training(original):
    output = original / "out"
    recording = {key: number // 2 for number, key in enumerate(LENGTHS)}
    held_out = set((output / "cegs/valid_uttlist").read_text().split())
    training = examples_in(output)
    trained = {recording[key] for key in utterances_of(training)}
    assert trained.isdisjoint(recording[key] for key in held_out)
    valid, train, combine = (
        examples_in(output, f"{name}.cegs")
        for name in ("valid_diagnostic", "train_diagnostic", "combine")
    )
    assert (len(valid), len(train), len(combine)) == (12, 12, 35)
    assert utterances_of(valid) <= held_out
    assert all(example.outputs == training[key].outputs for key, example in train.items())
    assert sum(key in training for key in combine) == 30


def test_losses_are_listed_and_agree_with_check(original, tmp_path):
    output = original / "out"
    short = {key for key, frames in LENGTHS.items() if frames < 141}
    assert len(short) > 0.05 * len(LENGTHS)
    listed = {skip.utterance: skip.reason for skip in read_skips(output / "skipped.tsv")}
    assert listed == dict.fromkeys(short, "too short for a chunk")

    covered = {key: np.zeros(frames, bool) for key, frames in LENGTHS.items()}
    for key, example in examples_in(output).items():
        utterance, _, start = key.rpartition("-")
        covered[utterance][int(start) :][: 3 * len(example["output"].indexes)] = True
    frames = account_of(output).frames
    assert frames.trained == sum(each.sum() for each in covered.values())
    assert frames.too_short == sum(LENGTHS[key] for key in short)
    assert frames.usable == sum(LENGTHS.values())

    config = config_in(tmp_path, original / "experiment")
    said = egsmith("check", config, "--seconds=inf").stdout.decode()
    summary, page = ((output / name).read_text() for name in ("work/summary.txt", "report.html"))
    assert f"loses {frames.describe()}" in said
    assert f"lost: {frames.describe()}" in summary
    for text in (said, summary, page):
        assert "170,140,200,111" in text
    assert "One chunk and its supervision" in page
    estimate = re.search(r"about 3 archives and (\S+) MB", said)
    size = sum(path.stat().st_size for path in (output / "cegs").iterdir())
    assert float(estimate[1]) == pytest.approx(size / 1e6, rel=0.2)


def test_the_bytes_do_not_depend_on_jobs(original, tmp_path):
    output = run_recipe(config_in(tmp_path, original / "experiment", jobs=5))
    ours, theirs = (digests(each, ["cegs"]) for each in (output, original / "out"))
    # An index has the full paths of its archives.
    assert {name for name in ours | theirs if ours[name] != theirs[name]} == {
        name for name in ours if name.endswith(".scp")
    }
    assert (output / "skipped.tsv").read_text() == (original / "out/skipped.tsv").read_text()


def test_a_change_runs_again_only_what_it_touches(tmp_path):
    root = copy_demo(tmp_path / "experiment")
    run_recipe(config_in(tmp_path, root, jobs=1))

    def planned(chain=(), inputs=()):
        return planned_rules(config_in(tmp_path, root, chain, inputs, jobs=1)) - {"checksum_inputs"}

    assert planned(inputs={"model": "exp/nnet2/final.mdl"}) == {"report"}
    planning = {"plan_cegs", "select_cegs"}
    assert planned({"frames-per-eg": 150, "left-context": 9}) == AFTER_SELECTION | planning
    assert planned({"constrained": False}) == AFTER_SELECTION
    assert planned({"num-extra-lm-states": 5}) == AFTER_SELECTION | {"graphs"}
    with (root / "exp/tri_lats/final.mdl").open("ab") as model:
        model.write(b" ")
    assert planned() == AFTER_SELECTION | planning
    # The plan reads the tree's alignments too, for their frame rate.
    run_recipe(config_in(tmp_path, root, jobs=1))
    shutil.copy(root / "exp/chain_tree/ali.1.gz", root / "exp/chain_tree/ali.2.gz")
    assert planned() == AFTER_SELECTION | planning | {"graphs"}


def test_losing_most_frames_fails_before_any_archive_is_written(demo_chain, tmp_path):
    config = chain_config(tmp_path, demo_chain, chain={"frames-per-eg": 270})
    line = refusal("run", config)
    assert re.search(r"loses [\d,]+ of 43,180 frames, .* more than max-lost \(20%\) allows", line)
    assert "frames-per-eg 270,111 would lose none as too short" in line
    assert len(read_skips(tmp_path / "out/skipped.tsv")) == sum(n < 270 for n in LENGTHS.values())
    assert not list(tmp_path.glob("out/cegs/*.ark"))
    assert not (tmp_path / "out/cegs/info").exists()


def test_every_rule_asks_for_more_memory_than_it_used(original):
    run = Run(load_config([original / "config.yaml"]))
    build = run.builds["cegs"]
    for step in build.steps():
        paths = list(original.glob(f"out/work/usage/cegs.{step.name}.*json"))
        peak = max(float(re.search(r'"peak_mb": ([\d.]+)', p.read_text())[1]) for p in paths)
        assert run.memory_mb(None, 1, build.rule(step.function)) > peak
