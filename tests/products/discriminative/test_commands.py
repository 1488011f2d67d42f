"""The five commands on the demo corpus, beside Kaldi's."""

import dataclasses
import re

import numpy as np
import pytest

from egsmith.examples.discriminative.archives import hash_table
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.discriminative.example import pad_edges
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.options import PosteriorOptions
from egsmith.nnet2.model import read_model
from random_lattices import MODEL, read_parts
from support import DEMO, egsmith, refusal

GET = "nnet-get-egs-discriminative"
COMBINE = "nnet-combine-egs-discriminative"
COPY = "nnet-copy-egs-discriminative"
SHUFFLE = "nnet-shuffle-egs-discriminative"
COMPARE = "nnet-compare-hash-discriminative"
GMM = DEMO / "exp/tri_ali/final.mdl"


def write(path, codec, records):
    with TableWriter(path, codec) as table:
        for key, value in records.items():
            table.write(key, value)
    return f"ark:{path}"


def read(path):
    return [example for _, example in read_table(f"ark:{path}", DISCRIMINATIVE_EXAMPLE)]


def values(path):
    return [DISCRIMINATIVE_EXAMPLE.encode(example) for example in read(path)]


@pytest.fixture(scope="module")
def work(kaldi, tmp_path_factory):
    """A folder of inputs, and of Kaldi's and our examples."""
    folder = tmp_path_factory.mktemp("discriminative")
    speakers = "--utt2spk=ark:data/train/utt2spk"
    kaldi(
        f"apply-cmvn {speakers} scp:data/train/cmvn.scp scp:data/train/feats.scp ark:- |"
        "splice-feats --left-context=3 --right-context=3 ark:- ark:- |"
        "transform-feats exp/nnet2/final.mat ark:- ark:- |"
        f"transform-feats {speakers} 'ark:cat exp/tri_ali/trans.? |' ark:- ark:{folder}/feats &&"
        f"cat exp/nnet2_ali/ali.?.gz > {folder}/ali.gz &&"
        f"cat exp/denlats/lat.?.gz > {folder}/lat.gz",
        cwd=DEMO,
    )
    tables = "ark:feats 'ark:gunzip -c ali.gz |' 'ark:gunzip -c lat.gz |'"
    kaldi(f"{GET} {MODEL} {tables} ark:theirs", cwd=folder)
    get(folder, "ours", "--test")
    return folder


def get(folder, output, *flags, model=MODEL):
    tables = ("ark:feats", "ark:ali.gz", "ark:lat.gz", f"ark:{output}")
    return egsmith(GET, *flags, model, *tables, cwd=folder).stderr


def test_kaldis_examples_are_matched_and_others_are_not(work):
    assert "differ by" in egsmith(COMPARE, MODEL, "ark:ours", "ark:theirs", cwd=work).stderr
    write(
        work / "fewer",
        DISCRIMINATIVE_EXAMPLE,
        {str(i): e for i, e in enumerate(read(work / "ours")[3:])},
    )
    line = refusal(COMPARE, MODEL, "ark:fewer", "ark:theirs", cwd=work)
    assert "fewer and theirs: their gradient hashes differ" in line


@pytest.mark.parametrize("flags", [[], ["--criterion=mmi", "--lm-scale=0.5"]])
def test_our_hash_is_kaldis(kaldi, work, flags):
    log = kaldi(
        f"{COMPARE} --acoustic-scale=0.1 {' '.join(flags)} {MODEL} ark:ours ark:ours", cwd=work
    ).stderr
    criterion = Criterion(
        read_model(MODEL)[0], PosteriorOptions(criterion="mmi" if flags else "smbr")
    )
    total = hash_table("ark:ours", criterion, lm_scale=0.5 if flags else 1.0, root=work)
    theirs = [float(re.search(rf"{name} = ([^,]+),", log)[1]) for name in ("prod1", "Num-weight1")]
    assert [total.norm() ** 2, total.numerator_weight] == pytest.approx(theirs, rel=1e-4)


