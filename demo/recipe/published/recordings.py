"""Recordings as a user has them: other voices, in a room, through a poor microphone."""

import math
import random
import shlex
from array import array
from pathlib import Path

from ..shell import SEED, run, write_lines
from ..speech import Speaker
from .corpus import punctuate, script
from .lexicon import WORDS

FOLDER = "recordings"
SAMPLE_RATE = 11025
SPEAKERS = (
    Speaker("f5", "f5", 55, 185, 16, 25),
    Speaker("m5", "m5", 45, 195, 16, 25),
    Speaker("m6", "m6", 35, 180, 16, 25),
    Speaker("m7", "m7", 50, 190, 16, 25),
)
# Of each speaker's utterances, the first are single words and the last are the test set.
NUM_COMMANDS = 3
NUM_TEST = 5
# The one word that the model lacks, and the utterance that ends in it.
UNKNOWN_WORD, UNKNOWN_KEY = "banana", "m5-10"
# The effects of sox that stand for the microphone and the room.
CHANNEL = "highpass 400 equalizer 1200 1q 12 equalizer 2600 1q -10 reverb 35 50 40"
# Samples are multiples of the step, which FLAC stores in few bits. The level is in steps.
STEP, LEVEL = 128, 10


def synthesize() -> None:
    """Write `recordings/train` and `recordings/test`, with a folder for each speaker."""
    for speaker in SPEAKERS:
        for n in range(1, speaker.num_utterances + 1):
            key = f"{speaker.name}-{n:02d}"
            rng = random.Random(f"{SEED} recordings {key}")
            words = rng.choices(WORDS, k=1 if n <= NUM_COMMANDS else rng.randint(3, 6))
            if key == UNKNOWN_KEY:
                words[-1] = UNKNOWN_WORD
            sentence = punctuate(words, rng)
            subset = "test" if n > speaker.num_utterances - NUM_TEST else "train"
            stem = f"{FOLDER}/{subset}/{speaker.name}/{key}"
            typed = " ".join(word + mark for word, mark in sentence).capitalize()
            write_lines(f"{stem}.txt", [typed])
            _record(script(sentence, rng), speaker, rng, f"{stem}.flac")


def _record(text: str, speaker: Speaker, rng: random.Random, path: str) -> None:
    pitch = speaker.pitch + rng.randint(-8, 8)
    speed = speaker.words_per_minute + rng.randint(-15, 15)
    # With -z, espeak-ng adds no long pause at the end.
    run(
        f"espeak-ng -z -v en-us+{speaker.variant} -p {pitch} -s {speed}"
        f" --stdout {shlex.quote(text)}",
        f"sox -R -D -t wav - -e signed -b 16 tmp/clean.raw vol 0.2 rate {SAMPLE_RATE}"
        f" pad {rng.uniform(0.1, 0.2):.2f} {rng.uniform(0.15, 0.25):.2f} {CHANNEL} channels 1",
    )
    clean = array("h", Path("tmp/clean.raw").read_bytes())
    gain = LEVEL / math.sqrt(sum(sample * sample for sample in clean) / len(clean))
    noise = LEVEL * 10 ** (-speaker.snr_db / 20)
    noisy = array("h", (STEP * round(gain * sample + rng.gauss(0, noise)) for sample in clean))
    Path("tmp/noisy.raw").write_bytes(noisy.tobytes())
    run(f"sox -D -r {SAMPLE_RATE} -e signed -b 16 -c 1 tmp/noisy.raw -C 8 --comment '' {path}")
