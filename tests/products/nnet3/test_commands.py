import re
import shlex
import sys
from itertools import pairwise

import numpy as np
import pytest

from egsmith.examples.nnet3.codec import NNET3_EXAMPLE, read_records
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table
from nnet3_support import NUM_PDFS, as_bytes, extract, write_corpus, write_table
from support import DEMO, egsmith, refusal

EGSMITH = f"{shlex.quote(sys.executable)} -m egsmith"
NETWORK = """
input-node name=input dim=13
input-node name=ivector dim=5
component name=norm type=BatchNormComponent dim=44
component name=first type=NaturalGradientAffineComponent input-dim=44 output-dim=64
component name=relu type=RectifiedLinearComponent dim=64
component name=last type=NaturalGradientAffineComponent input-dim=64 output-dim=160 param-stddev=0
component name=softmax type=LogSoftmaxComponent dim=160
component-node name=norm component=norm input=Append(\
Offset(input, -2), input, Offset(input, 2), ReplaceIndex(ivector, t, 0))
component-node name=first component=first input=norm
component-node name=relu component=relu input=first
component-node name=last component=last input=relu
component-node name=softmax component=softmax input=last
output-node name=output input=softmax objective=linear
"""


def posteriors_of(kaldi, root, folder):
    kaldi(
        "gunzip -c exp/nnet2_ali/ali.*.gz | ali-to-pdf exp/nnet2_ali/final.mdl ark:- ark:- |"
        f"ali-to-post ark:- ark:{folder}/post",
        cwd=root,
    )
    return f"ark:{folder}/post"


