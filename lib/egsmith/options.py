"""Options are declared once, here in this form, and feed flags, config checks and docs.

@dataclass(frozen=True, kw_only=True)
class SplitOptions(Options):
    max_length: int = option(1024, "Most label frames in an example.", at_least=1)
"""

import dataclasses
import difflib
import functools
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, TypeVar

import msgspec

from egsmith.errors import OptionError, located

T = TypeVar("T")

Replacements = dict[str, str]
"""The kind of an option that is `{OLD: NEW}` in a config, and `OLD=NEW,OLD=NEW` in a flag."""

_KINDS: dict[Any, str] = {bool: "true or false", int: "a whole number", float: "a number"}
_KINDS |= {str: "text", Replacements: "pairs such as {OLD: NEW}, or OLD=NEW"}
_BOOLEANS = {"true": True, "t": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "f": False, "no": False, "off": False, "0": False}
# To some, 400.000 is 400 and 1,500 a list. To others they are 400000 and 1500.
_DOT_OF_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.000")
_COMMA_OF_THOUSANDS = re.compile(r"[1-9],\d{3}|.*\d,0\d\d\b.*")


def option(
    default: T,
    help: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
) -> T:
    """Declare a field of an `Options` class."""
    facts = {"help": help, "at_least": at_least, "above": above, "at_most": at_most}
    return dataclasses.field(default=default, metadata=facts)


def borrowed(
    owner: type["Options"], attribute: str, default: Any = dataclasses.MISSING, *, unset: str = ""
) -> Any:
    """Declare a field as another class does, but perhaps with another default.

    `unset` adds to the help what takes the default's place, where an experiment records it.
    """
    (field,) = (field for field in dataclasses.fields(owner) if field.name == attribute)
    default = field.default if default is dataclasses.MISSING else default
    facts = dict(field.metadata)
    facts["help"] += f" Unset, {unset}." if unset else ""
    return dataclasses.field(default=default, metadata=facts)


