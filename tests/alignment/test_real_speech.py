"""The published model's graph on real speech, against Kaldi with the tree and lexicon it lacks."""

import numpy as np
import pytest

from egsmith.alignment.aligner import Aligner
from egsmith.alignment.misfit import misfits, too_high
from egsmith.alignment.options import AlignOptions
from egsmith.alignment.vocabulary import Vocabulary
from egsmith.alignment.word_graph import WordGraph
from egsmith.fst.transducer import read_transducer
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.tables import read_table
from egsmith.io.text import read_mapping
from support import reference_data

pytestmark = pytest.mark.kernels

COMPUTE = "nnet3-compute --frame-subsampling-factor=3"
PDFS = 248


@pytest.fixture(scope="module")
def published():
    return reference_data("published")


@pytest.fixture(scope="module")
def align(published):
    folder = published / "model/graph"
    model = read_transition_model(published / "model/am/final.mdl")
    vocabulary = Vocabulary.read(folder / "HCLr.fst", folder / "Gr.fst", None)
    disambiguation = [*map(int, (folder / "disambig_tid.int").read_text().split())]
    graph, labels = read_transducer(folder / "HCLr.fst"), vocabulary.labels.values()
    aligner = Aligner(
        WordGraph.extract(graph, disambiguation, model, labels), model, AlignOptions()
    )
    return lambda text, output: aligner.align(vocabulary.parse(text).words, output)


def skipped(alignments):
    scores = misfits(lambda: ((key, each.evidence) for key, each in alignments.items()), PDFS)
    return set(too_high(scores, AlignOptions()))


def share_caught(align, texts, outputs, good, corrupt):
    """Each of five trials corrupts a tenth of the transcripts, and must skip no other."""
    keys, caught = list(good), []
    for trial in range(5):
        wrong = {
            key: align(" ".join(corrupt(texts[key].split(), texts[other].split())), outputs[key])
            for key, other in zip(keys[trial::10], keys[::-1][trial::10], strict=False)
            if len(texts[key].split()) > 1 and texts[key] != texts[other]
        }
        found = skipped(good | wrong)
        assert found <= wrong.keys()
        caught += [key in found for key in wrong]
    return np.mean(caught)


def swapped(words, other):
    return other[: len(words) + 2]


def halved(words, other):
    return words[: len(words) // 2]


def padded(words, other):
    return words + (3 * other)[:3]


def test_a_poor_model_aligns_as_kaldi_does_and_tells_wrong_transcripts(
    kaldi, an4, published, align, tmp_path
):
    soundfile = pytest.importorskip("soundfile")
    model, lang = published / "model", an4 / "data/lang_chain"
    audio = dict(list(read_mapping(published / "train/wav.scp").items())[::2])
    texts, numbers = read_mapping(published / "train/text"), read_mapping(lang / "words.txt")
    for key, path in audio.items():
        soundfile.write(tmp_path / f"{key}.wav", *soundfile.read(published / path, dtype="int16"))
    for name, rest in {
        "wav.scp": lambda key: f"{key}.wav",
        "speakers": str,
        "text": lambda key: " ".join(numbers[word] for word in texts[key].split()),
    }.items():
        (tmp_path / name).write_text("".join(f"{key} {rest(key)}\n" for key in audio))
    extractor = (
        "--splice-config={0}/splice.conf --cmvn-config={0}/online_cmvn.conf --lda-matrix={0}/"
        "final.mat --global-cmvn-stats={0}/global_cmvn.stats --diag-ubm={0}/final.dubm "
        "--ivector-extractor={0}/final.ie"
    ).format(model / "ivector")
    kaldi(
        f"set -e; compute-mfcc-feats --config={model}/conf/mfcc.conf scp:wav.scp ark:feats; "
        f"ivector-extract-online2 {extractor} ark:speakers ark:feats ark:ivectors; "
        f"{COMPUTE} --online-ivectors=ark:ivectors --online-ivector-period=10 "
        f"{model}/am/final.mdl ark:feats ark:outputs; "
        f"compile-train-graphs --transition-scale=1 --self-loop-scale=1 {an4}/exp/chain_tree/tree "
        f"{model}/am/final.mdl {lang}/L.fst ark:text ark:- | latgen-faster-mapped --beam=200 "
        f"--acoustic-scale=1 {model}/am/final.mdl ark:- ark:outputs ark:lats ark:words ark:theirs",
        cwd=tmp_path,
    )
    theirs = dict(read_table(f"ark:{tmp_path}/theirs", INT_VECTOR))
    outputs = dict(read_table(f"ark:{tmp_path}/outputs", MATRIX))
    ours = {key: align(texts[key].capitalize() + ".", output) for key, output in outputs.items()}
    assert ours.keys() == audio.keys()
    assert all(np.array_equal(each.best_path, theirs[key]) for key, each in ours.items())
    assert not skipped(ours)
    shares = [share_caught(align, texts, outputs, ours, each) for each in (swapped, halved, padded)]
    assert np.greater(shares, [0.4, 0.4, 0.25]).all()


def test_a_model_that_fits_tells_wrong_transcripts(kaldi, an4, align, tmp_path):
    """AN4's chain model has the published one's tree."""
    data = "data/train"
    kaldi(
        f"awk 'NR % 12 == 0' {data}/feats.scp | apply-cmvn --utt2spk=ark:{data}/utt2spk "
        f"scp:{data}/cmvn.scp scp:- ark:- | {COMPUTE} exp/chain/final.mdl ark:- ark:{tmp_path}/out",
        cwd=an4,
    )
    outputs = dict(read_table(f"ark:{tmp_path}/out", MATRIX))
    texts = read_mapping(an4 / data / "text")
    good = {key: align(texts[key], output) for key, output in outputs.items()}
    assert not skipped(good)
    for corrupt in (swapped, halved):
        assert share_caught(align, texts, outputs, good, corrupt) > 0.8
