"""Script files, whose entries may name commands that must not be run unasked."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from egsmith.errors import DataError
from egsmith.io.reader import Reader
from egsmith.io.signatures import is_text
from egsmith.io.specifiers import split_offset, split_range
from egsmith.io.text import decode_text, split_pair

Entry = tuple[str, str]

_LOCATION = re.compile(r".*\||.+:\d+|\S*/.*|\S*\.[A-Za-z]\w*")


def is_script(head: bytes) -> bool:
    fields = head.lstrip().partition(b"\n")[0].split(None, 1)
    if len(fields) < 2 or not is_text(head) or fields[0].startswith(b"#"):
        return False
    location = decode_text(fields[1].strip())
    # Text examples end in a closing token.
    return not location.startswith("<") and bool(_LOCATION.fullmatch(split_range(location)[0]))


def read_script(reader: Reader) -> Iterator[Entry]:
    while reader.skip_space():
        line = reader.line().strip()
        try:
            entry = split_pair(line)
        except DataError as error:
            raise DataError(f"a line {error}") from None
        yield entry


def is_command(location: str) -> bool:
    return split_range(location)[0].rstrip().endswith("|")


def file_of(location: str) -> Path:
    return Path(split_offset(split_range(location)[0])[0])


def is_stream(file: Path, root: Path | None) -> bool:
    """Whether reading could wait for ever, as on a terminal or a named pipe."""
    path = root / file if root else file
    return str(file) == "-" or (os.path.exists(path) and not os.path.isfile(path))


def find_root(script: Path | None, location: str) -> Path | None:
    """Where relative paths start, if not here: Kaldi runs some directories above its scripts."""
    file = file_of(location)
    if script is None or is_command(location) or os.path.exists(file):
        return None
    return next((up for up in script.absolute().parents if os.path.isfile(up / file)), None)
