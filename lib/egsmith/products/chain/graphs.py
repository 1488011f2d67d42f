"""The chain model's tree and graphs: built from `chain-tree`, or taken from `chain-graphs`."""

import contextlib
import itertools
import logging
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Float64s, Int32s
from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.examples.chain.denominator import make_denominator, make_normalization
from egsmith.examples.chain.initial import check_denominator
from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.examples.chain.phone_lm import estimate_phone_lm
from egsmith.experiment.files import Experiment
from egsmith.experiment.reading import read_part
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.codec import FST
from egsmith.hmm.phones import phone_sequence
from egsmith.hmm.transition_model import TRANSITION_MODEL, TransitionModel
from egsmith.hmm.tree import TREE, Tree, check_tree
from egsmith.io.codec import read_object, write_object
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.sinks import write_file
from egsmith.io.text import encode_text
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.pruning import pruned
from egsmith.products.chain import files
from egsmith.products.chain.files import ChainExperiment
from egsmith.products.chain.options import FILES, ChainInputs
from egsmith.progress import tracked
from egsmith.shards.catalog import Catalog

_log = logging.getLogger(__name__)

# Kaldi computes the initial probabilities in floats, and removes epsilons to within 1/1024.
_COST_TOLERANCE = 0.005


class ChainModel(NamedTuple):
    """The two have passed `check_tree`."""

    tree: Tree
    transitions: TransitionModel


class Graphs(NamedTuple):
    denominator: Acceptor
    normalization: Acceptor


def run(inputs: ChainInputs, phone_lm: PhoneLmOptions | None) -> None:
    """Without `phone_lm`, the graphs are those of `chain-graphs`."""
    experiment = Experiment(inputs)
    model = store_model(experiment)
    if phone_lm is None or not files.estimates_phone_lm(experiment):
        store_graphs(experiment, given_graphs(experiment, model))
    else:
        sequences = tracked(phone_sequences(experiment, model.transitions), "alignments")
        store_graphs(experiment, build_graphs(model, sequences, phone_lm))


def run_on_corpora(
    inputs: ChainInputs,
    phone_lm: PhoneLmOptions,
    corpora: dict[str, ChainInputs],
    acoustic_scale: float,
) -> None:
    """The phone model sees the best path of each lattice, and the tree's other utterances."""
    experiment = Experiment(inputs)
    model = store_model(experiment)
    with Catalog(FILES.work) as catalog:
        keys = catalog.utterances["key"]
        own = [each.without_prefix(keys[each.rows(keys)]).tolist() for each in catalog.corpora]
        sequences = itertools.chain(
            phone_sequences(experiment, model.transitions, but=set().union(*own)),
            _phones_of_best_paths(catalog, corpora, acoustic_scale),
        )
        store_graphs(experiment, build_graphs(model, tracked(sequences, "alignments"), phone_lm))


def _phones_of_best_paths(
    catalog: Catalog, corpora: Mapping[str, ChainInputs], acoustic_scale: float
) -> Iterator[Int32s]:
    table = files.numerator_lattices.name
    for corpus in catalog.corpora:
        transitions = lattice_transitions(Experiment(corpora[corpus.name]))
        for utterance in catalog.rows_of(corpus):
            lattice = COMPACT_LATTICE.decode(catalog.stored(table, utterance))
            # A lattice without a path is counted when its utterance is supervised.
            with contextlib.suppress(UnusableUtteranceError), catalog.blame(table, utterance):
                best = pruned(lattice, beam=0, acoustic_scale=acoustic_scale)
                yield phone_sequence(transitions, best.transition_ids)


def lattice_transitions(experiment: ChainExperiment) -> TransitionModel:
    path = experiment.file("numerator-lattices", "final.mdl")
    return read_object(path, TRANSITION_MODEL, root=experiment.root)


