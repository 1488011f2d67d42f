"""The manual is true: its examples run, its configs load, its links and its tables hold.

A page's `bash` and `python` blocks run in order, in a directory with `demo/`, `config/` and the
demo's `results/`. Python blocks share their names; each bash block has a shell of its own.
Blocks marked `text` or `console` are not run.
"""

import importlib.util
import os
import pkgutil
import re
import runpy
import shutil
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from egsmith.cli.recipe import CONFIG
from egsmith.jit.cache import TRACE_VARIABLE
from egsmith.options import declarations
from egsmith.recipe.yaml_files import parse_yaml
from kernels import assert_compiled_ahead
from manual import FENCED, prose
from support import PROJECT, need, run

PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted((PROJECT / "docs").glob("*.md"))]
RUNNABLE = ("bash", "python")


class Block(NamedTuple):
    language: str
    line: int
    code: str


def blocks(page, *languages):
    text = page.read_text(encoding="utf-8")
    return [
        Block(match[2], text.count("\n", 0, match.start(3)) + 1, textwrap.dedent(match[3]))
        for match in FENCED.finditer(text)
        if not languages or match[2] in languages
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def each_page(*languages):
    pages = [page for page in PAGES if not languages or blocks(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@pytest.mark.slow
@each_page(*RUNNABLE)
def test_the_examples_run(page, request, tmp_path, tmp_path_factory, monkeypatch):
    examples = blocks(page, *RUNNABLE)
    if any(re.search(r"\btorch\b|_pytorch\.py|demo/model", block.code) for block in examples):
        need(importlib.util.find_spec("torch"), "needs PyTorch: run `make torch`")
    for folder in ("demo", "config"):
        shutil.copytree(PROJECT / folder, tmp_path / folder)
    shutil.copytree(request.getfixturevalue("demo_output"), tmp_path / "results")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    trace = tmp_path / "kernel-trace"
    trace.touch()
    monkeypatch.setenv(TRACE_VARIABLE, str(trace))
    names = {"__name__": "__main__"}
    for language, line, code in examples:
        # The blank lines make a fault name its line on the page.
        placed = "\n" * (line - 1) + code
        if language == "python":
            exec(compile(placed, page, "exec"), names)
        else:
            done = run(["bash", "-euo", "pipefail", "-c", placed, page.name], check=False)
            assert done.returncode == 0, f"{page.name}:{line}\n{done.stderr[-4000:]}"
    monkeypatch.undo()
    assert_compiled_ahead(trace, tmp_path_factory)


@each_page()
def test_every_block_says_how_it_is_checked(page):
    for block in blocks(page):
        known = (*RUNNABLE, "yaml", "text", "console", "json")
        assert block.language in known, f"{page.name}:{block.line}"


@each_page("yaml")
def test_the_configs_load(page):
    # `jobs` and `seed` could be a Snakemake profile's too.
    telling = {d.name for d in declarations(CONFIG)} - {"jobs", "seed"}
    for block in blocks(page, "yaml"):
        document = parse_yaml(block.code, f"{page.name}:{block.line}")
        if telling & document.keys():
            CONFIG.from_mapping(document)


@each_page()
def test_the_links_resolve(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    for link in re.findall(r"\]\(([^)\s]+)\)", text):
        if re.match(r"[a-z]+:", link):
            continue
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor and target.suffix == ".md":
            assert anchor in anchors(target), link


@pytest.mark.parametrize("name", ["configuration.md", "commands.md"])
def test_the_option_tables_are_current(name):
    refreshed = runpy.run_path(str(PROJECT / "docs/write_reference.py"))["refreshed"]
    is_current = (PROJECT / "docs" / name).read_text(encoding="utf-8") == refreshed(name)
    assert is_current, f"docs/{name} is stale: run `make docs`"


def test_the_functions_on_the_way_of_an_utterance_exist():
    walk = (PROJECT / "docs/architecture.md").read_text(encoding="utf-8").split("\n## ")[1]
    names = [
        name for name in re.findall(r"`(\w+(?:\.\w+)+)`", walk) if name[-3:] not in ("scp", ".gz")
    ]
    assert len(names) > 25
    for name in names:
        assert callable(pkgutil.resolve_name(f"egsmith.{name}")), name
