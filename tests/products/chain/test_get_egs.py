import re

import numpy as np
import pytest

from chain_systems import normalized_features
from egsmith.examples.chain.codec import CHAIN_EXAMPLE, SUPERVISION
from egsmith.examples.chain.objective import numerator_total
from egsmith.io.matrices import MATRIX, VECTOR
from egsmith.io.tables import read_table
from nnet3_support import write_table
from support import DEMO, egsmith, refusal

SHAPE = "--num-frames=150,110,100 --frame-subsampling-factor=3 --left-context=7 --right-context=5"
NORMALIZATION = "exp/chain/normalization.fst"
UNCONSTRAINED = "--transition-model=exp/chain/0.trans_mdl"
FEATURES = "scp:data/train/feats.scp"


def write_supervisions(kaldi, system, path, flags=""):
    kaldi(
        f"gunzip -c {system.lattices}/lat.*.gz |"
        f"lattice-align-phones --replace-output-symbols=true {system.lattices}/final.mdl ark:- "
        f"ark:- | chain-get-supervision --lattice-input=true --frame-subsampling-factor=3 {flags} "
        f"{system.graphs}/tree {system.graphs}/0.trans_mdl ark:- ark:{path}",
        cwd=system.root,
    )
    return f"ark:{path}"


@pytest.fixture(scope="module")
def supervisions(kaldi, demo_chain, tmp_path_factory):
    return write_supervisions(kaldi, demo_chain, tmp_path_factory.mktemp("chain") / "supervisions")


def by_key(data):
    return dict(read_table(f"ark:{data}", CHAIN_EXAMPLE))


def utterance(key):
    return re.sub(r"-\d+(-\d+-\d+-\d+-v1)?$", "", key)


def cuts(examples):
    found = {}
    for key, example in examples.items():
        found.setdefault(utterance(key), []).append((key, len(example["output"].indexes)))
    return found


def get_egs(folder, flags, *tables, root=DEMO):
    flags = f"{SHAPE} {flags}".split()
    done = egsmith("nnet3-chain-get-egs", *flags, *tables, f"ark:{folder}/ours", cwd=root)
    return by_key(folder / "ours"), done.stderr


def assert_like_kaldis(kaldi, folder, flags, *tables, root=DEMO):
    """Utterances that are cut alike have the same inputs, weights and numerator."""
    ours, _ = get_egs(folder, flags, *tables, root=root)
    quoted = " ".join(f"'{table}'" for table in tables)
    kaldi(f"nnet3-chain-get-egs {SHAPE} {flags} {quoted} ark:{folder}/theirs", cwd=root)
    theirs = by_key(folder / "theirs")
    our_cuts, their_cuts = cuts(ours), cuts(theirs)
    assert our_cuts.keys() == their_cuts.keys()
    assert len(ours) == pytest.approx(len(theirs), rel=0.02)
    alike = {name for name in our_cuts if our_cuts[name] == their_cuts[name]}
    rng, compared = np.random.default_rng(0), 0
    for key in sorted(ours.keys() & theirs.keys()):
        (our,), (their,) = ours[key].outputs, theirs[key].outputs
        if utterance(key) in alike:
            assert ours[key].inputs == theirs[key].inputs
            assert our.deriv_weights == pytest.approx(their.deriv_weights, rel=1e-6)
            assert our.supervision.is_constrained == their.supervision.is_constrained
            outputs = rng.normal(size=(len(our.indexes), our.supervision.label_dim))
            expected = numerator_total(their.supervision, outputs)
            assert numerator_total(our.supervision, outputs) == pytest.approx(expected, abs=1e-2)
            compared += 1
    # Both choose widths and gaps at random.
    assert compared > 0.3 * len(theirs)


@pytest.mark.parametrize(
    ("flags", "graph"),
    [
        ("", []),
        ("--long-key --left-context-initial=1 --right-context-final=0", [NORMALIZATION]),
        ("--num-frames-overlap=45 --normalization-fst-scale=0.5", [NORMALIZATION]),
    ],
)
def test_compressed_features_give_kaldis_chunks(kaldi, supervisions, tmp_path, flags, graph):
    assert_like_kaldis(kaldi, tmp_path, flags, *graph, FEATURES, supervisions)


