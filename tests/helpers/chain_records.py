"""Small chain examples made by hand, and archives of them."""

import numpy as np

from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.examples.chain.example import ChainExample, ChainOutput, Supervision
from egsmith.examples.nnet3.example import NnetIo
from egsmith.fst.acceptor import from_arcs
from egsmith.io.blocks import RecordBlock, make_record

LABEL_DIM = 3
FRAMES = 3


def layered_graph(seed, frames=FRAMES, *, epsilons=False):
    """Two states at each time, with repeated arcs, dead ends and several final states."""
    rng = np.random.default_rng(seed)

    def cost():
        return float(rng.integers(8)) / 4

    start = 2 * frames + 2 if epsilons else 0
    arcs = [(start, state, 0, cost()) for state in (0, 1) if epsilons]
    for time in range(frames):
        for source, target in [(0, 0), *rng.integers(2, size=(4, 2)).tolist()]:
            label = int(rng.integers(LABEL_DIM)) + 1
            arcs.append((2 * time + source, 2 * time + 2 + target, label, cost()))
    return from_arcs(arcs, {2 * frames: cost(), 2 * frames + 1: cost()}, start=start)


def looping_graph(seed):
    return from_arcs([(0, 1, 1, seed / 4), (1, 1, 2, 0.5), (1, 2, 3, 0.0)], {2: 0.25})


def small_output(seed, name="output", *, constrained=True, epsilons=False, weight=1.0, stride=3):
    graph = layered_graph(seed, epsilons=epsilons) if constrained else looping_graph(seed)
    pdfs = None if constrained else [0, 1, 2]
    supervision = Supervision((graph,), FRAMES, LABEL_DIM, constrained, 1, weight, pdfs)
    return ChainOutput.from_supervision(name, supervision, [1, 0.5, seed], frame_stride=stride)


def small_example(seed, *outputs, **settings):
    """The input has the times -2 to 10. `settings` are those of `small_output`."""
    values = np.arange(26, dtype=np.float32).reshape(13, 2) + seed
    inputs = (
        NnetIo.from_features("input", values, first_time=-2),
        NnetIo.from_features("ivector", values[:1]),
    )
    return ChainExample(inputs, outputs or (small_output(seed, **settings),))


def as_block(examples, key="eg{}"):
    records = (
        make_record(key.format(n), CHAIN_EXAMPLE.encode(eg)) for n, eg in enumerate(examples)
    )
    return RecordBlock.join(list(records))


def decoded(blocks):
    return {key: CHAIN_EXAMPLE.decode(data) for block in blocks for key, data in block.items()}
