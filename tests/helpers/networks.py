"""Small networks and examples for tests."""

import numpy as np

from egsmith.examples.frames.example import FRAME_EXAMPLE, FrameExample
from egsmith.hmm.posteriors import Posteriors
from egsmith.hmm.topology import read_topology
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.reader import Reader
from egsmith.io.table_writer import TableWriter
from egsmith.nnet2 import affine, nonlinear, routing
from egsmith.nnet2.component import Trainable
from egsmith.nnet2.model import AcousticModel
from egsmith.nnet2.network import Network

PDFS = 4
_TOPOLOGY = b"""<Topology> <TopologyEntry> <ForPhones> 1 2 3 4 </ForPhones>
<State> 0 <PdfClass> 0 <Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State>
</TopologyEntry> </Topology> """

# A line of Kaldi's `nnet-init` for each kind of layer, on 12 inputs. {} is a folder that
# `write_constants` has filled.
_TRAINED = "input-dim=12 output-dim=6 learning-rate=0.01 param-stddev=0.5 bias-stddev=0.5"
RUNNABLE = [
    f"AffineComponent {_TRAINED}",
    f"AffineComponentPreconditioned {_TRAINED} alpha=4 max-change=10",
    f"AffineComponentPreconditionedOnline {_TRAINED} rank-in=3 rank-out=2 update-period=4",
    f"BlockAffineComponent {_TRAINED} num-blocks=3",
    f"BlockAffineComponentPreconditioned {_TRAINED} num-blocks=2 alpha=4",
    "FixedLinearComponent matrix={}/linear",
    "FixedAffineComponent matrix={}/affine",
    "FixedScaleComponent scales={}/vector",
    "FixedBiasComponent bias={}/vector",
    "ScaleComponent dim=12 scale=0.3",
    "TanhComponent dim=12",
    "SigmoidComponent dim=12",
    "RectifiedLinearComponent dim=12",
    "SoftHingeComponent dim=12",
    "NormalizeComponent dim=12",
    "SoftmaxComponent dim=12",
    "LogSoftmaxComponent dim=12",
    "PnormComponent input-dim=12 output-dim=4 p=2",
    "PnormComponent input-dim=12 output-dim=3 p=1",
    "PnormComponent input-dim=12 output-dim=3 p=3.5",
    "MaxoutComponent input-dim=12 output-dim=4",
    "SumGroupComponent sizes=1:5:2:4",
    "PermuteComponent dim=12",
    "SpliceComponent input-dim=12 left-context=2 right-context=1",
    "SpliceComponent input-dim=12 context=-3:0:2 const-component-dim=4",
    "DropoutComponent dim=12 dropout-proportion=0.25 dropout-scale=0.2",
]
STORED_ONLY = [
    "PowerComponent dim=12 power=1.5",
    "SpliceMaxComponent dim=12 left-context=2 right-context=1",
    "DctComponent dim=12 dct-dim=4 reorder=true dct-keep-dim=3",
    "AdditiveNoiseComponent dim=12 stddev=0.5",
    "Convolutional1dComponent input-dim=12 output-dim=6 patch-dim=4 patch-step=1 patch-stride=6",
    "MaxpoolingComponent input-dim=12 output-dim=6 pool-size=2 pool-stride=3",
]


def write_constants(folder):
    rng = np.random.default_rng(0)
    for name, shape in {"linear": (5, 12), "affine": (5, 13), "vector": (1, 12)}.items():
        rows = "\n".join(" ".join(map(str, row)) for row in rng.normal(size=shape))
        (folder / name).write_text(f"[ {rows} ]\n")


def model_of(*layers):
    topology = read_topology(Reader(_TOPOLOGY, binary=False))
    tuples = np.array([[pdf + 1, 0, pdf, pdf] for pdf in range(PDFS)], np.int32)
    transitions = TransitionModel(topology, tuples, np.zeros(2 * PDFS + 1, np.float32))
    return AcousticModel(transitions, Network(layers), np.float32([0.1, 0.2, 0.3, 0.4]))


def dense_layer(inputs, outputs, seed=0):
    values = np.random.default_rng(seed).normal(0, 0.5, (outputs, inputs + 1)).astype(np.float32)
    return affine.AffineComponent(learning_rate=0.01, linear=values[:, :-1], bias=values[:, -1])


def nonlinearity(kind, dim):
    empty = np.zeros(0, np.float32)
    return kind(dim=dim, value_sum=empty, deriv_sum=empty, count=0.0)


def splice(dim, context, const_dim=0):
    return routing.SpliceComponent(dim=dim, context=np.int32(context), const_dim=const_dim)


def time_delay_model(hidden=5, last=nonlinear.SoftmaxComponent):
    """Features of dimension 3, with a context of 3 and 2 frames from two splices."""
    return model_of(
        splice(3, [-1, 0, 1]),
        dense_layer(9, hidden),
        nonlinearity(nonlinear.TanhComponent, hidden),
        splice(hidden, [-2, 1]),
        dense_layer(2 * hidden, PDFS, seed=1),
        nonlinearity(last, PDFS),
    )


def with_layer(model, index, layer):
    layers = list(model.network.components)
    layers[index] = layer
    return model.with_components(layers)


def parameters(model):
    return [layer.parameters for layer in model.network.components if isinstance(layer, Trainable)]


def write_examples(path, count=200, *, seed=0, frames=1, left=3, right=2, dim=3):
    """Examples whose labels can be learnt from their features. Returns their specifier."""
    rng = np.random.default_rng(seed)
    with TableWriter(f"ark:{path}", FRAME_EXAMPLE) as table:
        for number in range(count):
            features = rng.normal(size=(left + frames + right, dim)).astype(np.float32)
            labels = (features[left : left + frames, :2] > 0) @ [1, 2]
            table.write(f"e{number}", FrameExample(Posteriors.from_labels(labels), features, left))
    return f"ark:{path}"
