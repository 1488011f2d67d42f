"""What `egsmith compile` runs to reach the kernels of aligning."""

import numpy as np

from egsmith.alignment.aligner import Aligner
from egsmith.alignment.options import AlignOptions
from egsmith.alignment.walks import random_walks
from egsmith.alignment.word_graph import WordGraph
from egsmith.fst.transducer import Transducer
from egsmith.hmm.topology import NO_PDF, HmmState, Topology
from egsmith.hmm.transition_model import TransitionModel


def warm_up() -> None:
    """Align and walk with a model of one phone, and a graph of one word that is that phone."""
    hmm = (HmmState(0, 1, ((0, 0.5), (1, 0.5))), HmmState(NO_PDF, NO_PDF, ()))
    tuples = np.array([[1, 0, 0, 1]], np.int32)
    transitions = TransitionModel(Topology((hmm,), {1: 0}), tuples, np.zeros(3, np.float32))
    inputs, outputs, targets = np.array([[2, 1, 0], [1, 0, 0], [1, 1, 0]], np.int32)
    costs, finals = np.zeros(3, np.float32), np.array([0, np.inf], np.float32)
    graph = Transducer(0, np.array([0, 1, 3]), inputs, outputs, targets, costs, finals)
    aligner = Aligner(WordGraph.extract(graph, [], transitions, [1]), transitions, AlignOptions())
    aligner.align([1], np.zeros((2, 2), np.float32))
    random_walks(graph, [], transitions, 1, 0)
