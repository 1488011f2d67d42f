"""`Recognizer`, on the demo's model and recordings."""

import importlib.util
import json
import re
import sys

import numpy as np
import pytest

from egsmith.errors import DataError, OptionError
from egsmith.products.finetune.recognition import Recognizer
from egsmith.products.finetune.word_errors import WordErrors, count_errors
from support import DEMO, need, run

MODEL = DEMO / "model"
FILES = {str(path.relative_to(MODEL)): path for path in MODEL.rglob("*") if path.is_file()}
RECORDINGS = sorted((DEMO / "recordings/test").rglob("*.flac"))[::5]
MFCC = "conf/mfcc.conf"
CONFIG = re.sub(rb"--allow-upsample.*\n", b"", FILES[MFCC].read_bytes())
# Dither this loud decides the words.
NOISY = FILES | {MFCC: CONFIG + b"--dither=1000\n"}


@pytest.fixture(autouse=True)
def _vosk():
    need(importlib.util.find_spec("vosk"), "needs Vosk: install the extra `finetune`")


def read(path):
    import soundfile

    samples, rate = soundfile.read(path, dtype="int16")
    return samples.astype(np.float32), rate


def test_it_hears_the_demo_quietly(capfd):
    total = WordErrors()
    with Recognizer(FILES) as recognizer:
        for path in RECORDINGS:
            said = re.findall(r"\w+", path.with_suffix(".txt").read_text().lower())
            heard = [word.lower() for word in recognizer.recognize(*read(path), 0)]
            total += count_errors(said, heard)
    assert total.rate < 0.8
    assert capfd.readouterr() == ("", "")
    with pytest.raises(OptionError, match="closed"):
        recognizer.recognize(*read(RECORDINGS[0]), 0)


def test_it_gathers_the_sentences_that_vosk_ends_at_pauses():
    import vosk

    values, rate = read(RECORDINGS[0])
    rule = b"--endpoint.rule5.min-utterance-length=1.5\n"
    with Recognizer(FILES | {"conf/model.conf": FILES["conf/model.conf"].read_bytes() + rule}) as r:
        once, often = (r.recognize(np.tile(values, count), rate, 0) for count in (1, 5))
        assert vosk.KaldiRecognizer(r._model, rate).AcceptWaveform(bytes(4 * rate))
    assert len(often) > 3 * len(once) > 0


@pytest.mark.slow
def test_the_key_alone_decides_the_dither():
    keyed = list(enumerate(RECORDINGS))
    with Recognizer(NOISY) as recognizer:
        forward = [recognizer.recognize(*read(path), key) for key, path in keyed]
        backward = [recognizer.recognize(*read(path), key) for key, path in keyed[::-1]]
        rekeyed = [recognizer.recognize(*read(path), key + 2**40 + 9) for key, path in keyed]
    assert forward == backward[::-1] != rekeyed
    script = (
        f"import json, runpy; globals().update(runpy.run_path({__file__!r}))\n"
        "print(json.dumps(Recognizer(NOISY).recognize(*read(RECORDINGS[2]), 2)))"
    )
    helpers = f"import sys; sys.path.append({str(DEMO.parent / 'tests/helpers')!r})\n"
    assert json.loads(run([sys.executable, "-c", helpers + script]).stdout) == forward[2]


@pytest.mark.parametrize(
    ("lines", "allows"),
    [
        (b"", False),
        (b"# --allow-upsample=true", False),
        (b"--allow-upsample=true\n--allow-upsample=false", False),
        (b"--allow_upsample\r\n", True),
        (b"--allow-upsample=True # for telephones\n", True),
    ],
)
def test_audio_below_the_rate_of_the_model_is_heard(tmp_path, lines, allows):
    (own := tmp_path / "mfcc.conf").write_bytes(CONFIG + lines)
    values, rate = read(RECORDINGS[0])
    audio = (np.interp(np.arange(0, len(values), rate / 7000), range(len(values)), values), 7000)
    with Recognizer(FILES | {MFCC: own}) as recognizer, Recognizer(FILES) as allowing:
        assert recognizer.allows_upsampling == allows
        assert recognizer.recognize(*audio, 0) == allowing.recognize(*audio, 0) != []
    assert own.read_bytes() == CONFIG + lines


def test_odd_audio():
    with Recognizer(FILES) as recognizer:
        for length in (0, 1, 300):
            assert len(recognizer.recognize(np.zeros(length, np.float32), 8000, 0)) <= 1
        values, rate = read(RECORDINGS[0])
        clipped = (100 * values).clip(-32768, 32767)
        assert recognizer.recognize(100 * values, rate, 0) == recognizer.recognize(clipped, rate, 0)
        with pytest.raises(DataError, match="finite"):
            recognizer.recognize(np.full(800, np.nan, np.float32), 8000, 0)
        with pytest.raises(DataError, match="4 Hz"):
            recognizer.recognize(values, 4, 0)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("am/final.mdl", None, "does not contain model files"),
        ("am/final.mdl", b"version https", "Expected token"),
        ("graph/HCLr.fst", None, "HCLr.fst"),
        ("graph/Gr.fst", b"nothing", "Gr.fst"),
        ("conf/model.conf", b"--no-such=1\n", "no-such"),
    ],
)
def test_a_refused_model_is_one_line_with_its_cause(capfd, name, content, cause):
    files = {key: value for key, value in (FILES | {name: content}).items() if value}
    with pytest.raises(DataError, match=f"^Vosk cannot load the model: .*{cause}.*$") as caught:
        Recognizer(files)
    assert "egsmith-vosk" not in str(caught.value)
    assert capfd.readouterr().err == ""


def test_a_name_outside_the_folder_is_refused(tmp_path):
    with pytest.raises(OptionError, match="not a name inside"):
        Recognizer({str(tmp_path / "stray"): b""})
    assert not any(tmp_path.iterdir())


def test_without_vosk_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "vosk", None)
    with pytest.raises(OptionError, match=re.escape('pip install "egsmith[finetune]"')):
        Recognizer(FILES)
