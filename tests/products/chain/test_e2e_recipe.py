"""`chain: {e2e: true}` on the demo, with a few faulty transcripts."""

import contextlib
import dataclasses
import shutil

import numpy as np
import pytest

from chain_runs import (
    account_of,
    end_to_end_archives,
    end_to_end_config,
    examples_in,
    utterances_of,
)
from egsmith.errors import DataError
from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.examples.chain.phone_lm import estimate_phone_lm
from egsmith.experiment.files import Experiment
from egsmith.experiment.reading import read_part
from egsmith.fst.codec import FST
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.codec import write_object
from egsmith.io.matrices import MATRIX, VECTOR
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.products.chain import verify
from egsmith.products.chain.e2e.lexicon import Lexicon
from egsmith.products.chain.e2e.sentences import sentence
from egsmith.products.chain.files import transcripts
from egsmith.products.chain.options import FILES, ChainInputs
from egsmith.shards import layout
from egsmith.shards.skips import read_skips
from experiments import (
    build_of,
    copy_demo,
    digests,
    edit_archives,
    edit_lines,
    load_config,
    run_recipe,
)
from support import DEMO, egsmith, folder_of_all_workers, refusal

pytestmark = pytest.mark.kernels

FRAMES = {
    key: int(frames)
    for key, frames in map(str.split, (DEMO / "data/train/utt2num_frames").read_text().splitlines())
}
FAULTY = {
    "ada-001": ("lattice " * 30, "transcript too long"),
    "ada-002": ("pad banana", "unknown word"),
    "ada-003": ("", "empty transcript"),
    "ada-004": (None, "no transcript"),
}


def flat_start(folder):
    """The demo with a tree as `prepare_e2e.sh` leaves it, and neither lattices nor alignments."""
    root = copy_demo(folder / "experiment")
    (root / "tree").mkdir()
    shutil.copy(root / "exp/chain_tree/tree", root / "tree")
    shutil.copy(root / "exp/chain_tree/final.mdl", root / "tree/0.mdl")
    for name in ("chain_tree", "tri_lats"):
        shutil.rmtree(root / "exp" / name)
    return root


def keep_first(root, count):
    for name in ("feats.scp", "utt2spk"):
        edit_lines(root / "data/train" / name, lambda lines: lines[:count])
    return root


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    with folder_of_all_workers(tmp_path_factory, "e2e-run") as folder:
        if not (folder / "out/manifest.json").exists():
            root = flat_start(folder)
            faulty = [f"{key} {text}" for key, (text, _) in FAULTY.items() if text is not None]
            edit_lines(root / "data/train/text", lambda lines: lines[len(FAULTY) :] + faulty)
            run_recipe(end_to_end_config(folder, root, jobs=2))
    return folder


