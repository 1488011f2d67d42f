import dataclasses
import re

import numpy as np
import pytest

import egsmith
from egsmith.audio.feature_options import FbankOptions, MfccOptions
from egsmith.audio.front_end import FrontEnd
from egsmith.audio.recordings import list_utterances
from egsmith.audio.resampling import OFFLINE_CUTOFF, resample
from egsmith.audio.samples import Samples, read_samples
from egsmith.errors import OptionError, UnusableUtteranceError
from sounds import encoded, voice
from support import reference_data

pytestmark = pytest.mark.kernels

HIRES = "--use-energy=false --num-mel-bins=40 --num-ceps=40 --low-freq=20 --high-freq=-400"
ANY_RATE = "--allow-upsample=true --allow-downsample=true"


def front_end(folder, flags, name="mfcc.conf", kind=None):
    (folder / name).write_text("\n".join(flags.split()))
    return FrontEnd.read(folder / name, kind)


def features(front, values, rate, key=0):
    return front.compute(Samples(values.astype(np.float32), rate), key)


def kaldi_features(kaldi, folder, values, rate, command):
    (folder / "a.wav").write_bytes(encoded(values, rate))
    kaldi(f"{command} 'scp:echo a a.wav |' ark:a.ark", cwd=folder)
    return dict(egsmith.read_table(f"ark:{folder}/a.ark", egsmith.MATRIX))["a"]


def assert_close(ours, theirs, tolerance):
    assert ours.dtype == np.float32
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("mfcc", ""),
        ("mfcc", HIRES),
        ("mfcc", "--snip-edges=false"),
        ("mfcc", "--snip-edges=false --frame-length=25.07 --frame-shift=7.07"),
        ("mfcc", "--frame-length=10 --frame-shift=30 --snip-edges=false"),
        ("mfcc", "--raw-energy=false --energy-floor=1e7 --cepstral-lifter=0"),
        ("mfcc", "--htk-compat --use-energy=false --window-type=hamming"),
        ("mfcc", "--htk-compat --window-type=blackman --blackman-coeff=0.4"),
        ("mfcc", "--round-to-power-of-two=false --window-type=sine --low-freq=0"),
        ("mfcc", "--sample-frequency=8000 --remove-dc-offset=false --preemphasis-coefficient=0"),
        ("mfcc", "--sample-frequency=22050 --frame-length=20 --window-type=hanning"),
        ("mfcc", "--sample-frequency=44100 --high-freq=8000"),
        ("fbank", ""),
        ("fbank", "--num-mel-bins=80 --use-energy --window-type=rectangular"),
        ("fbank", "--use-energy --htk-compat --raw-energy=false --energy-floor=1e7"),
        ("fbank", "--use-log-fbank=false --use-power=false"),
    ],
)
def test_features_are_kaldis(kaldi, tmp_path, kind, flags):
    front = front_end(tmp_path, f"--dither=0 {flags}", f"{kind}.conf")
    values = voice(front.rate, 1.5037)
    command = f"compute-{kind}-feats --config={kind}.conf"
    theirs = kaldi_features(kaldi, tmp_path, values, front.rate, command)
    assert_close(features(front, values, front.rate), theirs, 2e-3)
    assert front.dim == theirs.shape[1]
    assert len(theirs) * front.frame_shift == pytest.approx(1.5, abs=0.03)


@pytest.mark.parametrize("kind", ["mfcc", "fbank"])
@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 44101, 48000])
def test_resampled_features_are_those_of_the_offline_programs(kaldi, tmp_path, kind, rate):
    front = front_end(tmp_path, f"--dither=0 --num-mel-bins=40 {ANY_RATE}", f"{kind}.conf")
    values = voice(rate, 0.7)
    command = f"compute-{kind}-feats --config={kind}.conf"
    theirs = kaldi_features(kaldi, tmp_path, values, rate, command)
    offline = dataclasses.replace(front, cutoff=OFFLINE_CUTOFF)
    assert_close(features(offline, values, rate), theirs, 0.02)


@pytest.mark.parametrize("snip_edges", ["true", "false"])
@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_features_are_the_online_decoders_by_default(kaldi, tmp_path, rate, snip_edges):
    front = front_end(tmp_path, f"--dither=0 --snip-edges={snip_edges} {HIRES} {ANY_RATE}")
    values = voice(rate)
    command = "online2-wav-dump-features --mfcc-config=mfcc.conf 'ark:echo a a |'"
    theirs = kaldi_features(kaldi, tmp_path, values, rate, command)
    assert_close(features(front, values, rate), theirs, 0.05)
    offline = features(dataclasses.replace(front, cutoff=OFFLINE_CUTOFF), values, rate)
    assert (np.abs(offline - theirs).max() > 0.2) == (rate != 16000)


