import re
import shlex
import sys

import pytest

from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.examples.frames.options import TrimOptions
from egsmith.examples.frames.trimming import read_current_blocks, trimmed
from egsmith.io.matrices import MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from frame_support import decoded, read_examples, write_corpus
from support import egsmith, refusal

CONTEXT = "--left-context=4", "--right-context=4"


@pytest.fixture(scope="module")
def archive(kaldi, tmp_path_factory):
    """Kaldi's examples, of up to 4 frames and with both compressed forms."""
    folder = tmp_path_factory.mktemp("egs")
    tables = " ".join(write_corpus(folder))
    kaldi(f"nnet-get-egs --left-context=4 --right-context=3 --num-frames=4 {tables} ark:{folder}/a")
    return folder / "a"


@pytest.fixture(scope="module")
def an4_tables(kaldi, an4, an4_features, tmp_path_factory):
    path = tmp_path_factory.mktemp("an4") / "post.ark"
    kaldi(
        "gunzip -c exp/nnet2_ali/ali.*.gz | ali-to-pdf exp/nnet2/final.mdl ark:- ark:- |"
        f"ali-to-post ark:- ark:{path}",
        cwd=an4,
    )
    return f"ark:{an4_features('train')}", f"ark:{path}"


def piped(*arguments):
    return shlex.join([sys.executable, "-m", "egsmith", *arguments, "ark:-"])


@pytest.mark.kernels
@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"frame": "0"},
        {"frame": "3"},
        {"left-context": 1},
        {"right-context": 0, "left-context": 9},
        {"frame": "1", "left-context": 2, "right-context": 2},
    ],
    ids=str,
)
def test_trimming_is_kaldis_byte_for_byte(kaldi, archive, flags):
    blocks = trimmed(read_current_blocks(f"ark:{archive}"), TrimOptions.from_mapping(flags))
    arguments = " ".join(f"--{name}={value}" for name, value in flags.items())
    theirs = kaldi(f"nnet-copy-egs {arguments} ark:{archive} ark:-").stdout
    assert b"".join(block.data.tobytes() for block in blocks) == theirs


@pytest.mark.kernels
def test_a_random_frame_is_one_of_the_examples_own(archive):
    def cut(frame):
        blocks = trimmed(read_current_blocks(f"ark:{archive}"), TrimOptions(frame=frame))
        return dict(item for block in blocks for item in decoded(block))

    fixed, chosen = [cut(str(frame)) for frame in range(4)], cut("random")
    assert list(chosen) == list(read_examples(archive))
    frames = [[some.get(key) for some in fixed].index(example) for key, example in chosen.items()]
    assert set(frames) == {0, 1, 2, 3}


def test_kaldis_archive_survives_decoding_and_encoding(archive, tmp_path):
    with TableWriter(tmp_path / "b", FRAME_EXAMPLE) as table:
        for key, example in read_table(f"ark:{archive}", FRAME_EXAMPLE):
            table.write(key, example)
    assert (tmp_path / "b").read_bytes() == archive.read_bytes()


def test_copying_to_text_and_binary_in_turn(kaldi, archive, tmp_path):
    flags = "--keep-proportion=3", "--right-context=1"
    egsmith("nnet-copy-egs", *flags, f"ark:{archive}", "ark,t:ours1", "ark:ours2", cwd=tmp_path)
    kaldi(f"nnet-copy-egs {' '.join(flags)} ark:{archive} ark,t:1 ark:2", cwd=tmp_path)
    for name in "12":
        assert (tmp_path / f"ours{name}").read_bytes() == (tmp_path / name).read_bytes()


@pytest.mark.parametrize("name", ["epochs1.egs", "epochs1.egs.txt", "spk.egs", "context0.egs"])
def test_2014_archives_are_copied_as_kaldi_copies_them(kaldi, kaldi_2014, name):
    table = f"ark:{kaldi_2014}/randomize/{name}"
    ours = b"".join(block.data.tobytes() for block in read_current_blocks(table))
    assert ours == kaldi(f"nnet-copy-egs {table} ark:-").stdout


def test_shuffling_and_subsetting_keep_examples_whole(archive, tmp_path):
    egsmith("nnet-shuffle-egs", "--srand=3", f"ark:{archive}", f"ark:{tmp_path}/all")
    egsmith("nnet-subset-egs", "--n=10", f"ark:{archive}", f"ark:{tmp_path}/some")
    original, shuffled, some = map(read_examples, (archive, tmp_path / "all", tmp_path / "some"))
    assert shuffled == original
    assert list(shuffled) != list(original)
    assert len(some) == 10
    assert all(original[key] == example for key, example in some.items())


