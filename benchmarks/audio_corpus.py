"""The recordings of the reference data's `published/train`, repeated under new keys."""

import itertools
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import soundfile

from egsmith.io.text import read_mapping


def write_files(published: Path, folder: Path, times: int) -> None:
    """A data directory with a FLAC file for each utterance, and `converted.scp` with its WAV."""
    folder.mkdir()
    keys = []
    for key, path in _write_text(published, folder, times):
        shutil.copyfile(path, folder / f"{key}.flac")
        soundfile.write(folder / f"{key}.wav", *soundfile.read(path, dtype="int16"))
        keys.append(key)
    for name, suffix in (("wav.scp", "flac"), ("converted.scp", "wav")):
        write_table(folder / name, ((key, f"{folder}/{key}.{suffix}") for key in keys))


def write_recording(published: Path, folder: Path, times: int, *, is_piped: bool) -> None:
    """The same utterances as `segments` of one FLAC file, or of a command that prints WAV."""
    folder.mkdir()
    keys, paths = zip(*_write_text(published, folder, times), strict=True)
    pieces = [soundfile.read(path, dtype="int16")[0] for path in paths]
    rate, path = (
        soundfile.info(paths[0]).samplerate,
        folder / f"all.{'wav' if is_piped else 'flac'}",
    )
    soundfile.write(path, np.concatenate(pieces), rate)
    write_table(folder / "wav.scp", [("all", f"cat {path} |" if is_piped else str(path))])
    bounds = np.cumsum([0, *map(len, pieces)]) / rate
    spans = (f"all {start} {end}" for start, end in itertools.pairwise(bounds))
    write_table(folder / "segments", zip(keys, spans, strict=True))


def write_table(path: Path, pairs: Iterable[tuple[str, str]]) -> None:
    path.write_text("".join(f"{key} {value}\n" for key, value in pairs))


def _write_text(published: Path, folder: Path, times: int) -> list[tuple[str, Path]]:
    """Returns each new key with its original's audio, in Kaldi's order."""
    audio, texts = (read_mapping(published / "train" / name) for name in ("wav.scp", "text"))
    originals = {f"c{copy:03}-{key}": key for copy in range(times) for key in sorted(audio)}
    write_table(folder / "text", ((new, texts[key]) for new, key in originals.items()))
    return [(new, published / audio[key]) for new, key in originals.items()]
