"""A digest of the code that a job can run, so that an edit reruns only the jobs that it can affect.

A module counts without its comments, its docstrings and the help texts of `option`. With it count:

- the modules of egsmith, or of its own package, that it imports anywhere but under
  `if TYPE_CHECKING`. A package's `__init__.py` is one of them only if the package itself or a name
  in it is imported;
- every module in its folder and below, if it uses `import_module` or `lazy_loader`;
- the other files in its folder and in subfolders that are not packages, if it uses
  `importlib.resources`.
"""

import ast
import contextlib
import functools
import importlib.util
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from egsmith.digests import short_digest
from egsmith.user_cache import first_writable, user_caches

LIBRARY = Path(__file__).resolve().parents[1]

_RUNNER = "egsmith.recipe.jobs.__main__"
_IMPORTS_BY_NAME = {"import_module", "lazy_loader"}


@functools.cache
def code_fingerprint(*modules: str) -> str:
    """Of a job that calls these modules, as first seen here. With none, of the whole library."""
    return present_fingerprint(modules or _library().modules_under(LIBRARY))


def present_fingerprint(modules: Iterable[str]) -> str:
    """The same, as the files are now."""
    return _library().fingerprint([_RUNNER, *modules])


@functools.cache
def _library() -> "Package":
    return Package(LIBRARY)


class _Summary(msgspec.Struct, array_like=True):
    source: str
    """A digest of the file's bytes, and of the code here that summarised them."""
    meaning: str
    imports: list[tuple[str, str]]
    """A module and a name in it, which is empty for a plain `import`."""
    imports_by_name: bool
    reads_files: bool


class Package:
    """Parsing a library takes a second, so the summaries of its modules are kept in a file."""

    def __init__(self, folder: Path) -> None:
        self._name = folder.name
        self._folder = folder
        self._own_source = short_digest(Path(__file__).read_bytes())
        self._summaries = self._load()
        self._stamps: dict[str, tuple[int, int, int]] = {}
        self._is_saved = True
        self._file_of = functools.cache(self._find)
        self._imported_by = functools.cache(self._resolve_imports)

    def fingerprint(self, modules: Iterable[str]) -> str:
        return short_digest(sorted(self.closure(modules).items()))

    def closure(self, modules: Iterable[str]) -> dict[str, str]:
        """The digest of each module and data file that counts, by its name."""
        found: dict[str, str] = {}
        pending = set(modules)
        packages = frozenset([self._name, *(module.partition(".")[0] for module in pending)])
        while pending:
            module = pending.pop()
            if (file := self._file_of(module)) is None or not (summary := self._read(module, file)):
                found[module] = "missing"
                continue
            found[module] = summary.meaning
            imported = set(self._imported_by(module, summary.source, packages))
            if summary.imports_by_name and self._holds(module):
                imported.update(self.modules_under(Path(file).parent))
            if summary.reads_files and self._holds(module):
                for path in _data_files(Path(file).parent):
                    found[str(path.relative_to(self._folder))] = short_digest(path.read_bytes())
            pending |= imported - found.keys()
        if not self._is_saved:
            self._save()
        return found

    def modules_under(self, folder: Path) -> Iterator[str]:
        for path in sorted(folder.rglob("*.py")):
            parts = path.relative_to(self._folder.parent).with_suffix("").parts
            yield ".".join(parts).removesuffix(".__init__")

    def _resolve_imports(self, module: str, _source: str, packages: frozenset[str]) -> set[str]:
        """The modules of `packages` that it imports. `_source` keeps its edits apart in a cache."""
        return {
            f"{home}.{name}" if name and self._file_of(f"{home}.{name}") else home
            for home, name in self._summaries[module].imports
            if home.partition(".")[0] in packages
        }

    def _holds(self, module: str) -> bool:
        return module.partition(".")[0] == self._name

    def _find(self, module: str) -> str | None:
        if not self._holds(module):
            with contextlib.suppress(ImportError, ValueError):
                spec = importlib.util.find_spec(module)
                return spec.origin if spec else None
            return None
        stem = os.path.join(self._folder.parent, *module.split("."))
        return next(filter(os.path.isfile, (f"{stem}/__init__.py", f"{stem}.py")), None)

    def _read(self, module: str, file: str) -> _Summary | None:
        try:
            status = os.stat(file)
            stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if self._stamps.get(module) == stamp:
                return self._summaries[module]
            text = Path(file).read_bytes()
        except OSError:
            return None
        source = self._own_source + short_digest(text)
        if module not in self._summaries or self._summaries[module].source != source:
            package = module if file.endswith("/__init__.py") else module.rpartition(".")[0]
            self._summaries[module] = _summarise(text, source, package)
            self._is_saved = False
        self._stamps[module] = stamp
        return self._summaries[module]

    def _cache_folders(self) -> Iterator[Path]:
        yield self._folder / "__pycache__"
        for cache in user_caches():
            yield cache / "egsmith" / f"{self._name}-{short_digest(bytes(self._folder))}"

    def _load(self) -> dict[str, _Summary]:
        """From the file that `_save` writes, or else from one of a read-only install."""
        summaries: dict[str, _Summary] = {}
        for folder in self._cache_folders():
            with contextlib.suppress(OSError, msgspec.DecodeError):
                stored = (folder / "modules.json").read_bytes()
                summaries |= msgspec.json.decode(stored, type=dict[str, _Summary])
                if os.access(folder, os.W_OK):
                    break
        return summaries

    def _save(self) -> None:
        self._is_saved = True
        if folder := first_writable(self._cache_folders()):
            partial = folder / f"modules.{os.urandom(6).hex()}"
            with contextlib.suppress(OSError):
                try:
                    partial.write_bytes(msgspec.json.encode(self._summaries))
                    partial.replace(folder / "modules.json")
                finally:
                    partial.unlink(missing_ok=True)


