"""`egs/`, `nnet3_egs/` and `precondition/` from the recipe."""

import re
from collections import Counter

import numpy as np
import pytest

from egsmith.examples.frames.batches import read_batches
from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.examples.scoring import compute_preconditioner
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.blocks import read_blocks
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.nnet2.model import read_acoustic_model
from egsmith.nnet2.preconditioner import gradient_in
from egsmith.shards.catalog import Catalog
from experiments import AN4_INPUTS, digests, run_recipe, write_config
from support import DEMO, relative_error

pytestmark = pytest.mark.slow

FILES = "combine.egs train_diagnostic.egs valid_diagnostic.egs valid_uttlist train_subset_uttlist"
INFO = (
    "num_archives egs_per_archive frames_per_eg num_frames left_context right_context ivector_dim"
)
NNET3_INFO = "feat_dim left_context_initial right_context_final final.ie.id"


def archives(folder):
    count = int((folder / "info/num_archives").read_text())
    return [f"ark:{folder}/egs.{number + 1}.ark" for number in range(count)]


def records(tables, codec):
    return [
        item for table in tables for block in read_blocks(table, codec) for item in block.items()
    ]


def utterance_of(key):
    return key.rpartition("-")[0]


def info(folder, names):
    return [(folder / "info" / name).read_text().strip() for name in names.split()]


def score(kaldi, model, table):
    log = kaldi(f"nnet-compute-prob {model} '{table}'").stderr
    return float(re.search(r"average probability is (\S+)", log)[1])


@pytest.fixture(scope="module")
def an4_output(an4, tmp_path_factory):
    inputs = AN4_INPUTS | {"root": an4, "online-ivectors": "exp/ivectors_train"}
    nnet3 = {"samples-per-iter": 10_000, "generate-egs-scp": True}
    folder = tmp_path_factory.mktemp("an4")
    return run_recipe(
        write_config(folder, inputs, frames={"samples-per-iter": 60_000}, nnet3=nnet3)
    )


def test_the_directories_are_as_kaldi_leaves_them(an4, an4_output):
    egs, nnet3 = an4_output / "egs", an4_output / "nnet3_egs"
    for name in (*FILES.split(), "tree", "cmvn_opts"):
        assert (egs / name).stat().st_size
        assert (nnet3 / name).stat().st_size
    for name in ("final.mat", "splice_opts"):
        assert (egs / name).read_bytes() == (an4 / "exp/nnet2" / name).read_bytes()
        assert not (nnet3 / name).exists()
    assert info(egs, INFO)[2:] == ["1", "252734", "4", "4", "0"]
    extractor = (an4 / "exp/ivectors_train/final.ie.id").read_text().strip()
    expected = ["8", "252734", "4", "4", "10", "13", "-1", "-1", extractor]
    assert info(nnet3, f"{INFO} {NNET3_INFO}")[2:] == expected


def test_an_epoch_is_each_training_frame_once(an4_output):
    catalog = Catalog(an4_output / "work/egs")
    valid = set((an4_output / "egs/valid_uttlist").read_text().split())
    training = [u for u in range(len(catalog)) if catalog.key(u) not in valid]
    expected = Counter(np.concatenate([catalog.labels(u).labels for u in training]).tolist())
    written = records(archives(an4_output / "egs"), FRAME_EXAMPLE)
    assert [key for key, _ in written] == list(map(str, range(expected.total())))
    assert len({data for _, data in written}) == len(written)
    batches = (batch for table in archives(an4_output / "egs") for batch in read_batches(table))
    labels = [label for batch in batches for label in batch.labels.labels.tolist()]
    assert Counter(labels) == expected
    # In order, most frames have their neighbour's pdf.
    by_chance = sum((count / len(labels)) ** 2 for count in expected.values())
    assert abs(np.mean(np.diff(labels) == 0) - by_chance) < 0.003


def test_nnet3_archives_mix_speakers_and_spare_the_validation_set(an4_output):
    folder = an4_output / "nnet3_egs"
    valid = set((folder / "valid_uttlist").read_text().split())
    assert len(valid) == 94

    def utterances(table):
        return [utterance_of(key) for key, _ in records([table], NNET3_EXAMPLE)]

    trained = [utterances(table) for table in archives(folder)]
    assert len(trained) == 3
    for names in trained:
        assert len({name.split("-")[0] for name in names}) == 74
        assert np.mean(np.array(names[1:]) == np.array(names[:-1])) < 0.005
    assert len({name for names in trained for name in names} - valid) == 948 - 94
    assert not valid & {*trained[0], *utterances(f"ark:{folder}/train_diagnostic.egs")}
    assert set(utterances(f"ark:{folder}/valid_diagnostic.egs")) <= valid


def test_kaldi_trains_from_egs(kaldi, an4, an4_output, tmp_path):
    egs = an4_output / "egs"
    (tmp_path / "config").write_text(
        "SpliceComponent input-dim=40 left-context=4 right-context=4\n"
        "AffineComponent input-dim=360 output-dim=648 learning-rate=0.001 param-stddev=0\n"
        "SoftmaxComponent dim=648\n"
    )
    kaldi(
        f"nnet-init config - | nnet-am-init {egs}/tree {an4}/data/lang/topo - 0.mdl &&"
        f"nnet-train-simple 0.mdl ark:{egs}/egs.1.ark 1.mdl",
        cwd=tmp_path,
    )
    valid = f"ark:{egs}/valid_diagnostic.egs"
    assert score(kaldi, tmp_path / "1.mdl", valid) > score(kaldi, tmp_path / "0.mdl", valid) + 3


