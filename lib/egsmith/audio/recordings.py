"""The utterances of a Kaldi data directory with `wav.scp`, or of a folder of audio files.

Nothing here opens audio. Wherever a function takes `root` and `data`, `data` is the folder and
`root` is where relative paths start.
"""

import codecs
import heapq
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from egsmith.audio.folders import (
    AUDIO_SUFFIXES,
    Namesakes,
    find_namesakes,
    key_and_speaker,
    visible_files,
)
from egsmith.errors import DataError, EgsmithError, located, raise_fault
from egsmith.io.relocation import Relocation
from egsmith.io.specifiers import split_offset
from egsmith.io.text import encode_text, read_lines
from egsmith.options import shortened

OnFault: TypeAlias = Callable[[DataError], None]

_TABLES = ("wav.scp", "text", "segments", "utt2spk")
_NOT_A_TRANSCRIPT = re.compile(r"(?i)read_?me|licen[cs]e|copying|notice")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_TYPICAL_SECONDS = 5.0


@dataclass(frozen=True)
class Utterance:
    """A recording, or a segment of one, with its speaker and its transcript."""

    key: str
    speaker: str
    audio: str
    """A path that is absolute or starts at the root, or a command that ends in `|`."""
    is_command: bool = False
    start: float = 0.0
    end: float | None = None
    """In seconds, like `start`. None is the end of the recording."""
    text: str | None = None
    """The transcript as it was typed, or None if there is none."""
    channel: int | None = None
    """The fifth field of its line in `segments`, counted from 0."""


def holds_audio(root: Path, data: Path) -> bool:
    """Whether the folder has a `wav.scp`, or an audio file at any depth."""
    names = visible_files(root / data, _ignore)
    return _is_kaldi(root, data) or any(name.lower().endswith(AUDIO_SUFFIXES) for name in names)


def list_utterances(
    root: Path,
    data: Path,
    relocate: Mapping[str, str] | None = None,
    on_fault: OnFault = raise_fault,
) -> list[Utterance]:
    """All utterances, in C order of their keys. `relocate` replaces prefixes in `wav.scp`.

    If `on_fault` returns, the listing goes on without the line or file that is at fault.
    """
    faults = []

    def note(error: DataError) -> None:
        faults.append(error)
        on_fault(error)

    if _is_kaldi(root, data):
        found = list(_in_data_directory(root, data, relocate, note))
    else:
        found = list(_in_folder(root, data, note))
    if not found and not faults:
        on_fault(
            DataError(
                f"{data}: has no utterances; expected WAV, FLAC, MP3 or Ogg files, or a wav.scp "
                "that lists some"
            )
        )
    return sorted(found, key=_key_bytes)


def listing_files(root: Path, data: Path, relocate: Mapping[str, str] | None = None) -> list[Path]:
    """The files on which the utterances and their audio depend, but for those in commands.

    They are absolute or start at `root`, and need not exist. Faulty input raises nothing.
    """
    files = [data / name for name in _TABLES]
    if not _is_kaldi(root, data):
        found = find_namesakes(root / data, _ignore).values()
        return files + [data / name for each in found for name in each.audio + each.transcripts]
    try:
        recordings = _read_recordings(root, data, relocate, _ignore).values()
    except EgsmithError:
        return files
    paths = (Path(split_offset(audio)[0]) for audio in recordings if not audio.endswith("|"))
    return files + list(dict.fromkeys(paths))


def text_files(root: Path, data: Path) -> list[Path]:
    """Those of `listing_files` that hold transcripts."""
    if _is_kaldi(root, data):
        return [data / "text"]
    found = find_namesakes(root / data, _ignore).values()
    return [data / name for each in found for name in each.transcripts]


def by_recording(utterances: Iterable[Utterance]) -> list[list[Utterance]]:
    """The utterances of each recording, by their starts. Recordings come in order of first use."""
    groups: dict[str, list[Utterance]] = {}
    for utterance in utterances:
        groups.setdefault(utterance.audio, []).append(utterance)
    return [sorted(group, key=lambda each: each.start) for group in groups.values()]


def shares(utterances: Iterable[Utterance], jobs: int) -> list[list[Utterance]]:
    """`jobs` lists of about equal work, each in order of keys. No recording is divided.

    A segment counts by its length, and all utterances of unknown length count alike.
    """

    def seconds(group: list[Utterance]) -> float:
        return sum(_TYPICAL_SECONDS if u.end is None else u.end - u.start for u in group)

    divided: list[list[Utterance]] = [[] for _ in range(jobs)]
    loads = [(0.0, job) for job in range(jobs)]
    groups = by_recording(sorted(utterances, key=_key_bytes))
    for group in sorted(groups, key=seconds, reverse=True):
        load, job = loads[0]
        divided[job] += group
        heapq.heapreplace(loads, (load + seconds(group), job))
    return [sorted(share, key=_key_bytes) for share in divided]


def _ignore(error: DataError) -> None:
    pass


def _key_bytes(utterance: Utterance) -> bytes:
    return encode_text(utterance.key)


def _is_kaldi(root: Path, data: Path) -> bool:
    return os.path.lexists(root / data / "wav.scp")


