"""nnet3's outputs, masks and updates, against Kaldi's programs and their stored results."""

import os
import random

import numpy as np
import pytest
import torch

from egsmith import (
    CHAIN_EXAMPLE,
    MATRIX,
    VECTOR,
    ChainExample,
    NnetIo,
    TableWriter,
    read_object,
    read_table,
    write_object,
)
from egsmith.nnet3.files import NNET3_FILE, Nnet3File
from egsmith.torch import (
    ChainExamples,
    ChainLoss,
    NaturalGradient,
    Nnet3Examples,
    Nnet3Model,
)
from egsmith.torch.nnet3.operations import OPERATIONS
from nnet3_networks import PARTS, chain_of, layer
from support import DEMO, egsmith, reference_data, relative_error

WHOLE = {"frames_per_chunk": 999}
CHUNKED = {
    "frames_per_chunk": 50,
    "extra_left_context": 12,
    "extra_right_context": 6,
    "extra_left_context_initial": 0,
    "extra_right_context_final": 0,
}
STORED = ("tdnnf", "cnn_tdnnf", "tdnn_lstmp", "blstm", "opgru", "attention")
# No masks, self-repair or constraint.
NO_CHANCE = {
    **dict.fromkeys(["proportion", "max_band_proportion", "zeroed_proportion"], 0.0),
    **dict.fromkeys(["self_repair_scale", "orthonormal_constraint"], 0.0),
    "self_repair_config": np.zeros(10, np.float32),
}
SIZES = {"dim": 3, "ivector_dim": 2, "pdfs": 5}
ROUNDS = 8 * int(os.environ.get("EGSMITH_FUZZ", 1))


@pytest.fixture(scope="module")
def stored():
    return reference_data("nnet3")


def table(path, codec=MATRIX):
    return dict(read_table(f"ark:{path}", codec))


def assert_same_outputs(model, folder, expected, chunking):
    features, ivectors = table(folder / "feats.ark"), table(folder / "ivectors.ark")
    assert features.keys() == expected.keys()
    for key, values in expected.items():
        vectors = ivectors[key] if model.ivector_dim else None
        found = model.compute(features[key], vectors, **chunking)
        np.testing.assert_allclose(found, values, atol=1e-3, rtol=0)


def edited(source, target, **fields):
    """Write the raw network with these values, in each component that stores such a field."""
    stored = read_object(source, NNET3_FILE)
    components = {
        name: each.replaced(
            **{f: v for f, v in fields.items() if getattr(each, f, None) is not None}
        )
        for name, each in stored.network.components.items()
    }
    write_object(target, NNET3_FILE, Nnet3File(stored.with_components(components).network))


def weights(model):
    return torch.cat([values.detach().flatten() for values in model.parameters()])


def update_errors(model, start, end):
    """Each layer's distance to `end`, over the norm of its change from `start`."""
    errors, before, after = {}, Nnet3Model.load(start), Nnet3Model.load(end)
    for name in (each.name for each in model.layers if each.trained):
        ours, old, theirs = (weights(each.layer(name)) for each in (model, before, after))
        errors[name] = float((ours - theirs).norm() / ((theirs - old).norm() + 1e-9))
    return errors


def assert_same_update(model, start, end, tolerance=1e-3):
    errors = update_errors(model, start, end)
    assert all(error < tolerance for error in errors.values()), errors


@pytest.mark.parametrize("name", STORED)
def test_stored_outputs(stored, name):
    model = Nnet3Model.load(stored / name / "final.mdl", frame_subsampling_factor=3)
    assert_same_outputs(model, stored, table(stored / name / "whole.ark"), WHOLE)
    # Chunks change nothing in a TDNN-F.
    chunked = stored / name / ("whole.ark" if name == "tdnnf" else "chunked.ark")
    assert_same_outputs(model, stored, table(chunked), CHUNKED)


def test_stored_x_vectors(stored):
    model, features = Nnet3Model.load(stored / "xvector/final.raw"), table(stored / "feats.ark")
    for key, expected in table(stored / "xvector/embeddings.ark", VECTOR).items():
        found = model(torch.tensor(features[key])[None], outputs="embed.affine", output_frames=1)
        np.testing.assert_allclose(found.detach()[0, 0], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("floor", "tolerance"), [(1e-10, 2e-2), (1e-3, 1e-3)])
def test_every_frame_of_the_x_vector_network(kaldi, stored, tmp_path, floor, tolerance):
    """At the stored floor, Kaldi's rounding of a few frames' variance shows in its square root."""
    edited(stored / "xvector/final.raw", tmp_path / "raw", variance_floor=floor)
    model, features = Nnet3Model.load(tmp_path / "raw"), table(stored / "feats.ark")
    for chunking in (WHOLE, CHUNKED):
        arguments = f"{flags(chunking)} raw ark:{stored}/feats.ark ark:outputs"
        kaldi(f"nnet3-compute --use-gpu=no {arguments}", cwd=tmp_path)
        for key, expected in table(tmp_path / "outputs").items():
            found = model.compute(features[key], **chunking)
            np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


