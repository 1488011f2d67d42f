"""The target `shards`, and runs that have changed or are incomplete."""

import json
import re
import shutil

import pytest

from chain_runs import chain_config, examples_in
from chunk_runs import CHAIN, chain_chunks, chain_run, nnet3_run
from egsmith.errors import DataError, OptionError
from egsmith.io.compression import compress
from egsmith.products.chain import files
from egsmith.products.chain.options import FILES
from egsmith.shards.skips import read_skips
from egsmith.torch import ShardFrames
from egsmith.torch.chunks import ShardChunks
from experiments import (
    SECTIONS,
    at,
    catalog_of,
    copy_demo,
    edit_features,
    planned_rules,
    run_recipe,
    write_config,
)
from support import refusal

pytestmark = pytest.mark.kernels

CHANGED = "has changed since this dataset was made"


def test_the_target_makes_all_that_is_read_and_no_examples(demo_output, tmp_path):
    root = copy_demo(tmp_path / "experiment")
    config = write_config(tmp_path, {"root": root}, jobs=2, **SECTIONS)
    output = run_recipe(config, "shards")
    assert {path.name for path in output.glob("[!.]*")} == {"logs", "work"}
    assert not [*output.glob("work/degs"), *output.glob("work/*/spill*")]
    assert (output / FILES.trial_account).read_text() == (demo_output / FILES.account).read_text()
    assert not {"settings_cegs", "select_cegs", "graphs"} & planned_rules(config)

    shutil.rmtree(root)
    config.unlink()
    moved = tmp_path / "elsewhere"
    moved.mkdir()
    (output / "work").rename(moved / "work")
    assert chain_chunks(ShardChunks(moved, "chain")).keys() == examples_in(demo_output).keys()
    for dataset in (ShardChunks(moved, "nnet3"), ShardFrames(moved)):
        assert next(iter(dataset))


@pytest.mark.slow
def test_the_target_fails_if_most_frames_would_be_lost(demo_chain, tmp_path):
    config = chain_config(tmp_path, demo_chain, chain={"frames-per-eg": 270})
    line = refusal("run", config, "shards")
    assert re.search(r"loses [\d,]+ of 43,180 frames, .* more than max-lost \(20%\) allows", line)
    assert read_skips(tmp_path / "out/skipped.tsv")


@pytest.mark.slow
@pytest.mark.parametrize(("good", "bad"), [("shards", "cegs"), ("cegs", "shards")])
def test_a_run_that_lost_too_much_is_refused(demo_chain, tmp_path, good, bad):
    output = run_recipe(chain_config(tmp_path, demo_chain, chain=CHAIN), good)
    assert next(iter(ShardChunks(output)))
    lossy = chain_config(tmp_path, demo_chain, chain=CHAIN | {"frames-per-eg": 270})
    assert "more than max-lost" in refusal("run", lossy, bad)
    with pytest.raises(DataError, match="last run has failed or not finished"):
        ShardChunks(output)


def test_a_whole_run_serves_too(demo_output):
    with pytest.raises(OptionError, match="has chunks of both chain and nnet3; name one"):
        ShardChunks(demo_output)
    assert next(iter(ShardChunks(demo_output, "chain"))).names
    with pytest.raises(AttributeError, match="only the chunks of the section `chain` have"):
        _ = ShardChunks(demo_output, "nnet3").den_graph


def test_refusals(tmp_path):
    with pytest.raises(DataError, match="shards` with the section `chain:` or `nnet3:`"):
        ShardChunks(tmp_path)
    output = chain_run(tmp_path, {"num-utts-subset": 0})
    with pytest.raises(DataError, match="shards` with the section `nnet3:`"):
        ShardChunks(output, "nnet3")
    with pytest.raises(DataError, match="has no validation utterances"):
        ShardChunks(output, part="validation")
    for arguments, message in [
        ({"section": "validation"}, "section must be chain or nnet3"),
        ({"part": "test"}, "part must be train or validation"),
        ({"left_context": -1}, "left-context must be at least 0"),
        ({"frame_shifts": "no"}, "frame-shifts must be"),
    ]:
        with pytest.raises(OptionError, match=message):
            ShardChunks(output, **arguments)

    path = output / "work/cegs/settings.json"
    document = json.loads(path.read_text())
    for change, message in [({"format-version": 9}, "format version 9"), ({"settings": {}}, "dam")]:
        path.write_text(json.dumps(document | change))
        with pytest.raises(DataError, match=rf"settings\.json: .*{message}"):
            ShardChunks(output)


@pytest.mark.parametrize("section", [{"left-tolerance": 2}, {"num-utts-subset": 3}])
def test_a_live_dataset_notices_other_options(tmp_path, section):
    dataset = ShardChunks(chain_run(tmp_path))
    chain_run(tmp_path)
    assert next(iter(dataset))
    chain_run(tmp_path, section)
    with pytest.raises(DataError, match=CHANGED):
        next(iter(dataset))


def test_files_of_different_runs_are_never_used_together(demo_chain, tmp_path):
    output = chain_run(tmp_path)
    dataset = ShardChunks(output)
    for name in files.GRAPH_FILES:
        path = output / FILES.work / name
        content = path.read_bytes()
        for fault, spoil in (
            ("is damaged", lambda p=path: p.write_text("x")),
            ("is missing", path.unlink),
        ):
            spoil()
            with pytest.raises(DataError, match=f"{name}: {fault}.* settings.json; run `egsmith"):
                ShardChunks(output)
            with pytest.raises(DataError, match=CHANGED):
                next(iter(dataset))
        path.write_bytes(content)

    narrower = chain_config(tmp_path, demo_chain, chain=CHAIN | {"frames-per-eg": 60})
    catalog_of(narrower, "cegs", holding_out=True)
    with pytest.raises(DataError, match=r"is from another run than settings\.json"):
        ShardChunks(output)


def test_other_shards_are_noticed(tmp_path):
    root = copy_demo(tmp_path / "experiment")
    output = chain_run(tmp_path, {"num-utts-subset": 0}, root=root)
    edit_features(root, at(7, lambda matrix: compress(matrix.decompress() + 1)))
    later = chain_run(tmp_path / "later", root=root)
    dataset = ShardChunks(output)
    shutil.copytree(later / "work/shards", output / "work/shards", dirs_exist_ok=True)
    with pytest.raises(DataError, match=r"features\.1\.data: .* is from another run"):
        list(dataset)
    with pytest.raises(DataError, match=r"hold other inputs now, as after a run without `chain:`"):
        ShardChunks(output)


def test_a_changed_digit_in_the_settings_is_noticed(tmp_path):
    path = nnet3_run(tmp_path) / "work/nnet3_egs/settings.json"
    path.write_text(path.read_text().replace('"left_context": 3', '"left_context": 2'))
    with pytest.raises(DataError, match=r"settings\.json: is damaged"):
        ShardChunks(tmp_path / "out")
