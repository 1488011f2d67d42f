"""The ways in which a typed word can differ from a vocabulary's entry and still be that word."""

import re
import unicodedata
from collections.abc import Iterator

# Unicode counts these as punctuation, but they are spoken, or mark a note such as [laughter].
_MEANINGFUL = frozenset(
    "%&#@/\\*[]{}\N{SECTION SIGN}\N{PER MILLE SIGN}\N{ARABIC PERCENT SIGN}\N{PRIME}"
)
_APOSTROPHES = (
    "`\N{ACUTE ACCENT}\N{MODIFIER LETTER APOSTROPHE}\N{MODIFIER LETTER TURNED COMMA}"
    "\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}"
    "\N{SINGLE HIGH-REVERSED-9 QUOTATION MARK}"
)
_HYPHENS = "\N{HYPHEN}\N{NON-BREAKING HYPHEN}\N{FIGURE DASH}\N{EN DASH}"
_PLAIN = str.maketrans(dict.fromkeys(_APOSTROPHES, "'") | dict.fromkeys(_HYPHENS, "-"))
_ODD = re.compile(f"[{_APOSTROPHES}{_HYPHENS}]")
_BREAK = "\N{ZERO WIDTH SPACE}"
_MOST_MARKS_KEPT = 3


def plain(text: str) -> str:
    """In one Unicode form, with ASCII's apostrophe and hyphen, and without invisible characters."""
    if _ODD.search(text):
        text = text.translate(_PLAIN)
    if not text.isprintable():
        text = "".join(c for c in text if unicodedata.category(c) != "Cf")
    return unicodedata.normalize("NFKC", text).replace(" ", "")


def folded(text: str) -> str:
    """The same for all plain text that differs only in letter case."""
    return unicodedata.normalize("NFC", text.casefold())


def without_punctuation(text: str) -> str:
    """Plain text without the marks at its ends."""
    first, end = _core(text)
    return text[first:end]


def trimmings(text: str) -> Iterator[str]:
    """Plain text with ever fewer of the marks at its ends, since some belong to it, as in a.m."""
    first, end = _core(text)
    starts = range(max(first - _MOST_MARKS_KEPT, 0), first + 1)
    ends = range(min(end + _MOST_MARKS_KEPT, len(text)), end - 1, -1)
    yield from sorted((text[i:j] for i in starts for j in ends), key=len, reverse=True)


def divided(token: str) -> list[str]:
    """A token's parts, at the strongest kind of break that it has, or else the token alone.

    The kinds are a zero-width space, punctuation that ends a phrase, a hyphen, and a full stop.
    Nothing is divided inside a number or a note in brackets.
    """
    if len(parts := [part for part in token.split(_BREAK) if plain(part)]) > 1:
        return parts
    text = plain(token)
    first, end = _core(text)
    if re.fullmatch(r"[\[<{][^\]>}]*[\]>}]", text[first:end]):
        return [token]
    cuts: dict[int, list[int]] = {}
    for at in range(first + 1, end - 1):
        if (strength := _strength(text, at)) is not None:
            cuts.setdefault(strength, []).append(at + 1)
    if not cuts:
        return [token]
    places = cuts[max(cuts)]
    return [text[i:j] for i, j in zip([0, *places], [*places, len(text)], strict=True)]


def is_compound(word: str) -> bool:
    """Whether plain text is letters joined by hyphens, which may also be written without them."""
    return bool(re.fullmatch(r"[^-\d]+(-[^-\d]+)+", word))


def elisions(word: str) -> Iterator[tuple[str, str]]:
    """Two words that an apostrophe may join, with it on either side: l' + eau, or john + 's."""
    before, apostrophe, after = word.partition("'")
    if apostrophe:
        yield before + apostrophe, after
        yield before, apostrophe + after


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "P" and character not in _MEANINGFUL


def _core(text: str) -> tuple[int, int]:
    """Where the text begins and ends without its outer marks. Those of -5 and .5 are spoken."""
    first, end = 0, len(text)
    while first < end and _is_mark(text[first]):
        if text[first] in "-." and text[first + 1 : first + 2].isdigit():
            break
        first += 1
    while first < end and _is_mark(text[end - 1]):
        end -= 1
    return first, end


def _strength(text: str, at: int) -> int | None:
    """How strongly a character parts the text after it from that before, if it does."""
    before, mark, after = text[at - 1], text[at], text[at + 1]
    if not _is_mark(mark) or mark == "'" or (before.isdigit() and after.isdigit()):
        return None
    if mark not in "-._" or mark in (before, after):
        return 2
    if mark != ".":
        return 1
    # The dot of example.com is spoken.
    rest = text[at + 1 : at + 3]
    return None if len(rest) == 2 and rest.isalpha() and rest.islower() else 0
