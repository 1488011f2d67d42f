"""`ChainExamples` against Kaldi's own text of the same examples."""

import dataclasses
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from torch.utils.data import DataLoader

from chain_records import as_block, small_example, small_output
from chain_systems import ChainSystem, kaldi_chain_examples
from egsmith.errors import DataError, OptionError
from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.examples.chain.example import ChainExample
from egsmith.examples.nnet3.example import NnetIo
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table
from egsmith.torch import ChainExamples
from nnet3_support import write_table
from support import DEMO

pytestmark = pytest.mark.kernels

CONTEXT = "--left-context=5 --right-context=3"
FORMS = ["constrained", "raw", "unconstrained", "end_to_end", "edges"]
FORMS += ["merged_constrained", "merged_unconstrained"]


@pytest.fixture(scope="module")
def written(kaldi, tmp_path_factory):
    """Kaldi's examples in each form. `edges` has less context at the ends of an utterance."""
    folder = tmp_path_factory.mktemp("chain-archives")
    some = (DEMO / "data/train/feats.scp").read_text().splitlines()[:6]
    keys = [line.split()[0] for line in some]
    (folder / "mfcc").symlink_to(DEMO / "mfcc")
    (folder / "some.scp").write_text("".join(f"{line}\n" for line in some))
    (folder / "cut.scp").write_text("".join(f"{line}[0:59]\n" for line in some))
    (folder / "fsts").write_text(
        "".join(f"{key}\n0 1 2 0\n1 1 1 0\n1 2 4 7\n2 2 3 0\n2\n\n" for key in keys)
    )
    kaldi("subsample-feats --n=10 scp:some.scp ark:- | select-feats 1-2 ark:- ark:iv", cwd=folder)
    ivectors = f"--online-ivectors=ark:{folder}/iv --online-ivector-period=10"
    flags = {
        "constrained": f"{ivectors} --num-frames-overlap=9",
        "raw": "--compress=false",
        "unconstrained": f"{ivectors} --num-frames-overlap=9",
        "edges": "--left-context-initial=3 --right-context-final=2",
    }
    for name, own in flags.items():
        kaldi_chain_examples(
            kaldi,
            ChainSystem(DEMO),
            folder / name,
            constrained=name != "unconstrained",
            normalized=name != "raw",
            lattice_filter=f"lattice-copy --include={folder}/some.scp ark:- ark:-",
            example_flags=f"--num-frames=30,21 {CONTEXT} {own}",
        )
    kaldi(
        f"nnet3-chain-e2e-get-egs {CONTEXT} --frame-subsampling-factor=3 --num-frames=60"
        f" scp:cut.scp ark:fsts {DEMO}/exp/chain/0.trans_mdl ark:end_to_end &&"
        "for name in constrained unconstrained; do"
        " nnet3-chain-merge-egs --minibatch-size=1:3 ark:$name ark:merged_$name || exit; done",
        cwd=folder,
    )
    return folder


class Sequence(NamedTuple):
    """`inputs` maps a name and a time to a row."""

    inputs: dict
    times: list
    weights: list
    record: str


def printed(kaldi, archive, flags=""):
    """Each sequence by its name in a minibatch, from the text of `nnet3-chain-copy-egs`."""
    text = kaldi(f"nnet3-chain-copy-egs {flags} ark:{archive} ark,t:-").stdout.decode()
    found = {}
    for key, record in re.findall(r"(\S+) <Nnet3ChainEg>(.*?)</Nnet3ChainEg>", text, re.DOTALL):
        inputs, output = record.split("<NumOutputs>")
        weights = re.search(r"<DW2> +\[(.*?)\]", output)[1].split() or [1] * len(indexes(output))
        count = int(re.search(r"<NumSequences> (\d+)", output)[1])
        sequences = [Sequence({}, [], [], key) for _ in range(count)]
        for (n, t), weight in zip(indexes(output), weights, strict=True):
            sequences[n].times.append(t)
            sequences[n].weights.append(float(weight))
        for name, head, rows in re.findall(r"<NnetIo> (\S+) (.*?)\[(.*?)\]", inputs, re.DOTALL):
            for (n, t), row in zip(indexes(head), rows.strip().splitlines(), strict=True):
                sequences[n].inputs.setdefault(name, {})[t] = np.float32(row.split())
        for n, sequence in enumerate(sequences):
            found[f"{archive}: example {key}" + f", sequence {n}" * (count > 1)] = sequence
    return found


