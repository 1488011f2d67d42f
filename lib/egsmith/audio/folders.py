"""Finding the audio files in a folder, and the transcripts that lie beside them."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from egsmith.errors import DataError
from egsmith.io.sources import describe

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg")
TRANSCRIPT_SUFFIXES = (".txt", ".lab")
_UNREAD_SUFFIXES = (".m4a", ".mp4", ".aac", ".webm", ".wma", ".amr", ".3gp", ".opus", ".sph")
_NOT_IN_KEYS = re.compile(r"[\s\0-\x1f\x7f]+")


@dataclass
class Namesakes:
    """Files whose names differ only in their suffixes. Paths start in the searched folder."""

    audio: list[str] = field(default_factory=list)
    transcripts: list[str] = field(default_factory=list)
    unread_audio: list[str] = field(default_factory=list)
    """In a format that we do not read."""


def find_namesakes(folder: Path, on_fault: Callable[[DataError], None]) -> dict[str, Namesakes]:
    """The files in `folder` and its subfolders, by their paths without a suffix.

    `a.wav.txt` goes with `a.wav`, as `a.txt` does.
    """
    found: dict[str, Namesakes] = {}
    for path in visible_files(folder, on_fault):
        stem, suffix = os.path.splitext(path)
        suffix = suffix.lower()
        if suffix in TRANSCRIPT_SUFFIXES and stem.lower().endswith(AUDIO_SUFFIXES):
            stem = os.path.splitext(stem)[0]
        # macOS may store one name's accents apart from their letters, and not the other's.
        stem = unicodedata.normalize("NFC", stem)
        if suffix in AUDIO_SUFFIXES:
            found.setdefault(stem, Namesakes()).audio.append(path)
        elif suffix in TRANSCRIPT_SUFFIXES:
            found.setdefault(stem, Namesakes()).transcripts.append(path)
        elif suffix in _UNREAD_SUFFIXES:
            found.setdefault(stem, Namesakes()).unread_audio.append(path)
    return found


def visible_files(folder: Path, on_fault: Callable[[DataError], None]) -> Iterator[str]:
    """Paths that start in `folder`, in a fixed order. A folder with several links counts once."""

    def report(error: OSError) -> None:
        on_fault(DataError(f"{error.filename}: cannot be listed: {describe(error)}"))

    visited = set()
    for parent, folders, files in os.walk(folder, onerror=report, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(filter(_is_visible, folders))
        within = os.path.relpath(parent, folder)
        for name in sorted(filter(_is_visible, files)):
            yield name if within == "." else f"{within}/{name}"


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def key_and_speaker(stem: str) -> tuple[str, str]:
    """`Ann Lee/day 1/a` has the key `Ann_Lee-day_1-a` and the speaker `Ann_Lee`."""
    parts = _NOT_IN_KEYS.sub("_", stem).split("/")
    return "-".join(parts), parts[0]