@dataclass(frozen=True)
class Declaration:
    """One option.

    `kind` is bool, int, float, str, a Literal, tuple[int, ...], Replacements, an Options, or a
    dict of those by names that the user chooses.
    """

    attribute: str
    kind: Any
    optional: bool
    default: Any
    help: str
    at_least: float | None
    above: float | None
    at_most: float | None

    @property
    def name(self) -> str:
        """The spelling in flags and configs."""
        return self.attribute.replace("_", "-")

    @property
    def is_section(self) -> bool:
        return isinstance(self.kind, type) and issubclass(self.kind, Options)

    @property
    def entry_kind(self) -> "type[Options] | None":
        """If it holds sections by names that the user chooses, the class of those."""
        is_named = typing.get_origin(self.kind) is dict and self.kind != Replacements
        return typing.get_args(self.kind)[1] if is_named else None

    @property
    def choices(self) -> tuple[Any, ...]:
        return typing.get_args(self.kind) if typing.get_origin(self.kind) is Literal else ()

    def describe_kind(self) -> str:
        if self.choices:
            return "one of " + ", ".join(map(str, self.choices))
        if self.is_section:
            return "a section of options"
        if self.entry_kind:
            return "names with their keys, such as {NAME: {KEY: VALUE}}"
        return _KINDS.get(self.kind, "a list of whole numbers")

    def parse(self, value: object) -> Any:
        """Convert a value as people type it in a flag or in YAML."""
        if self.is_section:
            return self._parse_section(value)
        if value is None:
            return self.default
        if self.kind == Replacements:
            return self._parse_replacements(value)
        if self.entry_kind:
            return self._parse_entries(value, self.entry_kind)
        try:
            return self._parse_plain(value)
        except OptionError:
            raise
        except (KeyError, ValueError, OverflowError, msgspec.ValidationError):
            raise self._refusal(value) from None

    def check(self, value: Any) -> None:
        if value is None and self.optional:
            return
        if not self._has_kind(value):
            raise self._refusal(value)
        for number in value if isinstance(value, tuple) else (value,):
            if self.at_least is not None and number < self.at_least:
                raise self._out_of_range(f"at least {self.at_least}", number)
            if self.above is not None and number <= self.above:
                raise self._out_of_range(f"above {self.above}", number)
            if self.at_most is not None and number > self.at_most:
                raise self._out_of_range(f"at most {self.at_most}", number)

    def _out_of_range(self, bound: str, number: float) -> OptionError:
        return OptionError(f"{self.name} must be {bound}, not {shortened(str(number))}")

    def _refusal(self, value: object) -> OptionError:
        found = shortened(repr(value))
        return OptionError(f"{self.name} must be {self.describe_kind()}, not {found}")

    def _has_kind(self, value: Any) -> bool:
        if self.choices:
            return value in self.choices
        if self.kind is int:
            return isinstance(value, numbers.Integral) and not isinstance(value, bool)
        if self.kind is float:
            return isinstance(value, numbers.Real) and math.isfinite(value)
        if self.kind == Replacements and isinstance(value, dict):
            return all(map(_is_text, [*value, *value.values()]))
        return isinstance(value, typing.get_origin(self.kind) or self.kind)

    def _parse_section(self, value: object) -> Any:
        switch = _BOOLEANS.get(str(value).lower()) if isinstance(value, bool | str) else None
        if switch is False and self.optional:
            return None
        with located(self.name):
            return self.kind.from_mapping({} if value is None or switch else value)

    def _parse_entries(self, value: object, kind: "type[Options]") -> dict[str, Any] | None:
        """In sorted order, so that the order in which they are written changes nothing."""
        if not isinstance(value, dict):
            raise self._refusal(value)
        entries = {}
        for name in sorted(value, key=str):
            with located(f"{self.name}: {shortened(str(name))}"):
                entries[str(name)] = kind.from_mapping({} if value[name] is None else value[name])
        return entries or None

    def _parse_replacements(self, value: object) -> Replacements | None:
        """In sorted order, so that the order in which they are written reruns nothing."""
        pairs: list[Any] = list(value.items()) if isinstance(value, dict) else [()]
        if isinstance(value, str):
            pairs = [pair.split("=", 1) for pair in re.split(",(?=[^,]*=)", value)]
        if any(len(pair) != 2 for pair in pairs):
            raise self._refusal(value)
        found: Replacements = {}
        for old, new in pairs:
            if old is None or new is None:
                raise OptionError(
                    f"{self.name}: {shortened(str(old or new))} is paired with nothing; write . "
                    'for the root, or "~" in quotes for your home directory'
                )
            if not (_is_text(old) and _is_text(new)):
                raise self._refusal(value)
            if old in found:
                raise OptionError(f"{self.name}: {shortened(old)} is given twice")
            found[old] = new
        return dict(sorted(found.items())) or None

    def _parse_plain(self, value: object) -> Any:
        text = str(value).strip()
        if self.choices:
            return {str(choice).lower(): choice for choice in self.choices}[text.lower()]
        if self.kind is bool:
            return _BOOLEANS[text.lower()]
        if self.kind is str:
            # Text goes into paths and commands, which can hold no NUL.
            if isinstance(value, dict | list | bool) or b"\0" in os.fsencode(text):
                raise ValueError(value)
            return str(value)
        if self.kind in (int, float):
            return self._parse_number(text, self.kind)
        if _COMMA_OF_THOUSANDS.fullmatch(text):
            raise self._ambiguity(text, text.replace(",", ":"))
        items = value if isinstance(value, list | tuple) else text.replace(",", ":").split(":")
        return tuple(self._parse_number(str(item).strip(), int) for item in items if item != "")

    def _parse_number(self, text: str, kind: type) -> Any:
        if kind is float and text.endswith("%"):
            return float(text[:-1]) / 100
        if kind is int and _DOT_OF_THOUSANDS.fullmatch(text):
            raise self._ambiguity(text, text.partition(".")[0])
        number = int(text) if text.lstrip("+-").isdigit() else float(text)
        return msgspec.convert(number, kind, strict=False)

    def _ambiguity(self, text: str, other_reading: str) -> OptionError:
        return OptionError(
            f"{self.name}: {shortened(text)} may have a thousands separator; write "
            f"{shortened(re.sub('[.,]', '', text))}, or else {shortened(other_reading)}"
        )


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value != "" and "\0" not in value


