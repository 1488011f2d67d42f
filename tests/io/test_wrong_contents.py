"""A table that holds something else is named in words."""

import io
import itertools
import wave
from pathlib import Path

import numpy as np
import pytest

import egsmith
from egsmith import DataError, read_table
from egsmith.examples.nnet3.labels import PACKED_LABELS
from egsmith.inspection.files import inspect_file
from egsmith.io.matrices import TARGET_MATRIX
from egsmith.io.text import read_mapping
from support import DEMO, damaged

ROWS = np.random.default_rng(0).normal(size=(9, 3))
LABELS = egsmith.Posteriors.from_labels([4, 2, 2])
VALUES = {
    "a matrix": (egsmith.MATRIX, ROWS),
    "a vector of real numbers": (egsmith.VECTOR, ROWS[0]),
    "a vector of integers": (egsmith.INT_VECTOR, [4, 2, 2]),
    "posteriors": (egsmith.POSTERIORS, LABELS),
    "an nnet2 example": (egsmith.FRAME_EXAMPLE, egsmith.FrameExample(LABELS, ROWS)),
}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, binary=True):
    codec, value = VALUES[name]
    with egsmith.TableWriter(f"ark,scp,{'b' if binary else 't'}:x.ark,x.scp", codec) as table:
        for key in ("one", "two"):
            table.write(key, value)
    return codec


def complaint(specifier, codec):
    with pytest.raises(DataError) as caught:
        list(read_table(specifier, codec))
    message = str(caught.value)
    assert message.isprintable()
    assert "\\x" not in message
    return message


@pytest.mark.parametrize("binary", [True, False])
def test_each_kind_in_place_of_each_other(binary):
    for found, expected in itertools.permutations(VALUES, 2):
        # In text, a vector is also a matrix of one row.
        if binary or (found, expected) != ("a vector of real numbers", "a matrix"):
            write(found, binary)
            for specifier in ("ark:x.ark", "scp:x.scp"):
                message = complaint(specifier, VALUES[expected][0])
                assert f"expected {expected}" in message
                assert f"but found {found}" in message


def test_dense_targets():
    write("a matrix")
    for codec in (egsmith.POSTERIORS, PACKED_LABELS):
        assert complaint("ark:x.ark", codec).endswith("or to nnet3-get-egs-dense-targets")


@pytest.mark.parametrize("found", ["posteriors", "a vector of integers"])
def test_sparse_targets(found):
    write(found)
    assert "under `posteriors`" in complaint("ark:x.ark", TARGET_MATRIX)
    assert "targets" not in complaint("ark:x.ark", egsmith.MATRIX)


def test_audio():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(b"\1\2" * 50)
    Path("a.wav").write_bytes(file.getvalue())
    Path("x.ark").write_bytes(b"one " + file.getvalue())
    Path("wav.scp").write_text("one a.wav\n")
    Path("x.scp").write_text("one x.ark:4\n")
    for specifier in ("ark:x.ark", "ark:a.wav", "scp:a.wav", "scp:wav.scp", "scp:x.scp"):
        for codec in (egsmith.MATRIX, egsmith.INT_VECTOR, egsmith.COMPACT_LATTICE):
            assert complaint(specifier, codec).endswith("but found WAV audio")


def test_models_and_lattices():
    write("a matrix")
    assert "expected a lattice, but found a matrix" in complaint("ark:x.ark", egsmith.LATTICE)
    lattices = f"ark:{DEMO}/exp/denlats/lat.1.gz"
    assert "but found a compact lattice" in complaint(lattices, egsmith.INT_VECTOR)
    with pytest.raises(DataError, match="expected <TransitionModel>, but found a matrix"):
        egsmith.read_transition_model(DEMO / "exp/nnet2/final.mat")
    with pytest.raises(DataError, match="expected a matrix, but found an acoustic model"):
        egsmith.read_object(DEMO / "exp/nnet2/final.mdl", egsmith.MATRIX)


def test_archive_and_script_swapped():
    codec = write("a matrix")
    assert "needs scp: in place of ark:" in complaint("ark:x.scp", codec)
    assert "found an archive whose first value is a matrix" in complaint("scp:x.ark", codec)
    write("a matrix", binary=False)
    assert "read a text archive as ark:" in complaint("scp:x.ark", codec)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("name", VALUES)
def test_an_entry_without_its_offset(name, binary):
    codec = write(name, binary)
    Path("x.scp").write_text("one x.ark\n")
    message = complaint("scp:x.scp", codec)
    assert f"x.ark: is an archive whose first value is {name}" in message
    assert message.endswith("FILE:OFFSET")


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("name", ["a matrix", "a vector of integers", "posteriors"])
def test_every_stale_offset(name, binary):
    codec = write(name, binary)
    starts = {int(place.partition(":")[2]) for place in read_mapping("x.scp").values()}
    data = Path("x.ark").read_bytes()
    for offset in set(range(1, len(data) + 3)) - starts:
        # White space before a text value's bracket belongs to no value.
        if not binary and any(not data[slice(*sorted((offset, at)))].strip() for at in starts):
            continue
        Path("x.scp").write_text(f"one x.ark:{offset}\n")
        assert "older than the archive" in complaint("scp:x.scp", codec), offset
        with pytest.raises(DataError, match="older than the archive"):
            inspect_file("scp:x.scp")


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("name", VALUES)
def test_damage_is_never_shown_as_bytes(name, binary):
    codec = write(name, binary)
    causes = []
    for mutant in damaged(Path("x.ark").read_bytes()):
        Path("y.ark").write_bytes(mutant)
        try:
            list(read_table("ark:y.ark", codec))
        except DataError as error:
            causes.append(str(error))
    assert causes
    # A key need not be UTF-8, and is shown as it is.
    shown = [cause.encode("utf-8", "ignore").decode() for cause in causes]
    assert [cause for cause in shown if "\\x" in cause or not cause.isprintable()] == []


@pytest.mark.parametrize("form", ["b", "t"])
def test_inspect_names_kaldis_other_tables(kaldi, form):
    model = DEMO / "exp/tri_ali/final.mdl"
    lattices = f"'ark:gunzip -c {DEMO}/exp/denlats/lat.1.gz |'"
    kaldi(f"copy-int-vector 'ark:gunzip -c {DEMO}/exp/tri_ali/ali.1.gz |' ark:ali")
    with egsmith.TableWriter("ark:feats", egsmith.MATRIX) as table:
        table.write("one", np.random.default_rng(0).normal(size=(200, 3)))
    kaldi(f"ali-to-phones --write-lengths {model} ark:ali ark,{form}:lengths")
    kaldi(f"lattice-mbr-decode {lattices} ark:/dev/null ark,{form}:risk '' ark,{form}:times")
    kaldi("gmm-global-init-from-feats --num-gauss=4 --num-iters=2 ark:feats ubm")
    kaldi(f"gmm-gselect --n=2 ubm ark:feats ark,{form}:gselect")
    kaldi(f"feat-to-len ark:feats ark,{form}:frames")
    for name, words in {
        "lengths": "pairs of numbers",
        "times": "pairs of numbers",
        "gselect": "lists of integers",
        "risk": "number",
        "frames": "number",
    }.items():
        with pytest.raises(DataError, match=f"{words}.*, which inspect does not read"):
            inspect_file(name)
