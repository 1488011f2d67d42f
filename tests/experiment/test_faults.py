"""Each fault stops a run with a message that names it, and `egsmith check` finds it too."""

import os
import re

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.codec import write_object
from egsmith.io.matrices import INT_VECTOR, MATRIX, dense
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.steps.preflight import preflight
from experiments import (
    AN4_INPUTS,
    at,
    catalog_of,
    copy_demo,
    edit_archives,
    edit_features,
    edit_lines,
    load_config,
    write_config,
)
from support import DEMO

FEATS = "data/train/feats.scp"
TRANSITIONS = read_transition_model(DEMO / "exp/nnet2/final.mdl")


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def set_entry(root, location):
    edit_lines(root / FEATS, lambda lines: [*lines[:-1], f"{lines[-1].split()[0]} {location}"])


def set_lattice(root, *arcs):
    lattice = Lattice.from_arcs([(source, to, 0, 0, 0, ids) for source, to, ids in arcs])
    edit_archives(root.glob("exp/denlats/lat.*"), COMPACT_LATTICE, at(4, lambda _: lattice))


def edit_alignments(root, change):
    edit_archives(root.glob("exp/nnet2_ali/ali.*"), INT_VECTOR, change)


def each(change):
    return lambda records: [(key, change(value)) for key, value in records]


def write_cmvn(root, stats):
    write_object(root / "stats", MATRIX, stats)
    edit_lines(root / "data/train/cmvn.scp", lambda x: [f"{v.split()[0]} stats" for v in x])


def poisoned(value):
    return at(9, lambda matrix: np.where(np.eye(*matrix.shape), value, dense(matrix)))


def other_lda(root):
    for folder in ("nnet2_ali", "tri_ali"):
        write_object(root / "exp" / folder / "final.mat", MATRIX, np.ones((21, 91)))


FAULTS = {
    r"lat\.2\.gz: .*truncated or corrupt gzip": lambda r: truncate(r / "exp/denlats/lat.2.gz"),
    r"trans\.1: utterance \w+: truncated": lambda r: os.truncate(r / "exp/tri_ali/trans.1", 900),
    r"feats\.scp: utterance \S+: mfcc/.*truncated": lambda r: truncate(max(r.glob("mfcc/raw*"))),
    r"lat\.3\.gz: does not exist": lambda r: (r / "exp/denlats/lat.3.gz").unlink(),
    r"utterance \S+: exit 7 \|: .*status 7": lambda r: set_entry(r, "exit 7 |"),
    r"utterance \S+: gone\.ark: cannot be opened": lambda r: set_entry(r, "gone.ark:5"),
    r"range \[0:9000\] lies past": lambda r: edit_lines(
        r / FEATS, lambda lines: [*lines[:-1], f"{lines[-1]}[0:9000]"]
    ),
    r"feats\.scp: the key \S+ appears twice": lambda r: edit_lines(r / FEATS, lambda x: x + x[:1]),
    r"utt2spk: the key \S+ appears twice": lambda r: edit_lines(
        r / "data/train/utt2spk", lambda lines: lines + lines[:1]
    ),
    r"ali\.1\.gz: the key \S+ appears in .*ali\.2\.gz too": lambda r: edit_alignments(
        r, lambda records: [records[0], *records]
    ),
    r"feats\.scp: utterance \S+: has NaN": lambda r: edit_features(r, poisoned(np.nan)),
    r"utterance \S+: has NaN or infinite": lambda r: edit_features(r, poisoned(np.inf)),
    r"has dimension 12, but the first has 13": lambda r: edit_features(
        r, at(3, lambda matrix: dense(matrix)[:, 1:])
    ),
    r"final\.mat: has 91 columns, but features of dimension 12": lambda r: edit_features(
        r, lambda records: [(key, dense(matrix)[:, 1:]) for key, matrix in records]
    ),
    r"final\.mdl: takes input of dimension 20, but gets 21": other_lda,
    r"tri_ali/final\.mat: differs from": lambda r: write_object(
        r / "exp/tri_ali/final.mat", MATRIX, np.ones((20, 91))
    ),
    r"lat\.2\.gz: utterance \S+: the lattice has a cycle": lambda r: set_lattice(
        r, (0, 1, [1]), (1, 0, [1]), (1, FINAL, [])
    ),
    r"paths of different lengths": lambda r: set_lattice(
        r, (0, 1, [1]), (0, 1, [1, 1]), (1, FINAL, [])
    ),
    r"trans\.2: holds a single object without a key": lambda r: write_object(
        r / "exp/tri_ali/trans.2", MATRIX, np.eye(20)
    ),
    r"another frame rate, with one label for 3 frames; .*frame-subsampling-factor: 3": lambda r: (
        edit_alignments(r, lambda records: [(key, ids[::3]) for key, ids in records])
    ),
    r"ali\.2\.gz: utterance \S+: .*transition-id.* another tree": lambda r: edit_alignments(
        r, at(1, lambda ids: ids + 9000)
    ),
    r"ali\.1\.gz: utterance ada-001: the alignment is not a path .* phones or pdfs": lambda r: (
        edit_alignments(r, each(lambda ids: TRANSITIONS.phones[ids]))
    ),
    r"ali\.1\.gz: utterance ada-001: .*frame \d+ has the transition-id 0, but": lambda r: (
        edit_alignments(r, each(lambda ids: TRANSITIONS.pdfs[ids]))
    ),
    r"cmvn\.scp: utterance \S+: the CMVN statistics count 0 frames": lambda r: write_cmvn(
        r, np.zeros((2, 14))
    ),
    r"trans\.1: utterance \S+: the transform is 3 x 3": lambda r: edit_archives(
        r.glob("exp/tri_ali/trans.*"), MATRIX, at(0, lambda _: np.eye(3))
    ),
    r"cmvn_opts: norm-vars must be true or false, not ''": lambda r: (
        r / "exp/nnet2/cmvn_opts"
    ).write_text("--norm-vars="),
    r"final\.mdl: .*truncated": lambda r: os.truncate(r / "exp/nnet2/final.mdl", 100),
    r"11 of 200 utterances are skipped \(no alignment: 11\), more than max-skipped \(5%\)": (
        lambda r: edit_alignments(r, lambda records: records[11:])
    ),
    r"cmvn_opts: unknown key 'norm-var'; did you mean 'norm-vars'": lambda r: (
        r / "exp/nnet2/cmvn_opts"
    ).write_text("--norm-var=true"),
    r"silence\.csl: expected phone numbers": lambda r: (
        r / "data/lang/phones/silence.csl"
    ).write_text("sil"),
}


