"""Untidy directories give what tidy ones give."""

import gzip

import numpy as np
import pytest

from egsmith.io.codec import write_object
from egsmith.io.matrices import INT_VECTOR, MATRIX, dense
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import Lattice
from egsmith.shards.files import TableIndex
from egsmith.shards.stored import load_arrays
from experiments import (
    at,
    catalog_of,
    copy_demo,
    edit_archives,
    edit_features,
    edit_lines,
    write_config,
)


def contents(catalog):
    return {
        catalog.key(u): (catalog.features(u).tobytes(), catalog.alignment(u).tobytes())
        for u in range(len(catalog))
    }


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return contents(
        catalog_of(write_config(tmp_path_factory.mktemp("clean"), discriminative={}))[0]
    )


@pytest.fixture
def root(tmp_path):
    return copy_demo(tmp_path / "experiment")


def ingested(root, product="degs", **keys):
    keys = {"discriminative": {}, "jobs": 3} | keys
    catalog, skips = catalog_of(write_config(root.parent, {"root": root}, **keys), product)
    return contents(catalog), {skip.utterance: skip.reason for skip in skips}


def test_more_jobs_than_utterances_and_empty_files(root, clean):
    for name in ("feats.scp", "utt2spk"):
        edit_lines(root / "data/train" / name, lambda lines: lines[:3])
    (root / "exp/denlats/lat.4.gz").write_bytes(gzip.compress(b""))
    (root / "exp/denlats/num_jobs").write_text("4")
    assert ingested(root, jobs=7) == (dict(list(clean.items())[:3]), {})


def test_absent_optional_files(root, clean):
    for name in ("exp/nnet2_ali/cmvn_opts", "exp/denlats/num_jobs", "data/train/utt2num_frames"):
        (root / name).unlink()
    assert ingested(root) == (clean, {})


@pytest.mark.parametrize("text", [None, ""])
def test_splicing_defaults_to_four_frames_a_side(root, text):
    options = root / "exp/nnet2_ali/splice_opts"
    options.unlink() if text is None else options.write_text(text)
    for folder in ("nnet2_ali", "tri_ali", "nnet2"):
        write_object(root / "exp" / folder / "final.mat", MATRIX, np.eye(20, 9 * 13))
    catalog, _ = catalog_of(write_config(root.parent, {"root": root}, discriminative={}))
    assert "--left-context=4 --right-context=4" in catalog.plan.describe()


def test_script_entries_of_every_kind(root, clean):
    matrices = dict(read_table("scp:data/train/feats.scp", MATRIX, root=root))
    first, second, third = list(matrices)[:3]
    write_object(root / "one matrix", MATRIX, matrices[first])
    write_object(root / "padded", MATRIX, np.pad(matrices[second], ((5, 9), (0, 2))))
    write_object(root / "text.gz", MATRIX, matrices[third])
    entries = [
        f"{first} cat 'one matrix' |",
        f"{second} padded[5:{4 + len(matrices[second])},0:12]",
        f"{third} text.gz",
    ]
    edit_lines(root / "data/train/feats.scp", lambda lines: entries + lines[3:])
    assert ingested(root) == (clean, {})


def test_mixed_compressed_and_plain_features(root, clean):
    edit_features(root, lambda rows: [(k, dense(m) if len(m) % 2 else m) for k, m in rows])
    assert ingested(root) == (clean, {})


def test_keys_outside_ascii(root, clean):
    old = next(iter(clean))
    new = "žluť-語-\udce9"

    def rename(records):
        return [(new if key == old else key, value) for key, value in records]

    edit_features(root, rename)
    edit_archives(root.glob("exp/nnet2_ali/ali.*.gz"), INT_VECTOR, rename)
    edit_archives(root.glob("exp/denlats/lat.*.gz"), COMPACT_LATTICE, rename)
    utt2spk = root / "data/train/utt2spk"
    utt2spk.write_bytes(
        utt2spk.read_bytes().replace(old.encode(), new.encode(errors="surrogateescape"))
    )
    assert ingested(root) == (dict(rename(clean.items())), {})


def test_each_missing_or_unusable_entry_is_skipped_with_its_reason(root, clean):
    keys = list(clean)

    def without(index):
        return lambda items: items[:index] + items[index + 1 :]

    edit_features(root, at(7, lambda _: np.zeros((0, 0))))
    edit_lines(root / "data/train/feats.scp", without(0))
    edit_lines(root / "data/train/utt2spk", without(1))
    alignments, lattices = root.glob("exp/nnet2_ali/ali.*.gz"), root.glob("exp/denlats/lat.*.gz")
    edit_archives(alignments, INT_VECTOR, lambda r: without(2)(at(3, lambda ids: ids[2:])(r)))
    empty = at(5, lambda _: Lattice.from_arcs([]))
    edit_archives(
        lattices, COMPACT_LATTICE, lambda r: without(4)(empty([*r[:6], (r[6][0], r[8][1]), *r[7:]]))
    )
    reasons = [
        *("no features", "no speaker", "no alignment", "alignment of the wrong length"),
        *("no lattice", "empty lattice", "lattice of the wrong length", "empty features"),
    ]
    assert ingested(root) == (
        {key: clean[key] for key in keys[8:]},
        dict(zip(keys, reasons, strict=False)),
    )


@pytest.mark.parametrize("table", ["cmvn", "transforms"])
def test_a_speaker_without_statistics_or_a_transform(root, clean, table):
    if table == "cmvn":
        edit_lines(root / "data/train/cmvn.scp", lambda lines: lines[1:])
    else:
        edit_archives(root.glob("exp/tri_ali/trans.*"), MATRIX, lambda records: records[1:])
    used, skips = ingested(root, **{"max-skipped": "20%"})
    assert list(skips) == list(clean)[:26]
    assert set(skips.values()) == {"no CMVN statistics" if table == "cmvn" else "no transform"}
    assert used == dict(list(clean.items())[26:])


def test_each_archive_is_ingested_by_one_job(root):
    ingested(root, jobs=2)
    shards = sorted((root.parent / "out/work/shards").glob("lattices.*.npz"))
    sources = [set(TableIndex.load(shard).places["source"].tolist()) for shard in shards]
    assert sources == [{0, 2}, {1}]


def test_validation_keeps_copies_of_a_recording_together(root, clean):
    origins = {key: number % 50 for number, key in enumerate(clean)}
    (root / "data/train/utt2uniq").write_text("".join(f"{k} r{n}\n" for k, n in origins.items()))
    ingested(root, "egs", frames={})
    roles = load_arrays(root.parent / "out/work/egs/holdout.npz")
    assert len(roles["validation"]) == 20
    assert len(set(roles["validation"] % 50)) == 5
    assert sorted([*roles["validation"], *roles["train_subset"]]) == list(range(200))


def test_validation_leaves_a_tiny_corpus_something_to_train_on(root):
    for name in ("feats.scp", "utt2spk"):
        edit_lines(root / "data/train" / name, lambda lines: lines[:2])
    ingested(root, "egs", frames={})
    assert len(load_arrays(root.parent / "out/work/egs/holdout.npz")["validation"]) == 1


def test_utterances_too_short_for_a_chunk_are_counted(root):
    lengths = dict(map(str.split, (root / "data/train/utt2num_frames").read_text().splitlines()))
    _, skips = ingested(root, "nnet3_egs", nnet3={"frames-per-eg": 130})
    short = {key: "too short for a chunk" for key, length in lengths.items() if int(length) < 130}
    assert skips == short != {}
