"""An unknown or damaged file gets a message that says what it seems to be."""

import bz2
import functools
import gzip
import io
import lzma
import os
import pickle
import re
import wave

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.examples.chain.codec import CHAIN_EXAMPLE, SUPERVISION
from egsmith.examples.chain.example import ChainExample, ChainOutput, Supervision
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.discriminative.example import DiscriminativeExample
from egsmith.examples.frames.example import FRAME_EXAMPLE, FrameExample
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.examples.nnet3.example import NnetIo
from egsmith.fst.acceptor import from_arcs
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.inspection.files import inspect_file
from egsmith.inspection.printing import as_json, as_lines
from egsmith.io.compression import compress
from egsmith.io.matrices import INT_VECTOR, STORED_MATRIX, VECTOR
from egsmith.io.sparse import SPARSE_MATRIX
from egsmith.lattice.codec import COMPACT_LATTICE, LATTICE
from egsmith.products import formats
from egsmith.report.svg import to_svg
from nnet3_support import every_form
from report_support import complaint, summary_of
from support import DEMO, damaged

LATTICE_TEXT = b"\n0\t1\t5\t1,2,3_4\n0\t1\t6\t2,1,7_8\n1\t2\t7\t0.5,1,9\n2\n\n"
MODELS = {"exp/nnet2/final.mdl": "an nnet2 model", "exp/tri_ali/final.mdl": "a GMM model"}


@functools.cache
def samples():
    rows = np.random.default_rng(0).normal(size=(9, 2)).astype(np.float32)
    lattice, alignment = COMPACT_LATTICE.decode(LATTICE_TEXT), np.array([3, 4, 9], np.int32)
    labels = Posteriors.from_lists([[(3, 0.5), (4, 0.5)], [(7, 1.0)]])
    arcs = [(0, 1, 3, 0.5), (0, 1, 4, 1.0), (1, 2, 7, 0.0)]
    constrained = Supervision((from_arcs(arcs, {2: 0.0}),), 2, 9)
    looping = from_arcs([*arcs, (1, 1, 5, 0.0)], {2: 0.0})
    unconstrained = Supervision((looping,), 3, 9, False, alignment_pdfs=np.array([2, 4, 6]))
    output = ChainOutput.from_supervision("output", unconstrained, np.ones(3), frame_stride=3)
    chain_example = ChainExample((NnetIo.from_features("input", rows),), (output,))
    return {
        "matrices": (STORED_MATRIX, compress(rows)),
        "vectors": (VECTOR, rows[:, 0]),
        "sparse matrices": (SPARSE_MATRIX, every_form().io[-1].matrix),
        "alignments": (INT_VECTOR, alignment),
        "posteriors": (POSTERIORS, labels),
        "lattices": (LATTICE, lattice),
        "compact lattices": (COMPACT_LATTICE, lattice),
        "nnet2 examples": (FRAME_EXAMPLE, FrameExample(labels, rows, 4)),
        "nnet3 examples": (NNET3_EXAMPLE, every_form()),
        "chain examples": (CHAIN_EXAMPLE, chain_example),
        "chain supervisions": (SUPERVISION, constrained),
        "discriminative examples": (
            DISCRIMINATIVE_EXAMPLE,
            DiscriminativeExample(alignment, lattice, rows, 4),
        ),
    }


def archive_of(kind, binary=True):
    codec, value = samples()[kind]
    return b"".join(key + codec.encode(value, binary=binary) for key in (b"a ", b"b ", b"c "))


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def save_wave(file):
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(b"\1\2" * 50)


FOREIGN = {
    "is empty": b"",
    "has only white space": b" \n",
    "only zero bytes": bytes(5000),
    "WAV audio": saved(save_wave),
    "a NumPy array": saved(lambda file: np.save(file, np.eye(2))),
    "a zip file": saved(lambda file: np.savez(file, np.eye(2))),
    "a Python pickle": pickle.dumps({"a": 1}),
    "bzip2 data": bz2.compress(b"a 1 2\n"),
    "xz data": lzma.compress(b"a 1 2\n"),
    "compressed twice": gzip.compress(gzip.compress(b"a 1 2\n")),
    "UTF-16 text": "a 1 2\n".encode("utf-16"),
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\nsize 12\n",
    "an HTML page": b"<!DOCTYPE html>\n<title>Not found</title>",
    "JSON": b'{"a": [1, 2]}',
    "a list of numbers": b"1:2:3\n",
    "one word a line": b"utt1\nutt2\n",
    "first value is an RNNLM example": b"a \0B<RnnlmExample> <VocabSize> ",
    "a Kaldi object that starts with <Odd>": b"\0B<Odd> \4\0\0\0\0",
    "plain text, starting 'Dear reader,'": b"Dear reader,\n\nno examples here.\n",
    "binary data of no known format": bytes(range(1, 256)),
}


