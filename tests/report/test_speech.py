"""The phones, words and transcript that go with a drawing."""

from pathlib import Path

import numpy as np
import pytest

from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.tables import read_table
from egsmith.report.canvas import Label
from egsmith.report.speech import Phones, SpeechFiles, aligned_phones, speech_tracks
from egsmith.report.timeline import draw_tracks
from support import DEMO

NAMES = dict(enumerate(["<eps>", "sil", "k_B", "a_I", "t_E", "a_S"]))
PHONES = Phones(np.array([1, 2, 3, 4, 5, 1]), np.array([0, 10, 20, 30, 40, 60, 90]))


@pytest.mark.parametrize("folder", ["nnet2_ali", "chain_tree"])
@pytest.mark.parametrize("reorder", ["true", "false"])
def test_phones_begin_where_kaldi_says(kaldi, tmp_path, folder, reorder):
    model, tree = (DEMO / "exp" / folder / name for name in ("final.mdl", "tree"))
    done = kaldi(
        f"gunzip -c {model.parent}/ali.1.gz | convert-ali --reorder={reorder} {model} {model} "
        f"{tree} ark:- ark:ali && ali-to-phones --write-lengths {model} ark:ali ark,t:-",
        cwd=tmp_path,
    )
    transitions, lines = read_transition_model(model), done.stdout.decode().splitlines()
    assert lines
    for line, (_, ids) in zip(lines, read_table(f"ark:{tmp_path}/ali", INT_VECTOR), strict=True):
        numbers, bounds = aligned_phones(transitions, ids)
        expected = np.array(line.replace(";", "").split()[1:], int).reshape(-1, 2)
        assert np.array_equal(np.column_stack([numbers, np.diff(bounds)]), expected)


def names_drawn(names, transcript, extent):
    tracks = speech_tracks(PHONES, names, transcript, extent)
    return {
        track.title: [
            shape.text
            for shape in draw_tracks("", [track]).shapes
            if isinstance(shape, Label) and shape.anchor == "middle" and shape.size == 12
        ]
        for track in tracks
    }


def test_words_are_drawn_where_the_phones_mark_as_many():
    assert names_drawn(NAMES, ["cat", "a"], (25, 70)) == {
        "Words": ["cat", "a"],
        "Phones": ["a", "t", "a", "sil"],
    }
    assert names_drawn(NAMES, ["cat", "a"], (40, 90))["Words"] == ["a"]
    assert [*names_drawn(NAMES, ["cat", "a", "log"], (0, 90))] == ["Phones"]
    assert names_drawn({1: "sil"}, ["cat", "a"], (0, 90)) == {}


def test_untidy_files_are_read_and_faulty_ones_count_as_absent(tmp_path):
    files = SpeechFiles(tmp_path, Path("text"), [Path("none"), Path("bad"), Path("good")])
    assert (files.transcript("a"), files.phone_names()) == ([], {})
    (tmp_path / "text").write_bytes("\ufeffab no\r\na\tété  là".encode())
    (tmp_path / "bad").write_text("sil one\n")
    (tmp_path / "good").write_bytes(b"\xef\xbb\xbf<eps>\t0\r\nsil 1")
    assert (files.transcript("a"), files.phone_names()) == (["été", "là"], {0: "<eps>", 1: "sil"})
    (tmp_path / "text").write_bytes(b"\0\1\2")
    assert files.transcript("a") == []