def assert_refused(config, message, product="degs"):
    def read_all():
        catalog, _ = catalog_of(config, product)
        for utterance in range(len(catalog)):
            catalog.features(utterance), catalog.labels(utterance)

    with pytest.raises(ValueError, match=message):
        read_all()
    problems = preflight(load_config([config]), float("inf")).problems
    assert len(problems) == 1, problems
    assert re.search(message, problems[0])


@pytest.mark.parametrize("message", FAULTS)
def test_fault(tmp_path, message):
    FAULTS[message](copy_demo(tmp_path))
    assert_refused(write_config(tmp_path, {"root": tmp_path}, discriminative={}, jobs=2), message)


def test_alignments_from_another_tree(an4, tmp_path):
    inputs = AN4_INPUTS | {"root": an4, "alignments": "exp/tri1_ali", "transforms": None}
    config = write_config(tmp_path, inputs, nnet3={})
    assert_refused(config, "exp/tri1_ali: was made with another tree: .* 472 pdfs", "nnet3_egs")


@pytest.mark.parametrize("product", ["egs", "nnet3_egs"])
def test_selection_alone_refuses_phones_for_alignments(tmp_path, product):
    """The target `shards` runs nothing later."""
    edit_alignments(copy_demo(tmp_path), at(7, lambda ids: TRANSITIONS.phones[ids]))
    config = write_config(tmp_path, {"root": tmp_path}, frames={}, nnet3={})
    with pytest.raises(DataError, match=r"ali\.2\.gz: utterance ada-008: .* not a path"):
        catalog_of(config, product)
    assert not (tmp_path / "out/work" / product / "holdout.npz").exists()


def test_a_label_beyond_the_models_pdfs(tmp_path):
    with TableWriter(tmp_path / "post", POSTERIORS) as table:
        for key, matrix in read_table(f"scp:{FEATS}", MATRIX, root=copy_demo(tmp_path)):
            table.write(key, Posteriors.from_labels([160] * len(matrix)))
    config = write_config(tmp_path, {"posteriors": tmp_path / "post"}, frames={})
    assert_refused(config, "post: utterance .* label 160, but there are 160 pdfs", "egs")


def test_context_must_come_from_somewhere(tmp_path):
    config = write_config(tmp_path, {"model": "exp/tri_ali/final.mdl"}, discriminative={})
    assert_refused(config, "is no nnet2 model, so the section needs left-context")
    config = write_config(tmp_path, discriminative={"left-context": 1})
    assert_refused(config, "needs a context of 4 and 4 frames, but the config gives 1 and 4")


def test_too_many_skips_are_still_listed(tmp_path):
    edit_alignments(copy_demo(tmp_path), lambda records: records[11:])
    with pytest.raises(DataError, match=r"skipped\.tsv"):
        catalog_of(write_config(tmp_path, {"root": tmp_path}, discriminative={}))
    assert (tmp_path / "out/skipped.tsv").read_text().count("\tno alignment\t") == 11


def test_check_lists_several_problems_at_once(tmp_path):
    root = copy_demo(tmp_path)
    edit_features(root, poisoned(np.nan))
    set_entry(root, "gone.ark:5")
    truncate(root / "exp/denlats/lat.1.gz")
    (root / "data/lang/phones/silence.csl").unlink()
    config = load_config([write_config(tmp_path, {"root": root}, discriminative={})])
    problems = "\n".join(preflight(config, 60).problems)
    assert all(part in problems for part in ("NaN", "gone.ark", "lat.1.gz", "silence.csl"))


def test_a_wrong_path_of_ivectors_is_a_fault_though_the_model_takes_none(tmp_path):
    config = write_config(tmp_path, {"online-ivectors": "nope"}, frames={})
    findings = preflight(load_config([config]), 1)
    (problem,) = findings.problems
    assert "nope" in problem
    assert not [note for note in findings.notes if "iVectors" in note or "archive" in note]


def test_missing_alignments_are_named_as_the_first_product_needs_them(tmp_path):
    config = write_config(tmp_path, {"alignments": None}, discriminative={}, frames={})
    problems = preflight(load_config([config]), 1).problems
    assert problems == ["inputs: alignments is needed, but not given"]
