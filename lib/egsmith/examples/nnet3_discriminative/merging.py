"""Merging a stream of nnet3 discriminative examples into minibatches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from egsmith.arrays import Int64s
from egsmith.errors import located
from egsmith.examples.nnet3.example import Structure
from egsmith.examples.nnet3.layout import FIRST_TIME
from egsmith.examples.nnet3.merging import batched
from egsmith.examples.nnet3.options import MINIBATCH_SIZE_HELP, MergeOptions
from egsmith.examples.nnet3.sequence_layout import SequenceLayout
from egsmith.examples.nnet3_discriminative.codec import lay_out, read_supervisions
from egsmith.examples.nnet3_discriminative.example import (
    DiscriminativeOutput,
    DiscriminativeSupervision,
    Nnet3DiscriminativeExample,
)
from egsmith.examples.nnet3_discriminative.layout import scan_examples
from egsmith.fst.header import EXPANDED, MUTABLE, read_fields
from egsmith.io.blocks import RecordBlock
from egsmith.io.reader import Reader
from egsmith.lattice.binary import PLAIN_PREFIX
from egsmith.lattice.compact import FINAL, LENGTH, SOURCE, TARGET, Lattice, concatenate
from egsmith.lattice.state_times import as_float64, assign_times_to_arrays
from egsmith.options import option

# OpenFst's property bits. The first are acyclic, initially acyclic and topologically sorted.
_SORTED = 0x68_0000_0000
_ACCEPTOR = 0x1_0000
# These say that a lattice has something, such as a weight, an epsilon, or arcs out of order.
_FINDINGS = 0x1_A56A_0000
_DEAD = -2


@dataclass(frozen=True, kw_only=True)
class DiscriminativeMergeOptions(MergeOptions):
    minibatch_size: str = option("64", MINIBATCH_SIZE_HELP)


def minibatches(
    blocks: Iterable[RecordBlock], options: MergeOptions, name: str
) -> Iterator[tuple[str, Nnet3DiscriminativeExample]]:
    """Yield each minibatch as soon as it has its largest size, and smaller ones at the end.

    Examples too few for any allowed size are dropped, and counted in the log. `name` is the
    input's, for errors.
    """
    for key, structure, records in batched(blocks, options.minibatch_size, name, lay_out):
        with located(f"{name}: minibatch {key}"):
            minibatch = _merged(scan_examples(records), structure, compress=options.compress)
        yield key, minibatch


def _merged(
    layout: SequenceLayout, structure: Structure, *, compress: bool
) -> Nnet3DiscriminativeExample:
    outputs = layout.outputs_to_merge()
    inputs = layout.merged_inputs(structure[: -outputs.shape[1]])
    return Nnet3DiscriminativeExample(
        tuple(io.compressed() if compress else io for io in inputs),
        tuple(_merged_output(layout, namesakes) for namesakes in outputs.T),
    )


def _merged_output(layout: SequenceLayout, outputs: Int64s) -> DiscriminativeOutput:
    """Merge one output of each record. One with no derivative weights has ones, unless all do."""
    parts, weights = zip(*read_supervisions(layout, outputs), strict=True)
    layout.check_alike(
        outputs, np.array([p.weight for p in parts], np.float32), "has the weight {}"
    )
    supervision: DiscriminativeSupervision = parts[0]
    if len(parts) > 1:
        supervision = replace(
            supervision,
            num_sequences=len(parts),
            alignment=np.concatenate([part.alignment for part in parts]),
            lattice=_joined([part.lattice for part in parts]),
        )
    by_time = np.ones((max(map(len, weights)), len(parts)), np.float32)
    for sequence, own in enumerate(weights):
        by_time[: len(own), sequence] = own
    return DiscriminativeOutput.from_supervision(
        layout.name(outputs[0]),
        supervision,
        by_time.ravel(),
        frame_stride=int(layout.strides(outputs)[0]),
        first_time=int(layout.ios[outputs[0], FIRST_TIME]),
    )


def _joined(lattices: Sequence[Lattice]) -> Lattice:
    """Non-compact lattices end to end, with states and arcs in the order that Kaldi gives them.

    Each final weight but the last lattice's becomes an epsilon arc to the next one's start. What
    lies on no complete path is left out.
    """
    whole = concatenate(lattices, np.empty(0, np.int32))
    labels = np.zeros(len(whole.arcs), np.int32)
    labels[whole.arcs[:, LENGTH] == 1] = whole.transition_ids
    was_final = np.concatenate([part.arcs[:, TARGET] == FINAL for part in lattices])
    # An arc to the next lattice comes after its state's other arcs, and so is searched last.
    rows = np.argsort(was_final & (whole.arcs[:, TARGET] != FINAL), kind="stable")
    arcs, costs = whole.arcs[rows], as_float64(whole.costs[rows])
    timed = assign_times_to_arrays(whole.num_states, whole.start, arcs, costs, whole.transition_ids)
    numbers = np.full(whole.num_states + 1, _DEAD, np.int32)
    numbers[timed.order[::-1]], numbers[FINAL] = np.arange(len(timed.order)), FINAL
    arcs[:, [SOURCE, TARGET]] = ends = numbers[arcs[:, [SOURCE, TARGET]]]
    kept = np.flatnonzero((ends != _DEAD).all(axis=1) & np.isfinite(costs).all(axis=1))
    kept = kept[np.argsort(arcs[kept, SOURCE], kind="stable")]
    ids = labels[rows[kept]]
    joined = Lattice(len(timed.order), 0, arcs[kept], whole.costs[rows[kept]], ids[ids != 0])
    if len(kept) == len(arcs):
        object.__setattr__(joined, "header", _header(lattices, joined.num_states))
    return joined


def _header(lattices: Sequence[Lattice], states: int) -> bytes:
    """With the properties that OpenFst knows after joining these lattices and sorting them."""
    fields = [read_fields(Reader(each.header.removeprefix(PLAIN_PREFIX))) for each in lattices]
    properties = EXPANDED | MUTABLE | _SORTED | fields[0].properties & _FINDINGS
    if all(each.properties & _ACCEPTOR for each in fields):
        properties |= _ACCEPTOR
    return PLAIN_PREFIX + fields[0]._replace(properties=properties, start=0, states=states).encode()
