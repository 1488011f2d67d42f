"""Replacing prefixes of the paths in script files, for files that have moved."""

import os
import re
from collections.abc import Iterator, Mapping

from egsmith.errors import DataError, OptionError
from egsmith.io.specifiers import split_offset, split_range

Components = tuple[str, ...]
"""Those of an absolute path start with `/`."""

_SEPARATOR = r"/(?:\.?/)*"
# What may stand around a path in a command, as in `--config=PATH` and `'ark:PATH:12[0:9]'`.
_BEFORE = r"""(?<![^\s'"=:,<(|;&`])"""
_AFTER = r"""\s'":,)|;&<>`\["""
_ABSOLUTE_PATH = re.compile(rf"{_BEFORE}/[^{_AFTER}]+")
_PLAIN_WORD = re.compile(r"[\w./+@%-]+")
_CHANGES_DIRECTORY = re.compile(r"(?<![\w./-])(cd|pushd)\s")


class Relocation:
    """A prefix matches whole components of a path. The longest that matches is replaced, once."""

    def __init__(self, prefixes: Mapping[str, str] | None = None) -> None:
        self._new: dict[Components, str] = {}
        for old, new in (prefixes or {}).items():
            if components(old) in self._new:
                raise OptionError(f"relocate: {old} is given twice")
            self._new[components(old)] = os.fspath(new)
        self._longest_first = sorted(self._new, key=len, reverse=True)
        # In a command, only an absolute path can be told from any other word.
        self._absolute = [old for old in self._longest_first if old[0] == "/"]
        choices = "|".join(f"({_pattern(old)})" for old in self._absolute)
        self._in_command = re.compile(f"{_BEFORE}(?:{choices})")

    def location(self, location: str) -> str:
        """An entry of a script file, without its range: a file, `file:offset` or `command |`."""
        if not self._new or location == "-":
            return location
        if location.rstrip().endswith("|"):
            return self.command(location)
        path, _ = split_offset(location)
        return self.path(path) + location[len(path) :]

    def path(self, path: str) -> str:
        if not self._new:
            return path
        parts = components(path)
        for old in self._longest_first:
            if parts[: len(old)] == old:
                return joined((*components(self._new[old]), *parts[len(old) :]))
        return path

    def command(self, command: str) -> str:
        return self._in_command.sub(self._replacement, command) if self._absolute else command

    def _replacement(self, match: re.Match[str]) -> str:
        assert match.lastindex is not None
        old = self._absolute[match.lastindex - 1]
        # With its leading `./`, the path of a program is not looked for on the PATH.
        new = os.path.join(*components(self._new[old]))
        # Kaldi's programs hand their arguments to further shells, so no quoting is always right.
        if not _PLAIN_WORD.fullmatch(new):
            raise DataError(
                f"relocate: {new!r} cannot go into a command, where a shell would not take it as "
                "one word; give a link to it that has a plain name"
            )
        if not os.path.isabs(new) and _CHANGES_DIRECTORY.search(match.string):
            raise DataError(
                f"relocate: the command changes directory, so {joined(old)} needs an absolute "
                f"path in place of {self._new[old]}"
            )
        return os.path.join(new, "") if old == ("/",) else new


def components(path: str) -> Components:
    """The first is `/` or `.`. Doubled slashes, and any further `.`, count for nothing."""
    names = (name for name in os.fspath(path).split("/") if name not in ("", "."))
    return ("/" if os.path.isabs(path) else ".", *names)


def joined(parts: Components) -> str:
    """The inverse of `components`."""
    return "/" + "/".join(parts[1:]) if parts[0] == "/" else "/".join(parts[1:]) or "."


def paths_in(location: str) -> Iterator[tuple[str, int | None]]:
    """The file and offset of a script file's entry, or the absolute paths in its command."""
    name, _ = split_range(location)
    if name.rstrip().endswith("|"):
        yield from ((path, None) for path in _ABSOLUTE_PATH.findall(name))
    else:
        yield split_offset(name)


def _pattern(absolute: Components) -> str:
    if absolute == ("/",):
        return _SEPARATOR
    names = "".join(_SEPARATOR + re.escape(name) for name in absolute[1:])
    return f"{names}(?![^/{_AFTER}])"
