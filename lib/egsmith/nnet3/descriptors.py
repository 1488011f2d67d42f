"""Descriptors, the expressions such as `Append(Offset(a, -1), a)` that give a node its input."""

import dataclasses
import math
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Int64s
from egsmith.errors import DataError
from egsmith.io.components import MAX_DIM
from egsmith.options import shortened

NODE = "node"

_MOST_DEPTH = 100
_TOKEN = re.compile(r"[(),]|[^\s(),]+")
_INTEGER = re.compile(r"[-+]?[0-9]{1,9}")
# A letter for each argument: a descriptor, an integer, a real number or an index's name.
# The last may repeat.
_SIGNATURES = {
    "Append": "d+",
    "Sum": "d+",
    "Switch": "d+",
    "Failover": "dd",
    "IfDefined": "d",
    "Offset": "dii?",
    "Round": "di",
    "ReplaceIndex": "dni",
    "Scale": "rd",
    "Const": "ri",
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
        for index, part in enumerate(self.parts):
            may_lack = index == 0 and self.function in ("IfDefined", "Failover")
            yield from part.references(offset, is_optional or may_lack)

    def dim(self, dim_of_node: Callable[[str], int | None]) -> int | None:
        """None if that of a node is not known."""
        if self.function in (NODE, "Const"):
            return dim_of_node(self.word) if self.function == NODE else self.numbers[0]
        dims = [dim for part in self.parts if (dim := part.dim(dim_of_node)) is not None]
        if len(dims) < len(self.parts):
            return None
        if self.function != "Append" and len(set(dims)) > 1:
            raise DataError(f"{self.function} mixes the dimensions {min(dims)} and {max(dims)}")
        return sum(dims) if self.function == "Append" else dims[0]

    def source_times(self, times: Int64s) -> Int64s:
        """Those at which its parts are read."""
        if self.function == "Round":
            return times - times % self.numbers[0]
        if self.function == "ReplaceIndex" and self.word == "t":
            return np.full_like(times, self.numbers[0])
        if any(self.numbers[1:] if self.function == "Offset" else self.numbers):
            raise DataError("it moves along the index x")
        return times + self.numbers[0] if self.function == "Offset" else times

    def blocks(self) -> list["Descriptor"]:
        """Its blocks of columns. Kaldi moves Append outwards, so each block is optional alone."""
        parts = [part.blocks() for part in self.parts]
        if self.function == "Append":
            return [block for blocks in parts for block in blocks]
        if all(len(blocks) == 1 for blocks in parts):
            return [dataclasses.replace(self, parts=tuple(blocks[0] for blocks in parts))]
        if len(set(map(len, parts))) > 1:
            raise DataError(f"the arguments of a {self.function} are not appended alike")
        return [dataclasses.replace(self, parts=each) for each in zip(*parts, strict=True)]


class Reference(NamedTuple):
    node: str
    offset: int
    """In time."""
    is_optional: bool
    """Whether something else stands in where the node has no value."""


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
        elif found[-1] in "rn":
            word = tokens.popleft()
            if not (math.isfinite(float(word)) if found[-1] == "r" else word in ("t", "x")):
                raise ValueError(word)
        elif _INTEGER.fullmatch(tokens[0]):
            numbers.append(int(tokens.popleft()))
        else:
            raise ValueError(name)
    if mark != ")" or not re.fullmatch(signature, found):
        raise ValueError(name)
    if name in ("Round", "Const") and not 1 <= numbers[0] <= MAX_DIM:
        raise ValueError(name)
    return Descriptor(name, tuple(parts), tuple(numbers), word)