@pytest.mark.slow
def test_each_utterance_is_whole_and_padded_with_its_last_frame(finished):
    output = finished / "out"
    training, held_out = examples_in(output), examples_in(output, "valid_diagnostic.cegs")
    assert utterances_of(training) == FRAMES.keys() - FAULTY.keys() - utterances_of(held_out)
    lengths = list(map(int, (output / "cegs/info/frames_per_eg").read_text().split(",")))
    assert len(lengths) == 6
    features = dict(read_table("scp:data/train/feats.scp", MATRIX, root=DEMO))
    added = 0
    for key, example in (training | held_out).items():
        own, supervision = features[key.removesuffix("-0")], example["output"].supervision
        length = min(each for each in lengths if each >= len(own))
        assert 3 * supervision.frames_per_sequence == length
        assert not supervision.is_constrained
        assert supervision.alignment_pdfs is None
        assert example["output"].deriv_weights.tolist() == [1] * (length // 3)
        expected = np.pad(own, ((4, length - len(own) + 2), (0, 0)), "edge")
        np.testing.assert_allclose(example["input"].to_dense(), expected, atol=1e-4)
        added += length - len(own)
    assert sum(account_of(output).padding.added) == added
    assert f"{added:,}" in (output / "report.html").read_text()


@pytest.mark.slow
def test_faulty_transcripts_are_counted_skips(finished):
    skips = read_skips(finished / "out/skipped.tsv")
    assert {skip.utterance: skip.reason for skip in skips} == {k: v[1] for k, v in FAULTY.items()}
    frames = account_of(finished / "out").frames
    assert frames.unsupervised + frames.skipped == sum(FRAMES[key] for key in FAULTY)
    assert frames.usable + frames.skipped == sum(FRAMES.values())
    notes = egsmith("check", finished / "config.yaml").stdout.decode()
    assert all(reason in notes for _, reason in FAULTY.values())
    assert "pads with" in notes
    assert "such as banana" in notes


@pytest.mark.slow
def test_one_job_gives_the_same_bytes(finished, tmp_path):
    ours = digests(end_to_end_archives(end_to_end_config(tmp_path, finished / "experiment")))
    assert "cegs/cegs.3.ark" in ours
    assert ours.items() <= digests(finished / "out").items()


@pytest.mark.slow
def test_the_trainer_finds_its_tree_dir_and_builds_the_same_graphs(finished, tmp_path):
    cegs = finished / "out/cegs"
    summary = (finished / "out" / layout.SUMMARY).read_text()
    assert f"e2e/train_e2e.py --stage -5 --egs.dir {cegs} " in summary
    assert f"--tree-dir {cegs}/tree_dir " in summary
    wanted = {"fst.1.scp", "final.mdl", "tree", "phone_lm.fst", "num_jobs", "phones.txt"}
    assert {path.name for path in (cegs / "tree_dir").iterdir()} == wanted | {"0.trans_mdl"}
    given = (cegs / "tree_dir" / name for name in ("tree", "final.mdl", "phone_lm.fst"))
    egsmith("chain-make-den-fst", *given, tmp_path / "den.fst", tmp_path / "normalization.fst")
    assert (tmp_path / "den.fst").read_bytes() == (cegs / "den.fst").read_bytes()


@pytest.mark.slow
def test_the_datasets_give_the_loss_the_same_examples(finished):
    torch = pytest.importorskip("torch")
    from egsmith.torch import ChainExamples, ChainLoss, ShardChunks

    loss = ChainLoss(finished / "out/cegs/den.fst", reduction="sum")
    layer = torch.randn(13, 120, generator=torch.Generator().manual_seed(0)) / 50

    def total(dataset):
        return sum(loss(b.features["input"][:, 4:-2:3] @ layer, b).item() for b in dataset)

    stored = total(ChainExamples(finished / "out/cegs/valid_diagnostic.cegs"))
    assert stored > 0
    assert total(ShardChunks(finished / "out", part="validation")) == pytest.approx(stored, 1e-4)


def test_padding_has_the_last_derivative_weight_and_the_oov_word_is_used(tmp_path, caplog):
    root = keep_first(flat_start(tmp_path), 12)
    (root / "data/lang/oov.txt").write_text("zero\n")
    edit_lines(root / "data/train/text", lambda lines: [f"{lines[0]} banana", *lines[1:]])
    weights = {
        key: np.linspace(0.1, 0.7, -(-n // 3), dtype=np.float32) for key, n in FRAMES.items()
    }
    with TableWriter(root / "weights.ark", VECTOR) as table:
        for key, vector in weights.items():
            table.write(key, vector)
    chain, inputs = {"num-lengths": 1, "num-utts-subset": 0}, {"deriv-weights": "weights.ark"}
    examples = examples_in(
        end_to_end_archives(end_to_end_config(tmp_path / "a", root, chain, inputs))
    )
    assert len(examples) == 12
    assert "lacks 1 of the transcripts'" in caplog.text
    for key, example in examples.items():
        own, found = weights[key.removesuffix("-0")], example["output"].deriv_weights
        np.testing.assert_array_equal(found, np.pad(own, (0, len(found) - len(own)), "edge"))
    edit_lines(root / "data/train/text", lambda lines: [x.replace("banana", "zero") for x in lines])
    assert (
        examples_in(end_to_end_archives(end_to_end_config(tmp_path / "b", root, chain, inputs)))
        == examples
    )


def demo_lexicon():
    experiment = Experiment(ChainInputs(root=str(DEMO), lang="data/lang"))
    return Lexicon.read(experiment, read_transition_model(DEMO / "exp/chain/0.trans_mdl"))


def test_a_given_phone_model_may_forbid_a_transcript(tmp_path):
    root, lexicon = keep_first(flat_start(tmp_path), 3), demo_lexicon()
    (root / "data/train/text").write_text("ada-001 pad pad\nada-002 zero window\nada-003 pad\n")
    sentences = [sentence(lexicon, str(n), ["pad"] * 9, 99, 0) for n in range(9)]
    write_object(root / "tree/phone_lm.fst", FST, estimate_phone_lm(sentences, PhoneLmOptions()))
    output = end_to_end_archives(end_to_end_config(tmp_path, root, {"num-utts-subset": 0}))
    (skip,) = read_skips(output / FILES.later_skips)
    assert (skip.utterance, skip.reason) == ("ada-002", "transcript not in the phone model")


def test_sentences_pause_as_often_as_kaldis_but_never_outgrow_their_frames():
    lexicon = demo_lexicon()
    drawn = [sentence(lexicon, str(n), ["pad", "pad"], 99, 0).tolist() for n in range(600)]
    pauses = np.mean([[s[0] == 1, 1 in s[1:-1], s[-1] == 1] for s in drawn], axis=0)
    np.testing.assert_allclose(pauses, [0.8, 0.2, 0.8], atol=0.06)
    assert len({tuple(phone for phone in each if phone != 1) for each in drawn}) == 1
    assert {len(sentence(lexicon, str(n), ["pad", "pad"], 6, 0)) for n in range(20)} == {6}


def test_verification_finds_the_graph_of_another_transcript(tmp_path):
    root = keep_first(flat_start(tmp_path), 6)
    config = end_to_end_config(tmp_path, root, {"num-lengths": 1, "num-utts-subset": 0})
    output, build = end_to_end_archives(config), build_of(config, "cegs")

    def swap(records):
        (key, one), (_, other) = records[:2]
        return [(key, dataclasses.replace(one, outputs=other.outputs)), *records[1:]]

    with contextlib.chdir(output):
        verify.reread(build.cutting, None, 1)
        edit_archives(output.glob("cegs/cegs.*.ark"), CHAIN_EXAMPLE, swap)
        with pytest.raises(DataError, match="does not say its transcript"):
            verify.reread(build.cutting, None, 1)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbfa caf\xc3\xa9 [x]\r\nb\r\n",
        b"a\tcaf\xc3\xa9  [x] \n\n  b",
        b"a\xc2\xa0caf\xc3\xa9 [x]\rb \r\xc2\xa0",
    ],
)
def test_text_is_read_as_people_save_it(tmp_path, saved):
    (tmp_path / "text").write_bytes(saved)
    (part,) = transcripts.find(Experiment(ChainInputs(root=str(tmp_path), data=".")))
    expected = [("a", "café [x]\n".encode(), (2, 0)), ("b", b"\n", (0, 0))]
    assert list(read_part(tmp_path, transcripts, part)) == expected


def test_words_are_found_with_other_accents_and_spaces():
    lexicon = dataclasses.replace(demo_lexicon(), labels={"caf\xe9": 1, "a\xa0b": 2})
    typed = ["cafe\u0301", "a\xa0b", "x\xa0y"]
    assert list(lexicon.spelled(typed)) == ["caf\xe9", "a\xa0b", "x", "y"]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("data/lang/oov.txt", lambda _: b"banana", "oov.txt: names banana, but L.fst has no"),
        ("data/lang/L.fst", lambda fst: fst[:-9], "L.fst: truncated"),
        ("data/lang/words.txt", lambda words: words[:-8], "has the word 64, which"),
        ("data/train/text", lambda text: text + b"ada-001 pad\n", "ada-001 appears"),
        ("data/lang/words.txt", bytes.upper, "in another letter case"),
    ],
)
def test_check_names_a_faulty_input(tmp_path, name, change, cause):
    root = keep_first(flat_start(tmp_path), 12)
    (root / "data/lang/oov.txt").touch()
    (root / name).write_bytes(change((root / name).read_bytes()))
    done = egsmith("check", end_to_end_config(tmp_path, root), check=False)
    assert done.returncode
    assert cause in done.stdout.decode() + done.stderr


