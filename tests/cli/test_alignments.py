"""`ali-to-pdf` and `ali-to-post`, against Kaldi's programs."""

import shlex

import pytest

from egsmith.hmm.transition_model import read_transition_model
from support import DEMO, egsmith, refusal

MODEL = DEMO / "exp/tri_ali/final.mdl"


def assert_same_bytes(kaldi, line, **settings):
    ours = egsmith(*shlex.split(line), **settings).stdout
    assert ours
    assert ours == kaldi(line, **settings).stdout
    return ours


@pytest.mark.parametrize("form", ["ark", "ark,t"])
@pytest.mark.parametrize("folder", ["tri_ali", "nnet2_ali", "chain_tree"])
def test_both_give_kaldis_bytes(kaldi, folder, form):
    alignments = "'ark,s,cs:gunzip -c ali.*.gz |'"
    line = f"ali-to-pdf final.mdl {alignments} {form}:-"
    pdfs = assert_same_bytes(kaldi, line, cwd=DEMO / "exp" / folder)
    assert_same_bytes(kaldi, f"ali-to-post {form}:- {form}:-", input=pdfs)


def test_an_nnet3_model_and_a_model_from_a_command(kaldi, an4):
    for model in ("exp/chain/final.mdl", "'nnet3-am-copy --binary=false exp/chain/final.mdl - |'"):
        line = f"ali-to-pdf {model} 'ark:gunzip -c exp/chain_tree/ali.1.gz |' ark:-"
        assert_same_bytes(kaldi, line, cwd=an4)


@pytest.mark.parametrize("form", ["ark", "ark,t"])
def test_empty_alignments_and_the_ends_of_the_range(kaldi, form):
    last = read_transition_model(MODEL).num_transition_ids
    table = f"a 1 {last}\nempty \nb 2\n".encode()
    assert_same_bytes(kaldi, f"ali-to-pdf {shlex.quote(str(MODEL))} ark:- {form}:-", input=table)
    assert_same_bytes(kaldi, f"ali-to-post ark:- {form}:-", input=table + b"c 0 -1 2147483647\n")


@pytest.mark.parametrize("bad", [0, -3, "one past the last"])
def test_a_bad_transition_id_is_named_and_the_old_output_kept(tmp_path, bad):
    last = read_transition_model(MODEL).num_transition_ids
    bad = bad if isinstance(bad, int) else last + 1
    (tmp_path / "ali").write_text(f"good 1 2\nodd 1 {bad} 2\n")
    (tmp_path / "out").write_text("old")
    line = refusal("ali-to-pdf", MODEL, "ark:ali", "ark:out", cwd=tmp_path)
    assert f"ali: utterance odd: the alignment has the transition-id {bad}," in line
    assert f"from 1 to {last}" in line
    assert (tmp_path / "out").read_text() == "old"


@pytest.mark.parametrize("words", [["ali-to-pdf", str(MODEL)], ["ali-to-post"]], ids=lambda w: w[0])
def test_an_empty_table_has_kaldis_status(kaldi, words):
    words = [*words, "ark:/dev/null", "ark:-"]
    ours = egsmith(*words, check=False)
    assert ours.returncode == kaldi(shlex.join(words), check=False).returncode
    assert "/dev/null: holds no alignments" in ours.stderr
