"""A product is its own package, outside the library. The shared code knows none by name."""

import ast
import importlib.util
import os
import re
import sys

import numpy as np
import pytest

from dense_targets import FRAMES
from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table
from egsmith.products import FOLDERS, known_products
from egsmith.recipe.code_fingerprint import LIBRARY
from experiments import DEMO_CONFIG, digests, run_recipe, write_config
from support import DEMO, PROJECT, egsmith_process, need, refusal, run

ONLY_DATA = {key: None for key in DEMO_CONFIG["inputs"] if key not in ("root", "data")}
FEATURES = "scp:data/train/feats.scp"


GAINS = {key: 1 + number % 3 for number, key in enumerate(FRAMES)}
SETTINGS = {
    "env": os.environ
    | {
        "EGSMITH_PRODUCTS": "windows",
        "PYTHONPATH": os.pathsep.join([str(PROJECT / "tests/helpers"), str(LIBRARY.parent)]),
    }
}
READING = """
import sys, egsmith
from egsmith.torch import ShardChunks

assert egsmith.RunFeatures(sys.argv[1]).chunk_sizes == (10,)
for batch in ShardChunks(sys.argv[1], "windows"):
    print(*(batch.features["output"].sum((1, 2)) / batch.features["input"].sum((1, 2))).tolist())
"""


def windows_config(folder, gains=GAINS, **keys):
    folder.mkdir(exist_ok=True)
    (folder / "gains.txt").write_text("".join(f"{key} {gain}\n" for key, gain in gains.items()))
    return write_config(folder, ONLY_DATA | {"gains": folder / "gains.txt"}, **keys)


@pytest.mark.slow
def test_a_product_with_its_own_input_and_dataset_that_drops_examples(tmp_path):
    windows = {
        f"{key}-{start}": GAINS[key] * features[start : start + 10]
        for key, features in read_table(FEATURES, MATRIX, root=DEMO)
        for start in range(0, len(features) - 9, 10)
    }
    least = round(float(np.median([window[:, 0].mean() for window in windows.values()])), 1)
    section = {"least-energy": least, "samples-per-iter": 1500}
    config = windows_config(tmp_path, windows=section, jobs=2)
    assert "wegs: 200 utterances and 43180 frames give about 3 archives" in (
        egsmith_process("check", config, **SETTINGS).stdout.decode()
    )
    output = run_recipe(config, **SETTINGS)

    held_out = set((output / "wegs/valid_uttlist").read_text().split())
    loud = {key for key, window in windows.items() if window[:, 0].mean() >= least}
    training = {key for key in loud if key.rpartition("-")[0] not in held_out}
    archives = [output / f"wegs/wegs.{number}.ark" for number in (1, 2, 3)]
    written = [record for path in archives for record in read_table(f"ark:{path}", MATRIX)]
    assert sorted(key for key, _ in written) == sorted(training)
    assert 1000 < len(training) < 0.6 * len(windows)
    assert all(np.array_equal(window, windows[key]) for key, window in written)
    validation = dict(read_table(f"ark:{output}/wegs/valid_diagnostic.wegs", MATRIX))
    assert set() < validation.keys() <= loud - training

    info = {path.name: int(path.read_text()) for path in output.glob("wegs/info/*")}
    counted = {"num_archives": 3, "egs_per_archive": len(training) // 3}
    assert info == counted | {"width": 10, "num_frames": 43180, "ivector_dim": 0}
    assert not (output / "wegs/tree").exists()
    assert f"wegs: {len(training):,} examples" in (output / "work/summary.txt").read_text()
    assert "Windows of features" in (output / "report.html").read_text()
    egsmith_process("verify", output, **SETTINGS)

    alone = run_recipe(windows_config(tmp_path / "alone", windows=section), **SETTINGS)
    assert digests(alone, ["wegs"]) == digests(output, ["wegs"])

    need(importlib.util.find_spec("torch"), "needs PyTorch: run `make torch`")
    ratios = run([sys.executable, "-c", READING, output], **SETTINGS).stdout.split()
    assert {round(float(ratio), 2) for ratio in ratios} == {1, 2, 3}
    assert len(ratios) >= len(windows) - sum(FRAMES[key] for key in held_out) // 10


@pytest.mark.slow
def test_its_own_table_is_checked_like_any_other(tmp_path):
    gains = {key: gain for key, gain in GAINS.items() if key != "ada-002"} | {"ada-001": 0}
    config = windows_config(tmp_path, gains, windows={})
    said = egsmith_process("check", config, check=False, **SETTINGS).stdout.decode()
    assert re.search(r"problem: \S+gains.txt: \w+ ada-001: has the gain 0", said)
    config = windows_config(tmp_path, gains | {"ada-001": 1}, windows={})
    assert "wegs: skips 1 (no gain)" in egsmith_process("check", config, **SETTINGS).stdout.decode()


@pytest.mark.slow
def test_an_archive_whose_examples_were_all_dropped_is_refused(tmp_path):
    config = windows_config(tmp_path, windows={"least-energy": 1e9})
    assert "wegs.1.ark: is empty, since each" in refusal("run", config, **SETTINGS)
    assert not (tmp_path / "out/wegs/info/num_archives").exists()


def test_shared_code_and_rules_name_no_product():
    # `frames` is also a column of the catalog, and `egs` is the usual stem of archives.
    names = {word for p in known_products() for word in (p.name, p.section)} | set(FOLDERS)
    word = "|".join(names - {"frames", "egs"})
    found = []
    for package in (
        "experiment",
        "features",
        "shards",
        "recipe",
        "steps",
        "report",
        "inspection",
        "cli",
    ):
        for path in (PROJECT / "lib/egsmith" / package).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                match node:
                    case ast.Attribute(value=ast.Name("itertools")):
                        pass
                    case ast.Attribute(attr="prepare" | "prepared"):
                        pass  # Methods of the feature pipeline and of the archives' places.
                    case ast.Constant(str(text)) | ast.Attribute(attr=text) | ast.Name(text):
                        found += (
                            [(path.name, text)] if re.fullmatch(f"({word})(/.*)?", text) else []
                        )
                    case ast.ImportFrom(str(module)) if re.match(
                        rf"egsmith\.(examples|products)\.({'|'.join(FOLDERS)})", module
                    ):
                        found.append((path.name, module))
    for name in ("common", "ingest", "product", "shuffled", "report"):
        code = re.sub(r"#.*|hooks\.prepare", "", (PROJECT / f"rules/{name}.smk").read_text())
        found += [(name, text) for text in re.findall(rf"\b({word}|frames|egs)\b", code)]
    # Version 1 stored a plan's feature pipeline under this key.
    assert found == [("migration.py", "chain")]