def _summarise(text: bytes, source: str, package: str) -> _Summary:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        # The job that imports it will say where the fault is.
        return _Summary(source, short_digest(text), [], False, False)
    imports: set[tuple[str, str]] = set()
    used: set[str] = set()
    for node in _running_nodes(tree):
        if isinstance(node, ast.Import):
            imports.update((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            imports.update((home, alias.name) for alias in node.names)
        elif isinstance(node, ast.Name | ast.Attribute):
            used.add(node.id if isinstance(node, ast.Name) else node.attr)
    used.update(word for home, name in imports for word in (home, name, f"{home}.{name}"))
    return _Summary(
        source,
        meaning=short_digest(_meaning(tree)),
        imports=sorted(imports),
        imports_by_name=bool(used & _IMPORTS_BY_NAME),
        reads_files="importlib.resources" in used,
    )


def _running_nodes(tree: ast.AST) -> Iterator[ast.AST]:
    pending = [tree]
    while pending:
        match node := pending.pop():
            case ast.If(test=ast.Name("TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
                pending += node.orelse
            case _:
                yield node
                pending += ast.iter_child_nodes(node)


def _meaning(node: object) -> object:
    """Unlike `ast.dump`, this is the same in each release of Python, as a conda job needs."""
    match node:
        case list():
            return [_meaning(item) for item in node if not _is_bare_text(item)]
        case ast.Constant():
            return (node.value,)
        case ast.JoinedStr():
            return ["f", *(part for part in map(_meaning, node.values) if part != ("",))]
        case ast.Call(func=ast.Name("option")):
            keywords = [keyword for keyword in node.keywords if keyword.arg != "help"]
            return ["option", _meaning(node.args[:1] + node.args[2:]), _meaning(keywords)]
        case ast.AST():
            fields = ((name, _meaning(value)) for name, value in ast.iter_fields(node))
            return type(node).__name__, [field for field in fields if field[1] not in (None, [])]
    return node


def _is_bare_text(node: object) -> bool:
    match node:
        case ast.Expr(ast.Constant(str())):
            return True
    return False


def _data_files(folder: Path) -> Iterator[Path]:
    for entry in os.scandir(folder):
        if entry.name.startswith(".") or entry.name.endswith((".py", "__pycache__")):
            continue
        if entry.name == "kernels.json":
            continue  # It only says what to compile ahead, so no result depends on it.
        if entry.is_file():
            yield Path(entry)
        elif entry.is_dir() and not Path(entry, "__init__.py").exists():
            yield from _data_files(Path(entry))