@dataclass(frozen=True, kw_only=True)
class Options:
    """The base of every group of options. Values are checked on construction."""

    refusals: ClassVar[Mapping[str, str]] = {}
    """Keys that users may well try here, each with why it is none."""

    def __post_init__(self) -> None:
        for declaration in declarations(type(self)):
            declaration.check(getattr(self, declaration.attribute))

    @classmethod
    def from_mapping(cls, mapping: object) -> Self:
        """Build from a config section, in which `max_length` may stand for `max-length`."""
        return cls(**cls.given_in(mapping))

    @classmethod
    def given_in(cls, mapping: object) -> dict[str, Any]:
        """The checked values that a section gives, by attribute. A key without one gives none."""
        if not isinstance(mapping, dict):
            raise OptionError(f"expected keys with values, not {shortened(repr(mapping))}")
        known = {declaration.name: declaration for declaration in declarations(cls)}
        values: dict[str, Any] = {}
        seen = set()
        for key, value in mapping.items():
            name = key_name(key)
            if name.isdigit() and value is None and values:
                raise OptionError(
                    f"{list(values)[-1].replace('_', '-')}: in braces, a comma ends the value "
                    f"before {shortened(name)}; write a number without commas, and a list as [1, 2]"
                )
            if name in cls.refusals:
                raise OptionError(f"{name}: {cls.refusals[name]}")
            if name not in known:
                raise OptionError(f"unknown key {shortened(repr(key))}{suggestion(name, known)}")
            if name in seen:
                raise OptionError(f"{name} is given twice")
            seen.add(name)
            if value is not None or known[name].is_section:
                values[known[name].attribute] = parsed = known[name].parse(value)
                known[name].check(parsed)
        return values

    def to_mapping(self) -> dict[str, Any]:
        """The inverse of `from_mapping`, with every default filled in."""
        mapping: dict[str, Any] = {}
        for declaration in declarations(type(self)):
            value = getattr(self, declaration.attribute)
            if declaration.is_section:
                value = False if value is None else value.to_mapping()
            elif declaration.entry_kind and value:
                value = {name: entry.to_mapping() for name, entry in value.items()}
            mapping[declaration.name] = list(value) if isinstance(value, tuple) else value
        return mapping

    def narrowed(self, kind: type["OptionsT"]) -> "OptionsT":
        """The options of `kind`, taken from the fields of the same names here."""
        return kind(**{field.name: getattr(self, field.name) for field in dataclasses.fields(kind)})


OptionsT = TypeVar("OptionsT", bound=Options)


def declarations(options: type[Options]) -> tuple[Declaration, ...]:
    """The options of a class, in their declared order. A field without `option` is none."""
    return _declarations(typing.cast(Any, options))


@functools.cache
def _declarations(options: type[Options]) -> tuple[Declaration, ...]:
    hints = typing.get_type_hints(options)
    found = []
    for field in (field for field in dataclasses.fields(options) if field.metadata):
        kind = hints[field.name]
        optional = typing.get_origin(kind) in (typing.Union, types.UnionType)
        if optional:
            (kind,) = (member for member in typing.get_args(kind) if member is not type(None))
        found.append(Declaration(field.name, kind, optional, field.default, **field.metadata))
    return tuple(found)


def key_name(key: object) -> str:
    """A key of a config, in the spelling of its declaration."""
    return str(key).strip().lower().replace("_", "-")


def shortened(text: str, most: int = 80) -> str:
    """`text` for a message: on one line, and without its middle if it is longer than `most`."""
    if len(text) > most:
        text = f"{text[: most // 2]}...{text[-most // 2 :]}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt word."""
    names = list(known)
    close = difflib.get_close_matches(word, names, n=1)
    return f"; did you mean {close[0]!r}?" if close else f"; expected one of {', '.join(names)}"
