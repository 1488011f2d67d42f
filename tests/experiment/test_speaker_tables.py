"""Tables that are keyed by speaker, where a speaker has the id of another speaker's utterance."""

import numpy as np
import pytest

from egsmith import RunFeatures
from egsmith.errors import DataError
from egsmith.experiment import tables
from egsmith.experiment.speakers import is_by_speaker
from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table
from experiments import catalog_of, copy_demo, edit_lines, store_settings, write_config
from support import relative_error


def numbered(numbers):
    return np.array([b"%03d" % number for number in numbers])


UTTERANCES, SPEAKERS = numbered(range(1, 41)), numbered(np.arange(40) // 10 + 1)


@pytest.mark.parametrize(
    ("table", "keys", "expected"),
    [
        (tables.cmvn, range(1, 5), True),
        (tables.cmvn, [1, 2, 4], True),
        (tables.cmvn, range(1, 41), False),
        (tables.cmvn, range(3, 41), False),
        (tables.transforms, range(1, 100), True),
        (tables.speaker_vectors, range(1, 5), True),
        (tables.speaker_vectors, range(1, 12), True),
        (tables.speaker_vectors, range(1, 41), False),
        (tables.ivectors, range(1, 5), False),
    ],
)
def test_a_table_is_keyed_one_way_throughout(table, keys, expected):
    assert is_by_speaker(table, numbered(keys), UTTERANCES, SPEAKERS) == expected


def test_a_table_that_could_be_either_is_refused():
    with pytest.raises(DataError, match="spk-vecs: could be keyed by utterance or by speaker"):
        is_by_speaker(tables.speaker_vectors, numbered(range(1, 100)), UTTERANCES, SPEAKERS)
    with pytest.raises(DataError, match="of speakers, and also of the utterance 002"):
        is_by_speaker(tables.cmvn, np.array([b"002", b"ada"]), UTTERANCES, np.array([b"ada"] * 40))


def test_each_utterance_gets_its_own_speakers_statistics(kaldi, tmp_path):
    root = copy_demo(tmp_path)
    data = root / "data/train"
    ids = {}
    for name in ("utt2spk", "cmvn.scp"):
        keys = (line.split()[0] for line in (data / name).read_text().splitlines())
        ids |= {key: f"{number:03d}" for number, key in enumerate(keys, 1)}
    for name in ("utt2spk", "cmvn.scp", "feats.scp"):
        edit_lines(data / name, lambda ls: (" ".join(ids.get(w, w) for w in x.split()) for x in ls))
    lengths = map(str.split, (data / "utt2num_frames").read_text().splitlines())
    (root / "post").write_text("".join(f"{ids[k]} {'[ 0 1 ] ' * int(n)}\n" for k, n in lengths))
    keys = {"num-pdfs": 1, "left-context": 0, "right-context": 0}
    config = write_config(tmp_path, {"root": root, "posteriors": "post"}, nnet3=keys)
    catalog, _ = catalog_of(config, "nnet3_egs")
    again = RunFeatures(store_settings(config, "nnet3_egs")).read("data/train", root=root)
    command = f"apply-cmvn --utt2spk=ark:{data}/utt2spk scp:{data}/cmvn.scp scp:{data}/feats.scp"
    expected = read_table(f"ark:{command} ark:- |", MATRIX, root=root)
    for number, (read, (_, theirs)) in enumerate(zip(again, expected, strict=True)):
        assert relative_error(catalog.features(number), theirs) < 1e-5
        assert relative_error(read.inputs, theirs) < 1e-5
    assert number == 199
