"""Summaries of OpenFst's binary files, such as `den.fst`."""

import numpy as np

from egsmith.errors import DataError, located
from egsmith.fst import compact
from egsmith.fst.acceptor import EPSILON, trimmed
from egsmith.fst.codec import FST
from egsmith.fst.header import read_fields, read_types
from egsmith.fst.properties import ACCEPTOR, CYCLIC, DETERMINISTIC, WEIGHTED, properties
from egsmith.inspection.statistics import Summary, TableStatistics
from egsmith.io.contents import recognise
from egsmith.io.reader import Reader, quoted
from egsmith.io.signatures import FST_MAGIC

_TRANSDUCER = ACCEPTOR << 1
_PROPERTIES = {"deterministic": DETERMINISTIC, "cyclic": CYCLIC, "weighted": WEIGHTED}


def is_fst(head: bytes) -> bool:
    """Lattices have the same signature, but are table values."""
    return head.startswith(FST_MAGIC) and recognise(lambda count: head[:count]) is None


def name_other_fst(head: bytes) -> str | None:
    """A noun phrase for an FST whose header shows that it is no acceptor that we read.

    A decoding graph may have gigabytes, which are thus left unread.
    """
    reader = Reader(head)
    try:
        fst_type, arc_type = read_types(reader, "a graph")
        fields = read_fields(reader)
    except DataError:
        return None
    if fields.properties & _TRANSDUCER:
        return "a transducer, such as a decoding graph or a lexicon"
    if fst_type not in (b"vector", compact.TYPE) or arc_type != b"standard":
        return f"an OpenFst FST of the type {quoted(fst_type)}, with {quoted(arc_type)} arcs"
    return None


def summarise_graph(reader: Reader) -> Summary:
    with located("seems to be a graph, but cannot be read"):
        graph = FST.read_from(reader)
    labels = graph.labels[graph.labels != EPSILON]
    ranges = TableStatistics()
    ranges.spread_all("labels", labels)
    ranges.spread_all("arcs_per_state", np.diff(graph.bounds))
    held = properties(graph)
    return {
        "kind": "graph",
        "states": graph.num_states,
        "arcs": graph.num_arcs,
        "start": graph.start,
        "final_states": int(np.isfinite(graph.finals).sum()),
        "connected_states": trimmed(graph).num_states,
        "epsilons": graph.num_arcs - len(labels),
        "distinct_labels": len(np.unique(labels)),
        **ranges.summary(),
        **{name: bool(held & bits) for name, bits in _PROPERTIES.items()},
    }