def test_kaldi_trains_from_nnet3_egs_through_their_index(kaldi, an4_output, tmp_path):
    egs = an4_output / "nnet3_egs"
    (tmp_path / "config").write_text(
        "input-node name=input dim=13\ninput-node name=ivector dim=10\n"
        "component name=a type=NaturalGradientAffineComponent input-dim=49 output-dim=648 "
        "param-stddev=0 learning-rate=0.00002\ncomponent name=s type=LogSoftmaxComponent dim=648\n"
        "component-node name=a component=a input=Append(Offset(input, -4), input, Offset(input, 4),"
        " ReplaceIndex(ivector, t, 0))\ncomponent-node name=s component=s input=a\n"
        "output-node name=output input=s\n"
    )

    def objective(model):
        merged = (
            f"'ark:nnet3-merge-egs --minibatch-size=1:64 scp:{egs}/valid_diagnostic.scp ark:-|'"
        )
        log = kaldi(f"nnet3-compute-prob {model} {merged}", cwd=tmp_path).stderr
        return float(re.search(r"Overall log-likelihood for 'output' is (\S+)", log)[1])

    merged = f"'ark:nnet3-merge-egs --minibatch-size=32 scp:{egs}/egs.scp ark:- |'"
    kaldi(f"nnet3-init config 0.raw && nnet3-train --use-gpu=no 0.raw {merged} 1.raw", cwd=tmp_path)
    assert objective("1.raw") > objective("0.raw") + 2


def test_soft_posteriors_without_alignments_in_multi_frame_examples(demo_output, tmp_path):
    catalog = Catalog(demo_output / "work/egs")
    with TableWriter(tmp_path / "post.1.gz", POSTERIORS) as table:
        for u in range(len(catalog)):
            frames = ([(pdf, 0.75), (0, 0.25)] for pdf in catalog.labels(u).labels)
            table.write(catalog.key(u), Posteriors.from_lists(frames))
    section = {"frames-per-eg": 8, "num-epochs": 2, "num-utts-subset": 0, "left-context": 6}
    inputs = {"posteriors": tmp_path, "alignments": None}
    output = run_recipe(write_config(tmp_path, inputs, frames=section))
    examples = [example for _, example in read_table(*archives(output / "egs"), FRAME_EXAMPLE)]
    assert sum(len(example.labels) for example in examples) == 2 * catalog.frames.sum()
    assert {(eg.left_context, eg.right_context) for eg in examples} == {(6, 4)}
    assert max(len(example.labels) for example in examples) == 8
    assert examples[0].labels.weights[:2].tolist() == [0.75, 0.25]


def test_subsampled_nnet3_labels_are_every_third_of_the_alignment(tmp_path):
    section = {"frames-per-eg": 9, "frame-subsampling-factor": 3, "num-utts-subset": 0}
    output = run_recipe(write_config(tmp_path, nnet3=section))
    assert info(output / "nnet3_egs", "frame_subsampling_factor") == ["3"]
    catalog = Catalog(output / "work/nnet3_egs")
    aligned = {catalog.key(u): catalog.labels(u).labels for u in range(len(catalog))}
    examples = list(read_table(*archives(output / "nnet3_egs"), NNET3_EXAMPLE))
    assert len(examples) > catalog.frames.sum() / 10
    for key, example in examples:
        times = int(key.rpartition("-")[2]) + np.array([0, 3, 6])
        found = example["output"].to_dense().argmax(axis=1)
        assert found.tolist() == aligned[utterance_of(key)][times].tolist()


def test_frequency_power_keeps_the_expected_weight_for_any_jobs(tmp_path):
    section = {"frequency-power": 0, "num-samples": 32_000}
    outputs = [run_recipe(write_config(tmp_path / str(j), frames=section, jobs=j)) for j in (1, 2)]
    assert digests(outputs[0], ["egs"]) == digests(outputs[1], ["egs"])
    labels = [eg.labels for _, eg in read_table(*archives(outputs[0] / "egs"), FRAME_EXAMPLE)]
    counts = Counter(int(label.labels[0]) for label in labels)
    assert counts.total() == 32_000
    assert max(counts.values()) < 1.4 * 32_000 / len(counts)
    assert np.mean([label.weights[0] for label in labels]) == pytest.approx(1, abs=0.05)


def test_preconditioning(kaldi, demo_output):
    rows = (demo_output / "precondition/validation.tsv").read_text().splitlines()[1:]
    before, plain, preconditioned = (float(row.split()[2]) for row in rows)
    assert before < plain < preconditioned
    valid, original = f"ark:{demo_output}/egs/valid_diagnostic.egs", DEMO / "exp/nnet2/final.mdl"
    assert score(kaldi, original, valid) == pytest.approx(before, abs=1e-5)
    updated = demo_output / "precondition/final.mdl"
    assert score(kaldi, updated, valid) == pytest.approx(preconditioned, abs=1e-5)

    model = read_acoustic_model(original)
    summed = read_acoustic_model(demo_output / "precondition/preconditioner.mdl")
    at_once = compute_preconditioner(model, archives(demo_output / "egs"))
    ours, theirs = (gradient_in(each, model).network.components[1] for each in (summed, at_once))
    assert relative_error(ours.linear, theirs.linear) < 1e-5
