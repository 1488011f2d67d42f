"""Write the option tables of the manual from the options' declarations: `make docs`."""

import importlib
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import click

from egsmith.cli.main import COMMANDS
from egsmith.cli.recipe import CONFIG
from egsmith.options import Declaration, Options, Replacements, declarations
from egsmith.recipe.starter import as_yaml

DOCS = Path(__file__).resolve().parent
START = "<!-- `make docs` writes what follows from the code. -->"
END = "<!-- End of what `make docs` writes. -->"

_KINDS = {bool: "boolean", int: "integer", float: "number", str: "text", Replacements: "pairs"}
_DEFAULT_IN_HELP = re.compile(r"(.*?)(?:\s+\[default: (.*)\])?", re.DOTALL)


def config_reference(options: type[Options] = CONFIG, path: tuple[str, ...] = ()) -> Iterator[str]:
    """A heading and a table for a section, and then for each section inside it."""
    yield f"### `{'.'.join(path)}`" if path else "### Top level"
    declared = declarations(options)
    rows = [(f"`{d.name}`", _values(d), _default(d), d.help) for d in declared]
    yield _table(("Key", "Values", "Default", "Meaning"), rows)
    for declaration in declared:
        if declaration.is_section:
            yield from config_reference(declaration.kind, (*path, declaration.name))
        elif declaration.entry_kind:
            yield from config_reference(declaration.entry_kind, (*path, declaration.name, "NAME"))


def command_reference() -> Iterator[str]:
    """A heading, the usage, the description and the flags of each command."""
    for name, (module, _) in COMMANDS.items():
        home = importlib.import_module(module)
        command: click.Command = getattr(home, name.replace("-", "_"))
        usage = " ".join(command.collect_usage_pieces(click.Context(command)))
        yield f"### `{name}`"
        yield f"```text\negsmith {name} {usage}\n```"
        # Examples follow the `\b`. The manual has its own, which the tests run.
        yield inspect.cleandoc(command.help or "").partition("\b")[0].strip()
        flags = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
        if flags:
            yield _table(("Flag", "Default", "Meaning"), map(_flag_row, flags))


REFERENCES: dict[str, Callable[[], Iterable[str]]] = {
    "configuration.md": config_reference,
    "commands.md": command_reference,
}


def refreshed(page: str) -> str:
    """The text of a page, with its reference as the code has it now."""
    before, start, rest = (DOCS / page).read_text(encoding="utf-8").partition(START)
    _, end, after = rest.partition(END)
    if not (start and end):
        raise SystemExit(f"{page}: needs the lines {START} and {END}")
    return before + "\n\n".join([START, *REFERENCES[page](), END]) + after


def _values(declaration: Declaration) -> str:
    if declaration.is_section:
        return "section"
    if declaration.entry_kind:
        return "sections by name"
    if declaration.choices:
        return ", ".join(f"`{choice}`" for choice in declaration.choices)
    limits = {"≥": declaration.at_least, ">": declaration.above, "≤": declaration.at_most}
    bounds = ", ".join(f"{sign} {limit}" for sign, limit in limits.items() if limit is not None)
    return f"{_KINDS.get(declaration.kind, 'integers')} {bounds}".strip()


def _default(declaration: Declaration) -> str:
    if declaration.is_section or declaration.default in (None, ""):
        return ""
    return f"`{as_yaml(declaration.default)}`"


def _flag_row(flag: click.Option) -> tuple[str, str, str]:
    match = _DEFAULT_IN_HELP.fullmatch(flag.help or "")
    assert match is not None
    meaning, default = match[1], match[2] or ""
    if not flag.is_flag and isinstance(flag.default, str | float):
        default = str(flag.default)
    value = "" if flag.is_flag else f"={flag.metavar or flag.type.name.upper()}"
    shown = f"`{default}`" if default and " " not in default else default
    return f"`{', '.join(flag.opts)}{value}`", shown, meaning


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    return "\n".join(
        [f"| {lines[0]} |", "|---" * len(header) + "|", *(f"| {line} |" for line in lines[1:])]
    )


if __name__ == "__main__":
    for page in REFERENCES:
        (DOCS / page).write_text(refreshed(page), encoding="utf-8")
