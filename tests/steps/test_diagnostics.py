"""The diagnostic sets share the work on an utterance, and replace the examples that are dropped."""

import contextlib
from collections import Counter
from pathlib import Path

import pytest

from egsmith.io.blocks import RecordBlock
from egsmith.steps import diagnostics
from experiments import build_of, catalog_of, write_config

pytestmark = pytest.mark.kernels


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    section = {"num-frames-diagnostic": 2400, "num-train-frames-combine": 4000}
    config = write_config(tmp_path_factory.mktemp("sets"), (), nnet3=section)
    catalog_of(config, "nnet3_egs", holding_out=True)
    return build_of(config, "nnet3_egs")


def sets_of(build, drops_every, *, leaves_out=False):
    """Each set's records, and how often each utterance was asked for."""
    asked = Counter()

    def make(catalog, utterance, numbers):
        asked[utterance] += 1
        records = [
            b"%d-%d \0B\n" % (utterance, number) if (utterance + number) % drops_every else b""
            for number in numbers.tolist()
        ]
        return RecordBlock.join([record for record in records if record or not leaves_out])

    with contextlib.chdir(build.config.output_dir):
        diagnostics.run(
            build.files,
            "nnet3",
            make=make,
            size=build.shuffling().size,
            single_frames=False,
            quotas=build.options.subset_quotas(),
            index_under=None,
            seed=0,
        )
    folder = Path(build.config.output_dir, build.files.name)
    paths = {name: folder / f"{name}.{build.files.stem}" for name in diagnostics.SETS}
    return {name: path.read_bytes().splitlines() for name, path in paths.items()}, asked


def test_each_utterance_is_made_once_though_a_few_examples_are_dropped(build):
    sets, asked = sets_of(build, 25)
    assert len(set(sets["train_diagnostic"]) & set(sets["combine"])) > 0
    assert set(asked.values()) == {1}


@pytest.mark.parametrize("drops_every", [2, 25])
def test_a_dropped_example_may_be_empty_or_left_out(build, drops_every):
    sets, _ = sets_of(build, drops_every)
    assert sets == sets_of(build, drops_every, leaves_out=True)[0]
    without_drops, _ = sets_of(build, 10**6)
    drawn = sets["train_diagnostic"]
    assert len(set(drawn)) == len(without_drops["train_diagnostic"])
    assert all(sum(map(int, record.split()[0].split(b"-"))) % drops_every for record in drawn)
