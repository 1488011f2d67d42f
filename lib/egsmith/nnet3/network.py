"""An nnet3 network as a graph of nodes."""

import functools
import graphlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from egsmith.errors import DataError, located
from egsmith.io.components import MAX_DIM, require
from egsmith.io.reader import quoted
from egsmith.nnet3.descriptors import NODE, Descriptor, Reference, parse_descriptor
from egsmith.nnet3.reach import NO_INPUT, SAME_FRAME, Reach
from egsmith.options import shortened

if TYPE_CHECKING:
    from egsmith.nnet3.components.base import AnyComponent

START_OF_NETWORK = "<Nnet3>"

_KEY = re.compile(r"\s+([\w-]+)=")
_INPUT_NODE = re.compile(r"\s*input-node\s")


@dataclass(frozen=True)
class Node:
    descriptor: Descriptor | None = None
    """None for an input."""
    component: str = ""
    """The name of any component that it applies."""
    columns: range | None = None
    """Those of an input, or those that a `dim-range-node` takes."""
    objective: str = ""
    """Only an output has one."""


class Nnet3Network:
    """`lines` declare the nodes, as in a file. Several nodes may apply one of `components`."""

    def __init__(self, lines: Iterable[str], components: "Mapping[str, AnyComponent]") -> None:
        self.lines, self.components = tuple(lines), dict(components)
        self.nodes = dict(map(_parse_node, self.lines))
        require(len(self.nodes) == len(self.lines), "corrupt: two nodes have one name")
        self.inputs = {n: len(v.columns or ()) for n, v in self.nodes.items() if not v.descriptor}
        """The dimension of each."""
        self.outputs = {name: node.objective for name, node in self.nodes.items() if node.objective}
        """The objective of each."""
        self._check_names()
        for name in self.nodes:
            with located(f"node {shortened(name)}"):
                self._check_dims(name)

    def component_of(self, node: str) -> "AnyComponent | None":
        return self.components.get(self.nodes[node].component)

    def reach(self, node: str) -> Reach:
        if (component := self.component_of(node)) is None:
            return SAME_FRAME
        if component.reach is None:
            raise DataError(f"{node} is of the unknown type {component.name}")
        return component.reach

    def references(self, node: str) -> list[Reference]:
        """A component that takes no input still has a descriptor, which is of no account."""
        descriptor, component = self.nodes[node].descriptor, self.component_of(node)
        if descriptor is None or (component and component.reach is NO_INPUT):
            return []
        return list(descriptor.references())

    def dim(self, node: str) -> int | None:
        """None if it depends on a component of an unknown type."""
        found = self.nodes[node]
        if component := self.component_of(node):
            return component.dims and component.dims[1]
        if found.descriptor and found.columns is None:
            return found.descriptor.dim(self.dim)
        return len(found.columns or ())

    def last_component(self, output: str) -> "AnyComponent | None":
        """The one whose values an output node passes on, if it does no more."""
        descriptor = self.nodes[output].descriptor if output in self.outputs else None
        while descriptor and descriptor.function in ("Offset", "Scale", "Round"):
            descriptor = descriptor.parts[0]
        is_plain = descriptor is not None and descriptor.function == NODE
        return self.component_of(descriptor.word) if descriptor and is_plain else None

    def recurrence(self) -> tuple[bool, bool]:
        """Whether any node depends on its own earlier values, and any on its later ones."""
        offsets = [
            reference.offset
            for node in self.nodes
            for reference in self.references(node)
            if reference.is_optional and node in self.ancestors([reference.node])
        ]
        return min(offsets, default=0) < 0, max(offsets, default=0) > 0

    def ancestors(self, nodes: Iterable[str]) -> set[str]:
        """`nodes`, and all that they depend on."""
        seen = set(nodes)
        pending = list(seen)
        while pending:
            new = self._parents[pending.pop()] - seen
            seen |= new
            pending += new
        return seen

    def in_order(self, nodes: Iterable[str]) -> list[str]:
        """`nodes` and their ancestors, each after those that it cannot do without."""
        needs = {
            node: [each.node for each in self.references(node) if not each.is_optional]
            for node in sorted(self.ancestors(nodes))
        }
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            raise DataError(f"{min(error.args[1])} depends on itself outside IfDefined") from None

    @functools.cached_property
    def stages(self) -> list[tuple[list[str], bool]]:
        """Each node or whole loop, after those that it reads, and whether it is a loop."""
        ancestors = {node: frozenset(self.ancestors([node])) for node in self.nodes}
        groups: dict[frozenset[str], list[str]] = {}
        for node in sorted(self.nodes, key=lambda node: len(ancestors[node])):
            groups.setdefault(ancestors[node], []).append(node)
        return [(g, len(g) > 1 or g[0] in self._parents[g[0]]) for g in groups.values()]

    @functools.cached_property
    def _parents(self) -> dict[str, set[str]]:
        return {node: {each.node for each in self.references(node)} for node in self.nodes}

    def _check_names(self) -> None:
        descriptors = (node.descriptor for node in self.nodes.values() if node.descriptor)
        read = {reference.node for each in descriptors for reference in each.references()}
        applied = {node.component for node in self.nodes.values() if node.component}
        if unknown := (read - self.nodes.keys()) | (applied - self.components.keys()):
            name = quoted(min(unknown))
            raise DataError(f"corrupt: a node refers to {name}, which does not exist")
        if outputs := read & self.outputs.keys():
            raise DataError(f"corrupt: a node reads the output {quoted(min(outputs))}")

    def _check_dims(self, name: str) -> None:
        node, component = self.nodes[name], self.component_of(name)
        if not node.descriptor or (given := node.descriptor.dim(self.dim)) is None:
            return
        if component and component.dims and given != component.dims[0]:
            raise DataError(f"gives {given} values to a component that takes {component.dims[0]}")
        if node.columns and node.columns.stop > given:
            raise DataError(f"takes columns up to {node.columns.stop} of {given}")


def declared_inputs(lines: list[str]) -> dict[str, int]:
    """The dimensions of the input nodes in a config for `nnet3-init`."""
    nodes = (
        _parse_node(line.partition("#")[0].strip()) for line in filter(_INPUT_NODE.match, lines)
    )
    return {name: len(node.columns or ()) for name, node in nodes}


def _parse_node(line: str) -> tuple[str, Node]:
    kind, *pairs = _KEY.split(line)
    values = dict(zip(pairs[::2], pairs[1::2], strict=True))
    try:
        if kind == "input-node":
            node = Node(columns=_columns("0", values["dim"]))
        elif kind == "dim-range-node":
            source = Descriptor(NODE, word=values["input-node"])
            node = Node(source, columns=_columns(values["dim-offset"], values["dim"]))
        elif kind == "component-node" and values["component"]:
            node = Node(parse_descriptor(values["input"]), component=values["component"])
        elif kind == "output-node":
            objective = values.get("objective") or "linear"
            node = Node(parse_descriptor(values["input"]), objective=objective)
        else:
            raise ValueError(kind)
        return values["name"], node
    except (KeyError, ValueError):
        raise DataError(f"expected a node, but found {quoted(line)}") from None


def _columns(offset: str, dim: str) -> range:
    columns = range(int(offset), int(offset) + int(dim))
    if not 0 <= columns.start < columns.stop <= MAX_DIM:
        raise ValueError(dim)
    return columns