def _in_data_directory(
    root: Path, data: Path, relocate: Mapping[str, str] | None, on_fault: OnFault
) -> Iterator[Utterance]:
    recordings = _read_recordings(root, data, relocate, on_fault)
    texts, segments, speakers = (
        _read_table(root, data / name, on_fault) if os.path.lexists(root / data / name) else None
        for name in ("text", "segments", "utt2spk")
    )
    keys, listing = (recordings, "wav.scp") if segments is None else (segments, "segments")
    for key in texts or {}:
        if key not in keys:
            message = f"{shortened(key)} has a transcript, but no audio in {listing}"
            on_fault(DataError(f"{data / 'text'}: {message}"))
    for key in keys:
        try:
            with located(str(data / "utt2spk")):
                speaker = key if speakers is None else _speaker(key, speakers, listing)
            with located(f"{data / 'segments'}: {shortened(key)}"):
                recording, start, end, channel = (
                    (key, 0.0, None, None) if segments is None else _parse_segment(segments[key])
                )
                if recording not in recordings:
                    raise DataError(f"its recording {shortened(recording)} is not in wav.scp")
        except DataError as error:
            on_fault(error)
            continue
        if audio := recordings[recording]:
            text = (texts or {}).get(key)
            yield Utterance(key, speaker, audio, audio.endswith("|"), start, end, text, channel)


def _read_recordings(
    root: Path, data: Path, relocate: Mapping[str, str] | None, on_fault: OnFault
) -> dict[str, str]:
    """The audio of each key in `wav.scp`, as `Utterance` holds it. A faulty line has none."""
    relocation = Relocation(relocate)
    # The last two differ where `data` is a link.
    folders = [Path(), data, data.parent, data / ".."]
    recordings = {}
    for key, location in _read_table(root, data / "wav.scp", on_fault).items():
        if not location:
            on_fault(DataError(f"{data / 'wav.scp'}: {shortened(key)} has no file or command"))
        elif not (location := relocation.location(location)).endswith("|"):
            path = split_offset(location)[0]
            holder = next((each for each in folders if os.path.exists(root / each / path)), Path())
            location = str(holder / location)
        recordings[key] = location
    return recordings


def _read_table(root: Path, path: Path, on_fault: OnFault) -> dict[str, str]:
    """The rest of each line, which may be empty, by its first word."""
    table: dict[str, str] = {}
    try:
        for number, line in _utf8_lines(root, path):
            key, *rest = line.split(None, 1)
            if key in table:
                on_fault(DataError(f"{path}: line {number} repeats the key {shortened(key)}"))
            else:
                table[key] = "".join(rest)
    except DataError as error:
        on_fault(error)
    return table


def _utf8_lines(root: Path, path: Path) -> Iterator[tuple[int, str]]:
    for number, line in read_lines(path, root):
        try:
            # Files that were joined with `cat` keep their byte order marks.
            text = line.removeprefix(codecs.BOM_UTF8).decode().strip()
        except UnicodeDecodeError:
            raise DataError(f"{path}: line {number} is not UTF-8 text; save it as UTF-8") from None
        if text:
            yield number, text


def _speaker(key: str, speakers: Mapping[str, str], listing: str) -> str:
    if key not in speakers:
        raise DataError(f"has no utterance {shortened(key)}, which {listing} lists")
    if len(speakers[key].split()) != 1:
        found = shortened(speakers[key])
        raise DataError(f"{shortened(key)} needs one word as its speaker, not {found!r}")
    return speakers[key]


def _parse_segment(fields: str) -> tuple[str, float, float | None, int | None]:
    """The recording, start, end and channel that follow a key in `segments`."""
    try:
        recording, first, last, *more = fields.split()
        start, end = float(first), float(last)
        (channel,) = map(int, more) if more else (None,)
    except ValueError:
        raise DataError(
            "expected a recording, a start and an end in seconds, and perhaps a channel, as in "
            f"'call 0.5 2.25', but found {shortened(fields)!r}"
        ) from None
    if not (0 <= start < math.inf and math.isfinite(end)):
        raise DataError(f"cannot run from {start:g} to {end:g} seconds")
    if end <= start and end != -1:
        raise DataError(f"ends at {end:g} seconds, which is not after its start at {start:g}")
    if channel is not None and channel < 0:
        raise DataError(f"has the channel {channel}, but channels count from 0")
    return recording, start, None if end == -1 else end, channel


def _in_folder(root: Path, data: Path, on_fault: OnFault) -> Iterator[Utterance]:
    owners: dict[str, Path] = {}
    for stem, files in find_namesakes(root / data, on_fault).items():
        if not files.audio:
            if fault := _lack_of_audio(data, stem, files):
                on_fault(fault)
            continue
        key, speaker = key_and_speaker(stem)
        for path in (data / name for name in files.audio):
            try:
                if _NOT_UTF8.search(str(path)):
                    raise DataError(f"{shortened(str(path))}: its name is not UTF-8; rename it")
                if (owner := owners.setdefault(key, path)) != path:
                    raise DataError(
                        f"{owner} and {path} would both be the utterance {key}; rename or "
                        "remove one"
                    )
                text = _transcript(root, [data / name for name in files.transcripts])
            except DataError as error:
                on_fault(error)
            else:
                yield Utterance(key, speaker, str(path), text=text)


def _lack_of_audio(data: Path, stem: str, files: Namesakes) -> DataError | None:
    if not files.transcripts or _NOT_A_TRANSCRIPT.fullmatch(os.path.basename(stem)):
        return None
    if files.unread_audio:
        return DataError(
            f"{data / files.unread_audio[0]}: is in a format that egsmith does not read; convert "
            "it to WAV, FLAC or MP3"
        )
    return DataError(
        f"{data / files.transcripts[0]}: has no audio file of the same name beside it; add one, "
        "or move this file out of the folder"
    )


def _transcript(root: Path, paths: list[Path]) -> str | None:
    """The lines of an utterance's `.txt` or `.lab` file, joined. If it has both, they must agree."""
    texts = [" ".join(line for _, line in _utf8_lines(root, path)) for path in paths]
    if len(set(texts)) > 1:
        names = " and ".join(map(str, paths))
        raise DataError(f"{names} are different transcripts of the same audio; remove one")
    return texts[0] if texts else None