def test_keys_that_do_not_apply_are_named(tmp_path):
    lattices = {"numerator-lattices": "exp/tri_lats", "chain-tree": "exp/chain_tree"}
    keys = {"frames-per-eg": 90, "left-tolerance": 0, "right-tolerance": 0, "keep-short": True}
    warnings = load_config([end_to_end_config(tmp_path, DEMO, keys, lattices)]).warnings()
    assert {line.split()[1] for line in warnings} == {*keys, "numerator-lattices"}
    warnings = load_config([end_to_end_config(tmp_path, DEMO, {"e2e": False}, lattices)]).warnings()
    assert {line.split()[1] for line in warnings} == {"num-lengths", "lang"}
    assert "e2e needs lang" in refusal(
        "check", end_to_end_config(tmp_path, DEMO, inputs={"lang": None})
    )
    audio = {"base-model": "model", "data": "recordings/train"}
    assert "does not go with base-model" in refusal(
        "check", end_to_end_config(tmp_path, DEMO, (), audio)
    )


@pytest.mark.parametrize(("path", "key"), [("tree", "chain-tree"), ("exp/chain", "chain-graphs")])
def test_init_recognises_a_flat_start(tmp_path, path, key):
    root = flat_start(tmp_path)
    egsmith("init", "--root", root, "data/train", "data/lang", path, "-o", tmp_path / "c.yaml")
    config = load_config([tmp_path / "c.yaml"])
    assert [product.section for product in config.products] == ["chain"]
    assert config.chain.e2e
    assert config.inputs.get(key) == path
    assert not config.warnings()
