"""An nnet3 network as a graph of nodes, from a `.raw` or `.mdl` file, binary or text."""

import re
from dataclasses import dataclass, field

from egsmith.errors import DataError, located
from egsmith.io.reader import Reader, quoted
from egsmith.io.text import decode_text
from egsmith.nnet3.components import END_OF_NETWORK, NEXT_COMPONENT, Nnet3Component, read_component
from egsmith.nnet3.descriptors import NODE, Descriptor, parse_descriptor
from egsmith.options import shortened

START_OF_NETWORK = "<Nnet3>"

_KEY = re.compile(r"\s+([\w-]+)=")
_INPUT_NODE = re.compile(r"\s*input-node\s")


@dataclass(frozen=True)
class Nnet3Network:
    inputs: dict[str, int] = field(default_factory=dict)
    """The dimension of each input node."""
    outputs: dict[str, str] = field(default_factory=dict)
    """The objective of each output node."""
    descriptors: dict[str, Descriptor] = field(default_factory=dict)
    """Of every node but the inputs."""
    component_names: dict[str, str] = field(default_factory=dict)
    """By the node that applies each."""
    components: dict[str, Nnet3Component] = field(default_factory=dict)

    def component_of(self, node: str) -> Nnet3Component | None:
        name = self.component_names.get(node)
        return None if name is None else self.components[name]

    def last_component(self, output: str) -> Nnet3Component | None:
        """The one whose values an output node passes on, if it does no more."""
        descriptor = self.descriptors.get(output)
        while descriptor and descriptor.function in ("Offset", "Scale", "Round"):
            descriptor = descriptor.parts[0]
        is_plain = descriptor is not None and descriptor.function == NODE
        return self.component_of(descriptor.word) if descriptor and is_plain else None

    def recurrence(self) -> tuple[bool, bool]:
        """Whether any node depends on its own earlier values, and any on its later ones."""
        offsets = [
            reference.offset
            for node, descriptor in self.descriptors.items()
            for reference in descriptor.references()
            if reference.is_optional and self._depends_on(reference.node, node)
        ]
        return min(offsets, default=0) < 0, max(offsets, default=0) > 0

    def _depends_on(self, node: str, other: str) -> bool:
        seen, pending = {node}, [node]
        while pending and other not in seen:
            if descriptor := self.descriptors.get(pending.pop()):
                new = {reference.node for reference in descriptor.references()} - seen
                seen |= new
                pending += new
        return other in seen


def read_network(reader: Reader) -> Nnet3Network:
    """From after START_OF_NETWORK. The nodes are lines of text even in a binary file."""
    network = Nnet3Network()
    reader.skip_space()
    while line := decode_text(reader.line()).strip():
        _add_node(network, line)
    reader.expect("<NumComponents>")
    for _ in range(reader.count("components")):
        reader.expect(NEXT_COMPONENT)
        name = decode_text(reader.word())
        with located(f"component {shortened(name)}"):
            network.components[name] = read_component(reader)
    reader.expect(END_OF_NETWORK)
    nodes = {each.node for d in network.descriptors.values() for each in d.references()}
    unknown = nodes - network.descriptors.keys() - network.inputs.keys()
    unknown |= set(network.component_names.values()) - network.components.keys()
    if unknown:
        raise DataError(f"corrupt: a node refers to {quoted(min(unknown))}, which does not exist")
    return network


def declared_inputs(lines: list[str]) -> dict[str, int]:
    """The dimensions of the input nodes in a config for `nnet3-init`."""
    network = Nnet3Network()
    for line in filter(_INPUT_NODE.match, lines):
        _add_node(network, line.partition("#")[0].strip())
    return network.inputs


def _add_node(network: Nnet3Network, line: str) -> None:
    kind, *pairs = _KEY.split(line)
    values = dict(zip(pairs[::2], pairs[1::2], strict=True))
    try:
        name = values["name"]
        if kind == "input-node":
            network.inputs[name] = int(values["dim"])
        elif kind == "dim-range-node":
            network.descriptors[name] = Descriptor(NODE, word=values["input-node"])
        elif kind == "component-node":
            network.component_names[name] = values["component"]
            network.descriptors[name] = parse_descriptor(values["input"])
        elif kind == "output-node":
            network.outputs[name] = values.get("objective", "linear")
            network.descriptors[name] = parse_descriptor(values["input"])
        else:
            raise ValueError(kind)
    except (KeyError, ValueError):
        raise DataError(f"expected a node, but found {quoted(line)}") from None
