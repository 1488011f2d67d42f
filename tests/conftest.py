import gc
import math
import os
import shutil
from pathlib import Path

# Before NumPy loads. Workers fill the cores, so further threads would only spin.
for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
# Numba and PyTorch make many objects and little garbage.
gc.set_threshold(100_000)

import pytest  # noqa: E402

import slowness  # noqa: E402
from chain_systems import ChainSystem, make_fsdd_system  # noqa: E402
from support import DEMO, PROJECT, egsmith, folder_of_all_workers, need, reference_data, run  # noqa: E402

LONGEST = ("tests/recipe/", "tests/cli/", "tests/test_docs.py")


def pytest_addoption(parser):
    text = "run at most this many cases of each test, spread over its parameters"
    parser.addoption("--most-cases", type=int, help=text)


def pytest_itemcollected(item):
    # A case may name a fixture in a parameter, for `getfixturevalue`.
    given = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if slowness.SLOW_FIXTURES & {*item.fixturenames, *(v for v in given if isinstance(v, str))}:
        item.add_marker("slow")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if most := config.getoption("most_cases"):
        sample = list(_sample(items, most))
        config.hook.pytest_deselected(items=list(set(items) - set(sample)))
        items[:] = sample
    # Long files go first, so that workers end together on short ones.
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (not item.nodeid.startswith(LONGEST), item.path not in slow))


def _sample(items, most):
    tests = {}
    for item in items:
        tests.setdefault((item.parent, item.originalname), []).append(item)
    for cases in tests.values():
        yield from cases[:: math.ceil(len(cases) / most)]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    slowness.running[:] = [item]


@pytest.fixture(scope="session")
def kaldi():
    """Runs a bash pipeline with Kaldi's programs, which stay on the PATH for specifiers too."""
    folder = Path(os.environ.get("KALDI_BIN", PROJECT / ".kaldi" / "bin"))
    if folder.is_dir():
        os.environ["PATH"] += os.pathsep + str(folder)
    need(shutil.which("nnet-get-egs"), "needs Kaldi's programs: run `make kaldi` or set KALDI_BIN")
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