def store_model(experiment: ChainExperiment) -> ChainModel:
    tree_file, model_file = files.tree_and_model(experiment)
    model = read_model(tree_file, model_file, experiment.root)
    write_file(FILES.tree, (experiment.root / tree_file).read_bytes())
    if model_file.name == files.TRANSITIONS:
        write_file(FILES.transitions, (experiment.root / model_file).read_bytes())
    else:
        write_object(FILES.transitions, TRANSITION_MODEL, model.transitions)
    return model


def stored_model(folder: Path) -> ChainModel:
    """What `store_model` has left in `folder`."""
    tree = read_object(folder / files.TREE, TREE)
    return ChainModel(tree, read_object(folder / files.TRANSITIONS, TRANSITION_MODEL))


def store_graphs(experiment: ChainExperiment, graphs: Graphs) -> None:
    """Those of `chain-graphs` keep their bytes."""
    if experiment.inputs.chain_graphs:
        for name in (files.DENOMINATOR, files.NORMALIZATION):
            source = experiment.root / experiment.file("chain-graphs", name)
            write_file(FILES.work / name, source.read_bytes())
    else:
        write_object(FILES.denominator, FST, graphs.denominator)
        write_object(FILES.normalization, FST, graphs.normalization)
    _log.info(
        "the denominator graph has %d states and %d arcs",
        *(graphs.denominator.num_states, graphs.denominator.num_arcs),
    )


def read_model(tree_file: Path, model_file: Path, root: Path | None = None) -> ChainModel:
    tree = read_object(tree_file, TREE, root=root)
    transitions = read_object(model_file, TRANSITION_MODEL, root=root)
    with located(f"{tree_file} and {model_file}"):
        check_tree(tree, transitions)
    return ChainModel(tree, transitions)


def tree_alignments(experiment: ChainExperiment) -> Iterator[tuple[str, str, Int32s]]:
    """Each with its file and its key."""
    for part in files.tree_alignments.find(experiment):
        for key, data, _ in read_part(experiment.root, files.tree_alignments, part):
            yield part.name, key, INT_VECTOR.decode(data)


def phone_sequences(
    experiment: ChainExperiment, transitions: TransitionModel, but: Container[bytes] = ()
) -> Iterator[Int32s]:
    """Those of the tree's alignments, `but` for the utterances of these keys."""
    for source, key, alignment in tree_alignments(experiment):
        if encode_text(key) in but:
            continue
        with located(f"{source}: utterance {key}"):
            phones = phone_sequence(transitions, alignment)
        yield phones


def build_graphs(model: ChainModel, sequences: Iterable[Int32s], options: PhoneLmOptions) -> Graphs:
    with located("inputs: chain-tree"):
        return graphs_of(model, estimate_phone_lm(sequences, options))


def given_graphs(experiment: ChainExperiment, model: ChainModel) -> Graphs:
    """Those of `chain-graphs`, or else of the `phone_lm.fst` in `chain-tree`."""
    if experiment.inputs.chain_graphs:
        return take_graphs(experiment, model)
    path = experiment.file("chain-tree", files.PHONE_LM)
    _log.info("the phone model is %s", path)
    phone_lm = read_object(path, FST, root=experiment.root)
    with located(str(path)):
        return graphs_of(model, phone_lm)


def graphs_of(model: ChainModel, phone_lm: Acceptor) -> Graphs:
    denominator = make_denominator(*model, phone_lm)
    return Graphs(denominator, make_normalization(denominator))


