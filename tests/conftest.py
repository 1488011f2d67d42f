import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from chain_systems import ChainSystem, make_fsdd_system
from support import DEMO, PROJECT, egsmith, folder_of_all_workers, need, reference_data, run

SLOW_FIXTURES = {"an4", "browser", "demo_output", "fsdd_chain", "kaldi", "small_original"}
MOST_FAST_CASES = 4


def pytest_addoption(parser):
    text = "run a few cases of each test that needs no Kaldi, browser, whole run or other Python"
    parser.addoption("--fast", action="store_true", help=text)


def pytest_collection_modifyitems(config, items):
    if config.getoption("fast"):
        fast = list(_fast(items))
        config.hook.pytest_deselected(items=list(set(items) - set(fast)))
        items[:] = fast
    # Whole runs go first, so that workers end together on short tests.
    items.sort(key=lambda item: {"recipe", "cli"}.isdisjoint(item.nodeid.split("/")))


def _fast(items):
    """The tests that use no slow fixture, with cases spread over their parameters."""
    tests = {}
    for item in items:
        if SLOW_FIXTURES.isdisjoint(item.fixturenames):
            tests.setdefault((item.parent, item.originalname), []).append(item)
    for cases in tests.values():
        yield from cases[:: math.ceil(len(cases) / MOST_FAST_CASES)]


@pytest.fixture(scope="session", autouse=True)
def _no_other_python_if_fast(pytestconfig):
    """A test skips at the moment it would start one, so it needs no mark."""
    start = subprocess.Popen.__init__

    def skip_or_start(process, args, *others, **settings):
        if sys.executable in str(args):
            pytest.skip("starts another Python process")
        start(process, args, *others, **settings)

    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("fast"):
            patch.setattr(subprocess.Popen, "__init__", skip_or_start)
        yield


@pytest.fixture(scope="session")
def kaldi():
    """Runs a bash pipeline with Kaldi's programs, which stay on the PATH for specifiers too."""
    folder = Path(os.environ.get("KALDI_BIN", PROJECT / ".kaldi" / "bin"))
    if folder.is_dir():
        os.environ["PATH"] += os.pathsep + str(folder)
    need(shutil.which("nnet-get-egs"), "needs Kaldi's programs: run `make kaldi` or set KALDI_BIN")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    return lambda command, **settings: run(["bash", "-o", "pipefail", "-c", command], **settings)


@pytest.fixture(scope="session")
def an4():
    return reference_data("an4")


@pytest.fixture(scope="session")
def kaldi_2014():
    return reference_data("kaldi-2014")


@pytest.fixture(scope="session")
def an4_features(kaldi, an4, tmp_path_factory):
    """Gives the archive of the network's input for `train`, `long` or `deep`, made by Kaldi."""
    folder = tmp_path_factory.mktemp("an4-features")

    def features(data):
        path = folder / f"{data}.ark"
        speakers = f"--utt2spk=ark:data/{data}/utt2spk"
        if not path.exists():
            kaldi(
                f"apply-cmvn {speakers} scp:data/{data}/cmvn.scp scp:data/{data}/feats.scp ark:- |"
                "splice-feats --left-context=3 --right-context=3 ark:- ark:- |"
                "transform-feats exp/nnet2/final.mat ark:- ark:- |"
                f"transform-feats {speakers} 'ark:cat exp/tri3_ali/trans.? |' ark:- ark:{path}",
                cwd=an4,
            )
        return path

    return features


@pytest.fixture(scope="session")
def demo_output(tmp_path_factory):
    """The output of one whole run on the demo, shared by all workers. Do not change it."""
    with folder_of_all_workers(tmp_path_factory, "demo-run") as folder:
        if not (folder / "out/manifest.json").exists():
            egsmith("demo", "--output-dir", folder / "out", "--cores", 2)
    return folder / "out"


@pytest.fixture(scope="session")
def demo_chain():
    return ChainSystem(DEMO)


@pytest.fixture(scope="session")
def an4_chain(an4):
    return ChainSystem(an4, lattices=Path("exp/tri3_lats"))


@pytest.fixture(scope="session")
def fsdd_chain(kaldi, tmp_path_factory):
    """A triphone system on speed-perturbed digits, shared by all workers. Do not change it."""
    fsdd = reference_data("fsdd")
    with folder_of_all_workers(tmp_path_factory, "fsdd-chain") as folder:
        system = ChainSystem(folder / "system")
        if not system.root.exists():
            draft = tmp_path_factory.mktemp("fsdd-draft")
            make_fsdd_system(kaldi, fsdd, draft)
            draft.rename(system.root)
    return system
