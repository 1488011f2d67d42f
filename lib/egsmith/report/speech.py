"""What is said in an utterance that a report draws: its transcript, and its phones and words."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Int32s, Int64s
from egsmith.errors import EgsmithError
from egsmith.hmm.phones import phone_bounds
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.text import decode_text, encode_text, read_lines, read_pairs
from egsmith.report.timeline import Span, Track, named_spans

# Kaldi's position-dependent phones: at a word's beginning, inside it, at its end, or all of it.
_POSITION = re.compile(r"(?<=.)_[BIES]$")


@dataclass(frozen=True)
class SpeechFiles:
    """Relative to `root`. No result rests on them, so one that cannot be read counts as absent."""

    root: Path
    text: Path
    phones: list[Path]
    """Where a `phones.txt` may be, best first."""

    def paths(self) -> list[Path]:
        return [self.text, *self.phones]

    def transcript(self, utterance: str) -> list[str]:
        key = encode_text(utterance)
        with contextlib.suppress(EgsmithError, OSError):
            if (self.root / self.text).is_file():
                for _, line in read_lines(self.root / self.text):
                    if line.startswith(key) and (words := line.split())[0] == key:
                        return list(map(decode_text, words[1:]))
        return []

    def phone_names(self) -> dict[int, str]:
        for path in (self.root / each for each in self.phones if (self.root / each).is_file()):
            with contextlib.suppress(EgsmithError, OSError, ValueError):
                return {int(number): name for name, number in read_pairs(path)}
        return {}


class Phones(NamedTuple):
    """Those of an utterance, in order."""

    numbers: Int32s
    """(phones,)"""
    bounds: Int64s
    """(phones + 1,): the frame at which each begins, and the one after the last."""


def aligned_phones(transitions: TransitionModel, alignment: Int32s) -> Phones:
    """From (frames,) transition-ids that are a path of the model, with self-loops in either order.

    `hmm.phones.phone_sequence` gives no times.
    """
    _, ends, loops = phone_bounds(transitions)
    phones, is_loop = transitions.phones[alignment], loops[alignment]
    begins = np.diff(phones, prepend=-1) != 0
    # Where a state's self-loops follow the transition out of it, no phone begins with one.
    is_reordered = not (begins & is_loop).any()
    steps = np.flatnonzero(~is_loop) if is_reordered else np.arange(len(alignment))
    begins[steps[1:]] |= ends[alignment[steps[:-1]]]
    return Phones(phones[begins], np.append(np.flatnonzero(begins), len(alignment)))


def without_position(phone: str) -> str:
    return _POSITION.sub("", phone)


def speech_tracks(
    phones: Phones, names: Mapping[int, str], transcript: Sequence[str], extent: Span
) -> list[Track]:
    """The words and phones within `extent`, as far as they are known.

    Words have times only if the phones' names mark as many words as the transcript has.
    """
    if not names.keys() >= set(phones.numbers.tolist()):
        return []
    said = [names[number] for number in phones.numbers.tolist()]
    starts, ends = phones.bounds[:-1].tolist(), phones.bounds[1:].tolist()
    spans = list(zip(map(without_position, said), starts, ends, strict=True))
    tracks = [named_spans("Phones", spans, extent)]
    firsts = [at for at, name in zip(starts, said, strict=True) if name.endswith(("_B", "_S"))]
    lasts = [at for at, name in zip(ends, said, strict=True) if name.endswith(("_E", "_S"))]
    if 0 < len(transcript) == len(firsts) == len(lasts):
        words = list(zip(transcript, firsts, lasts, strict=True))
        tracks.insert(0, named_spans("Words", words, extent, is_bold=True))
    return tracks