def indexes(text):
    return [(int(n), int(t)) for n, t in re.findall(r"<I1> (\S+) (\S+) 0", text)]


def assert_rows(found, rows, times):
    """Times beyond the stored ones have the nearest row."""
    expected = [rows[t] for t in np.clip(times, min(rows), max(rows))]
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def archive_of(path, *examples):
    path.write_bytes(as_block(examples).data)
    return path


def features_by_name(batches):
    pairs = (zip(batch.names, batch.features["input"].tolist(), strict=True) for batch in batches)
    return {name.partition(": ")[2]: rows for pair in pairs for name, rows in pair}


@pytest.mark.parametrize("form", FORMS)
def test_each_example_is_as_kaldi_prints_it(kaldi, written, form):
    expected = printed(kaldi, written / form)
    stored = dict(read_table(f"ark:{written / form}", CHAIN_EXAMPLE))
    assert form == "end_to_end" or len({len(each.times) for each in expected.values()}) == 2
    for batch in ChainExamples(written / form, batch_size=7, buffer_size=5):
        sequences = [expected.pop(name) for name in batch.names]
        assert len(sequences) <= 7
        keys = dict.fromkeys(sequence.record for sequence in sequences)
        assert batch.supervisions == {"output": [stored[key]["output"].supervision for key in keys]}
        weights = [sequence.weights for sequence in sequences]
        np.testing.assert_allclose(batch.deriv_weights["output"], weights, rtol=1e-5)
        assert all(each.is_contiguous() for each in batch.features.values())
        for row, sequence in enumerate(sequences):
            assert batch.indexes["output"].tolist() == [[0, t, 0] for t in sequence.times]
            assert batch.features.keys() == sequence.inputs.keys()
            for name, rows in sequence.inputs.items():
                assert batch.indexes[name].tolist() == [[0, t, 0] for t in rows]
                assert_rows(batch.features[name][row], rows, list(rows))
    assert not expected


@pytest.mark.parametrize("epoch", range(5))
@pytest.mark.parametrize(
    ("form", "left", "right"),
    [("constrained", 4, 2), ("merged_unconstrained", 5, 3), ("edges", 2, 0)],
)
def test_an_epoch_has_kaldis_frame_shift(kaldi, written, form, left, right, epoch):
    expected = printed(kaldi, written / form, f"--frame-shift={epoch % 3}")
    dataset = ChainExamples(written / form, left_context=left, right_context=right)
    dataset.set_epoch(epoch)
    for batch in dataset:
        frames = batch.deriv_weights["output"].shape[1]
        times = np.arange(-left, 3 * frames + right)
        assert batch.indexes["input"][:, 1].tolist() == times.tolist()
        assert batch.indexes["output"][:, 1].tolist() == list(range(0, 3 * frames, 3))
        for row, name in enumerate(batch.names):
            inputs, output_times, _, _ = expected.pop(name)
            assert_rows(batch.features["input"][row], inputs["input"], output_times[0] + times)
            if "ivector" in inputs:
                assert_rows(batch.features["ivector"][row], inputs["ivector"], [0])
    assert not expected


@pytest.mark.parametrize("shift", [1, 2])
def test_examples_that_kaldi_has_shifted_keep_their_shift(kaldi, written, shift):
    context = {"left_context": 4, "right_context": 2}
    ours = ChainExamples(written / "constrained", **context)
    unshifted = features_by_name(ours)
    ours.set_epoch(shift)
    command = f"ark:nnet3-chain-copy-egs --frame-shift={shift} ark:{written}/constrained ark:- |"
    theirs = ChainExamples(command, **context, frame_shifts=False)
    theirs.set_epoch(1)
    assert features_by_name(theirs) == features_by_name(ours) != unshifted


