"""The transition model, which starts every `.mdl` file and gives transition-ids their meaning."""

from pathlib import Path

import numpy as np

from egsmith.arrays import Float32s, Int32s
from egsmith.errors import DataError
from egsmith.hmm.topology import Topology, read_topology, write_topology
from egsmith.io.casts import as_integers
from egsmith.io.codec import Codec, read_object
from egsmith.io.matrices import read_vector, write_vector
from egsmith.io.reader import Reader, parse_ints, quoted
from egsmith.io.writer import Writer

MAX_PDFS = 1 << 24


class TransitionModel:
    """Maps transition-ids, which count from 1, to pdfs and phones.

    `pdfs`, `phones` and `log_probs` are (num_transition_ids + 1,); their element 0 means nothing.
    Each row of `tuples` is a phone, an HMM state, its forward pdf and its self-loop pdf.
    """

    def __init__(self, topology: Topology, tuples: Int32s, log_probs: Float32s) -> None:
        self.topology = topology
        self.tuples = tuples
        self.log_probs = log_probs
        if len(tuples) == 0 or not 0 <= tuples[:, 2:].min() <= tuples[:, 2:].max() < MAX_PDFS:
            raise DataError(f"corrupt: the transition model's pdfs are not in 0 to {MAX_PDFS}")
        rows = tuples.tolist()
        states = [topology.state(phone, index) for phone, index, _, _ in rows]
        count = sum(len(state.transitions) for state in states)
        if count + 1 != len(log_probs):
            raise DataError(f"corrupt: {count} transitions have {len(log_probs) - 1} probabilities")
        pdfs, phones = [0], [0]
        for (phone, index, forward_pdf, self_loop_pdf), state in zip(rows, states, strict=True):
            pdfs += [self_loop_pdf if to == index else forward_pdf for to, _ in state.transitions]
            phones += [phone] * len(state.transitions)
        self.pdfs: Int32s = np.array(pdfs, np.int32)
        self.phones: Int32s = np.array(phones, np.int32)
        self.num_pdfs = int(tuples[:, 2:].max()) + 1
        self.num_transition_ids = count

    def check_ids(self, transition_ids: Int32s, what: str = "the alignment") -> None:
        """Refuse ids that this model does not have, before they index anything."""
        if len(transition_ids) == 0:
            return
        lowest, highest = transition_ids.min(), transition_ids.max()
        if lowest < 1 or highest > self.num_transition_ids:
            raise DataError(
                f"{what} has the transition-id {lowest if lowest < 1 else highest}, but the "
                f"model's run from 1 to {self.num_transition_ids}: is it from another tree?"
            )

    def to_pdfs(self, alignment: Int32s) -> Int32s:
        """The pdf of each of (frames,) transition-ids, which must be this model's."""
        alignment = as_integers(alignment, "transition-ids")
        self.check_ids(alignment)
        return self.pdfs[alignment]

    def numbers_like(self, other: "TransitionModel") -> bool:
        """Whether each transition-id has the same pdf and phone in both models."""
        return np.array_equal(self.pdfs, other.pdfs) and np.array_equal(self.phones, other.phones)


def read_transitions(reader: Reader) -> TransitionModel:
    reader.expect("<TransitionModel>")
    topology = read_topology(reader)
    token = reader.token()
    if token not in ("<Triples>", "<Tuples>"):
        raise DataError(f"expected <Triples> or <Tuples>, but found {quoted(token)}")
    width = 3 if token == "<Triples>" else 4
    count = reader.count("transition states", 5 * width)
    fields = _read_integers(reader, count * width)
    tuples = fields.reshape(count, width)[:, [0, 1, 2, width - 1]]
    reader.expect("</" + token[1:], "<LogProbs>")
    log_probs = read_vector(reader)
    reader.expect("</LogProbs>", "</TransitionModel>")
    return TransitionModel(topology, tuples, log_probs)


def _read_integers(reader: Reader, count: int) -> Int32s:
    if reader.binary and len(data := reader.peek(5 * count)) == 5 * count:
        sized = np.frombuffer(data, [("size", "u1"), ("value", "<i4")])
        if (sized["size"] == 4).all():
            reader.position += len(data)
            return sized["value"].astype(np.int32)
    if not reader.binary:
        # Parsing is quick only for many at once, but a word that is no number must stop it.
        words = []
        for _ in range(count):
            words.append(reader.token().encode())
            if not words[-1].isdigit():
                parse_ints(words[-1:])
        return parse_ints(words)
    return np.array([reader.int32() for _ in range(count)], np.int32)


def write_transitions(writer: Writer, model: TransitionModel) -> None:
    writer.token("<TransitionModel>").newline()
    write_topology(writer, model.topology)
    name, width = ("Triples", 3) if model.topology.is_hmm else ("Tuples", 4)
    writer.token(f"<{name}>").int32(len(model.tuples)).newline()
    for row in model.tuples[:, :width].tolist():
        for value in row:
            writer.int32(value)
        writer.newline()
    writer.token(f"</{name}>").newline().token("<LogProbs>").newline()
    write_vector(writer, model.log_probs)
    writer.token("</LogProbs>").newline().token("</TransitionModel>").newline()


TRANSITION_MODEL = Codec(read_transitions, write_transitions)


def read_transition_model(name: str | Path) -> TransitionModel:
    """Read the transition model of a GMM, nnet2 or nnet3 model file."""
    return read_object(name, TRANSITION_MODEL)
