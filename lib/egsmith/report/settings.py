"""The keys of a config that shaped a run's results, and where their values came from."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from egsmith.options import Options, declarations


@dataclass(frozen=True)
class Setting:
    key: str
    value: str
    default: str
    """Both are spelled as in a config. A key without a default has ""."""
    is_inferred: bool = False
    """Whether the config leaves it unset, and it has another value than its default."""


@dataclass(frozen=True)
class SettingGroup:
    """A section of the config."""

    name: str
    settings: list[Setting]

    @property
    def changed(self) -> list[Setting]:
        return [each for each in self.settings if each.value != each.default]

    @property
    def usual(self) -> list[Setting]:
        return [each for each in self.settings if each.value == each.default]


def settings_of(
    options: Options, *, without: Collection[str] = (), inferred: Collection[str] = ()
) -> list[Setting]:
    """Those that have a value. A key of an inner section is named `section: key`.

    A value that equals its default never counts as `inferred`. Training records such values beside
    a network, and that must not change the report.
    """
    return [
        Setting(key, value, default, key in inferred and value != default)
        for key, value, default in _flattened(options)
        if value and key not in without and key.partition(":")[0] not in without
    ]


def _flattened(options: Options, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    for each in declarations(type(options)):
        key, value = prefix + each.name, getattr(options, each.attribute)
        if isinstance(value, Options):
            yield from _flattened(value, f"{key}: ")
        elif each.is_section:
            yield key, "false", _spelled(each.default is not None)
        elif each.entry_kind:
            for name, entry in (value or {}).items():
                yield from _flattened(entry, f"{key}: {name}: ")
        else:
            yield key, _spelled(value), _spelled(each.default)


def _spelled(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return repr(value).removesuffix(".0")
        case tuple():
            return ",".join(map(str, value))
        case dict():
            return ", ".join(f"{old}={new}" for old, new in value.items())
    return str(value)
