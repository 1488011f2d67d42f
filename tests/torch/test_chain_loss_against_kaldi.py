"""The loss beside Kaldi's programs, on a network whose parameters are its outputs."""

import dataclasses
import functools
import itertools
import re
import statistics

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from chain_batches import batch_of, random_outputs, value_and_gradients
from chain_systems import kaldi_chain_examples, kaldi_end_to_end_examples
from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.examples.chain.example import ChainExample, ChainOutput
from egsmith.examples.chain.objective import numerator_total
from egsmith.examples.nnet3.example import NnetIo
from egsmith.io.codec import write_object
from egsmith.io.matrices import MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.torch import ChainLoss

pytestmark = pytest.mark.kernels

EXAMPLES = 5
OPTIONS = {"leaky_hmm_coefficient": 0.1, "l2_regularize": 0.005, "xent_regularize": 0.5}
NETWORK = """\
input-node name=input dim={rows}
component name=first type=AffineComponent matrix=first.mat learning-rate=1
component name=second type=AffineComponent matrix=second.mat learning-rate=1
component name=softmax type=LogSoftmaxComponent dim={pdfs}
component-node name=first component=first input=input
component-node name=second component=second input=input
component-node name=softmax component=softmax input=second
output-node name=output input=first
output-node name=output-xent input=softmax
"""


def read_outputs(specifier):
    return (example.outputs[0] for _, example in read_table(specifier, CHAIN_EXAMPLE))


@pytest.fixture(scope="module")
def supervisions_of(kaldi, tmp_path_factory):
    """Gives a few of one length, that Kaldi made."""

    @functools.cache
    def make(system, kind):
        archive = tmp_path_factory.mktemp("cegs") / "all"
        if kind == "end-to-end":
            kaldi_end_to_end_examples(kaldi, system, archive)
            found = [output.supervision for output in read_outputs(f"ark:{archive}")]
            usual = statistics.mode(each.frames_per_sequence for each in found)
            return [each for each in found if each.frames_per_sequence == usual][:EXAMPLES]
        kaldi_chain_examples(
            kaldi,
            system,
            archive,
            constrained=kind != "unconstrained",
            normalized=kind != "with epsilons",
            lattice_filter="{ lattice-copy --include=<(head -40 data/train/utt2spk) ark:- ark:-;"
            " cat >/dev/null; }",
            example_flags="--num-frames=60",
        )
        outputs = itertools.islice(read_outputs(f"ark:{archive}"), 0, 4 * EXAMPLES, 4)
        return [output.supervision for output in outputs]

    return make


class Comparison:
    """The examples' inputs are one-hot, so one step of plain SGD adds the derivative."""

    def __init__(self, kaldi, folder, system, batch, outputs, **options):
        self.kaldi = functools.partial(kaldi, cwd=folder)
        self.folder, self.outputs = folder, outputs
        self.graph = system.root / system.graphs / "den.fst"
        self.loss = ChainLoss(self.graph, **options)
        self.flags = " ".join(f"--{k.replace('_', '-')}={v}".lower() for k, v in options.items())
        examples, frames, pdfs = outputs[0].shape
        for name, values in zip(("first", "second"), outputs, strict=True):
            with_bias = np.pad(values.reshape(-1, pdfs).T.numpy(), [(0, 0), (0, 1)])
            write_object(folder / f"{name}.mat", MATRIX, with_bias)
        config = NETWORK.format(rows=examples * frames, pdfs=pdfs)
        self.kaldi("nnet3-init - 0.raw", input=config.encode())
        one_hot = np.eye(examples * frames, dtype=np.float32).reshape(examples, frames, -1)
        with TableWriter(f"ark:{folder}/cegs", CHAIN_EXAMPLE) as writer:
            for n, supervision in enumerate(batch.supervisions["output"]):
                weights = batch.deriv_weights["output"][n].numpy()
                output = ChainOutput.from_supervision(
                    "output", supervision, weights, frame_stride=3
                )
                inputs = (NnetIo("input", output.indexes, one_hot[n]),)
                writer.write(f"eg{n}", ChainExample(inputs, (output,)))

    def merge(self):
        """Have Kaldi merge the examples, and give their one supervision."""
        self.kaldi(
            f"nnet3-chain-merge-egs --minibatch-size=1:{EXAMPLES} --compress=false ark:cegs "
            "ark:merged && mv merged cegs"
        )
        (output,) = read_outputs(f"ark:{self.folder}/cegs")
        return output.supervision

    def parts(self):
        """LF-MMI, cross-entropy, L2 and frames."""
        flags = re.sub(r"--apply-deriv-weights=\w+", "", self.flags)
        log = self.kaldi(f"nnet3-chain-compute-prob {flags} 0.raw {self.graph} ark:cegs").stderr
        lf_mmi, l2, frames = re.search(r"'output' is (\S+) \+ (\S+) = .* over (\S+)", log).groups()
        xent = re.search(r"'output-xent' is (\S+) per frame", log)[1]
        return [float(figure) for figure in (lf_mmi, xent, l2, frames)]

    def gradients(self, flags=""):
        """Of both outputs. Each record has a run of its own, since a step also moves the biases."""
        before = torch.stack(self.outputs)
        gradients = torch.zeros_like(before)
        for key, example in read_table(f"ark:{self.folder}/cegs", CHAIN_EXAMPLE):
            with TableWriter(f"ark:{self.folder}/one", CHAIN_EXAMPLE) as writer:
                writer.write(key, example)
            text = self.kaldi(
                f"nnet3-chain-train --use-gpu=no --max-param-change=0 --binary=false {self.flags} "
                f"{flags} 0.raw {self.graph} ark:one -"
            ).stdout.decode()
            matrices = re.findall(r"<LinearParams>\s+\[(.*?)\]", text, re.DOTALL)
            after = torch.from_numpy(np.array([each.split() for each in matrices], np.float32))
            gradients += before - after.reshape(2, before.shape[3], -1).mT.reshape(before.shape)
        return list(gradients)