def train_chain(model, den_graph, minibatches, **options):
    optimizer = NaturalGradient(model.train(), lr=0.001, **options)
    loss = ChainLoss(
        den_graph, apply_deriv_weights=False, leaky_hmm_coefficient=0.1, xent_regularize=0.1
    )
    for batch in ChainExamples(minibatches, batch_size=1, shuffle=False, frame_shifts=False):
        optimizer.zero_grad()
        outputs, xent = model(
            batch.features, indexes=batch.indexes, outputs=["output", "output-xent"]
        )
        loss(outputs, batch, xent).backward()
        optimizer.step()


def assert_same_statistics(model, expected):
    for ours, theirs in zip(model.layers, expected.layers, strict=True):
        for name, values in ours.named_buffers():
            if name != "count":
                torch.testing.assert_close(values, theirs.get_buffer(name), atol=1e-3, rtol=1e-3)


def test_three_stored_steps(stored, an4):
    start, end = stored / "step/start.raw", stored / "step/after3.raw"
    model = Nnet3Model.load(start)
    minibatches = stored / "step/minibatches.cegs"
    train_chain(model, an4 / "exp/chain/den.fst", minibatches, max_param_change=0.1)
    assert_same_update(model, start, end)
    assert_same_statistics(model, Nnet3Model.load(end))


@pytest.mark.parametrize("name", STORED[1:])
def test_steps_of_the_other_stored_networks(kaldi, stored, an4, tmp_path, name):
    start, end, minibatches = (tmp_path / each for each in ("start", "end", "minibatches"))
    edited(stored / name / "final.mdl", start, **NO_CHANCE)
    # A ReLU that rounding puts on the other side of 0 would move an update by up to 1%.
    start.write_bytes(start.read_bytes().replace(b"RectifiedLinearComponent", b"TanhComponent"))
    model, rng = Nnet3Model.load(start), np.random.default_rng(0)
    with TableWriter(minibatches, CHAIN_EXAMPLE) as writer:
        for key, example in read_table(f"ark:{stored}/step/minibatches.cegs", CHAIN_EXAMPLE):
            writer.write(key, with_inputs_for(model, example, rng))
    den_graph = an4 / "exp/chain/den.fst"
    kaldi(
        "nnet3-chain-train --use-gpu=no --apply-deriv-weights=false --leaky-hmm-coefficient=0.1 "
        "--xent-regularize=0.1 --max-param-change=0.1 "
        f"'nnet3-copy --learning-rate=0.001 {start} -|' {den_graph} ark:{minibatches} {end}"
    )
    train_chain(model, den_graph, minibatches, max_param_change=0.1)
    for each, error in update_errors(model, start, end).items():
        # Their rows span fewer directions than the preconditioner's rank, so rounding picks the
        # others. Kaldi differs from itself by as much with another BLAS kernel.
        is_degenerate = each.endswith((".conv", ".lstm_nonlin")) or each == "a2.affine"
        assert error < (5e-2 if is_degenerate else 3e-3), each


def with_inputs_for(model, example, rng):
    """With a frame more of left context, which `attention` needs, and any iVectors."""
    (given,) = example.inputs
    times = given.indexes.reshape(8, -1, 3)
    times = np.concatenate([times[:, :1] - np.int32([0, 1, 0]), times], axis=1).reshape(-1, 3)
    rows = given.to_dense().reshape(8, -1, given.dim)
    inputs = [
        NnetIo(
            "input", times, np.pad(rows, [(0, 0), (1, 0), (0, 0)], "edge").reshape(len(times), -1)
        )
    ]
    if model.ivector_dim:
        vectors = rng.normal(size=(8, model.ivector_dim)).astype(np.float32)
        inputs.append(NnetIo("ivector", np.int32([[n, 0, 0] for n in range(8)]), vectors))
    return ChainExample(tuple(inputs), example.outputs)


