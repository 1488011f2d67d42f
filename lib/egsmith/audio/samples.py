"""The samples of utterances: their segments cut out, and their channels mixed or chosen."""

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s
from egsmith.audio.recordings import Utterance, by_recording
from egsmith.audio.sound_files import Recording, open_recording
from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.options import shortened

FULL_SCALE = 32768.0
# As in Kaldi's `extract-segments`, a segment may end this long after its recording.
_MOST_OVERSHOOT_SECONDS = 0.5
# Floating-point audio may pass its full scale of 1, but not by this factor.
_MOST_PEAK = 100.0
_LONGEST_SECONDS = 1e9


class Samples(NamedTuple):
    """One channel of audio, on the scale of 16-bit samples as in Kaldi, and its rate in Hz."""

    values: Float32s
    rate: int


def read_samples(
    root: Path, utterances: Iterable[Utterance], channel: int | None = None
) -> Iterator[tuple[Utterance, Samples | DataError]]:
    """Each utterance with its samples or its error, recording by recording.

    `channel` counts from 0, and None takes the mean of all. An utterance's own channel overrides
    it. An `UnusableUtteranceError` calls for skipping the utterance. Any other error is a fault of
    the recording, and comes with each of its remaining utterances in the same words.
    """
    for group in by_recording(utterances):
        waiting, first = deque(group), group[0]
        try:
            with (
                located(_name(first)),
                open_recording(root, first.audio, first.is_command) as sound,
            ):
                while waiting:
                    result = _samples_or_reason(sound, waiting[0], channel)
                    yield waiting.popleft(), result
        except DataError as error:
            # A caller may add to each message.
            yield from ((utterance, type(error)(*error.args)) for utterance in waiting)


def probe(root: Path, utterance: Utterance, channel: int | None = None) -> float:
    """An utterance's seconds, without decoding it. It raises what `read_samples` would yield.

    Damage in the middle of a file goes unseen. A command is not run, and some FLAC and MP3 files
    do not record their length: these give the length of the segment if it has an end, or else 0.
    """
    if not utterance.is_command:
        with located(_name(utterance)), open_recording(root, utterance.audio, False) as recording:
            _chosen_channel(recording, utterance, channel)
            recording.check_end()
            if recording.length is not None:
                _check_fit(recording, utterance)
                first, stop = _span(utterance, recording.rate)
                return (min(stop or recording.length, recording.length) - first) / recording.rate
    return 0.0 if utterance.end is None else utterance.end - utterance.start


def _name(utterance: Utterance) -> str:
    return shortened(utterance.audio, 300)


def _samples_or_reason(
    recording: Recording, utterance: Utterance, channel: int | None
) -> Samples | UnusableUtteranceError:
    channel = _chosen_channel(recording, utterance, channel)
    span = recording.read(*_span(utterance, recording.rate))
    try:
        with located(_name(utterance)):
            _check_fit(recording, utterance)
    except UnusableUtteranceError as error:
        return error
    if channel is not None:
        span = span[:, channel : channel + 1]
    peak = max(span.max(), -span.min())
    if not np.isfinite(peak):
        raise DataError("is damaged: it has samples that are NaN or infinite")
    if peak > _MOST_PEAK:
        raise DataError(f"has a sample of {peak:g}, but floating-point audio runs from -1 to 1")
    total = sum(span.T[1:], start=span[:, 0])
    return Samples(total * np.float32(FULL_SCALE / span.shape[1]), recording.rate)


def _chosen_channel(recording: Recording, utterance: Utterance, channel: int | None) -> int | None:
    chosen = channel if utterance.channel is None else utterance.channel
    if chosen is not None and not 0 <= chosen < recording.channels:
        raise DataError(
            f"has no channel {chosen}: it has {recording.channels}, and they count from 0"
        )
    return chosen


def _span(utterance: Utterance, rate: int) -> tuple[int, int | None]:
    """The first sample and the one after the last, each rounded to the nearest as in Kaldi."""

    def sample_at(seconds: float) -> int:
        return int(min(seconds, _LONGEST_SECONDS) * rate + 0.5)

    return sample_at(utterance.start), None if utterance.end is None else sample_at(utterance.end)


def _check_fit(recording: Recording, utterance: Utterance) -> None:
    """A recording whose length is still unknown has been read past the utterance."""
    first, stop = _span(utterance, recording.rate)
    if recording.length == 0:
        raise UnusableUtteranceError("has no samples", "empty audio")
    if first == stop:
        raise UnusableUtteranceError(f"the segment {utterance.key} has no samples", "empty audio")
    if recording.length is None:
        return
    seconds = recording.length / recording.rate
    if first >= recording.length or (utterance.end or 0) > seconds + _MOST_OVERSHOOT_SECONDS:
        end = "its end" if utterance.end is None else f"{utterance.end:g}"
        raise UnusableUtteranceError(
            f"lasts {seconds:.2f} seconds, but the segment {utterance.key} runs from "
            f"{utterance.start:g} to {end}",
            "segment beyond the recording",
        )