@pytest.fixture(scope="module")
def demo_egs(kaldi, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nnet3")
    flags = "--num-pdfs=160 --num-frames=8 --left-context=2 --right-context=2 --srand=1"
    flags += " --online-ivectors=scp:exp/ivectors/ivector_online.scp --online-ivector-period=10"
    tables = ["scp:data/train/feats.scp", posteriors_of(kaldi, DEMO, folder), f"ark:{folder}/egs"]
    egsmith("nnet3-get-egs", *flags.split(), *tables, cwd=DEMO)
    return folder / "egs"


def records(specifier):
    return [record for block in read_records(specifier) for record in block.items()]


def test_an4_frames_are_kaldis(kaldi, an4, tmp_path):
    arguments = (
        "--num-pdfs=648 --num-frames=1 --left-context=5 --right-context=3 "
        "--online-ivectors=scp:exp/ivectors_train/ivector_online.scp --online-ivector-period=10 "
        f"scp:data/train/feats.scp {posteriors_of(kaldi, an4, tmp_path)} ark:-"
    )
    ours, theirs = (
        kaldi(f"{program} nnet3-get-egs {arguments} | cksum", cwd=an4).stdout
        for program in (EGSMITH, "")
    )
    assert ours == theirs


def test_kaldis_archives_survive_reading_and_writing(kaldi, tmp_path):
    kaldi(
        "nnet3-get-egs --num-pdfs=160 --num-frames=30,20 --left-context=4 "
        f"'scp:head -30 data/train/feats.scp |' {posteriors_of(kaldi, DEMO, tmp_path)} "
        f"ark:{tmp_path}/egs",
        cwd=DEMO,
    )
    kaldi("nnet3-merge-egs --minibatch-size=1:64 ark:egs ark:merged", cwd=tmp_path)
    kaldi("nnet3-copy-egs ark:egs ark,t:text", cwd=tmp_path)
    for name, form in (("egs", "ark"), ("merged", "ark"), ("text", "ark,t")):
        examples = dict(read_table(f"ark:{tmp_path / name}", NNET3_EXAMPLE))
        write_table(tmp_path / "again", NNET3_EXAMPLE, examples, form)
        assert (tmp_path / "again").read_bytes() == (tmp_path / name).read_bytes()


def test_copying_to_several_tables_is_kaldis(kaldi, demo_egs, tmp_path):
    kaldi(f"nnet3-subset-egs --n=300 ark:{demo_egs} ark,scp:few,few.scp", cwd=tmp_path)
    for program, name in ((EGSMITH, "ours"), ("", "theirs")):
        kaldi(f"{program} nnet3-copy-egs scp:few.scp ark:{name}.1 ark,t:{name}.2", cwd=tmp_path)
    for number in (1, 2):
        ours, theirs = (tmp_path / f"{name}.{number}" for name in ("ours", "theirs"))
        assert ours.read_bytes() == theirs.read_bytes()


def test_the_shuffle_mixes_speakers_and_parts_neighbours(demo_egs, tmp_path):
    egsmith("nnet3-shuffle-egs", "--srand=3", f"ark:{demo_egs}", f"ark:{tmp_path}/egs")
    before, after = records(f"ark:{demo_egs}"), records(f"ark:{tmp_path}/egs")
    assert sorted(before) == sorted(after)
    places = {key: place for place, (key, _) in enumerate(before)}
    order = [places[key] for key, _ in after]
    # A uniform order keeps 2 pairs of neighbours on average, whatever its length.
    assert sum(abs(a - b) == 1 for a, b in pairwise(order)) < 10
    speaker_of = dict(map(str.split, (DEMO / "data/train/utt2spk").read_text().splitlines()))
    _, speakers = np.unique([speaker_of[k.rsplit("-", 1)[0]] for k, _ in after], False, True)
    counts = np.array([np.bincount(part, minlength=8) for part in np.array_split(speakers, 5)])
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    assert ((counts - expected) ** 2 / expected).sum() < 57  # 28 degrees of freedom, p = 0.001


def test_subset(demo_egs, tmp_path):
    egsmith("nnet3-subset-egs", "--n=50", f"ark:{demo_egs}", f"ark:{tmp_path}/egs")
    kept = set(records(f"ark:{tmp_path}/egs"))
    assert len(kept) == 50
    assert kept <= set(records(f"ark:{demo_egs}"))


def test_kaldi_trains_on_our_minibatches(kaldi, demo_egs, tmp_path):
    (tmp_path / "config").write_text(NETWORK)
    kaldi(
        f"nnet3-init config 0.raw && {EGSMITH} nnet3-copy-egs --frame=random ark:{demo_egs} ark:- |"
        f"{EGSMITH} nnet3-shuffle-egs --buffer-size=5000 ark:- ark:- |"
        f"{EGSMITH} nnet3-merge-egs --minibatch-size=64 ark:- ark:- |"
        "nnet3-train --use-gpu=no 'nnet3-copy --learning-rate=0.003 0.raw - |' ark:- 1.raw",
        cwd=tmp_path,
    )
    scores = []
    for model in ("0.raw", "1.raw"):
        log = kaldi(
            f"nnet3-merge-egs --minibatch-size=1:256 ark:{demo_egs} ark:- |"
            f"nnet3-compute-prob --batchnorm-test-mode=false {model} ark:-",
            cwd=tmp_path,
        ).stderr
        scores.append(float(re.search(r"log-likelihood for 'output' is (\S+)", log)[1]))
    assert scores[1] > max(scores[0], -np.log(160)) + 1


def test_skipped_utterances_are_counted(tmp_path, caplog):
    features, posteriors, _ = write_corpus(tmp_path, [17, 3, 16, 16, 16])
    labels = dict(read_table(posteriors, POSTERIORS))
    del labels["u002"]
    labels["u003"] = labels["u003"].frames(0, 13)
    labels["u004"] = labels["u004"].frames(0, 14)
    write_table(tmp_path / "post", POSTERIORS, labels)
    caplog.set_level("INFO", "egsmith")
    assert (
        sum(map(len, extract(f"--num-pdfs={NUM_PDFS} --num-frames=8", features, posteriors))) == 4
    )
    assert "utterance u003: has 13 labels, but 16 frames" in caplog.text
    assert "no posteriors: 1; too short for a chunk: 1; wrong length: 1" in caplog.text
    assert "1 of 33 label frames fall in no chunk" in caplog.text


@pytest.mark.parametrize(
    ("dims", "labelled", "flags", "message"),
    [
        ([2, 2], 2, [], "num-pdfs is required"),
        ([2, 2], 2, ["--num-pdfs=7"], "utterance u1: has the label 7, but there are 7 pdfs"),
        ([2, 3], 2, ["--num-pdfs=8"], "utterance u1: has features of dimension 3, but u0 has 2"),
        ([2, 2, 2], 1, ["--num-pdfs=8"], "2 of its 3 utterances lack usable labels"),
        ([2], 1, ["--num-pdfs=8", "--num-frames=9"], "none of its 1 utterances"),
    ],
)
def test_bad_input_leaves_no_examples(tmp_path, dims, labelled, flags, message):
    matrices = {f"u{i}": np.ones((4, dim)) for i, dim in enumerate(dims)}
    labels = {f"u{i}": Posteriors.from_labels([6 + i] * 4) for i in range(labelled)}
    tables = [
        write_table(tmp_path / "feats", MATRIX, matrices),
        write_table(tmp_path / "post", POSTERIORS, labels),
    ]
    assert message in refusal("nnet3-get-egs", *flags, *tables, f"ark:{tmp_path}/egs")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["feats", "post"]


@pytest.mark.parametrize(
    ("command", "kept", "message"),
    [
        ("nnet3-shuffle-egs", slice(-25), "in: example u000-32: output: truncated"),
        ("nnet3-subset-egs", slice(0), "in: holds no examples"),
        ("nnet3-merge-egs", slice(None), "too few examples for minibatch-size 256"),
        ("nnet3-copy-egs --frame=8", slice(None), "leave none"),
    ],
)
def test_bad_archives_leave_no_output(tmp_path, command, kept, message):
    features, posteriors, _ = write_corpus(tmp_path, [40])
    blocks = extract(f"--num-pdfs={NUM_PDFS} --num-frames=8", features, posteriors)
    (tmp_path / "in").write_bytes(as_bytes(blocks)[kept])
    assert message in refusal(*command.split(), "ark:in", "ark:out", cwd=tmp_path)
    assert not (tmp_path / "out").exists()