def test_real_recordings_give_the_published_models_features(kaldi, tmp_path):
    published = reference_data("published")
    flags = (published / "model/conf/mfcc.conf").read_text()
    front = front_end(tmp_path, f"{flags} --dither=0")
    command = "online2-wav-dump-features --mfcc-config=mfcc.conf 'ark:echo a a |'"
    utterances = list_utterances(tmp_path, published / "test")
    assert len(utterances) == 54
    for _, samples in read_samples(tmp_path, utterances[::20], None):
        theirs = kaldi_features(kaldi, tmp_path, samples.values.astype(np.int16), 8000, command)
        assert np.abs(front.compute(samples, 0) - theirs).mean() < 0.01


@pytest.mark.parametrize("length", [80, 81, 239, 240, 399])
def test_audio_shorter_than_a_frame_is_mirrored_as_in_kaldi(kaldi, tmp_path, length):
    front = front_end(tmp_path, "--dither=0 --snip-edges=false")
    values = voice(16000)[:length]
    theirs = kaldi_features(kaldi, tmp_path, values, 16000, "compute-mfcc-feats --config=mfcc.conf")
    assert_close(features(front, values, 16000), theirs, 2e-3)


@pytest.mark.parametrize(
    ("flags", "rate", "least"),
    [("", 16000, 400), ("", 8000, 200), ("", 48000, 1198), ("--snip-edges=false", 16000, 80)],
)
def test_audio_without_a_frame_is_unusable(tmp_path, flags, rate, least):
    front = front_end(tmp_path, flags)
    assert features(front, np.ones(least), rate).shape == (1, 13)
    for length in (0, 1, least - 1):
        with pytest.raises(UnusableUtteranceError, match="too little for a frame"):
            features(front, np.ones(length), rate)


@pytest.mark.parametrize(("rate", "dither"), [(16000, 1), (8000, 1), (8000, 3)])
def test_dither_has_the_effect_of_kaldis(kaldi, tmp_path, rate, dither):
    front = front_end(tmp_path, f"--dither={dither} --use-energy {ANY_RATE}", "fbank.conf")
    silence = np.zeros(60 * rate, np.int16)
    command = "compute-fbank-feats --config=fbank.conf"
    both = features(front, silence, rate), kaldi_features(kaldi, tmp_path, silence, rate, command)
    # The last is the lower if frames share their noise where they overlap.
    for measure, tolerance in [
        (lambda x: x.mean(0), 0.06),
        (lambda x: np.log(x.std(0)), 0.08),
        (lambda x: np.log(np.diff(x, axis=0).std(0)).mean(), 0.015),
    ]:
        np.testing.assert_allclose(*map(measure, both), atol=tolerance)


def test_dither_depends_on_the_key_and_the_frame_alone():
    front, silence = FrontEnd(MfccOptions()), np.zeros(48000)
    first = features(front, silence, 16000, key=2**63 - 1)
    assert len(np.unique(first, axis=0)) == len(first)
    assert (features(front, silence, 16000, key=2) != first).any(axis=1).all()
    shorter = features(front, silence[:30000], 16000, key=2**63 - 1)
    assert shorter.tobytes() == first[: len(shorter)].tobytes()


@pytest.mark.parametrize(("old", "new"), [(8000, 16000), (44101, 16000), (1000, 48000), (7, 3)])
@pytest.mark.parametrize("length", [0, 1, 2, 97])
def test_resampling_is_the_windowed_sinc_sum(old, new, length):
    values = np.random.default_rng(length).normal(size=length).astype(np.float32)
    times = np.array([n / new for n in range(length * 48 + 1) if n * old < length * new])
    zeros = (times[:, None] - np.arange(length) / old) * min(old, new)
    weights = np.sinc(zeros) * (1 + np.cos(np.pi * zeros / 6)) / 2 * (np.abs(zeros) < 6)
    expected = weights @ values * min(old, new) / old
    np.testing.assert_allclose(resample(values, old, new), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["mfcc", "fbank"])
