"""Descriptors, the expressions such as `Append(Offset(a, -1), a)` that give a node its input."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from egsmith.errors import DataError
from egsmith.options import shortened

NODE = "node"

_MOST_DEPTH = 100
_TOKEN = re.compile(r"[(),]|[^\s(),]+")
_INTEGER = re.compile(r"[-+]?[0-9]{1,9}")
# A letter for each argument: a descriptor, an integer, or any word. The last may repeat.
_SIGNATURES = {
    "Append": "d+",
    "Sum": "d+",
    "Switch": "d+",
    "Failover": "dd",
    "IfDefined": "d",
    "Offset": "dii?",
    "Round": "di",
    "ReplaceIndex": "dwi",
    "Scale": "wd",
    "Const": "wi",
}


@dataclass(frozen=True)
class Descriptor:
    function: str
    """One of Kaldi's, or NODE."""
    parts: tuple["Descriptor", ...] = ()
    numbers: tuple[int, ...] = ()
    word: str = ""
    """A node's name, the index that is replaced, or a real number."""

    def walk(self) -> Iterator["Descriptor"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def references(self, offset: int = 0, is_optional: bool = False) -> Iterator["Reference"]:
        if self.function == NODE:
            yield Reference(self.word, offset, is_optional)
        if self.function == "Offset":
            offset += self.numbers[0]
        for part in self.parts:
            yield from part.references(offset, is_optional or self.function == "IfDefined")


class Reference(NamedTuple):
    node: str
    offset: int
    """In time."""
    is_optional: bool
    """Whether zeros stand in where the node has no value."""


def parse_descriptor(text: str) -> Descriptor:
    tokens = deque(_TOKEN.findall(text))
    try:
        descriptor = _parse(tokens, 0)
        if not tokens:
            return descriptor
    except (IndexError, KeyError, ValueError):
        pass
    raise DataError(f"corrupt: {shortened(text)} is no descriptor")


def _parse(tokens: deque[str], depth: int) -> Descriptor:
    name = tokens.popleft()
    if not tokens or tokens[0] != "(":
        return Descriptor(NODE, word=name)
    signature = _SIGNATURES[name]
    letters = signature.rstrip("+?")
    parts, numbers, word, found = [], [], "", ""
    while (mark := tokens.popleft()) == ("," if found else "(") and depth < _MOST_DEPTH:
        found += letters[min(len(found), len(letters) - 1)]
        if found[-1] == "d":
            parts.append(_parse(tokens, depth + 1))
        elif found[-1] == "w":
            word = tokens.popleft()
        elif _INTEGER.fullmatch(tokens[0]):
            numbers.append(int(tokens.popleft()))
        else:
            raise ValueError(name)
    if mark != ")" or not re.fullmatch(signature, found) or (name == "Round" and numbers[0] < 1):
        raise ValueError(name)
    return Descriptor(name, tuple(parts), tuple(numbers), word)
