"""`egsmith init`, `check` and `verify`, and what a failing run prints."""

import dataclasses
import json
import re
import shutil

import pytest

from egsmith.cli.recipe import CONFIG
from egsmith.recipe.yaml_files import parse_yaml
from experiments import SECTIONS, copy_demo, load_config, write_config
from support import DEMO, PROJECT, egsmith, refusal

DIRECTORIES = "exp/tri_ali exp/nnet2/final.mdl exp/denlats data/lang exp/nnet2_ali/ data/train"


def test_init_recognises_directories(tmp_path):
    path = tmp_path / "c.yaml"
    egsmith("init", *DIRECTORIES.split(), "-o", path, cwd=DEMO)
    expected = load_config([PROJECT / "config/demo.yaml"], {"inputs": {"root": str(DEMO)}})
    config = load_config([path])
    assert config.inputs == dataclasses.replace(
        expected.inputs, numerator_lattices=None, chain_tree=None
    )
    assert [product.name for product in config.products] == ["degs"]
    assert "exists already" in refusal("init", *DIRECTORIES.split(), "-o", path, cwd=DEMO)

    path.write_text(re.sub(r"#(?=[a-z])", "", path.read_text()))
    assert load_config([path]) == config


@pytest.mark.parametrize(
    ("paths", "section", "shown", "hidden"),
    [
        (DIRECTORIES, "discriminative", "max-length", "frames-per-eg"),
        ("data/train exp/nnet2_ali", "frames", "left-context", "frequency-power"),
        ("data/train exp/tri_lats exp/chain_tree", "chain", "frames-per-eg", "num-lengths"),
        ("exp/chain_tree --corpus=a=data/train,exp/tri_lats", "chain", "constrained", "acwt"),
        ("data/train data/lang --chain-tree=exp/chain_tree", "chain", "num-lengths", "constrained"),
        ("recordings/train model", "finetune", "test-sets", "frames-per-eg"),
    ],
)
def test_init_writes_only_the_main_keys_of_a_section_that_is_on(paths, section, shown, hidden):
    text = egsmith("init", *paths.split(), "-o", "-", cwd=DEMO).stdout.decode()
    assert re.findall(r"^#?([a-z\d]+):$", text, re.MULTILINE) == ["inputs", section]
    assert (f"#{shown}:" in text, f"{hidden}:" in text) == (True, False)
    assert len(text.splitlines()) <= 30
    assert "`egsmith init --reference`" in text


def test_main_keys_are_keys():
    for product in CONFIG.known_products:
        options = product.options()
        assert set(product.starter().main_keys(options)) <= options.to_mapping().keys()


def test_the_reference_has_every_key_at_its_default(tmp_path):
    text = egsmith("init", "--reference", cwd=tmp_path).stdout.decode()
    assert not list(tmp_path.iterdir())
    keys = parse_yaml(re.sub(r"#(?=[a-z])", "", text), "reference")
    sections = {product.section: product.options() for product in CONFIG.known_products}
    assert CONFIG.from_mapping(keys) == CONFIG(**sections)
    assert keys.keys() == CONFIG().to_mapping().keys()
    for name, options in (sections | {"inputs": CONFIG().inputs}).items():
        assert keys[name].keys() == options.to_mapping().keys()


def test_init_says_what_it_cannot_place():
    assert "mfcc: its purpose is unclear" in refusal("init", "mfcc", "-o", "-", cwd=DEMO)


def test_check_estimates_the_run(demo_output, tmp_path):
    text = egsmith("check", write_config(tmp_path, **SECTIONS), "--seconds=inf").stdout.decode()
    assert text.endswith("no problems found\n")
    assert not (tmp_path / "out").exists()
    for product in ("degs", "egs", "nnet3_egs"):
        estimate = re.search(rf"^{product}: .* (\d+) archives and (\S+) MB", text, re.MULTILINE)
        size = sum(path.stat().st_size for path in (demo_output / product).iterdir())
        assert f"{estimate[1]}\n" == (demo_output / product / "info/num_archives").read_text()
        assert float(estimate[2]) == pytest.approx(size / 1e6, rel=0.2)


def test_check_says_when_it_has_not_read_everything(tmp_path):
    text = egsmith("check", write_config(tmp_path, **SECTIONS), "--seconds=0").stdout.decode()
    assert "lattices: only the first 1 entries were read" in text


def test_the_manifest(demo_output):
    manifest = json.loads((demo_output / "manifest.json").read_text())
    assert manifest["format-version"] == 2
    assert manifest["config"]["discriminative"]["max-length"] == 1024
    assert {"egsmith", "python", "numpy", "numba", "snakemake"} <= manifest["versions"].keys()
    inputs = {file["path"] for file in manifest["inputs"]}
    behind_scripts = {str(path.relative_to(DEMO)) for path in DEMO.glob("mfcc/*.ark")}
    assert {"exp/denlats/lat.3.gz", "exp/nnet2/final.mdl", *behind_scripts} <= inputs


def test_verify_names_each_difference(demo_output, tmp_path):
    output = shutil.copytree(demo_output, tmp_path / "moved", ignore=lambda *_: ["work"])
    assert b"match the manifest" in egsmith("verify", output, "--inputs").stdout
    data = bytearray((output / "degs/degs.1.ark").read_bytes())
    data[500] ^= 1
    (output / "degs/degs.1.ark").write_bytes(data)
    (output / "egs/egs.1.ark").rename(output / "egs/egs.9.ark")
    done = egsmith("verify", output, check=False)
    assert done.returncode == 1
    assert done.stdout.decode().replace(f"{output}/", "").splitlines() == [
        "degs/degs.1.ark: has another checksum",
        "egs/egs.1.ark: is missing",
        "egs/egs.9.ark: is not from this run",
    ]
    assert "no finished run" in refusal("verify", tmp_path)


@pytest.mark.slow
def test_a_fault_is_one_line_and_leaves_no_product(tmp_path):
    lattices = copy_demo(tmp_path) / "exp/denlats/lat.2.gz"
    lattices.write_bytes(lattices.read_bytes()[:-3000])
    line = refusal("run", write_config(tmp_path, {"root": tmp_path}, discriminative={}))
    assert re.search(r"exp/denlats/lat\.2\.gz: .*utterance \S+: truncated or corrupt gzip", line)
    assert not (tmp_path / "out/degs").exists()
    assert not list(tmp_path.glob("out/work/shards/*lattices*"))


@pytest.mark.slow
def test_a_missing_directory_is_refused_before_anything_starts(tmp_path):
    config = write_config(tmp_path, {"lattices": "exp/nothing"}, discriminative={})
    assert "inputs: lattices: exp/nothing is not a directory" in refusal("run", config)
    assert not (tmp_path / "out").exists()


def test_a_mistyped_command_gets_a_suggestion():
    assert "Did you mean 'nnet3-get-egs'?" in egsmith("nnet3-getegs", check=False).stderr
