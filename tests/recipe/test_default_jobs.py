"""How many jobs a step has where the config does not say."""

import pytest

from egsmith.recipe.run import Run
from egsmith.recipe.sources import default_jobs
from experiments import copy_demo, load_config, write_config


@pytest.mark.parametrize(
    ("megabytes", "jobs"), [(0, 1), (15, 1), (20, 2), (100, 4), (5000, 10), (10**6, 200)]
)
def test_the_default_grows_with_the_features(megabytes, jobs):
    assert default_jobs(megabytes * 10**6, 10**7) == jobs


@pytest.mark.parametrize(("utterances", "jobs"), [(10, 1), (20, 2), (2000, 4), (10_000, 20)])
def test_a_subset_of_a_large_corpus_gets_few_jobs(utterances, jobs):
    assert default_jobs(100 * 10**9, utterances) == jobs


def test_a_run_measures_the_archives_that_its_script_names(tmp_path):
    def jobs_of(given):
        config = write_config(tmp_path, {"root": tmp_path}, jobs=given, frames={})
        return Run(load_config([config])).jobs

    copy_demo(tmp_path)
    assert (jobs_of(None), jobs_of(7)) == (1, 7)
    with max(tmp_path.glob("mfcc/raw*")).open("r+b") as archive:
        archive.truncate(100 * 10**6)
    assert (jobs_of(None), jobs_of(7)) == (4, 7)