def test_contexts_that_differ_share_minibatches_once_they_are_cut_alike(written):
    def shapes(**context):
        batches = ChainExamples(written / "edges", batch_size=1000, **context)
        return [tuple(batch.indexes["input"][[0, -1], 1].tolist()) for batch in batches]

    assert {(-3, 32), (-5, 32), (-5, 31)} <= set(shapes())
    assert sorted(shapes(left_context=3, right_context=2)) == [(-3, 22), (-3, 31)]
    assert {first for first, _ in shapes(left_context=1)} == {-1}
    with pytest.raises(DataError, match=r"edges: example \S+: .* of 3 and 3, but 4 and 3 are need"):
        shapes(left_context=4)


@pytest.mark.parametrize("form", ["merged_constrained", "merged_unconstrained"])
@pytest.mark.parametrize(("batch_size", "largest"), [(2, 3), (3, 3), (6, 6)])
def test_a_merged_record_counts_as_its_sequences_and_stays_whole(
    written, form, batch_size, largest
):
    batches = list(ChainExamples(written / form, batch_size=batch_size, shuffle=False))
    assert max(len(batch.names) for batch in batches) == largest
    for batch in batches:
        sequences = [each.num_sequences for each in batch.supervisions["output"]]
        assert sum(sequences) == len(batch.names) == len(batch.features["input"])
        assert sum(sequences) <= batch_size or len(sequences) == 1


def test_directories_scripts_and_text(kaldi, written, tmp_path):
    (tmp_path / "info").mkdir()
    (tmp_path / "info/num_archives").write_text("2\n")
    copy = f"nnet3-chain-copy-egs ark:{written}/unconstrained"
    kaldi(
        f"{copy} ark:cegs.1.ark ark:cegs.2.ark && {copy} ark,scp:{tmp_path}/ark,scp &&"
        f"{copy} ark,t:text",
        cwd=tmp_path,
    )
    expected = features_by_name(ChainExamples(written / "unconstrained"))
    for archives in (tmp_path, f"scp:{tmp_path}/scp", tmp_path / "text"):
        found = features_by_name(ChainExamples(archives))
        assert found.keys() == expected.keys()
        for name, rows in found.items():
            np.testing.assert_allclose(rows, expected[name], rtol=1e-5, atol=1e-5)


def test_a_run_and_its_diagnostic_sets(demo_output):
    folder = demo_output / "cegs"
    left, right = (int((folder / f"info/{x}_context").read_text()) for x in ("left", "right"))
    for archives, pattern in [(folder, "cegs.*.ark"), (folder / "combine.cegs", "combine.cegs")]:
        names = []
        for batch in ChainExamples(archives):
            examples, frames = batch.deriv_weights["output"].shape
            assert batch.features["input"].shape[:2] == (examples, left + 3 * frames + right)
            names += batch.names
        tables = {path: read_table(f"ark:{path}", CHAIN_EXAMPLE) for path in folder.glob(pattern)}
        keys = [f"{path}: example {key}" for path, table in tables.items() for key, _ in table]
        assert Counter(names) == Counter(keys)


def test_workers_deliver_the_graphs_and_follow_the_shift(written):
    dataset = ChainExamples(written / "merged_constrained", batch_size=6)
    loader = DataLoader(dataset, batch_size=None, num_workers=1, persistent_workers=True)
    for epoch in range(2):
        dataset.set_epoch(epoch)
        expected = list(dataset)
        dataset.set_epoch(epoch)
        for sent, direct in zip(loader, expected, strict=True):
            assert sent.supervisions == direct.supervisions
            assert features_by_name([sent]) == features_by_name([direct])


