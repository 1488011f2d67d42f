"""The speech that the model is trained on, and its MFCCs. Only the feature config is kept."""

import random
from collections.abc import Sequence
from dataclasses import replace

from .. import speech
from ..shell import SEED, write_lines
from . import MODEL
from .lexicon import SECOND_PRONUNCIATIONS, WORDS

MFCC_CONFIG = f"{MODEL}/conf/mfcc.conf"
MFCC_DIM = 20
SPEAKERS = tuple(
    replace(speaker, snr_db=speaker.snr_db + 14, num_utterances=80) for speaker in speech.SPEAKERS
)

# Kaldi places the gaps between chunks without a seed. Chunks of 60, 90 and 120 frames leave no gap
# in an utterance that is made of blocks of 30.
CHUNK_WIDTHS = "120,90,60"
_BLOCK = 30 * speech.SAMPLE_RATE // 100


def synthesize() -> None:
    """Write the recordings, their transcripts and the speaker maps."""
    speech.write_corpus(SPEAKERS, record)


def record(key: str, speaker: speech.Speaker) -> str:
    """Write `tmp/wav/KEY.wav`, and return the words that it holds."""
    rng = random.Random(f"{SEED} published {key}")
    words = rng.choices(WORDS, k=rng.randint(1, 7))
    speech.record(script(punctuate(words, rng), rng), speaker, rng, f"tmp/wav/{key}.wav", _BLOCK)
    return " ".join(words)


def extract_features() -> None:
    """Write the model's `mfcc.conf`, and compute the features by it."""
    write_lines(
        MFCC_CONFIG,
        [
            *speech.MFCC_OPTS.split(),
            f"--num-mel-bins={MFCC_DIM}",
            f"--num-ceps={MFCC_DIM}",
            "--low-freq=40",
            "--high-freq=-200",
            "--allow-upsample=true",
            "--allow-downsample=true",
        ],
    )
    speech.extract_features(f"--config={MFCC_CONFIG}")


def punctuate(words: Sequence[str], rng: random.Random) -> list[tuple[str, str]]:
    """Pair each word with the mark that follows it, if any. espeak-ng pauses at a comma."""
    marks = [*rng.choices(("", ","), weights=(2, 1), k=len(words) - 1), rng.choice("...!?")]
    return list(zip(words, marks, strict=True))


def script(sentence: Sequence[tuple[str, str]], rng: random.Random) -> str:
    """Return what espeak-ng reads. A word with two pronunciations gets either."""

    def spell(word: str) -> str:
        if word in SECOND_PRONUNCIATIONS and rng.random() < 0.5:
            return f"[[{SECOND_PRONUNCIATIONS[word].replace(' ', '')}]]"
        return word

    return " ".join(spell(word) + mark for word, mark in sentence)
