"""What shared code knows of a type of example."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from egsmith.io.blocks import RecordBlock
from egsmith.io.codec import Codec

BlockReader: TypeAlias = Callable[[str], Iterator[RecordBlock]]
"""Yields the checked records of the table that a specifier names."""


@dataclass(frozen=True, kw_only=True)
class Format:
    """The copy, shuffle and subset commands, `inspect` and the archive dataset work from this."""

    name: str
    """Of one example, such as "nnet3 example"."""
    token: bytes
    """What each example starts with, in binary and in text."""
    codec: Codec[Any]
    read_blocks: BlockReader
    stem: str
    """A directory's archives are `STEM.1.ark` and so on."""
    value_type: Callable[[bytes], Any]
    """Gives the `ValueType` that measures and draws the values that start with a token. It imports
    that only then, since no command but `inspect` should wait for the code that draws."""
    related_tokens: tuple[bytes, ...] = ()
    """What other values start with for which `value_type` has a type."""

    @property
    def plural(self) -> str:
        return f"{self.name}s"
