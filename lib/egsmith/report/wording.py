"""Numbers and names as a reader wants them."""

import math


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes, which a key or path may hold."""
    return "".join(c if c.isprintable() else _escaped(c) for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + 's'}"


def percent(part: float, whole: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if not whole or not part:
        return "0%"
    if part == whole:
        return "100%"
    text = f"{part / whole:.1%}"
    return {"0.0%": "under 0.1%", "100.0%": "over 99.9%"}.get(text, text)


def file_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def small(value: float) -> str:
    """A relative error, to two digits."""
    return f"{value:.1e}".replace("e-0", "e-") if 0 < abs(value) < 0.01 else f"{value:.2g}"


def brief(value: float) -> str:
    """The label of a tick."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if math.isfinite(value) and 10 * size <= abs(value) < 1e13:
            return f"{value / size:.4g}{suffix}"
    return f"{value + 0.0:.5g}"


def _escaped(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()