@pytest.mark.parametrize("message", FOREIGN)
def test_an_unknown_file_is_named(tmp_path, message):
    (tmp_path / "egs.1.ark").write_bytes(FOREIGN[message])
    place, _, cause = complaint(tmp_path / "egs.1.ark").partition(": ")
    assert place == str(tmp_path / "egs.1.ark")
    assert message in cause


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("exp/nnet2/splice_opts", "a file of options"),
        ("exp/denlats/num_jobs", "a single number"),
        ("data/lang/topo", "an HMM topology"),
        ("data/lang/words.txt", "a symbol table"),
        ("data/train/utt2spk", "a table of words"),
        ("data/train/utt2num_frames", "a table with one number a key"),
    ],
)
def test_the_other_files_of_an_experiment_are_named(name, message):
    assert f"seems to be {message}" in complaint(DEMO / name)


@pytest.mark.parametrize("kind", samples())
def test_a_truncated_archive_is_named_with_its_sound_records(tmp_path, kind):
    path = tmp_path / "file"
    path.write_bytes(archive_of(kind)[:-3])
    expected = f"seems to be an archive of {kind}, but is damaged after 2 records: key c: "
    assert expected in complaint(path)
    assert summary_of(f"ark,p:{path}")["count"] == 2
    assert summary_of(path, "--key", "b")["key"] == "b"


def test_two_kinds_in_one_archive(tmp_path):
    (tmp_path / "file").write_bytes(archive_of("nnet2 examples") + archive_of("nnet3 examples"))
    message = complaint(tmp_path / "file")
    assert "nnet2 examples, but is damaged after 3 records" in message
    assert "expected an nnet2 example, but found an nnet3 example" in message


@pytest.mark.parametrize("name", MODELS)
def test_a_truncated_model_is_named(tmp_path, name):
    (tmp_path / "file").write_bytes((DEMO / name).read_bytes()[:-5000])
    assert f"seems to be {MODELS[name]}, but is damaged: " in complaint(tmp_path / "file")


def test_damaged_gzip_data(tmp_path):
    path, lattices = tmp_path / "file", (DEMO / "exp/denlats/lat.1.gz").read_bytes()
    path.write_bytes(lattices[:-2000])
    assert "seems to be an archive of compact lattices, but is damaged after" in complaint(path)
    packed = gzip.compress((DEMO / "exp/nnet2/final.mdl").read_bytes(), 1)
    path.write_bytes(packed[:-8] + bytes(4) + packed[-4:])
    assert "corrupt gzip data (CRC check failed" in complaint(path)


def test_a_script_that_points_at_the_wrong_thing(tmp_path):
    (tmp_path / "a.wav").write_bytes(FOREIGN["WAV audio"])
    os.mkfifo(tmp_path / "pipe")
    for name, message in {
        "a.wav": "seems to be a script file whose first value is WAV audio",
        "gone.ark:12": "seems to be a script file, but cannot be read: key a: ",
        "pipe": "pipe is not a regular file",
    }.items():
        (tmp_path / "file").write_text(f"a {tmp_path / name}\n")
        assert message in complaint(tmp_path / "file")


def assert_mutants_are_shown_or_refused(path, data, rounds, **settings):
    refusals = []
    for number, mutant in enumerate(damaged(data, rounds=rounds)):
        path.write_bytes(mutant)
        try:
            found = inspect_file(str(path), formats(), first=number % 2 == 1, **settings)
        except DataError as error:
            refusals.append(str(error).removeprefix(f"{path}: "))
        else:
            assert all(map(str.isprintable, as_lines(found.summary)))
            assert "NaN," not in as_json(found.summary)
            picture = to_svg(found.drawing) if found.drawing else ""
            assert not re.search(r' (x|y|width|height|d|points)="[^"]*(nan|inf)', picture)
    assert refusals
    # The last is a sound value that does not fit the model.
    telling = r"seems to |is empty$|has only white space$|key \S+: .*final.mdl: "
    assert [message for message in refusals if not re.match(telling, message)] == []


@pytest.mark.kernels
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("kind", samples())
def test_mutated_archives(tmp_path, kind, binary):
    path, data = tmp_path / "file", archive_of(kind, binary)
    path.write_bytes(data)
    assert summary_of(path).items() >= {"kind": kind, "count": 3, "binary": binary}.items()
    model = str(DEMO / "exp/nnet2/final.mdl") if kind == "discriminative examples" else None
    assert_mutants_are_shown_or_refused(path, data, 200, model=model)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", [*MODELS, "exp/nnet2/final.mat", "exp/chain/phone_lm.fst", "exp/chain/tree"]
)
def test_mutated_objects(tmp_path, name):
    assert_mutants_are_shown_or_refused(tmp_path / "file", (DEMO / name).read_bytes(), 40)
