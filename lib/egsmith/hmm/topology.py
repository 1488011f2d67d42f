"""The HMM of each phone, as it stands at the start of a model file."""

from dataclasses import dataclass

import numpy as np

from egsmith.errors import DataError
from egsmith.io.reader import Reader, parse_ints
from egsmith.io.writer import Writer, format_ints

MAX_PHONE = 1 << 20
NO_PDF = -1


@dataclass(frozen=True)
class HmmState:
    forward_pdf_class: int
    self_loop_pdf_class: int
    transitions: tuple[tuple[int, float], ...]
    """The destination state and initial probability of each."""


@dataclass(frozen=True)
class Topology:
    entries: tuple[tuple[HmmState, ...], ...]
    entry_of_phone: dict[int, int]

    @property
    def is_hmm(self) -> bool:
        """Whether a state's self-loop always has the pdf of its other transitions."""
        states = (state for entry in self.entries for state in entry)
        return all(state.forward_pdf_class == state.self_loop_pdf_class for state in states)

    def state(self, phone: int, index: int) -> HmmState:
        entry = self.entries[self.entry_of_phone[phone]] if phone in self.entry_of_phone else ()
        if not 0 <= index < len(entry):
            raise DataError(f"the topology has no state {index} for phone {phone}")
        return entry[index]


def read_topology(reader: Reader) -> Topology:
    reader.expect("<Topology>")
    topology = _read_binary(reader) if reader.binary else _read_text(reader)
    reader.expect("</Topology>")
    for phone, entry in topology.entry_of_phone.items():
        if not (0 < phone <= MAX_PHONE and 0 <= entry < len(topology.entries)):
            raise DataError(f"corrupt: the topology gives phone {phone} the entry {entry}")
    return topology


def write_topology(writer: Writer, topology: Topology) -> None:
    writer.token("<Topology>").newline()
    (_write_binary if writer.binary else _write_text)(writer, topology)
    writer.token("</Topology>").newline()


def _read_binary(reader: Reader) -> Topology:
    reader.int_vector()  # The phones, which the next vector implies.
    entry_of_phone = {
        p: entry for p, entry in enumerate(reader.int_vector().tolist()) if entry >= 0
    }
    is_hmm = reader.peek(5) != b"\4\xff\xff\xff\xff"
    if not is_hmm:
        reader.int32()

    def read_state() -> HmmState:
        forward = reader.int32()
        self_loop = forward if is_hmm else reader.int32()
        count = reader.count("transitions")
        return HmmState(forward, self_loop, tuple(_read_transition(reader) for _ in range(count)))

    entries = tuple(
        tuple(read_state() for _ in range(reader.count("HMM states")))
        for _ in range(reader.count("topology entries"))
    )
    return Topology(entries, entry_of_phone)


def _read_transition(reader: Reader) -> tuple[int, float]:
    return reader.int32(), reader.real()


def _read_text(reader: Reader) -> Topology:
    entries: list[tuple[HmmState, ...]] = []
    entry_of_phone: dict[int, int] = {}
    while reader.accept("<TopologyEntry>"):
        reader.expect("<ForPhones>")
        while (word := reader.token()) != "</ForPhones>":
            entry_of_phone[int(parse_ints([word.encode()])[0])] = len(entries)
        states: list[HmmState] = []
        while reader.accept("<State>"):
            reader.expect(str(len(states)))
            states.append(_read_text_state(reader))
        reader.expect("</TopologyEntry>")
        entries.append(tuple(states))
    return Topology(tuple(entries), entry_of_phone)


def _read_text_state(reader: Reader) -> HmmState:
    forward = self_loop = NO_PDF
    if reader.accept("<PdfClass>"):
        forward = self_loop = reader.int32()
    elif reader.accept("<ForwardPdfClass>"):
        forward = reader.int32()
        reader.expect("<SelfLoopPdfClass>")
        self_loop = reader.int32()
    transitions = []
    while reader.accept("<Transition>"):
        transitions.append(_read_transition(reader))
    reader.expect("</State>")
    return HmmState(forward, self_loop, tuple(transitions))


def _write_binary(writer: Writer, topology: Topology) -> None:
    phones = sorted(topology.entry_of_phone)
    entry_of_phone = np.full(max(phones, default=-1) + 1, -1)
    entry_of_phone[phones] = [topology.entry_of_phone[phone] for phone in phones]
    writer.int_vector(phones).int_vector(entry_of_phone)
    is_hmm = topology.is_hmm
    if not is_hmm:
        writer.int32(-1)
    writer.int32(len(topology.entries))
    for entry in topology.entries:
        writer.int32(len(entry))
        for state in entry:
            writer.int32(state.forward_pdf_class)
            if not is_hmm:
                writer.int32(state.self_loop_pdf_class)
            writer.int32(len(state.transitions))
            for destination, probability in state.transitions:
                writer.int32(destination).float32(probability)


def _write_text(writer: Writer, topology: Topology) -> None:
    is_hmm = topology.is_hmm
    for number, entry in enumerate(topology.entries):
        phones = sorted(phone for phone, used in topology.entry_of_phone.items() if used == number)
        writer.token("<TopologyEntry>").newline().token("<ForPhones>").newline()
        writer.raw(format_ints(phones)).newline().token("</ForPhones>").newline()
        for index, state in enumerate(entry):
            writer.token("<State>").int32(index)
            if state.forward_pdf_class != NO_PDF and is_hmm:
                writer.token("<PdfClass>").int32(state.forward_pdf_class)
            elif state.forward_pdf_class != NO_PDF:
                writer.token("<ForwardPdfClass>").int32(state.forward_pdf_class)
                writer.token("<SelfLoopPdfClass>").int32(state.self_loop_pdf_class)
            for destination, probability in state.transitions:
                writer.token("<Transition>").int32(destination).float32(probability)
            writer.token("</State>").newline()
        writer.token("</TopologyEntry>").newline()
