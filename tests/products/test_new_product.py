"""A product is its folder and a word in the list. The shared code knows none by name."""

import ast
import os
import re
import shutil

import numpy as np
import pytest

from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table
from egsmith.products import FOLDERS, records
from experiments import DEMO_CONFIG, copy_workflow, digests, run_recipe, write_config
from support import DEMO, PROJECT, egsmith_process, refusal

ONLY_DATA = {key: None for key in DEMO_CONFIG["inputs"] if key not in ("root", "data")}
FEATURES = "scp:data/train/feats.scp"


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """Those of a process that runs egsmith with the product `windows`."""
    library = copy_workflow(tmp_path_factory.mktemp("workflow"))
    products = library / "egsmith/products"
    shutil.copytree(PROJECT / "tests/helpers/windows", products / "windows")
    listed = (products / "__init__.py").read_text()
    (products / "__init__.py").write_text(listed.replace("FOLDERS = (", 'FOLDERS = ("windows", '))
    return {"env": os.environ | {"PYTHONPATH": str(library)}}


def test_a_product_without_a_model_that_drops_examples(settings, tmp_path):
    windows = {
        f"{key}-{start}": features[start : start + 10]
        for key, features in read_table(FEATURES, MATRIX, root=DEMO)
        for start in range(0, len(features) - 9, 10)
    }
    least = round(float(np.median([window[:, 0].mean() for window in windows.values()])), 1)
    section = {"least-energy": least, "samples-per-iter": 1500}
    config = write_config(tmp_path, ONLY_DATA, windows=section, jobs=2)
    assert "wegs: 200 utterances and 43180 frames give about 3 archives" in (
        egsmith_process("check", config, **settings).stdout.decode()
    )
    output = run_recipe(config, **settings)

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
    egsmith_process("verify", output, **settings)

    alone = run_recipe(write_config(tmp_path / "alone", ONLY_DATA, windows=section), **settings)
    assert digests(alone, ["wegs"]) == digests(output, ["wegs"])


def test_an_archive_whose_examples_were_all_dropped_is_refused(settings, tmp_path):
    config = write_config(tmp_path, ONLY_DATA, windows={"least-energy": 1e9})
    assert "wegs.1.ark: is empty, since each" in refusal("run", config, **settings)
    assert not (tmp_path / "out/wegs/info/num_archives").exists()


def test_shared_code_and_rules_name_no_product():
    # `frames` is also a column of the catalog, and `egs` is the usual stem of archives.
    names = {word for p in records() for word in (p.name, p.section)} | set(FOLDERS)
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
                    case ast.Constant(str(text)) | ast.Attribute(attr=text) | ast.Name(text):
                        found += (
                            [(path.name, text)] if re.fullmatch(f"({word})(/.*)?", text) else []
                        )
                    case ast.ImportFrom(str(module)) if re.match(
                        rf"egsmith\.(examples|products)\.({'|'.join(FOLDERS)})", module
                    ):
                        found.append((path.name, module))
    for name in ("common", "ingest", "product", "shuffled", "report"):
        code = re.sub("#.*", "", (PROJECT / f"rules/{name}.smk").read_text())
        found += [(name, text) for text in re.findall(rf"\b({word}|frames|egs)\b", code)]
    # Version 1 stored a plan's feature pipeline under this key.
    assert found == [("migration.py", "chain")]
