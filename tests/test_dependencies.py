"""What is imported is declared, and the declarations agree."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support import PROJECT

DECLARED = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
EXTRAS = DECLARED["optional-dependencies"]
HELPERS = {path.stem for path in PROJECT.glob("tests/helpers/*")}
OWN = {"egsmith", "benchmarks", "recipe", *HELPERS}
"""`recipe` is the demo's."""


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def imported_by(files):
    """The distributions that these files import anywhere, even inside a function."""
    modules = set()
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    outside = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - OWN
    installed = packages_distributions()
    return {canonicalize_name(installed.get(module, [module])[0]) for module in outside}


def test_the_library_declares_what_it_imports_and_no_more():
    files = set(PROJECT.glob("lib/**/*.py"))
    folders = {"torch": "torch", "finetune": "products/finetune"}
    for extra, folder in folders.items():
        optional = set(PROJECT.glob(f"lib/egsmith/{folder}/**/*.py"))
        assert imported_by(optional) <= names(DECLARED["dependencies"] + EXTRAS[extra])
        files -= optional
    assert imported_by(files) == names(DECLARED["dependencies"])


def test_the_tools_import_only_what_is_declared():
    folders = ("benchmarks", "demo", "docs", "tests")
    files = [file for folder in folders for file in PROJECT.glob(f"{folder}/**/*.py")]
    # What needs PyTorch cannot be in `dev`, or `make setup` would install that too.
    with_torch = (PROJECT / "envs/requirements-torch.txt").read_text().splitlines()
    assert imported_by(files) <= names(DECLARED["dependencies"] + with_torch + EXTRAS["dev"])


def locked():
    files = PROJECT.glob("envs/requirements*.txt")
    return {line.split()[0] for file in files for line in file.read_text().splitlines()}


def test_each_dependency_has_a_lower_bound_that_its_locked_version_meets():
    versions = [pin.split("==") for pin in locked()]
    for line in DECLARED["dependencies"] + EXTRAS["torch"] + EXTRAS["finetune"]:
        needed = Requirement(line)
        assert ">=" in {clause.operator for clause in needed.specifier}, line
        found = [version for name, version in versions if name == canonicalize_name(needed.name)]
        assert found, line
        assert all(version in needed.specifier for version in found), line


def conda_pins(name):
    return set(yaml.safe_load((PROJECT / "envs" / name).read_text())["dependencies"][-1]["pip"])


def test_the_conda_environments_have_what_jobs_need_in_the_locked_versions():
    pins, for_finetuning = conda_pins("egsmith.yaml"), conda_pins("torch.yaml")
    assert names(for_finetuning) == names(pins) | names(EXTRAS["finetune"])
    assert for_finetuning <= locked()
    # Only `egsmith inspect` draws with Matplotlib.
    not_in_jobs = {name for name in names(locked()) if name.startswith(("snakemake", "matplotlib"))}
    of_lazy_loader = {"packaging"}
    assert names(pins) == names(DECLARED["dependencies"]) - not_in_jobs | of_lazy_loader
    assert pins <= locked()