def take_graphs(experiment: ChainExperiment, model: ChainModel) -> Graphs:
    """Those of `chain-graphs`, which must be of its tree and of one another."""
    paths = [experiment.file("chain-graphs", n) for n in (files.DENOMINATOR, files.NORMALIZATION)]
    graphs = Graphs(*(read_object(path, FST, root=experiment.root) for path in paths))
    for path, graph in zip(paths, graphs, strict=True):
        with located(str(path)):
            check_denominator(graph)
            _check_labels(graph, model.transitions, files.tree_and_model(experiment)[1])
    if graphs.denominator.equals(graphs.normalization):
        raise DataError(f"{paths[0]}: is the same graph as {paths[1]}, so one of them is misnamed")
    # Normalization adds a start state to the denominator, and may lose the old one.
    states = [graph.num_states for graph in graphs]
    pdfs = [np.unique(graph.labels) for graph in graphs]
    if states[1] - states[0] not in (0, 1) or not np.array_equal(pdfs[0], pdfs[1]):
        raise DataError(
            f"{paths[1]}: was not made with {paths[0]}: it has {states[1]} states and "
            f"{len(pdfs[1])} pdfs, and that has {states[0]} and {len(pdfs[0])}"
        )
    with located(str(paths[0])):
        expected = make_normalization(graphs.denominator)
    with located(f"{paths[1]}: was not made with {paths[0]}"):
        _check_costs(graphs.normalization, expected)
    return graphs


def _check_costs(graph: Acceptor, expected: Acceptor) -> None:
    """Printing and compiling a graph numbers its states anew, so sorted costs are compared."""
    if (graph.num_states, graph.num_arcs) != (expected.num_states, expected.num_arcs):
        raise DataError(
            f"it has {graph.num_states} states and {graph.num_arcs} arcs, where "
            f"{expected.num_states} and {expected.num_arcs} follow from that"
        )
    for what, view in (
        ("an arc's cost", _costs_by_label),
        ("a final cost", lambda g: np.sort(g.finals)),
        ("a state's mean cost", _mean_costs),
    ):
        found, right = (view(each).astype(np.float64) for each in (graph, expected))
        is_wrong = ~np.isclose(found, right, rtol=0, atol=_COST_TOLERANCE)
        if is_wrong.any():
            # One wrong cost moves its neighbours in the order too.
            odd = np.setdiff1d(found[is_wrong].round(2), right[is_wrong].round(2))
            shown = odd[-1] if len(odd) else found[is_wrong][-1]
            raise DataError(f"{what} is {shown:.3g}, which does not follow from that graph")


def _costs_by_label(graph: Acceptor) -> Float32s:
    """In order of label and then of cost. Sorting one number is ten times as quick as two."""

    def ranked(bits: Int32s) -> Int32s:
        """A float's bits as an integer that sorts as the float does. It is its own inverse."""
        return bits ^ (bits >> 31 & 0x7FFFFFFF)

    keys = (graph.labels.astype(np.int64) << 32) + ranked(graph.costs.view(np.int32))
    return ranked(np.sort(keys).astype(np.int32)).view(np.float32)


def _mean_costs(graph: Acceptor) -> Float64s:
    totals = np.bincount(graph.sources(), graph.costs, graph.num_states)
    return np.sort(totals / np.maximum(np.diff(graph.bounds), 1))


def _check_labels(graph: Acceptor, transitions: TransitionModel, model_file: Path) -> None:
    """A graph of a smaller tree has no pdf out of range, but its self-loops give it away."""
    pdfs, count = graph.labels.astype(np.int64) - 1, transitions.num_pdfs
    if pdfs.max() >= count:
        raise DataError(
            f"is of another tree: it has the pdf {pdfs.max()}, but {model_file} has {count} pdfs"
        )
    forward, loops = transitions.tuples[:, 2:].astype(np.int64).T
    is_loop = np.isin(pdfs, np.setdiff1d(loops, forward))
    loop_after = np.full(graph.num_states, -1)
    np.maximum.at(loop_after, graph.sources()[is_loop], pdfs[is_loop])
    following = loop_after[graph.targets]
    is_allowed = np.isin(pdfs * count + following, forward * count + loops)
    for arc in np.flatnonzero((following >= 0) & (following != pdfs) & ~is_allowed)[:1]:
        raise DataError(
            f"is of another tree: its pdfs run to {pdfs.max()}, and {following[arc]} follows "
            f"{pdfs[arc]}; {model_file} has {count} pdfs, and no state with that pair"
        )
