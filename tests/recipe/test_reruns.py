"""What runs again, and that the bytes never depend on how they were made."""

import json
import os
import resource
import signal
import subprocess
import sys
import time

import pytest

from egsmith.io.compression import compress
from egsmith.io.matrices import INT_VECTOR
from egsmith.lattice.codec import COMPACT_LATTICE
from experiments import (
    DEMO_CONFIG,
    EXAMPLE_SECTIONS,
    SECTIONS,
    at,
    copy_demo,
    copy_workflow,
    digests,
    edit_archives,
    edit_features,
    edit_lines,
    planned_rules,
    run_recipe,
    write_config,
)
from support import PLAIN_CPU, SNAKEMAKE, egsmith, refusal, run

pytestmark = pytest.mark.slow

AFTER_SHUFFLE = {"combine", "rehash", "verify", "finish_degs", "report"}
NNET3_RULES = {
    *("chunk", "settings_nnet3_egs"),
    *(f"{stage}_nnet3_egs" for stage in ("plan", "select", "gather", "diagnostics", "finish")),
}
NEW_STATEMENT = ("\nimport ", "\nCHANGED = 1\nimport ")
CHAIN = DEMO_CONFIG["chain"]
SMALL = {"discriminative": SECTIONS["discriminative"]}


def test_an_untidy_copy_with_other_jobs_gives_the_same_bytes(demo_output, tmp_path):
    root = copy_demo(tmp_path / "plain")
    edit_archives(root.glob("exp/nnet2_ali/ali.*"), INT_VECTOR, lambda records: records[::-1])
    edit_archives(root.glob("exp/denlats/lat.*"), COMPACT_LATTICE, lambda records: records[::-1])
    for name in ("feats.scp", "utt2spk", "cmvn.scp"):
        edit_lines(root / "data/train" / name, lambda lines: lines[1::2] + lines[::2])
    texts = ["data/train/*", "exp/*/num_jobs", "exp/*/*_opts", "data/lang/phones/*.csl"]
    for path in (path for pattern in texts for path in root.glob(pattern)):
        untidy = path.read_bytes().replace(b" ", b"\t").replace(b"\n", b" \r\n\r\n")
        path.write_bytes(b"\xef\xbb\xbf" + untidy.rstrip())
    hostile = "a 'b' \"c\" $(touch pwned) `touch pwned` $HOME {job}; é"
    (root / "exp/denlats").rename(root / "exp" / hostile)
    inputs = {"root": root.rename(tmp_path / f"in {hostile}"), "lattices": f"exp/{hostile}"}
    config = write_config(tmp_path / hostile, inputs, jobs=3, **SECTIONS)
    products = ("degs", "egs", "nnet3_egs", "cegs", "precondition")
    assert digests(run_recipe(config, cwd=tmp_path), products) == digests(demo_output, products)
    assert not list(tmp_path.rglob("pwned"))
    assert planned_rules(config) == set()


def test_a_cpu_without_vector_extensions_gives_the_same_bytes(demo_output, tmp_path):
    oldest = PLAIN_CPU | {"NPY_ENABLE_CPU_FEATURES": "X86_V2", "OPENBLAS_CORETYPE": "Nehalem"}
    if os.uname().machine != "x86_64":
        pytest.skip("the promise is for x86-64")
    config = write_config(tmp_path, chain=CHAIN, **EXAMPLE_SECTIONS)
    output = run_recipe(config, env=os.environ | oldest)
    products = ("degs", "egs", "nnet3_egs", "cegs")
    assert digests(output, products) == digests(demo_output, products)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = copy_demo(tmp_path_factory.mktemp("reruns"))
    run_recipe(write_config(folder, {"root": folder}, **EXAMPLE_SECTIONS))
    return folder