def random_case(supervisions, weights):
    shape = len(supervisions), supervisions[0].frames_per_sequence
    deriv_weights = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    pairs = zip(supervisions, itertools.cycle(weights))
    batch = batch_of([dataclasses.replace(s, weight=weight) for s, weight in pairs], deriv_weights)
    return batch, [random_outputs(batch, seed, scale=2, dtype=torch.float32) for seed in (0, 1)]


@pytest.mark.parametrize(
    ("corpus", "kind", "merged", "options"),
    [
        ("demo_chain", "constrained", False, OPTIONS),
        ("demo_chain", "constrained", True, OPTIONS | {"apply_deriv_weights": False}),
        ("demo_chain", "unconstrained", False, OPTIONS),
        ("demo_chain", "unconstrained", True, {"l2_regularize": 0.001, "xent_regularize": 0.1}),
        ("demo_chain", "with epsilons", True, OPTIONS),
        ("demo_chain", "end-to-end", True, OPTIONS),
        ("an4_chain", "constrained", True, OPTIONS),
        ("an4_chain", "unconstrained", True, OPTIONS),
    ],
)
def test_objectives_and_derivatives_are_kaldis(
    kaldi, supervisions_of, request, tmp_path, corpus, kind, merged, options
):
    system = request.getfixturevalue(corpus)
    batch, outputs = random_case(supervisions_of(system, kind), [1.0])
    theirs = Comparison(kaldi, tmp_path, system, batch, outputs, **options)
    if merged:
        batch = batch._replace(supervisions={"output": [theirs.merge()]})
    _, *gradients = value_and_gradients(theirs.loss, batch, *outputs)
    parts = theirs.loss.parts
    found = [parts.lf_mmi, parts.xent, parts.l2, parts.frames]
    assert found == pytest.approx(theirs.parts(), abs=1e-4)
    assert_close(gradients, theirs.gradients(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["constrained", "unconstrained"])
def test_the_weights_of_examples_are_kaldis(kaldi, supervisions_of, demo_chain, tmp_path, kind):
    batch, outputs = random_case(supervisions_of(demo_chain, kind), [0.5, 2.0, 0.25])
    theirs = Comparison(kaldi, tmp_path, demo_chain, batch, outputs, **OPTIONS)
    _, *gradients = value_and_gradients(theirs.loss, batch, *outputs)
    assert_close(gradients, theirs.gradients(), atol=1e-4, rtol=0)
    parts, (lf_mmi, *others) = theirs.loss.parts, theirs.parts()
    assert [parts.xent, parts.l2, parts.frames] == pytest.approx(others, abs=1e-4)
    if kind == "unconstrained":
        # Kaldi's objective, unlike its derivative, leaves the weight off such a numerator.
        for supervision, values in zip(batch.supervisions["output"], outputs[0], strict=True):
            total = numerator_total(supervision, values.numpy())
            lf_mmi += (supervision.weight - 1) * total / parts.frames
    assert parts.lf_mmi == pytest.approx(lf_mmi, abs=1e-4)


def test_the_out_of_range_penalty_is_the_mean_of_kaldis(
    kaldi, supervisions_of, demo_chain, tmp_path
):
    """Kaldi doubles it, and applies it to a random half of the minibatches."""
    batch, outputs = random_case(supervisions_of(demo_chain, "constrained"), [0.5])
    outputs[0] *= 6
    theirs = Comparison(kaldi, tmp_path, demo_chain, batch, outputs, **OPTIONS)
    theirs.merge()
    _, gradient, _ = value_and_gradients(theirs.loss, batch, *outputs)
    draws = (theirs.gradients(f"--srand={seed}")[0] for seed in range(30))
    first = next(draws)
    other = next(draw for draw in draws if (draw - first).abs().max() > 0.05)
    assert_close(gradient, (first + other) / 2, atol=1e-3, rtol=0)