def test_every_flag_of_kaldi_is_taken_and_has_its_default(kaldi, tmp_path, kind):
    usage = (
        kaldi(f"compute-{kind}-feats --help 2>&1").stdout.decode().partition("Standard options")[0]
    )
    defaults = re.findall(r'^ +(--\S+) +:.*default = "?([^")]*)"?\)$', usage, re.MULTILINE)
    assert len(defaults) > 30
    flags = " ".join(f"{name}={value}" for name, value in defaults)
    expected = MfccOptions() if kind == "mfcc" else FbankOptions()
    assert front_end(tmp_path, flags, "features.conf").options == expected


@pytest.mark.parametrize(
    ("name", "flags", "kind", "expected"),
    [
        ("features.conf", "", None, MfccOptions),
        ("Fbank_40.conf", "", None, FbankOptions),
        ("fbank.conf", "--num-ceps=13", None, MfccOptions),
        ("mfcc.conf", "--use-power", None, FbankOptions),
        ("mfcc_for_pitch.conf", "", None, MfccOptions),
        ("mfcc.conf", "", "fbank", FbankOptions),
    ],
)
def test_the_kind_follows_the_flags_and_then_the_name(tmp_path, name, flags, kind, expected):
    assert front_end(tmp_path, flags, name, kind).options == expected()


def test_a_config_as_people_save_it(tmp_path):
    text = "\ufeff# hires\r\n\r\n--num_ceps=7\r\n\t--Num-Ceps=9  # later\r\n--sample-frequency=8e3"
    (tmp_path / "a b.conf").write_text(text)
    front = FrontEnd.read((tmp_path / "a b.conf").relative_to(tmp_path), root=tmp_path)
    assert front.options == MfccOptions(num_ceps=9, sample_frequency=8000)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("pitch.conf", "--sample-frequency=8000", "is for pitch features"),
        ("a.conf", "--min-f0=50", "is for pitch features"),
        ("plp.conf", "", "is for PLP features"),
        ("a.conf", "--num-ceps=13 --lpc-order=12", "is for PLP features"),
        ("a.conf", "--num-mel-bin=40", "unknown key 'num-mel-bin'; did you mean 'num-mel-bins'"),
        ("a.conf", "--num-ceps=13 --use-power", "unknown key 'use-power'"),
        ("a.conf", "--vtln-warp=0.9", "--vtln-warp=0.9 is not supported"),
        ("a.conf", "--subtract-mean", "--subtract-mean=true is not supported"),
        ("a.conf", "num-ceps=13", "line 1 is not of the form"),
        ("a.conf", "--num-ceps=24", "num-ceps of 24 is more than num-mel-bins of 23"),
        ("a.conf", "--num-mel-bins=2", "num-mel-bins must be at least 3"),
        ("a.conf", "--high-freq=8001", "20 to 8001 Hz, which is no range"),
        ("a.conf", "--high-freq=-7990", "20 to 10 Hz, which is no range"),
        ("a.conf", "--window-type=kaiser", "window-type must be one of"),
        ("a.conf", "--frame-shift=0.01", "less than a sample"),
        ("a.conf", "--frame-length=0.1", "less than two samples"),
        ("a.conf", "--frame-length=25.07 --round-to-power-of-two=false", "401 samples"),
        ("a.conf", "--preemphasis-coefficient=1.5", "must be at most 1"),
        ("a.conf", "--dither=nan", "dither must be a number"),
    ],
)
def test_a_bad_config_is_refused_by_name(tmp_path, name, flags, message):
    with pytest.raises(OptionError, match=f"{name}: .*{message}"):
        front_end(tmp_path, flags, name)


def test_filters_are_too_many_just_where_kaldi_finds_one_empty(kaldi, tmp_path):
    command = "ulimit -c 0; compute-fbank-feats --num-mel-bins="
    assert kaldi_features(kaldi, tmp_path, voice(16000), 16000, f"{command}126").std(0).min() > 0.1
    assert FbankOptions(num_mel_bins=126)
    # Kaldi aborts on an empty filter, or gives a constant if it was built without assertions.
    if not kaldi(
        f"{command}127 'scp:echo a a.wav |' ark:a.ark", cwd=tmp_path, check=False
    ).returncode:
        ((_, theirs),) = egsmith.read_table(f"ark:{tmp_path}/a.ark", egsmith.MATRIX)
        assert np.ptp(theirs, axis=0).min() == 0
    with pytest.raises(OptionError, match="a filter would be empty"):
        FbankOptions(num_mel_bins=127)
