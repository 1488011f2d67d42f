"""The corpus: random word strings in eight noisy synthetic voices, and their MFCCs."""

import math
import random
import shlex
import wave
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .lang import DISTINCT_WORDS, SIMILAR_WORDS
from .shell import SEED, make_dir, read_lines, read_table, run, write_lines

DATA = "data/train"
SAMPLE_RATE = 8000
FEATURE_JOBS = 2
MFCC_OPTS = f"--sample-frequency={SAMPLE_RATE} --use-energy=false"


@dataclass(frozen=True)
class Speaker:
    """An espeak-ng voice variant, and the values around which its utterances vary."""

    name: str
    variant: str
    pitch: int
    words_per_minute: int
    snr_db: float
    num_utterances: int


SPEAKERS = (
    Speaker("ada", "f1", 55, 165, 12, 26),
    Speaker("ben", "m1", 40, 180, 8, 24),
    Speaker("cleo", "f2", 65, 190, 6, 28),
    Speaker("dan", "m2", 30, 155, 10, 22),
    Speaker("eva", "f3", 50, 175, 14, 25),
    Speaker("finn", "m3", 50, 200, 7, 27),
    Speaker("gwen", "f4", 60, 160, 9, 23),
    Speaker("hugo", "m4", 35, 185, 11, 25),
)


def synthesize() -> None:
    """Write the recordings, their transcripts and the speaker maps."""
    write_corpus(SPEAKERS, _record_sentence)


def write_corpus(speakers: Sequence[Speaker], say: Callable[[str, Speaker], str]) -> None:
    """`say` writes `tmp/wav/KEY.wav` for a key and its speaker, and returns the words."""
    make_dir("tmp/wav")
    utterances = {
        speaker: [f"{speaker.name}-{n:03d}" for n in range(1, speaker.num_utterances + 1)]
        for speaker in speakers
    }
    transcripts = {key: say(key, speaker) for speaker, keys in utterances.items() for key in keys}
    write_tables(transcripts, utterances)


def _record_sentence(key: str, speaker: Speaker) -> str:
    rng = random.Random(f"{SEED} {key}")
    text = _draw_sentence(rng)
    record(text, speaker, rng, f"tmp/wav/{key}.wav")
    return text


def write_tables(
    transcripts: Mapping[str, str], utterances: Mapping[Speaker, Sequence[str]]
) -> None:
    """Write `text`, `spk2utt` and `utt2spk`, from utterances' words and speakers' keys."""
    write_lines(f"{DATA}/text", (f"{key} {text}" for key, text in transcripts.items()))
    write_lines(f"{DATA}/spk2utt", (" ".join([s.name, *keys]) for s, keys in utterances.items()))
    write_lines(
        f"{DATA}/utt2spk", (f"{key} {s.name}" for s, keys in utterances.items() for key in keys)
    )


def extract_features(options: str = MFCC_OPTS) -> None:
    """Write compressed MFCCs, their lengths and each speaker's CMVN statistics."""
    make_dir("mfcc")
    for job, spk2utt in split_speakers(FEATURE_JOBS).items():
        keys = " ".join(read_table(spk2utt).values()).split()
        write_lines("tmp/wav.scp", (f"{key} tmp/wav/{key}.wav" for key in keys))
        run(
            f"compute-mfcc-feats {options} --dither=0 scp:tmp/wav.scp ark:-",
            f"copy-feats --compress=true ark:- ark,scp:mfcc/raw_mfcc_train.{job}.ark,-"
            f" >> {DATA}/feats.scp",
        )
    run(f"feat-to-len scp:{DATA}/feats.scp ark,t:tmp/lengths")
    lengths = read_table("tmp/lengths")
    write_lines(f"{DATA}/utt2num_frames", (f"{key} {int(n)}" for key, n in lengths.items()))
    run(
        f"compute-cmvn-stats --spk2utt=ark:{DATA}/spk2utt scp:{DATA}/feats.scp"
        f" ark,scp:mfcc/cmvn_train.ark,{DATA}/cmvn.scp"
    )


def split_speakers(num_jobs: int) -> dict[int, str]:
    """Divide `spk2utt` into runs of whole speakers; map each job's number to its file."""
    lines = read_lines(f"{DATA}/spk2utt")
    paths = {job: f"tmp/split{num_jobs}/spk2utt.{job}" for job in range(1, num_jobs + 1)}
    for job, path in paths.items():
        write_lines(path, lines[(job - 1) * len(lines) // num_jobs : job * len(lines) // num_jobs])
    return paths


def select_features(archive: str, spk2utt: str) -> str:
    """Return a quoted rspecifier for the part of `archive` that the given speakers said."""
    keys = f"{spk2utt}.keys"
    write_lines(keys, " ".join(read_table(spk2utt).values()).split())
    return f"'ark:subset-feats --include={keys} ark:{archive} ark:- |'"


def _draw_sentence(rng: random.Random) -> str:
    pools = rng.choices((SIMILAR_WORDS, DISTINCT_WORDS), weights=(3, 1), k=rng.randint(3, 7))
    return " ".join(rng.choice(pool) for pool in pools)


def record(text: str, speaker: Speaker, rng: random.Random, path: str, block: int = 1) -> None:
    """Write a WAV file of `speaker` saying `text` in noise, padded to whole `block`s of samples."""
    pitch = speaker.pitch + rng.randint(-8, 8)
    speed = speaker.words_per_minute + rng.randint(-15, 15)
    run(
        f"espeak-ng -v en-us+{speaker.variant} -p {pitch} -s {speed} --stdout {shlex.quote(text)}",
        f"sox -R -D -t wav - -e signed -b 16 tmp/clean.raw vol 0.5 rate {SAMPLE_RATE}"
        f" pad {rng.uniform(0.1, 0.3):.2f} 0",
    )
    clean = array("h", Path("tmp/clean.raw").read_bytes())
    level = math.sqrt(sum(sample * sample for sample in clean) / len(clean))
    clean.extend([0] * (-len(clean) % block))
    noise = level * 10 ** (-(speaker.snr_db + rng.uniform(-3, 3)) / 20)
    noisy = array("h", (round(sample + rng.gauss(0, noise)) for sample in clean))
    with wave.open(path, "wb") as recording:
        recording.setnchannels(1)
        recording.setsampwidth(noisy.itemsize)
        recording.setframerate(SAMPLE_RATE)
        recording.writeframes(noisy.tobytes())