def test_copying_gives_kaldis_bytes(kaldi, work):
    egsmith(COPY, "ark:theirs", "ark:1", "ark,t:2", cwd=work)
    assert values(work / "1") == values(work / "theirs")[::2]
    kaldi(f"{COPY} ark:theirs ark:k1 ark,t:k2", cwd=work)
    ours, theirs = read(work / "2"), read(work / "k2")
    assert [e.lattice for e in ours] == [e.lattice for e in theirs]
    # Kaldi compresses the features again before it prints them.
    texts = [re.sub(r"<InputFrames>[^<]*", "", (work / name).read_text()) for name in ("2", "k2")]
    assert texts[0].split() == texts[1].split()
    egsmith(COPY, "ark:theirs", "ark:same", cwd=work)
    assert (work / "same").read_bytes() == (work / "theirs").read_bytes()
    kaldi(f"{COPY} ark:2 ark:back", cwd=work)
    assert [e.lattice for e in read(work / "back")] == [e.lattice for e in ours]


def test_speaker_vectors_are_kaldis(kaldi, work):
    egsmith(COPY, "--const-feat-dim=3", "ark:theirs", "ark:a", cwd=work)
    kaldi(f"{COPY} --const-feat-dim=3 ark:theirs ark:b", cwd=work)
    for ours, theirs in zip(read(work / "a"), read(work / "b"), strict=True):
        assert ours.features == theirs.features
        np.testing.assert_allclose(ours.speaker_vector, theirs.speaker_vector, atol=1e-5)


def test_shuffling_permutes_and_renumbers(work):
    egsmith(SHUFFLE, "--srand=3", "ark:ours", "ark:shuffled", cwd=work)
    before, after = values(work / "ours"), values(work / "shuffled")
    assert before != after
    assert sorted(before) == sorted(after)
    keys = [key for key, _ in read_table("ark:shuffled", DISCRIMINATIVE_EXAMPLE, root=work)]
    assert keys == list(map(str, range(len(before))))


def test_combining_makes_kaldis_groups(kaldi, work):
    flags = ["--max-length=120", "--batch-size=50"]
    egsmith(COMBINE, *flags, "ark:theirs", "ark:a", cwd=work)
    kaldi(f"{COMBINE} {' '.join(flags)} ark:theirs ark:b", cwd=work)
    lone = 0
    originals = {DISCRIMINATIVE_EXAMPLE.encode(example) for example in read(work / "theirs")}
    for ours, theirs in zip(read(work / "a"), read(work / "b"), strict=True):
        assert ours.alignment.tolist() == theirs.alignment.tolist()
        is_copy = DISCRIMINATIVE_EXAMPLE.encode(ours) in originals
        assert is_copy or ours.features == theirs.features
        lone += is_copy
    assert lone


@pytest.mark.parametrize(
    "settings",
    [
        {"silence_phones": (1,)},
        {"criterion": "mpfe", "silence_phones": (1,), "one_silence_class": True},
        {"criterion": "mmi", "silence_phones": (1,), "boost": 0.1, "drop_frames": True},
    ],
    ids=str,
)
def test_kaldis_trainer_finds_our_objective_and_improves_it(kaldi, work, settings):
    options = PosteriorOptions(**settings)
    shared = [f"--criterion={options.criterion}", f"--drop-frames={options.drop_frames}".lower()]
    assert "forced cuts: 0" not in get(work, "cut", *shared, "--max-length=60")
    assert max(example.num_frames for example in read(work / "cut")) <= 60
    egsmith(COMBINE, "ark:cut", "ark:combined", cwd=work)
    flags = " ".join(shared) + f" --silence-phones=1 --boost={options.boost}"
    flags += f" --one-silence-class={options.one_silence_class}".lower()

    def train(rate):
        start = f"'nnet-am-copy --learning-rate={rate} {MODEL} - |'"
        command = f"nnet-train-discriminative-simple {flags} {start} ark:combined trained.mdl"
        return kaldi(command, cwd=work).stderr

    def objective(name):
        transitions, model = read_model(name)
        criterion, examples = Criterion(transitions, options), read(work / "combined")
        return sum(
            criterion.derivative(
                e.lattice, e.alignment, model.log_likelihoods(e.inputs())
            ).objective
            for e in examples
        ) / sum(e.num_frames for e in examples)

    reported = re.search(r"objective function is (?:\S+ - \S+ = )?(\S+) per frame", train(1e-20))
    assert objective(MODEL) == pytest.approx(float(reported[1]), rel=1e-4)
    train(5e-5)
    assert objective(work / "trained.mdl") > objective(MODEL)


