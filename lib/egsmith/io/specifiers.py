"""Table specifiers, such as `ark,s,cs:gunzip -c ali.gz |`, and the locations in script files."""

import re
from dataclasses import dataclass

from egsmith.errors import DataError, OptionError

_SWITCHES = {
    "o": "once",
    "s": "sorted",
    "cs": "called_sorted",
    "p": "permissive",
    "f": "flush",
    "bg": "background",
}
_PREFIX = re.compile(r"(\w+, ?)*(ark|scp)(, ?\w+)*:")
_RANGE = re.compile(r"(.+)\[([-\d:, ]*)\]", re.DOTALL)
_OFFSET = re.compile(r"(.+):(\d+)", re.DOTALL)


@dataclass(frozen=True)
class Specifier:
    """A parsed specifier. `archive` and `script` are Kaldi's extended file names."""

    archive: str | None = None
    script: str | None = None
    binary: bool = True
    once: bool = False
    sorted: bool = False
    called_sorted: bool = False
    permissive: bool = False
    flush: bool = False
    background: bool = False


def is_specifier(text: str) -> bool:
    """Whether `text` starts as a table specifier does. `parse_specifier` checks its options."""
    return bool(_PREFIX.match(text))


def parse_specifier(text: str, *, writing: bool = False) -> Specifier:
    """Parse a table specifier. Only one for writing may name both an archive and a script."""
    prefix, colon, target = text.partition(":")
    words = prefix.replace(",", " ").split()
    kinds = [word for word in words if word in ("ark", "scp")]
    if not colon or not kinds:
        raise OptionError(f"{text!r} is not a table specifier; write it as ark:FILE or scp:FILE")
    flags: dict[str, bool] = {}
    for word in words:
        if word in ("t", "b", "nt", "nb"):
            flags["binary"] = word in ("b", "nt")
        elif word.removeprefix("n") in _SWITCHES:
            flags[_SWITCHES[word.removeprefix("n")]] = not word.startswith("n")
        elif word not in kinds:
            raise OptionError(f"{text!r} has the unknown table option {word!r}")
    if kinds == ["ark"]:
        return Specifier(target, None, **flags)
    if kinds == ["scp"]:
        return Specifier(None, target, **flags)
    if kinds == ["ark", "scp"] and writing and "," in target:
        archive, _, script = target.partition(",")
        return Specifier(archive, script, **flags)
    forms = "ark:FILE, scp:FILE or ark,scp:FILE,FILE" if writing else "ark:FILE or scp:FILE"
    raise OptionError(f"{text!r} is not of the form {forms}")


def split_offset(name: str) -> tuple[str, int | None]:
    """Split `feats.ark:120` into the file and the byte offset."""
    match = _OFFSET.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, None)


def split_range(location: str) -> tuple[str, str | None]:
    """Split `feats.ark:120[0:9,3:5]` into the extended file name and the range."""
    match = _RANGE.fullmatch(location) if location.endswith("]") else None
    return (match[1], match[2]) if match else (location, None)


def range_slices(text: str, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """The slices that a range of inclusive bounds, rows first, selects from an array."""
    size = " x ".join(map(str, shape))
    parts = [part.strip() for part in text.split(",")]
    if len(parts) > len(shape):
        raise DataError(f"the range [{text}] has too many parts for an object of size {size}")
    slices = []
    for axis, part in enumerate(parts):
        if part == ":":
            slices.append(slice(None))
            continue
        bounds = re.fullmatch(r"(\d{1,18}):(\d{1,18})", part)
        if not bounds or int(bounds[1]) > int(bounds[2]):
            raise DataError(f"the range [{text}] is not of the form FIRST:LAST")
        first, last = int(bounds[1]), int(bounds[2])
        # Segment times are rounded, so Kaldi lets a row range overshoot by up to three frames.
        if first >= shape[axis] or last >= shape[axis] + (3 if axis == 0 else 0):
            raise DataError(f"the range [{text}] lies past the end of an object of size {size}")
        slices.append(slice(first, last + 1))
    return tuple(slices)
