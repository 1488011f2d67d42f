"""A job's fingerprint changes with any code that it can run, and with nothing else."""

import ast
import itertools
import os

import pytest

from egsmith.recipe import code_fingerprint
from egsmith.recipe.code_fingerprint import LIBRARY, Package

STEP = '''"""A step."""
from typing import TYPE_CHECKING
import toy.plain.deep
from toy.named import NAME
from toy.quiet import module
from . import sibling
if TYPE_CHECKING:
    from toy.typed import Kind

class Settings:
    size: int = option(3, "Help.", at_least=1)
    """What it means."""
    rate: float = option(0.5, help="Other help.")

def run():
    """Runs."""
    from toy.late import work
    if work():  # Why.
        print("text")
    return 1
'''
FILES = {
    "__init__.py": "",
    "steps/__init__.py": "",
    "steps/one.py": STEP,
    "steps/other.py": "",
    "steps/sibling.py": "from toy.steps.one import run\nfrom toy.pages.page import render",
    "steps/notes.txt": "",
    "plain/__init__.py": "",
    "plain/deep.py": "",
    "named/inner.py~": "",
    "named/__init__.py": "from toy.named.inner import NAME",
    "named/inner.py": "HERE = __file__",
    "quiet/__init__.py": "",
    "quiet/module.py": "",
    "typed.py": "",
    "late.py": "from toy import listed",
    "listed/__init__.py": "import importlib\nimportlib.import_module(NAME)",
    "listed/a/b.py": "",
    "pages/__init__.py": "",
    "pages/page.py": "from importlib import resources",
    "pages/style.css": "",
    "pages/templates/page.html": "",
    "pages/.page.swp": "",
    "pages/more/__init__.py": "",
    "pages/more/table.tsv": "",
}
COUNTED = """steps/one.py steps/sibling.py plain/deep.py named/__init__.py named/inner.py
    quiet/module.py late.py listed/__init__.py listed/a/b.py pages/page.py pages/style.css
    pages/templates/page.html"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name, text in FILES.items():
        (tmp_path / "toy" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "toy" / name).write_text(text)
    return tmp_path / "toy"


def fingerprint(folder, module="toy.steps.one"):
    return Package(folder).fingerprint([module])


def changes(folder, name, text, module="toy.steps.one"):
    before = fingerprint(folder, module)
    (folder / name).write_text(text)
    return fingerprint(folder, module) != before


def test_the_files_that_count(toy):
    counted = {name for name, text in FILES.items() if changes(toy, name, f"{text}\nMORE = 1")}
    assert counted == set(COUNTED.split())


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("A step.", "Another.", False),
        ('    """Runs."""\n', "", False),
        ("What it means.", "", False),
        ("# Why.", "", False),
        ('3, "Help.",', '\n3,\n"Longer " "help.",\n', False),
        ("Other help.", "", False),
        ("option(3", "option(4", True),
        ("option(3", "option(3.0", True),
        ("at_least=1", "at_least=0", True),
        ('"text"', '"test"', True),
        ("    return 1", "        return 1", True),
        ("return 1", "return True", True),
        ("size: int", "size: float", True),
        ("def run():", "def run(:", True),
    ],
)
def test_the_edits_that_count(toy, old, new, matters):
    assert old in STEP
    assert changes(toy, "steps/one.py", STEP.replace(old, new)) == matters


def test_empty_values_differ(toy):
    for value in ("None", "0", "''", "b''", "[]", "()", "False", "f''"):
        assert changes(toy, "plain/deep.py", f"VALUE = {value}")


def test_a_module_that_comes_or_goes_counts(toy):
    before = fingerprint(toy)
    (toy / "plain/deep.py").unlink()
    assert fingerprint(toy) != before
    assert changes(toy, "listed/new.py", "")


def test_a_module_outside_counts_with_its_own_package_and_the_library(toy, monkeypatch):
    monkeypatch.syspath_prepend(toy.parent)
    (toy.parent / "mine").mkdir()
    for name, text in {"__init__": "", "step": "import other, mine.part, toy.typed"}.items():
        (toy.parent / f"mine/{name}.py").write_text(text)
    assert not changes(toy, "../other.py", "MORE = 1", "mine.step")
    assert changes(toy, "../mine/part.py", "MORE = 1", "mine.step")
    assert changes(toy, "typed.py", "MORE = 1", "mine.step")
    assert changes(toy, "../mine/step.py", "import toy.typed", "mine.step")


def test_a_move_changes_nothing(toy):
    before = fingerprint(toy)
    (toy.parent / "moved").mkdir()
    assert fingerprint(toy.rename(toy.parent / "moved/toy")) == before


@pytest.mark.parametrize("is_read_only", [False, True])
def test_only_a_changed_file_is_parsed_again_whatever_its_times(toy, monkeypatch, is_read_only):
    if is_read_only:
        (toy / "__pycache__").touch()
    (toy / "plain/deep.py").write_text("A = 1")
    before = fingerprint(toy)
    status = (toy / "plain/deep.py").stat()
    (toy / "plain/deep.py").write_text("A = 2")
    os.utime(toy / "plain/deep.py", ns=(status.st_atime_ns, status.st_mtime_ns))
    parsed, parse = [], ast.parse
    with monkeypatch.context() as patch:
        patch.setattr(ast, "parse", lambda text: parsed.append(text) or parse(text))
        after = fingerprint(toy)
    assert after != before
    assert parsed == [b"A = 2"]


def test_a_damaged_cache_is_a_miss(toy):
    before = fingerprint(toy)
    (toy / "__pycache__/modules.json").write_text('{"toy.steps.one": [')
    assert fingerprint(toy) == before


def test_every_data_file_of_the_library_counts_with_some_module():
    library = Package(LIBRARY)
    counted = library.closure(library.modules_under(LIBRARY))
    folders = (path.parent for path in LIBRARY.rglob("*/__init__.py"))
    files = itertools.chain.from_iterable(map(code_fingerprint._data_files, folders))
    names = {str(path.relative_to(LIBRARY)) for path in files}
    assert names
    assert names <= counted.keys()


def test_the_runner_counts_for_every_job_and_pytorch_for_none():
    counted = Package(LIBRARY).closure([code_fingerprint._RUNNER])
    assert "egsmith.recipe.provenance.recording" in counted
    assert not [name for name in counted if name.startswith(("egsmith.torch", "egsmith.cli"))]
