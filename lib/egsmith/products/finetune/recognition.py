"""Recognizing speech with Vosk itself, so that error rates are those that its users will see."""

import contextlib
import ctypes
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from egsmith.arrays import Float32s
from egsmith.errors import DataError, OptionError
from egsmith.io.closing import Closable
from egsmith.io.text import read_flags
from egsmith.options import shortened

# In Vosk's order of preference, for its present layout and then for its older one.
_FEATURE_CONFIGS = ("conf/mfcc.conf", "conf/fbank.conf", "mfcc.conf", "fbank.conf")
_UPSAMPLING = re.compile(r"--allow[-_]upsample(?:=\s*(.*))?", re.IGNORECASE)
_TRUE = (None, "", "true", "t", "1")
# As in Vosk's examples. It looks for the end of a sentence once after each piece.
_SAMPLES_IN_PIECE = 4000
_ERROR_LINE = re.compile(r"^(?:ERROR|ASSERTION_FAILED|FATAL)(?: \(.*?:\d+\)|:) *(.+)", re.MULTILINE)
_ERRORS_ONLY = -2


class Recognizer(Closable):
    """A Vosk model, loaded from `files`: a path or the content for each name in its folder.

    Audio may have any rate. `allows_upsampling` tells whether the model as given would also take a
    rate below its own. Use it from one thread: it seeds the C library's random numbers.
    """

    def __init__(self, files: Mapping[str, Path | bytes]) -> None:
        self._vosk = _import_vosk()
        self._libc = ctypes.CDLL(None)
        self._vosk.SetLogLevel(_ERRORS_ONLY)
        # Vosk reads every file at once, so the folder need not outlive this call.
        with tempfile.TemporaryDirectory(prefix="egsmith-vosk-") as scratch:
            folder = Path(scratch)
            _lay_out(files, folder)
            self.allows_upsampling = _allow_upsampling(folder)
            with _reporting("Vosk cannot load the model", folder=scratch):
                self._model = self._vosk.Model(scratch)
                # Only a recognizer finds out that a graph is missing.
                self._vosk.KaldiRecognizer(self._model, 16_000)

    def recognize(self, values: Float32s, rate: int, key: int) -> list[str]:
        """The words of one utterance, whose samples `values` are mono and on a 16-bit scale.

        `key` decides Vosk's dither, so the words do not depend on what was recognized before.
        """
        if self._model is None:
            raise OptionError("the recognizer is closed")
        if values.ndim != 1 or not np.isfinite(values).all():
            raise DataError("the audio must be one channel of finite samples")
        if rate < 100:
            raise DataError(f"the audio's rate of {rate} Hz is too low for speech")
        samples = np.rint(values).clip(-32768, 32767).astype(np.int16)
        results = []
        with _reporting("Vosk cannot recognize the audio"):
            self._libc.srand(ctypes.c_uint(key % 2**32))
            recognizer = self._vosk.KaldiRecognizer(self._model, rate)
            for start in range(0, len(samples), _SAMPLES_IN_PIECE):
                if recognizer.AcceptWaveform(samples[start : start + _SAMPLES_IN_PIECE].tobytes()):
                    results.append(recognizer.Result())
            results.append(recognizer.FinalResult())
        texts = (json.loads(result, strict=False)["text"] for result in results)
        return [word for text in texts for word in text.split(" ") if word]

    def close(self) -> None:
        self._model = None


def _import_vosk() -> Any:
    try:
        import vosk
    except (ImportError, OSError) as error:
        raise OptionError(
            f'Vosk cannot be imported ({error}); run `pip install "egsmith[finetune]"`'
        ) from None
    return vosk


def _lay_out(files: Mapping[str, Path | bytes], folder: Path) -> None:
    for name, source in files.items():
        place = folder / name
        if not place.resolve().is_relative_to(folder.resolve()):
            raise OptionError(f"{name} is not a name inside the model's folder")
        place.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, bytes):
            place.write_bytes(source)
        elif source.is_file():
            place.symlink_to(source.absolute())
        else:
            raise DataError(f"{source}: is not a file")


def _allow_upsampling(folder: Path) -> bool:
    """Put a feature config that allows it in the folder, and tell whether the model's own did."""
    name = next((name for name in _FEATURE_CONFIGS if (folder / name).is_file()), None)
    if name is None:
        return False
    given = [
        found for _, flag in read_flags(name, folder) if (found := _UPSAMPLING.fullmatch(flag))
    ]
    if given and (given[-1][1] and given[-1][1].lower()) in _TRUE:
        return True
    content = (folder / name).read_bytes()
    (folder / name).unlink()
    (folder / name).write_bytes(content + b"\n--allow-upsample=true\n")
    return False


@contextlib.contextmanager
def _reporting(failure: str, folder: str = "") -> Iterator[None]:
    """Vosk raises a bare Exception, and prints the cause. This joins the two in a DataError.

    The message names files as they are called inside the temporary `folder`.
    """
    with tempfile.TemporaryFile() as printed, _standard_error_to(printed):
        try:
            yield
        except Exception as error:
            printed.seek(0)
            causes = _ERROR_LINE.findall(printed.read().decode(errors="replace"))
            cause = causes[0].strip() if causes else str(error)
            if folder:
                cause = cause.replace(f"{folder}/", "").replace(folder, ".")
            raise DataError(f"{failure}: {shortened(cause, 300)}") from None


@contextlib.contextmanager
def _standard_error_to(file: IO[bytes]) -> Iterator[None]:
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        os.dup2(file.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