def test_kaldi_decodes_what_we_trained(kaldi, stored, an4, tmp_path):
    model = Nnet3Model.load(stored / "tdnnf/final.mdl", frame_subsampling_factor=3)
    before = weights(model)
    train_chain(
        model, an4 / "exp/chain/den.fst", stored / "step/minibatches.cegs", max_param_change=0.05
    )
    assert (weights(model) - before).norm() > 0.05
    model.save(tmp_path / "final.mdl")
    speakers = "--utt2spk=ark:data/test/utt2spk scp:data/test/cmvn.scp"
    kaldi(
        f"apply-cmvn {speakers} 'scp:head -30 data/test/feats.scp |' ark:{tmp_path}/feats", cwd=an4
    )
    with TableWriter(tmp_path / "outputs", MATRIX) as writer:
        for key, features in table(tmp_path / "feats").items():
            writer.write(key, model.compute(features).numpy())
    arguments = f"--acoustic-scale=1 --beam=12 final.mdl {an4}/exp/chain_graph/HCLG.fst"
    theirs, ours = (
        kaldi(f"{program} {arguments} ark:{given} ark:/dev/null ark,t:-", cwd=tmp_path).stdout
        for program, given in [
            ("nnet3-latgen-faster --frame-subsampling-factor=3", "feats"),
            ("latgen-faster-mapped", "outputs"),
        ]
    )
    assert ours == theirs
    words = dict(
        line.split()[::-1] for line in (an4 / "exp/chain_graph/words.txt").read_text().splitlines()
    )
    said = set((an4 / "data/test/text").read_text().splitlines())
    heard = [
        " ".join(words.get(each, each) for each in line.split())
        for line in ours.decode().splitlines()
    ]
    assert sum(line in said for line in heard) > 15


def flags(options):
    return " ".join(f"--{name.replace('_', '-')}={value}" for name, value in options.items())