@pytest.mark.parametrize("flags", ["--compress=false", UNCONSTRAINED])
def test_an4_gives_kaldis_chunks(kaldi, an4_chain, tmp_path, flags):
    labels = f"--convert-to-pdfs={flags != UNCONSTRAINED}"
    supervisions = write_supervisions(kaldi, an4_chain, tmp_path / "supervisions", labels)
    features = f"ark:{normalized_features(an4_chain)} |"
    assert_like_kaldis(
        kaldi, tmp_path, flags, NORMALIZATION, features, supervisions, root=an4_chain.root
    )


def test_the_log_counts_chunks_in_the_words_that_chain2_searches(kaldi, supervisions, tmp_path):
    def figures(log):
        (chunks,) = re.findall(r"Split .+ into (\d+) chunks", log)
        (length,) = re.findall(r"Average chunk length was (\d+.\d+) frames", log)
        return int(chunks), float(length)

    examples, log = get_egs(tmp_path, "", FEATURES, supervisions)
    widths = [3 * len(example["output"].indexes) for example in examples.values()]
    assert figures(log) == (len(widths), pytest.approx(np.mean(widths), abs=0.005))
    done = kaldi(f"nnet3-chain-get-egs {SHAPE} {FEATURES} {supervisions} ark:/dev/null", cwd=DEMO)
    assert figures(log) == pytest.approx(figures(done.stderr), rel=0.05)


def test_derivative_weights_are_kaldis(kaldi, supervisions, tmp_path):
    rng = np.random.default_rng(0)
    weights = {
        key: rng.random(supervision.frames_per_sequence + rng.integers(-1, 2), np.float32)
        for key, supervision in read_table(supervisions, SUPERVISION)
    }
    write_table(tmp_path / "weights", VECTOR, weights)
    flags = f"--deriv-weights-rspecifier=ark:{tmp_path}/weights"
    assert_like_kaldis(kaldi, tmp_path, flags, FEATURES, supervisions)

    weights["ada-002"][3] = -1
    write_table(tmp_path / "weights", VECTOR, weights)
    arguments = [*SHAPE.split(), flags, FEATURES, supervisions, f"ark:{tmp_path}/refused"]
    message = refusal("nnet3-chain-get-egs", *arguments, cwd=DEMO)
    assert "utterance ada-002: has derivative weights that are negative" in message
    assert not (tmp_path / "refused").exists()


@pytest.mark.parametrize("difference", [-3, -1, 3])
def test_features_may_be_a_little_shorter_or_longer(kaldi, supervisions, tmp_path, difference):
    features = {
        key: np.resize(matrix, (len(matrix) + difference, matrix.shape[1]))
        for key, matrix in read_table(FEATURES, MATRIX, root=DEMO)
    }
    write_table(tmp_path / "features", MATRIX, features)
    assert_like_kaldis(kaldi, tmp_path, "", f"ark:{tmp_path}/features", supervisions)


def test_an_ivector_is_one_of_its_chunks(supervisions, tmp_path):
    times = {
        key: np.arange(0, len(matrix), 10, dtype=np.float32)[:, None]
        for key, matrix in read_table(FEATURES, MATRIX, root=DEMO)
    }
    write_table(tmp_path / "times", MATRIX, times)
    flags = f"--online-ivectors=ark:{tmp_path}/times --online-ivector-period=10 --compress=false"
    examples, _ = get_egs(tmp_path, flags, FEATURES, supervisions)
    assert len(examples) > 200
    for key, example in examples.items():
        start, time = int(key.rpartition("-")[2]), example["ivector"].to_dense().item()
        assert start - 10 < time < start + 3 * len(example["output"].indexes)


def test_a_seed_gives_an_utterance_its_chunks_whatever_came_before(supervisions, tmp_path):
    everything, _ = get_egs(tmp_path, "--srand=3", FEATURES, supervisions)
    some, _ = get_egs(tmp_path, "--srand=3", "scp:tail -50 data/train/feats.scp |", supervisions)
    assert list(some.items()) == list(everything.items())[-len(some) :]
    other, _ = get_egs(tmp_path, "--srand=4", FEATURES, supervisions)
    assert other.keys() != everything.keys()


