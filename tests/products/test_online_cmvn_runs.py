"""Whole runs with `online-cmvn`, in each section that has the key."""

from typing import NamedTuple

import numpy as np
import pytest

from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.io.codec import Codec
from egsmith.io.tables import read_table
from experiments import digests, planned_rules, run_recipe, write_config
from online_features import kaldi_global_stats, kaldi_online_features
from support import DEMO, egsmith

FLAGS = "--norm-vars=true --cmn-window=300 --speaker-frames=250"


class Case(NamedTuple):
    product: str
    stem: str
    codec: Codec
    inputs: dict


CHAIN_INPUTS = {"numerator-lattices": "exp/tri_lats", "chain-graphs": "exp/chain"}
CASES = {
    "nnet3": Case("nnet3_egs", "egs", NNET3_EXAMPLE, {}),
    "chain": Case("cegs", "cegs", CHAIN_EXAMPLE, CHAIN_INPUTS),
}


def assert_has_features(archive, codec, features):
    examples = list(read_table(f"ark:{archive}", codec))
    assert len(examples) > 10
    for key, example in examples:
        utterance, _, start = key.rpartition("-")
        inputs = example["input"]
        theirs = features[utterance].take(int(start) + inputs.indexes[:, 1], axis=0, mode="clip")
        assert np.abs(inputs.to_dense() - theirs).max() < 1e-5


@pytest.mark.parametrize("section", CASES)
def test_a_run_and_its_reruns(kaldi, tmp_path, section):
    product, stem, codec, inputs = CASES[section]
    flag_file = tmp_path / "online_cmvn.conf"
    flag_file.write_text(FLAGS.replace(" ", "\n"))
    online = {"online-cmvn": True, "cmvn-opts": f"--config={flag_file}"}

    def config(keys, jobs):
        keys = {"compress": False, "num-utts-subset": 20} | keys
        return write_config(tmp_path, inputs, jobs=jobs, **{section: keys})

    assert b"apply-cmvn-online" in egsmith("check", config(online, 3)).stdout
    output = run_recipe(config(online, 3))
    folder = output / product
    assert (folder / "online_cmvn").read_bytes() == b""
    assert (folder / "cmvn_opts").read_text() == f"{FLAGS}\n"
    stats = kaldi_global_stats(kaldi, DEMO, "data/train")
    assert (folder / "global_cmvn.stats").read_bytes() == stats
    lists = [(folder / f"{name}_uttlist").read_text().split() for name in ("valid", "train_subset")]
    theirs = kaldi_online_features(kaldi, DEMO, "data/train", FLAGS, *lists, tmp_path)
    assert_has_features(folder / f"{stem}.1.ark", codec, theirs.training)
    assert_has_features(folder / f"valid_diagnostic.{stem}", codec, theirs.validation)
    assert_has_features(folder / f"train_diagnostic.{stem}", codec, theirs.train_subset)
    egsmith("verify", output)
    assert not planned_rules(tmp_path / "config.yaml")

    first = digests(output, [product])
    assert digests(run_recipe(config(online, 1)), [product]) == first

    offline = digests(run_recipe(config({}, 1)), [product])
    assert first.keys() - offline.keys() == {
        f"{product}/online_cmvn",
        f"{product}/global_cmvn.stats",
    }
    assert offline[f"{product}/{stem}.1.ark"] != first[f"{product}/{stem}.1.ark"]
    assert (folder / "cmvn_opts").read_text() == "\n"
