"""Summaries of model files: GMM, nnet2 and nnet3, and their decision trees."""

import re

from egsmith.errors import DataError, located
from egsmith.hmm.transition_model import read_transitions
from egsmith.hmm.tree import TREE
from egsmith.inspection.statistics import Summary
from egsmith.io.matrices import read_matrix, read_vector
from egsmith.io.reader import Reader
from egsmith.nnet2.component import Component, Trainable
from egsmith.nnet2.network import read_network
from egsmith.nnet2.scatters import AffineComponentA
from egsmith.nnet3.components.base import AnyComponent, UnknownComponent
from egsmith.nnet3.context import find_context
from egsmith.nnet3.files import Nnet3File, read_after_start
from egsmith.nnet3.network import START_OF_NETWORK

_MODEL = re.compile(rb"(\0B)?\s*(<TransitionModel>|<Nnet3>|<Nnet>\s+<NumComponents>)")
_TREE = re.compile(rb"(\0B)?\s*ContextDependency\s")


def is_model(head: bytes) -> bool:
    return bool(_MODEL.match(head))


def is_tree(head: bytes) -> bool:
    return bool(_TREE.match(head))


def summarise_tree(reader: Reader) -> Summary:
    with located("seems to be a decision tree, but is damaged"):
        tree = TREE.read_from(reader)
    return {
        "kind": "decision tree",
        "binary": reader.binary,
        "pdfs": tree.num_pdfs,
        "context_width": tree.context_width,
        "central_position": tree.central_position,
    }


def summarise_model(reader: Reader) -> Summary:
    reader.detect_binary()
    summary: Summary = {"kind": "transition model", "binary": reader.binary}
    reader.skip_space()
    transitions = None
    if reader.peek(2) == b"<T":
        with located("seems to be a model, but is damaged"):
            transitions = read_transitions(reader)
        summary |= {
            "phones": len(transitions.topology.entry_of_phone),
            "pdfs": transitions.num_pdfs,
            "transition_ids": transitions.num_transition_ids,
        }
    if reader.accept("<DIMENSION>"):
        with located("seems to be a GMM model, but is damaged"):
            return summary | _gmm(reader)
    if reader.accept("<Nnet>"):
        with located("seems to be an nnet2 model, but is damaged"):
            return summary | _nnet2(reader, transitions is not None)
    if reader.accept(START_OF_NETWORK):
        with located("seems to be an nnet3 model, but is damaged"):
            return summary | _nnet3(read_after_start(reader, transitions))
    return summary


def _gmm(reader: Reader) -> Summary:
    dimension = reader.int32()
    gaussians = 0
    reader.expect("<NUMPDFS>")
    for _ in range(reader.count("pdfs")):
        reader.expect("<DiagGMM>")
        if reader.accept("<GCONSTS>"):
            read_vector(reader)
        reader.expect("<WEIGHTS>")
        gaussians += len(read_vector(reader))
        for token in ("<MEANS_INVVARS>", "<INV_VARS>"):
            reader.expect(token)
            read_matrix(reader)
        reader.expect("</DiagGMM>")
    return {"kind": "GMM model", "dimension": dimension, "gaussians": gaussians}


def _nnet2(reader: Reader, has_priors: bool) -> Summary:
    network = read_network(reader)
    trainable = [layer for layer in network.components if isinstance(layer, Trainable)]
    kind = "model" if has_priors else "raw network"
    if any(isinstance(layer, AffineComponentA) for layer in trainable):
        kind = "preconditioner"
    elif _is_gradient(trainable):
        kind = "gradient"
    return {
        "kind": f"nnet2 {kind}",
        "dimension": network.input_dim,
        "output_dimension": network.output_dim,
        "left_context": network.left_context,
        "right_context": network.right_context,
        "parameters": sum(layer.linear.size + layer.bias.size for layer in trainable),
        "priors": len(read_vector(reader)) if has_priors else 0,
        "layers": list(map(_layer, network.components)),
    }


def _is_gradient(layers: list[Trainable]) -> bool:
    """Not every kind of layer has a flag, but Kaldi gives each a learning rate of 1."""
    flagged = any(getattr(layer, "is_gradient", False) for layer in layers)
    return flagged or {layer.learning_rate for layer in layers} == {1.0}


def _layer(layer: Component) -> Summary:
    return {"name": layer.name, "input": layer.input_dim, "output": layer.output_dim}


def _nnet3(model: Nnet3File) -> Summary:
    network, context = model.network, model.context
    layers = [_nnet3_layer(*named) for named in network.components.items()]
    summary: Summary = {
        "kind": "nnet3 model" if model.transitions else "nnet3 raw network",
        "inputs": network.inputs,
        "outputs": list(network.outputs),
        "components": len(layers),
        "parameters": sum(layer.get("parameters", 0) for layer in layers),
        "recurrent": any(network.recurrence()),
    }
    try:
        context = find_context(network)
    except DataError as error:
        fate = "is given as stored" if context else "cannot be told"
        summary["note"] = f"the context {fate}, since {error}"
    if context:
        summary |= {"left_context": context.left, "right_context": context.right}
    if model.transitions:
        summary["priors"] = len(model.priors)
    return summary | {"layers": layers}


def _nnet3_layer(name: str, component: AnyComponent) -> Summary:
    layer = {"name": name, "type": component.name}
    if isinstance(component, UnknownComponent):
        return layer
    sizes = {"input": component.input_dim, "output": component.output_dim}
    return layer | sizes | {"parameters": component.num_parameters}