def test_the_randomizer_warns_of_what_it_skips(kaldi_2014, tmp_path):
    flags = "--num-epochs=1.0", "--local-balance", "--spk-vecs=ark:spk_vecs.txt"
    tables = "ark:feats.ark", "ark:post.txt", f"ark:{tmp_path}/a"
    log = egsmith("nnet-randomize-frames", *flags, *tables, cwd=kaldi_2014 / "randomize").stderr
    assert re.findall(r"warning: .*utterance (\w+)", log) == ["b_nopost", "d_badlen", "f_nospk"]
    assert "wrote 76 examples; used 5 utterances and skipped 3" in log


FEATURES = "a [ 1 2 ]\nb [ 3 4 ]\nc [ 5 6 ]\n"
LABELS = "a [ 0 1 ]\nb [ 7 1 ]\nc [ 1 1 ]\n"
RANDOMIZE = "nnet-randomize-frames --num-epochs=1"


@pytest.mark.parametrize(
    ("command", "features", "labels", "message"),
    [
        ("nnet-randomize-frames", FEATURES, LABELS, "num-epochs is unset and num-samples is unset"),
        (f"{RANDOMIZE} --num-samples=5", FEATURES, LABELS, "is 1.0 and num-samples is 5"),
        (f"{RANDOMIZE} --num-pdfs=7", FEATURES, LABELS, "p: utterance b: has the label 7, but"),
        (RANDOMIZE, FEATURES, "z [ 0 1 ]\n", "f: no utterance is usable"),
        (RANDOMIZE, FEATURES.replace("4", "nan"), LABELS, "f: utterance b: has features that"),
        (RANDOMIZE, FEATURES.replace("4", "4 4"), LABELS, "b: has features of dimension 3, but"),
        ("nnet-get-egs", FEATURES.replace("4", "4 4"), LABELS, "earlier utterances have 2"),
        ("nnet-get-egs", FEATURES, "a [ 0 1 ]\n", "used 1 utterances and skipped 2"),
        ("nnet-get-egs", FEATURES.replace("c", "a"), LABELS, "the key a appears twice"),
    ],
)
def test_refusals_leave_no_output(tmp_path, command, features, labels, message):
    (tmp_path / "f").write_text(features)
    (tmp_path / "p").write_text(labels)
    assert message in refusal(*command.split(), "ark:f", "ark:p", "ark:out", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["f", "p"]


def test_a_copy_that_keeps_nothing_fails(archive, tmp_path):
    line = refusal("nnet-copy-egs", "--frame=4", f"ark:{archive}", f"ark:{tmp_path}/out")
    assert "gives no examples" in line
    assert not list(tmp_path.iterdir())


def test_an4_examples_are_kaldis_byte_for_byte(kaldi, an4_tables):
    arguments = "nnet-get-egs", *CONTEXT, *an4_tables
    kaldi(f"cmp <({shlex.join(arguments)} ark:-) <({piped(*arguments)})")


def score(kaldi, model, producer):
    """The total weight and the mean log-probability."""
    done = kaldi(f"{producer} | nnet-compute-prob {model} ark:-")
    weight = re.findall(r"total weight (\d+)", done.stderr)[-1]
    return float(weight), float(done.stdout)


def test_kaldi_scores_a_shuffled_epoch_as_it_scores_the_frames_in_order(kaldi, an4, an4_tables):
    model, (features, labels) = an4 / "exp/nnet2/final.mdl", an4_tables
    tables = f"ark:subset-feats --n=100 {features} ark:- |", labels
    in_order = score(kaldi, model, shlex.join(["nnet-get-egs", *CONTEXT, *tables, "ark:-"]))
    epoch = piped("nnet-randomize-frames", "--num-epochs=1", *CONTEXT, *tables)
    weight, mean = score(kaldi, model, epoch)
    assert weight == in_order[0] == sum(len(rows) for _, rows in read_table(tables[0], MATRIX))
    # The features pass through one more compression.
    assert mean == pytest.approx(in_order[1], abs=1e-3)


def test_kaldi_trains_from_the_pipe(kaldi, an4, an4_tables, tmp_path):
    (tmp_path / "config").write_text(
        "SpliceComponent input-dim=40 left-context=3 right-context=1\n"
        "AffineComponent input-dim=200 output-dim=648 learning-rate=0.002 param-stddev=0.01\n"
        "SoftmaxComponent dim=648\n"
    )
    flags = "nnet-randomize-frames", "--left-context=3", "--right-context=1"
    training = piped(*flags, "--num-samples=20000", "--frequency-power=0.5", *an4_tables)
    kaldi(
        f"nnet-am-init {an4}/exp/nnet2/final.mdl 'nnet-init config - |' 0.mdl &&"
        f"{training} | nnet-train-simple --minibatch-size=128 0.mdl ark:- 1.mdl &&"
        f"{piped(*flags, '--num-samples=2000', '--srand=1', *an4_tables)} > test.egs",
        cwd=tmp_path,
    )
    before, after = (score(kaldi, tmp_path / f"{n}.mdl", f"cat {tmp_path}/test.egs") for n in "01")
    assert after[1] > before[1] + 2