class TestOneDirectory:
    """Dry runs against a finished run of a private copy of the demo."""

    def plan(self, folder, settings=(), **changes):
        keys = EXAMPLE_SECTIONS | changes
        for name in changes.keys() & EXAMPLE_SECTIONS.keys():
            keys[name] = EXAMPLE_SECTIONS[name] | changes[name]
        return planned_rules(write_config(folder, {"root": folder}, **keys), **dict(settings))

    def test_a_second_run_does_nothing(self, folder):
        assert self.plan(folder) == set()
        config = folder / "config.yaml"
        done = run([*SNAKEMAKE, "--configfile", config, "--cores", 1], cwd=folder)
        assert "Nothing to be done" in done.stderr

    @pytest.mark.parametrize(
        ("changes", "rules"),
        [
            ({"discriminative": {"max-length": 99}}, {"split", "shuffle", *AFTER_SHUFFLE}),
            ({"discriminative": {"samples-per-iter": 9}}, {"shuffle", *AFTER_SHUFFLE}),
            ({"discriminative": {"combine": False}}, AFTER_SHUFFLE),
            ({"frames": {"num-epochs": 2}}, {"randomize", "gather_egs", "finish_egs", "report"}),
            (
                {"nnet3": {"num-frames-diagnostic": 9}},
                {"diagnostics_nnet3_egs", "finish_nnet3_egs", "report"},
            ),
            ({"precondition": {}}, {"plan_precondition", "accumulate", "update", "report"}),
        ],
    )
    def test_an_option_reruns_its_step_and_those_after(self, folder, changes, rules):
        assert self.plan(folder, **changes) == rules

    def test_a_new_seed_does_not_ingest_or_split(self, folder):
        rules = self.plan(folder, seed=1)
        assert {"shuffle", "randomize", "chunk"} <= rules
        assert not {"ingest_features", "ingest_labels", "ingest_lattices", "split"} & rules

    @pytest.mark.parametrize(
        ("pattern", "rerun", "kept"),
        [
            ("mfcc/raw*", "ingest_features", "ingest_lattices"),
            ("exp/denlats/lat.2.gz", "ingest_lattices", "randomize"),
            ("exp/nnet2/final.mdl", "split", "ingest_features"),
        ],
    )
    def test_changed_data_are_noticed_even_if_older(self, folder, pattern, rerun, kept):
        path = max(folder.glob(pattern))
        before = path.stat()
        os.utime(path, (0, 0))
        rules = self.plan(folder)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert rerun in rules
        assert kept not in rules

    def plan_after_edits(self, folder, scratch, edits):
        """In a copy of egsmith, where each file has its text `old` replaced by `new`."""
        library = copy_workflow(scratch)
        for name, (old, new) in edits.items():
            text = (library / "egsmith" / name).read_text()
            assert old in text
            (library / "egsmith" / name).write_text(text.replace(old, new, 1))
        return self.plan(folder, {"env": os.environ | {"PYTHONPATH": str(library)}})

    def test_a_move_of_the_code_and_edits_of_help_and_torch_rerun_nothing(self, folder, tmp_path):
        edits = {
            "experiment/inputs.py": ('".", "', '".", "Reworded. '),
            "experiment/reading.py": ('"""', '# A comment.\n"""Reworded. '),
            "cli/main.py": ("Run the recipe that", "Start the recipe that"),
            "products/nnet3/__init__.py": ('-egs": "', '-egs": "Reworded. '),
            "torch/archives.py": NEW_STATEMENT,
        }
        assert self.plan_after_edits(folder, tmp_path, edits) == set()

    @pytest.mark.parametrize(
        ("name", "rules"),
        [
            ("products/discriminative/combine.py", {"shuffle", *AFTER_SHUFFLE}),
            ("examples/nnet3/building.py", {*NNET3_RULES, "report"} - {"plan_nnet3_egs"}),
        ],
    )
    def test_a_products_code_reruns_only_its_steps(self, folder, tmp_path, name, rules):
        assert self.plan_after_edits(folder, tmp_path, {name: NEW_STATEMENT}) == rules

    def test_a_products_template_reruns_only_the_report(self, folder, tmp_path):
        edits = {"products/discriminative/report.html": ("<", " <")}
        assert self.plan_after_edits(folder, tmp_path, edits) == {"report"}

    def test_the_code_that_reads_tables_reruns_ingestion(self, folder, tmp_path):
        rules = self.plan_after_edits(folder, tmp_path, {"io/reader.py": NEW_STATEMENT})
        assert {"ingest_features", "ingest_labels", "ingest_lattices", "split"} <= rules

    def test_deleted_outputs_come_back(self, folder, demo_output):
        (folder / "out/degs/degs.2.ark").unlink()
        (folder / "out/egs/info/left_context").unlink()
        assert self.plan(folder) == {*AFTER_SHUFFLE, "finish_egs"}
        (folder / "out/work/degs/pieces.1.data").unlink()
        (folder / "out/nnet3_egs/egs.1.ark").unlink()
        products = ("degs", "egs", "nnet3_egs")
        output = run_recipe(folder / "config.yaml")
        assert digests(output, products) == digests(demo_output, products)
        assert not list(folder.glob("out/work/*/spill.*"))

    def test_new_values_are_noticed_after_a_run_that_stopped_short(self, folder):
        """The catalog keeps its bytes, so only its time says that the features have changed."""
        edit_features(folder, at(0, lambda matrix: compress(matrix.decompress() + 1)))
        egsmith("run", folder / "config.yaml", "shards")
        assert {"randomize", "diagnostics_egs", "split", "chunk"} <= self.plan(folder)


def test_many_archives_with_few_descriptors_and_then_fewer(tmp_path):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    many = {"discriminative": {"samples-per-iter": 216}, "frames": {"samples-per-iter": 190}}
    output = run_recipe(write_config(tmp_path, jobs=2, **many), preexec_fn=few_descriptors)
    for product in ("degs", "egs"):
        archives = list(output.glob(f"{product}/{product}.*.ark"))
        assert len(archives) == int((output / product / "info/num_archives").read_text()) >= 200
        assert all(path.stat().st_size for path in archives)

    (output / "degs/notes.txt").write_text("the user's")
    run_recipe(write_config(tmp_path, discriminative={"num-archives-priors": 1}, frames={}))
    names = {path.name for path in output.glob("*/*.ark")}
    assert names == {"degs.1.ark", "priors_egs.1.ark", "egs.1.ark"}
    assert not list(output.glob("work/*/*.2.*"))
    assert (output / "degs/notes.txt").exists()
    egsmith("verify", output, "--inputs")


def test_a_kill_and_then_a_full_disk_lose_nothing(demo_output, tmp_path):
    config, output = write_config(tmp_path, **SMALL), tmp_path / "out"
    expected = digests(demo_output, ["degs"])

    def assert_unfinished():
        assert not (output / "degs/info/num_archives").exists()
        assert not (output / "manifest.json").exists()
        visible = {k: v for k, v in digests(output, ["degs", "work"]).items() if k in expected}
        assert visible.items() <= expected.items()

    command = [sys.executable, "-m", "egsmith", "run", str(config), "--cores", "1"]
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL) as process:
        while not list(output.glob("degs/.*.partial")):
            assert process.poll() is None
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGSTOP)
        assert "another run is writing there" in refusal("run", config)
        os.killpg(process.pid, signal.SIGKILL)
    assert_unfinished()

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    assert "cannot be written: File too large" in refusal("run", config, preexec_fn=small_disk)
    assert_unfinished()

    assert digests(run_recipe(config), ["degs"]) == expected
    manifest = json.loads((output / "manifest.json").read_text())
    assert {file["path"]: file["sha256"] for file in manifest["outputs"]} == expected