@pytest.fixture(scope="module")
def corpus(kaldi, tmp_path_factory):
    """Random utterances, and 14 minibatches of them with dense targets for every third frame."""
    folder, rng = tmp_path_factory.mktemp("nnet3-corpus"), np.random.default_rng(0)
    lengths = {"short": 7, "middle": 64, "long": 1700}
    for name, (period, dim) in {"feats": (1, 3), "ivectors": (10, 2), "targets": (3, 5)}.items():
        with TableWriter(folder / f"{name}.all", MATRIX) as writer:
            for key, frames in lengths.items():
                writer.write(key, rng.normal(size=(-(-frames // period), dim)))
    # Kaldi's programs would choose other examples in each run.
    for command in (
        "nnet3-get-egs-dense-targets --num-targets=5 --left-context=24 --right-context=24 "
        "--num-frames=30 --frame-subsampling-factor=3 --compress=false --online-ivector-period=10 "
        "--online-ivectors=ark:ivectors.all ark:feats.all ark:targets.all ark:egs.all",
        "nnet3-subset-egs --n=56 ark:egs.all ark:egs",
    ):
        egsmith(*command.split(), cwd=folder)
    kaldi(
        "subset-feats --n=2 ark:feats.all ark:feats.ark; cp ivectors.all ivectors.ark;"
        "nnet3-merge-egs --minibatch-size=4 ark:egs ark:merged",
        cwd=folder,
    )
    return folder


def compare(kaldi, corpus, folder, kinds, seed):
    """Train with Kaldi and with us, then run Kaldi's result with its dropout switched on."""
    (folder / "config").write_text(chain_of(kinds, **SIZES))
    compute = (
        "nnet3-compute --use-gpu=no --frame-subsampling-factor={factor} {chunking} "
        f"--online-ivector-period=10 --online-ivectors=ark:{corpus}/ivectors.ark "
        f"run.raw ark:{corpus}/feats.ark ark:{{factor}}.ark"
    )
    runs = {1: WHOLE, 3: CHUNKED | {"frames_per_chunk": 10}}
    commands = [
        f"nnet3-init --srand={seed} config - | nnet3-copy --learning-rate=0.004 - start.raw",
        f"nnet3-train --use-gpu=no --max-param-change=0.1 start.raw ark:{corpus}/merged end.raw",
        "nnet3-copy --edits='set-dropout-proportion name=* proportion=0.2' end.raw run.raw",
        *(compute.format(factor=factor, chunking=flags(each)) for factor, each in runs.items()),
    ]
    kaldi(" && ".join(commands), cwd=folder)
    for factor, chunking in runs.items():
        model = Nnet3Model.load(folder / "run.raw", frame_subsampling_factor=factor)
        assert_same_outputs(model, corpus, table(folder / f"{factor}.ark"), chunking)

    model = Nnet3Model.load(folder / "start.raw").train()
    optimizer = NaturalGradient(model, lr=0.004, max_param_change=0.1)
    for batch in Nnet3Examples(corpus / "egs", batch_size=4, shuffle=False):
        optimizer.zero_grad()
        outputs = model(batch.features, indexes=batch.indexes)
        (-(outputs * batch.features["output"]).sum()).backward()
        optimizer.step()
    # Through a stack of recurrences, rounding grows to 2e-3 in these 14 steps.
    tolerance = 1e-3 if len(kinds) == 1 else 1e-2
    assert_same_update(model, folder / "start.raw", folder / "end.raw", tolerance)
    assert_same_statistics(model, Nnet3Model.load(folder / "end.raw"))


@pytest.mark.parametrize("kind", PARTS)
def test_each_component_and_descriptor(kaldi, corpus, tmp_path, kind):
    compare(kaldi, corpus, tmp_path, [kind], seed=1)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_networks(kaldi, corpus, tmp_path, seed):
    compare(kaldi, corpus, tmp_path, random.Random(seed).sample(sorted(PARTS), 4), seed)


def test_the_parts_have_every_component_that_runs():
    config = chain_of(list(PARTS))
    assert all(f"type={kind.__name__} " in config for kind in OPERATIONS)


MASKS = {
    "elements": ("Dropout", "dim=12 dropout-proportion=0.3"),
    "frames": ("Dropout", "dim=12 dropout-proportion=0.3 dropout-per-frame=true"),
    "gates": ("DropoutMask", "output-dim=3 dropout-proportion=0.3"),
    "smooth gates": ("DropoutMask", "output-dim=3 dropout-proportion=0.3 continuous=true"),
    "sequences": ("GeneralDropout", "dim=12 dropout-proportion=0.3"),
    "blocks": ("GeneralDropout", "dim=12 block-dim=4 time-period=5 dropout-proportion=0.3"),
    "smooth": ("GeneralDropout", "dim=12 dropout-proportion=0.3 continuous=true"),
    "band": ("GeneralDropout", "dim=12 dropout-proportion=0.3 specaugment-max-proportion=0.5"),
    "bands": ("GeneralDropout", "dim=12 specaugment-max-proportion=0.5 specaugment-max-regions=3"),
    "stretches": ("SpecAugmentTimeMask", "dim=12 zeroed-proportion=0.25 time-mask-max-frames=3"),
}


@pytest.mark.parametrize(("kind", "settings"), MASKS.values(), ids=list(MASKS))
def test_masks_have_the_moments_of_kaldis(kaldi, tmp_path, kind, settings):
    dim, frames, sequences = 3 if kind == "DropoutMask" else 12, 10, 3000
    (tmp_path / "config").write_text(
        f"input-node name=input dim={dim}\n"
        + layer("mask", "input", f"{kind}Component", settings)
        + "output-node name=output input=Sum(mask, Scale(0, input))\n"
    )
    ones = np.ones((sequences * frames, dim), np.float32)
    with TableWriter(tmp_path / "ones", MATRIX) as writer:
        writer.write("all", ones)
    options = [f"--num-targets={dim}", f"--num-frames={frames}", "--compress=false"]
    egsmith(
        "nnet3-get-egs-dense-targets", *options, "ark:ones", "ark:ones", "ark:egs", cwd=tmp_path
    )
    kaldi(
        f"nnet3-init config raw && nnet3-merge-egs --minibatch-size={sequences} ark:egs ark:- |"
        "nnet3-compute-from-egs --use-gpu=no raw ark:- ark:masks",
        cwd=tmp_path,
    )
    (theirs,) = table(tmp_path / "masks").values()
    ours = Nnet3Model.load(tmp_path / "raw").train()(torch.tensor(ones).view(-1, frames, dim))

    def moments(masks):
        """The means, and the covariance of each place with the first and with a middle one."""
        rows = np.asarray(masks).reshape(sequences, -1)
        return rows.mean(axis=0), np.cov(rows.T)[[0, rows.shape[1] // 2 - 1]]

    for found, expected in zip(moments(ours), moments(theirs), strict=True):
        np.testing.assert_allclose(found, expected, atol=0.07)
        assert relative_error(found, expected) < 0.5


def test_a_padded_last_chunk_takes_the_ivector_that_kaldi_gives_it(kaldi, tmp_path):
    path, rng = DEMO / "model/am/final.mdl", np.random.default_rng(0)
    model = Nnet3Model.load(path, frame_subsampling_factor=3)
    lengths = (1, 31, 150, 151, 212, 299, 340)
    features = {f"u{n:03}": rng.normal(size=(n, model.input_dim)) for n in lengths}
    ivectors = {f"u{n:03}": rng.normal(size=(-(-n // 10), model.ivector_dim)) for n in lengths}
    for name, table in {"feats": features, "ivectors": ivectors}.items():
        with TableWriter(f"ark:{tmp_path / name}", MATRIX) as writer:
            for key, matrix in table.items():
                writer.write(key, matrix)
    kaldi(
        "nnet3-compute --use-gpu=no --frame-subsampling-factor=3 --frames-per-chunk=150 "
        f"--online-ivector-period=10 --online-ivectors=ark:ivectors {path} ark:feats ark:out",
        cwd=tmp_path,
    )
    theirs = dict(read_table(f"ark:{tmp_path}/out", MATRIX))
    for key, matrix in features.items():
        ours = model.compute(matrix, ivectors[key], frames_per_chunk=150)
        assert relative_error(ours.numpy(), theirs[key]) < 1e-4, key
