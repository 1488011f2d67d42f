"""Requests follow the run's dimensions. `python -m benchmarks memory` compares them with peaks."""

import json
import sys

import pytest

from audio_runs import TRAIN, audio_config
from egsmith.recipe.run import Run
from egsmith.shards.stored import load_document, save_document
from experiments import SECTIONS, catalog_of, load_config, make_examples, write_config
from support import PROJECT, run

TARGETS = {"all", "degs", "egs", "nnet3_egs", "cegs", "precondition", "shards"}
AUDIO_RULES = {"features", "ivectors", "transcripts", "align", "list_tests", "train"}
AUDIO_RULES |= {"recognize_before", "recognize_after"}
PINNED = set((PROJECT / "tests/released/rules.txt").read_text().split())
RULES = sorted(PINNED - TARGETS - AUDIO_RULES)


def memory_of(config, rule):
    """A function that asks afresh, as Snakemake does when a job's inputs have been made."""
    requests = Run(load_config([config]))
    return lambda: requests.memory_mb(None, 1, rule)


def edit_catalog(folder, product, **parts):
    path = folder / "out/work" / product / "catalog.json"
    document = load_document(path, dict)
    for name, values in parts.items():
        document[name] |= values
    save_document(path, document)


@pytest.mark.parametrize("content", [None, "", '{"format-version": 2, "sizes": null}', "[1]"])
def test_absent_or_unusable_files_give_a_request_that_grows_with_attempts(tmp_path, content):
    requests = Run(load_config([write_config(tmp_path, **SECTIONS)]))
    for product in ("degs", "egs", "nnet3_egs", "cegs") if content is not None else ():
        (tmp_path / "out/work" / product).mkdir(parents=True)
        for name in ("catalog.json", "counts.1.json"):
            (tmp_path / "out/work" / product / name).write_text(content)
    for rule in RULES:
        for request in (requests.memory_mb, requests.minutes):
            assert request(None, 3, rule) == 3 * request(None, 1, rule) > 0


def test_gathering_asks_for_an_archive_of_the_real_size(tmp_path):
    config = write_config(tmp_path, nnet3={"left-context": 40, "right-context": 40})
    request = memory_of(config, "gather_nnet3_egs")
    catalog_of(config, "nnet3_egs")
    narrow = request()
    edit_catalog(tmp_path, "nnet3_egs", plan={"feature_dim": 80})
    assert narrow < 400_000 * 88 * 80 / 1e6 < request()

    make_examples(config, "nnet3_egs")
    with (tmp_path / "out/work/nnet3_egs/spill.1.data").open("r+b") as spill:
        spill.truncate(9 * 10**9)
    assert 9000 < request() < 12_000


def test_gathering_follows_the_models_context(tmp_path):
    config = write_config(tmp_path, frames={})
    request = memory_of(config, "gather_egs")
    catalog_of(config, "egs")
    edit_catalog(tmp_path, "egs", plan={"left_context": 200, "right_context": 200})
    assert request() > 400_000 * 401 * 20 / 1e6


def test_readers_of_an_utterance_follow_the_longest(tmp_path):
    config = write_config(tmp_path, discriminative={})
    catalog, _ = catalog_of(config)
    sizes = json.loads((tmp_path / "out/work/degs/catalog.json").read_text())["sizes"]
    assert (sizes["longest"], sizes["frames"]) == (catalog.frames.max(), 43_180)
    edit_catalog(tmp_path, "degs", sizes={"longest": 3_600_000}, plan={"feature_dim": 200})
    for rule in ("priors", "split"):
        assert memory_of(config, rule)() > 3_600_000 * 200 * 4 / 1e6


def test_preconditioning_follows_the_scatters(tmp_path):
    config = write_config(tmp_path, precondition={})
    catalog, _ = catalog_of(config, "egs")
    assert catalog.plan.network.largest_scatter >= catalog.plan.num_pdfs**2
    scatters = sum(side**2 for side in (361, 3000, 301, 3000, 301, 3000, 301, 9000))
    network = {"scatters": scatters, "largest_scatter": 9000**2, "activations": 0, "context": 8}
    edit_catalog(tmp_path, "egs", plan={"network": network})
    assert memory_of(config, "accumulate")() > 2228
    assert memory_of(config, "update")() > 4562


@pytest.mark.slow
def test_asking_does_not_load_numba(tmp_path):
    config = write_config(tmp_path, **SECTIONS)
    catalog_of(config)
    program = f"""
import sys
from egsmith.cli.recipe import CONFIG
from egsmith.recipe import config, run
requests = run.Run(config.load_config(CONFIG, [{str(config)!r}]))
print(min(requests.memory_mb(None, 1, rule) for rule in {RULES}), "numba" in sys.modules)
"""
    assert run([sys.executable, "-c", program]).stdout.split() == [b"600", b"False"]


def test_computing_features_is_not_taken_for_ingesting_them(tmp_path):
    config = audio_config(tmp_path, {"data": TRAIN}, prepare=None)
    assert memory_of(config, "features")() == memory_of(config, "ivectors")()


def test_the_rules_from_audio_have_requests_before_anything_is_prepared(tmp_path):
    requests = Run(load_config([audio_config(tmp_path, {"data": TRAIN}, finetune={})]))
    for rule in [*AUDIO_RULES, "ingest_features", "select_cegs", "graphs"]:
        assert 600 <= requests.memory_mb(None, 1, rule) < 2500
        assert 10 <= requests.minutes(None, 1, rule) < 60
