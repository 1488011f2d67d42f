"""nnet3's `.raw` and `.mdl` files, binary or text. A binary one is written as it was read."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from egsmith.arrays import Floats
from egsmith.errors import DataError, located
from egsmith.hmm.transition_model import TransitionModel, read_transitions, write_transitions
from egsmith.io.codec import Codec
from egsmith.io.reader import Reader, quoted
from egsmith.io.text import decode_text, encode_text
from egsmith.io.writer import Writer

# Importing a module registers its types.
from egsmith.nnet3.components import framewise, masks, stored_only, temporal, weighted  # noqa: F401
from egsmith.nnet3.components.base import AnyComponent, read_component
from egsmith.nnet3.components.fields import VECTOR
from egsmith.nnet3.context import Context, read_stored_context
from egsmith.nnet3.network import START_OF_NETWORK, Nnet3Network
from egsmith.options import shortened

_MOST_NODES = 100_000


@dataclass(frozen=True, eq=False)
class Nnet3File:
    """A `.raw` file has only `network`. `priors` is (pdfs,), or empty."""

    network: Nnet3Network
    transitions: TransitionModel | None = None
    context: Context | None = None
    priors: Floats = field(default_factory=lambda: np.empty(0, np.float32))

    def with_components(self, components: Mapping[str, AnyComponent]) -> "Nnet3File":
        return dataclasses.replace(self, network=Nnet3Network(self.network.lines, components))


def read_network(reader: Reader) -> Nnet3Network:
    """From after START_OF_NETWORK. The nodes are lines of text even in a binary file."""
    lines: list[str] = []
    reader.skip_space()
    while line := decode_text(reader.line()).strip():
        lines.append(line)
        if len(lines) > _MOST_NODES:
            raise DataError(f"there are more nodes than the limit of {_MOST_NODES}")
    components = {}
    reader.expect("<NumComponents>")
    for _ in range(reader.count("components")):
        reader.expect("<ComponentName>")
        name = decode_text(reader.word())
        with located(f"component {shortened(name)}"):
            if name in components:
                raise DataError("corrupt: another has this name")
            components[name] = read_component(reader)
    reader.expect("</Nnet3>")
    return Nnet3Network(lines, components)


def read_after_start(reader: Reader, transitions: TransitionModel | None) -> Nnet3File:
    """The rest of a file, whose `transitions` and START_OF_NETWORK have been read."""
    network = read_network(reader)
    if transitions is None:
        return Nnet3File(network)
    context = read_stored_context(reader)
    reader.expect("<Priors>")
    return Nnet3File(network, transitions, context, VECTOR.read(reader))


def _read(reader: Reader) -> Nnet3File:
    reader.skip_space()
    transitions = read_transitions(reader) if reader.peek(2) == b"<T" else None
    if not reader.accept(START_OF_NETWORK):
        found = quoted(reader.word())
        raise DataError(f"is not an nnet3 model: {START_OF_NETWORK} is expected, not {found}")
    return read_after_start(reader, transitions)


def _write(writer: Writer, model: Nnet3File) -> None:
    if model.transitions is not None:
        write_transitions(writer, model.transitions)
    network = model.network
    writer.token(START_OF_NETWORK).raw(encode_text("\n".join(["", *network.lines, "\n"])))
    writer.token("<NumComponents>").int32(len(network.components)).newline()
    for name, component in network.components.items():
        writer.token("<ComponentName>").raw(encode_text(f"{name} "))
        component.write(writer)
        writer.newline()
    writer.token("</Nnet3>")
    if model.context is not None:
        writer.token("<LeftContext>").int32(model.context.left)
        writer.token("<RightContext>").int32(model.context.right)
        VECTOR.write(writer.token("<Priors>"), model.priors)


NNET3_FILE = Codec(_read, _write)