def test_inputs_and_outputs_of_any_name_and_number(tmp_path):
    sparse = NnetIo.from_posteriors("phones", Posteriors.from_labels([0, 1, 2] * 3), 3)
    examples = []
    for seed in range(3):
        plain = dataclasses.replace(small_output(seed, "b"), deriv_weights=np.empty(0))
        outputs = plain, small_output(seed, "a", constrained=False, weight=0.5)
        examples.append(ChainExample((sparse, small_example(seed)["input"]), outputs))
    dataset = ChainExamples(archive_of(tmp_path / "egs", *examples), left_context=1, shuffle=False)
    dataset.set_epoch(2)
    (batch,) = dataset
    assert batch.supervisions == {x: [eg[x].supervision for eg in examples] for x in "ab"}
    assert batch.deriv_weights["a"].tolist() == [[1, 0.5, seed] for seed in range(3)]
    assert batch.deriv_weights["b"].tolist() == [[1, 1, 1]] * 3
    assert batch.features["input"][0, :, 0].tolist() == [*range(4, 25, 2), 24]
    assert batch.features["phones"][2].argmax(1).tolist() == [1, 2, 0, 1, 2, 0, 1, 2, 2]


@pytest.mark.parametrize("name", ["input", "ivector"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_names_its_example(kaldi, tmp_path, name, value):
    examples = [small_example(seed) for seed in range(4)]
    faulty = examples[3][name]
    object.__setattr__(faulty, "matrix", faulty.matrix.copy())
    faulty.matrix[-1, 1] = value
    archive = archive_of(tmp_path / "egs", *examples)
    with pytest.raises(DataError, match=f"egs: example eg3: {name} has a value that is NaN or inf"):
        list(ChainExamples(archive, right_context=0))
    kaldi("nnet3-chain-merge-egs --minibatch-size=2 ark:egs ark:merged", cwd=tmp_path)
    with pytest.raises(DataError, match=f"merged: example merged-1-2, sequence 1: {name} has a"):
        list(ChainExamples(tmp_path / "merged", shuffle=False))


def with_input(name, indexes):
    return ChainExample((NnetIo(name, indexes, np.ones((len(indexes), 1))),), (small_output(0),))


@pytest.mark.parametrize(
    ("example", "options", "message"),
    [
        (small_example(0, small_output(0), small_output(1)), {}, "several .* named output"),
        (with_input("audio", [[0, 0, 0]]), {"left_context": 0}, "no input is named input"),
        (with_input("input", [[0, 0, 0], [1, 0, 0]]), {}, "same times for each of 1 sequences"),
        (with_input("input", [[0, 0, 0], [0, 8, 0]]), {"left_context": 0}, "so it has no context"),
        (small_example(0), {"right_context": 3}, "context of 2 and 2, but 2 and 3 are needed"),
    ],
)
def test_unfit_examples(tmp_path, example, options, message):
    with pytest.raises(DataError, match=f"egs: example eg0: .*{message}"):
        list(ChainExamples(archive_of(tmp_path / "egs", example), **options))


@pytest.mark.parametrize(
    "example",
    [
        with_input("input", [[0, 0, 0], [0, 3, 0], [0, 6, 0]]),
        small_example(0, small_output(0), small_output(0, "fast", stride=1)),
    ],
)
def test_what_cannot_be_shifted_is_refused_from_the_first_epoch(tmp_path, example):
    archive = archive_of(tmp_path / "egs", example)
    with pytest.raises(DataError, match=r"example eg0: .* frame_shifts=False"):
        list(ChainExamples(archive))
    assert len(list(ChainExamples(archive, frame_shifts=False))) == 1


def test_other_files_and_bad_options(written, tmp_path):
    (tmp_path / "cut").write_bytes((written / "constrained").read_bytes()[:-50])
    with pytest.raises(DataError, match=r"cut: example \S+: "):
        list(ChainExamples(tmp_path / "cut"))
    with pytest.raises(DataError, match="expected a chain example, but found a"):
        list(ChainExamples(write_table(tmp_path / "feats", MATRIX, {"a": np.eye(2)})))
    with pytest.raises(OptionError, match="left-context must be at least 0"):
        ChainExamples(written / "raw", left_context=-1)
    with pytest.raises(OptionError, match="frame-shifts must be True or False"):
        ChainExamples(written / "raw", frame_shifts=1)
