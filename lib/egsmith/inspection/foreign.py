"""What a file or value that we do not read seems to be, from its first bytes."""

import re

from egsmith.io.contents import name_binary
from egsmith.io.reader import quoted
from egsmith.io.signatures import is_text, signed_format

# Each of these starts like a text archive of alignments, all of one frame or none.
_LISTS = {
    rb"\d+(:\d+)+\s*": "a list of numbers, such as silence.csl",
    rb"\S+": "a list with one word a line, such as of utterances",
    rb"\S+[ \t]+-?\d+ *": "a table with one number a key, such as utt2num_frames",
    rb"\S+[ \t]+-?[\d.]+(e[-+]\d+)? *": "a table with one real number a key, such as utt2dur",
}


def known_format(head: bytes) -> str | None:
    """The name of a file's format, if its first bytes settle that it is no archive."""
    return signed_format(head) or _list_format(head)


def _list_format(head: bytes) -> str | None:
    lines = _whole_lines(head)
    if not lines:
        return None
    if len(lines) == 1 and re.fullmatch(rb"-?\d+\s*", lines[0]):
        return "a single number"
    fitting = (name for p, name in _LISTS.items() if all(re.fullmatch(p, x) for x in lines))
    return next(fitting, None)


def _whole_lines(head: bytes) -> list[bytes]:
    """The lines of text, less a last one that may have been cut short."""
    lines = head.splitlines() if is_text(head) else []
    return lines if head.endswith(b"\n") else lines[:-1] or lines


def identify(head: bytes) -> str | None:
    """The name of a format that has a signature, or of a binary Kaldi object."""
    if head.startswith(b"\0B"):
        return name_binary(lambda count: head[:count])
    return signed_format(head)


def guess(head: bytes) -> str:
    """A noun phrase for any bytes."""
    if name := identify(head) or _list_format(head):
        return name
    if not is_text(head):
        return "binary data of no known format"
    keys = [line.partition(b" ")[0] for line in _whole_lines(head)]
    is_table = len(keys) > 2 and all(keys) and keys == sorted(set(keys))
    what = "a table of words, such as utt2spk or text" if is_table else "plain text"
    first_line = head.strip().partition(b"\n")[0]
    return f"{what}, starting {quoted(first_line)}"