def test_other_models_need_context_and_a_table_to_cut_with(work):
    tables = ("ark:feats", "ark:ali.gz", "ark:lat.gz", "ark:none")
    assert "--left-context" in refusal(GET, GMM, *tables, cwd=work)
    flags = ("--left-context=4", "--right-context=4", "--max-length=100")
    assert "keeping a piece of" in get(work, "whole", *flags, model=GMM)
    assert values(work / "whole") == values(work / "ours")
    model, features = read_model(MODEL)[1], read_table("ark:feats", MATRIX, root=work)
    scores = {key: model.log_likelihoods(pad_edges(rows, 4, 4)) for key, rows in features}
    table = write(work / "scores", MATRIX, scores)
    get(work, "by_table", *flags, f"--log-likelihoods={table}", model=GMM)
    get(work, "by_model", "--max-length=100")
    assert values(work / "by_table") == values(work / "by_model") != values(work / "ours")


@pytest.fixture
def tables():
    lattices = dict(list(read_parts("exp/denlats/lat.1.gz", COMPACT_LATTICE).items())[:6])
    alignments = read_parts("exp/nnet2_ali/ali.1.gz", INT_VECTOR)
    rng = np.random.default_rng(0)
    features = {key: rng.normal(size=(len(alignments[key]), 20)) for key in lattices}
    return {"feats": features, "ali": alignments, "lat": lattices}


def arguments(folder, tables):
    codecs = {"feats": MATRIX, "ali": INT_VECTOR, "lat": COMPACT_LATTICE}
    inputs = [write(folder / name, codec, tables[name]) for name, codec in codecs.items()]
    return GET, MODEL, *inputs, f"ark:{folder}/out"


def test_unusable_utterances_are_skipped_with_reasons(tmp_path, tables):
    keys = list(tables["lat"])
    del tables["ali"][keys[0]], tables["lat"][keys[1]]
    tables["lat"][keys[2]] = Lattice.from_arcs([])
    tables["ali"][keys[3]] = tables["ali"][keys[3]][1:]
    log = egsmith(*arguments(tmp_path, tables)).stderr
    assert "used 2 utterances and skipped 4" in log
    assert all(f"utterance {key}: " in log for key in keys[:4])
    tables["ali"].clear()
    assert "none of its 6 utterances" in refusal(*arguments(tmp_path, tables))


@pytest.mark.parametrize(
    ("table", "spoil", "cause"),
    [
        ("feats", lambda rows: rows * np.nan, "NaN"),
        ("feats", lambda rows: rows[:, :13], "dimension 13"),
        ("ali", lambda ids: ids + 5000, "another tree"),
        (
            "lat",
            lambda _: Lattice.from_arcs([(0, 0, 0, 0, 0, [1]), (0, FINAL, 0, 0, 0, [])]),
            "cycle",
        ),
    ],
)
def test_a_fault_names_file_utterance_and_cause(tmp_path, tables, table, spoil, cause):
    key = list(tables["lat"])[-1]
    tables[table][key] = spoil(tables[table][key])
    line = refusal(*arguments(tmp_path, tables))
    assert f"{tmp_path}/{table}: utterance {key}: " in line
    assert cause in line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ali", "feats", "lat"]


@pytest.mark.parametrize("command", [COPY, SHUFFLE, COMBINE])
def test_a_truncated_archive_leaves_no_output(work, tmp_path, command):
    (tmp_path / "short").write_bytes((work / "ours").read_bytes()[:100_000])
    assert "short: example " in refusal(command, "ark:short", "ark:out", cwd=tmp_path)
    assert not (tmp_path / "out").exists()


def test_unequal_weights_cannot_be_combined(work, tmp_path):
    first, second = read(work / "ours")[:2]
    examples = {"a": first, "b": dataclasses.replace(second, weight=2.0)}
    table = write(tmp_path / "egs", DISCRIMINATIVE_EXAMPLE, examples)
    assert "example b: has the weight 2" in refusal(COMBINE, table, f"ark:{tmp_path}/out")