def test_short_utterances_are_counted_or_kept(kaldi, supervisions, tmp_path):
    lengths = [len(matrix) for _, matrix in read_table(FEATURES, MATRIX, root=DEMO)]
    short = sum(length < 300 for length in lengths)
    tables = NORMALIZATION, FEATURES, supervisions
    without, log = get_egs(tmp_path, "--num-frames=300 --srand=1", *tables)
    assert f"too short for a chunk: {short}" in log
    kept, _ = get_egs(tmp_path, "--num-frames=300 --srand=1 --keep-short", *tables)
    assert len(kept) - len(without) == short > 0
    kaldi(f"nnet3-chain-merge-egs --minibatch-size=1:8 ark:{tmp_path}/ours ark:/dev/null")


def test_a_chunk_that_cannot_be_normalized_is_dropped_by_name(kaldi, an4_chain, tmp_path):
    long = an4_chain._replace(lattices="exp/tri3_lats_long")
    tables = "scp:data/long/feats.scp", write_supervisions(kaldi, long, tmp_path / "supervisions")
    get_egs(tmp_path, "", *tables, root=long.root)
    kaldi(
        f"nnet3-chain-normalize-egs {NORMALIZATION} ark:{tmp_path}/ours ark:{tmp_path}/theirs",
        cwd=long.root,
    )
    dropped = by_key(tmp_path / "ours").keys() - by_key(tmp_path / "theirs").keys()
    ours, log = get_egs(tmp_path, "", NORMALIZATION, *tables, root=long.root)
    assert ours.keys() == by_key(tmp_path / "theirs").keys()
    assert len(dropped) > 50
    assert all(f"chunk {key}:" in log for key in dropped)

    arguments = [*SHAPE.split(), "--max-skipped=0.05", NORMALIZATION, *tables, "ark:/dev/null"]
    message = refusal("nnet3-chain-get-egs", *arguments, cwd=long.root)
    assert f"{len(dropped)} of {len(ours) + len(dropped)} examples were dropped" in message


def test_no_unconstrained_chunk_of_a_deep_lattice_passes_its_budget(kaldi, an4_chain, tmp_path):
    deep = an4_chain._replace(lattices=tmp_path, graphs="exp/chain_big")
    (tmp_path / "final.mdl").symlink_to(deep.root / "exp/nnet2/final.mdl")
    kaldi(
        "echo mdcs2-long1 | lattice-copy --include=- 'ark:gunzip -c exp/denlats_deep/lat.*.gz |' "
        f"ark:- | gzip -1 >{tmp_path}/lat.1.gz",
        cwd=deep.root,
    )
    supervisions = write_supervisions(kaldi, deep, tmp_path / "sup", "--convert-to-pdfs=false")
    flags = "--num-frames=156 --max-skipped=0 --transition-model=exp/chain_big/0.trans_mdl"
    features = "scp:grep '^mdcs2-long1 ' data/deep/feats.scp |"
    examples, _ = get_egs(tmp_path, flags, features, supervisions, root=deep.root)
    assert len(examples) >= 7


def test_a_forgotten_subsampling_factor_is_named(supervisions):
    arguments = "--num-frames=150", FEATURES, supervisions, "ark:/dev/null"
    done = egsmith("nnet3-chain-get-egs", *arguments, cwd=DEMO, check=False)
    assert "but 300 frames, which fits --frame-subsampling-factor=3" in done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--frame-subsampling-factor=1", "none of its 200 utterances can be used; wrong length"),
        ("--num-frames=3", "width 3 has one frame"),
        (UNCONSTRAINED, "transition-ids"),
    ],
)
def test_flags_that_do_not_fit_the_supervisions_are_refused(supervisions, flags, cause):
    arguments = [*SHAPE.split(), flags, FEATURES, supervisions, "ark:/dev/null"]
    assert cause in refusal("nnet3-chain-get-egs", *arguments, cwd=DEMO)
