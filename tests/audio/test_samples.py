import contextlib
import os
import struct
import tracemalloc

import numpy as np
import pytest
import soundfile

from egsmith.audio.recordings import Utterance, list_utterances
from egsmith.audio.samples import probe, read_samples
from egsmith.errors import DataError, UnusableUtteranceError
from sounds import encoded, voice

RATE = 16000
VOICE = voice(RATE, 3)
WAV, FLAC, MP3 = (encoded(VOICE, RATE, format) for format in ("WAV", "FLAC", "MP3"))
FLAC_OF_UNKNOWN_LENGTH = FLAC[:22] + bytes(4) + FLAC[26:]
ID3_TAG = b"ID3\3\0\0\0\4\0\0" + bytes(4 << 14)


def without_first_frame(mp3):
    """That frame declares the length."""
    return mp3[mp3.index(mp3[:2], 200) :]


def utterance(audio="a", start=0.0, end=None, channel=None):
    key = f"u{start}-{end}"
    return Utterance(key, "s", audio, audio.endswith("|"), start, end, None, channel)


def read(folder, data, channel=None, **fields):
    (folder / "a").write_bytes(data)
    ((_, result),) = read_samples(folder, [utterance(**fields)], channel)
    return result


@pytest.mark.parametrize(
    ("format", "subtype", "tolerance"),
    [
        *(("WAV", subtype, 0) for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        *((format, "PCM_16", 0) for format in ("FLAC", "WAVEX", "RF64", "NIST", "AIFF")),
        ("FLAC", "PCM_24", 0),
        ("WAV", "PCM_U8", 200),
        ("WAV", "ULAW", 100),
        ("MP3", None, 700),
        ("OGG", "VORBIS", 700),
    ],
)
def test_every_format_is_on_the_scale_of_16_bits(tmp_path, format, subtype, tolerance):
    values, rate = read(tmp_path, encoded(VOICE / 32768, RATE, format, subtype))
    assert (values.dtype, values.shape, rate) == (np.float32, VOICE.shape, RATE)
    assert np.sqrt(np.mean((values - VOICE) ** 2)) <= tolerance
    assert probe(tmp_path, utterance()) == 3


def test_channels_are_mixed_or_chosen(tmp_path):
    channels = np.stack([voice(RATE, seed=seed) for seed in range(3)], axis=1)
    data = encoded(channels, RATE)
    np.testing.assert_allclose(read(tmp_path, data).values, channels.mean(axis=1), rtol=1e-6)
    assert np.array_equal(read(tmp_path, data, 0).values, channels[:, 0])
    ((_, own),) = read_samples(tmp_path, [utterance(channel=2)], 0)
    assert np.array_equal(own.values, channels[:, 2])
    assert str(read(tmp_path, data, 3)) == "a: has no channel 3: it has 3, and they count from 0"
    with pytest.raises(DataError, match="has no channel 3"):
        probe(tmp_path, utterance(), 3)


def test_segments_and_archives_are_read_as_in_kaldi(kaldi, tmp_path):
    stereo = np.stack([voice(11025, 3, seed) for seed in range(2)], axis=1)
    (tmp_path / "a.wav").write_bytes(encoded(stereo, 11025))
    (tmp_path / "wav.scp").write_text("r a.wav\n")
    spans = ["0 1 0", "0.33333 0.77777 1", "1.01 -1 1", "2.5 3.49 0", "2.5 3.51 0", "3.1 3.3 0"]
    (tmp_path / "segments").write_text("".join(f"u{i} r {s}\n" for i, s in enumerate(spans)))
    kaldi(
        "mkdir cut; extract-segments scp:wav.scp segments ark,scp:a.ark,cut/wav.scp", cwd=tmp_path
    )
    ours, theirs = (
        {u.key: result for u, result in read_samples(tmp_path, list_utterances(tmp_path, data))}
        for data in (tmp_path, tmp_path / "cut")
    )
    assert list(theirs) == ["u0", "u1", "u2", "u3"]
    for key, samples in theirs.items():
        assert np.array_equal(ours.pop(key).values, samples.values)
    assert [error.reason for error in ours.values()] == ["segment beyond the recording"] * 2


@pytest.mark.parametrize("audio", ["a", "cat a |"])
@pytest.mark.parametrize(
    "data",
    [
        pytest.param(WAV, id="wav"),
        pytest.param(FLAC, id="flac"),
        pytest.param(FLAC_OF_UNKNOWN_LENGTH, id="streamed flac"),
        pytest.param(MP3, id="mp3"),
        pytest.param(without_first_frame(MP3), id="streamed mp3"),
        pytest.param(encoded(VOICE, RATE, "OGG"), id="ogg"),
        pytest.param(encoded(VOICE, RATE, "WAV", "GSM610"), id="gsm"),
    ],
)
def test_a_segment_is_a_slice_whichever_others_are_read(tmp_path, data, audio):
    whole = read(tmp_path, data).values
    spans = [(2.5, None), (0.25, 1.5), (0.5, 0.75), (1.25, 1.75), (2, 2.25), (2.75, 3.25), (0, 0.5)]
    inside = [utterance(audio, *span) for span in spans]
    outside = [utterance(audio, *span) for span in [(1, 9), (5, None), (5, 1e308)]]
    for chosen in [inside, inside + outside, *([each] for each in inside + outside)]:
        results = dict(read_samples(tmp_path, chosen))
        assert results.keys() == set(chosen)
        for each, result in results.items():
            if each in outside:
                assert result.reason == "segment beyond the recording"
            else:
                stop = each.end and int(each.end * RATE)
                assert np.array_equal(result.values, whole[int(each.start * RATE) : stop])


@pytest.mark.parametrize("format", ["WAV", "FLAC", "MP3"])
def test_a_long_recording_is_decoded_once_in_little_memory(tmp_path, monkeypatch, format):
    (tmp_path / "a").write_bytes(encoded(np.tile(VOICE, 40), RATE, format))
    decoded, plain_read = [], soundfile.SoundFile.read

    def counting_read(*arguments, **keywords):
        decoded.append(len(block := plain_read(*arguments, **keywords)))
        return block

    monkeypatch.setattr(soundfile.SoundFile, "read", counting_read)
    segments = [utterance("a", start, start + 1.5) for start in range(118, 59, -1)]
    tracemalloc.start()
    try:
        lengths = [len(samples.values) for _, samples in read_samples(tmp_path, segments)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert lengths == [1.5 * RATE] * 59
    assert sum(decoded) == (119.5 if format == "MP3" else 59.5) * RATE
    assert peak < 3e6


def test_a_command_runs_once_in_the_root_and_not_to_probe(tmp_path):
    (tmp_path / "a").write_bytes(WAV)
    command = "echo >>runs; cat a |"
    utterances = [utterance(command, 1, 2), utterance(), utterance(command)]
    assert [probe(tmp_path, each) for each in utterances] == [1, 3, 0]
    assert [len(s.values) / RATE for _, s in read_samples(tmp_path, utterances)] == [3, 1, 3]
    assert (tmp_path / "runs").read_text() == "\n"


@pytest.mark.parametrize("audio", ["a", "cat a |"])
@pytest.mark.parametrize(
    "lengths", [(0, 0), (36, 0), (0x7FFFF024, 0x7FFFF000), (2**32 - 1, 2**32 - 1)]
)
def test_a_streamed_wav_is_read_to_its_end(tmp_path, audio, lengths):
    riff, data = (struct.pack("<I", length) for length in lengths)
    streamed = WAV[:4] + riff + WAV[8:40] + data + WAV[44:]
    assert np.array_equal(read(tmp_path, streamed, audio=audio).values, VOICE)
    assert (tmp_path / "a").read_bytes() == streamed


def test_a_command_may_foresee_too_great_a_length(tmp_path):
    assert np.array_equal(read(tmp_path, WAV[:-20], audio="cat a |").values, VOICE[:-10])


@pytest.mark.parametrize("tag", [b"", ID3_TAG], ids=["bare", "tagged"])
def test_an_mp3_of_varying_bit_rate_and_no_declared_length_is_read_whole(tmp_path, tag):
    loud_at_first = np.concatenate([VOICE[:RATE], np.zeros(5 * RATE, np.int16)])
    data = tag + without_first_frame(encoded(loud_at_first, RATE, "MP3"))
    assert 6 <= len(read(tmp_path, data).values) / RATE < 6.2
    assert probe(tmp_path, utterance(start=4, end=5)) == 1


def test_tags_are_no_damage(tmp_path):
    last_tag = b"TAG" + bytes(125)
    assert np.array_equal(read(tmp_path, FLAC + last_tag).values, VOICE)
    for first_tag in (ID3_TAG, ID3_TAG + bytes(100), bytes(100)):
        tagged = read(tmp_path, first_tag + MP3 + last_tag)
        assert np.array_equal(tagged.values, read(tmp_path, MP3).values)


NOTHING = encoded(VOICE[:0], RATE)
NOTHING_BUT_A_LIST = b"RIFF\x30\0\0\0" + NOTHING[8:] + b"LIST\4\0\0\0INFO"


@pytest.mark.parametrize(
    ("data", "span"),
    [(b"", {}), (NOTHING, {}), (NOTHING_BUT_A_LIST, {}), (WAV, {"start": 1, "end": 1.00001})],
    ids=["no bytes", "no samples", "a list", "a tiny segment"],
)
def test_empty_audio_is_only_skipped(tmp_path, data, span):
    error = read(tmp_path, data, **span)
    assert error.reason == "empty audio"
    assert str(error).startswith("a: ")
    with pytest.raises(UnusableUtteranceError) as raised:
        probe(tmp_path, utterance(**span))
    assert str(raised.value) == str(error)


BAD_FILES = {
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "a zip file": b"PK\3\4" + bytes(range(200)),
    "found text": b"seven seven\n",
    "only zero bytes": bytes(5000),
    "MP4 or M4A audio": b"\0\0\0\x20ftypM4A " + bytes(99),
    "WebM": b"\x1aE\xdf\xa3" + bytes(99),
    "WAV audio, but damaged": WAV[:30],
    "cut short: it has 956 of the 96000 bytes": WAV[:1000],
    "cut short: it has 0 of the 96000 bytes": WAV[:44],
    "cut short: it has 3000 of": MP3[:3000],
    "damaged or cut short": FLAC[:-100],
    "ends inside an Ogg page": encoded(VOICE, RATE, "OGG")[:-1],
    "MP3 files are joined": MP3 + MP3,
    "a rate of 1 Hz": encoded(VOICE, 1),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named_by_reading_and_by_probing(tmp_path, message):
    error = read(tmp_path, BAD_FILES[message])
    assert type(error) is DataError
    assert str(error).startswith("a: ")
    assert message in str(error)
    with pytest.raises(DataError, match=f"a: .*{message}"):
        probe(tmp_path, utterance())


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinite"), (20000, "runs from -1 to 1")]
)
def test_floating_point_samples_are_checked(tmp_path, value, message):
    assert message in str(read(tmp_path, encoded([0, 1.5, value, 0], RATE, "WAV", "FLOAT")))


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        ("absent", "cannot be opened: No such file or directory"),
        ("fifo", "is not a file"),
        ("a:7", "has no WAV audio at that offset"),
        ("cat a; exit 3 |", "the command failed with status 3"),
        ("false | cat - a |", "the command failed with status 1"),
        ("cat |", "the command wrote nothing; it must write audio to standard output"),
    ],
)
def test_a_fault_comes_with_each_of_its_utterances_and_no_others(tmp_path, audio, message):
    (tmp_path / "a").write_bytes(WAV)
    os.mkfifo(tmp_path / "fifo")
    utterances = [utterance(audio, 0, 1), utterance(audio, 1, 2), utterance()]
    *errors, sound = (result for _, result in read_samples(tmp_path, utterances))
    assert [(type(e), str(e)) for e in errors] == [(DataError, f"{audio}: {message}")] * 2
    assert np.array_equal(sound.values, VOICE)


@pytest.mark.parametrize("format", ["WAV", "FLAC", "MP3", "OGG"])
def test_damage_gives_samples_or_an_error_and_leaves_nothing_open(tmp_path, format):
    sound = encoded(VOICE[:6000], RATE, format)
    random, open_before = np.random.default_rng(0), os.listdir("/dev/fd")
    for _ in range(int(100 * float(os.environ.get("EGSMITH_FUZZ", 1)))):
        data = bytearray(sound[: random.choice([len(sound), random.integers(1, len(sound))])])
        for place in random.integers(min(len(data), random.choice([60, len(data)])), size=2):
            data[place] = random.choice([0, 255, random.integers(256)])
        result = read(tmp_path, data, start=random.choice([0, 0.2]))
        assert isinstance(result, DataError) or np.isfinite(result.values).all()
        with contextlib.suppress(DataError):
            assert probe(tmp_path, utterance()) >= 0
    assert len(os.listdir("/dev/fd")) <= len(open_before)
