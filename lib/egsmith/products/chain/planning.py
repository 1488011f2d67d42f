"""The plan of `cegs/`, which checks that lattices, tree, graphs and frame rates belong together."""

import itertools
import statistics
from pathlib import Path

import msgspec

from egsmith.corpus.cmvn_keys import CmvnChoice
from egsmith.corpus.experiment import Experiment
from egsmith.corpus.plan import Plan
from egsmith.corpus.planning import cmvn_pipeline, plan_features, with_ivectors
from egsmith.errors import DataError, located
from egsmith.examples.lengths import LengthRule
from egsmith.hmm.paths import HmmPaths
from egsmith.hmm.transition_model import TRANSITION_MODEL, TransitionModel
from egsmith.io.codec import read_object
from egsmith.io.matrices import STORED_MATRIX
from egsmith.io.tables import read_entries
from egsmith.io.text import read_pairs
from egsmith.products.chain import files
from egsmith.products.chain.graphs import ChainModel, read_model, take_graphs, tree_alignments

_ALIGNMENTS_COMPARED = 20


def make_plan(
    experiment: Experiment,
    cmvn: CmvnChoice,
    labels: list[str],
    context: tuple[int, int],
    lengths: LengthRule,
) -> tuple[Plan, list[str]]:
    tree_file, model_file = files.tree_and_model(experiment)
    model = read_model(tree_file, model_file, experiment.root)
    if experiment.inputs.chain_graphs:
        take_graphs(experiment, model)
    if experiment.inputs.chain_graphs and experiment.inputs.chain_tree:
        _check_same_tree(experiment, model, model_file)
    _check_phones(experiment, model.transitions, model_file)
    _check_symbols(experiment)
    _check_stated_rates(experiment, lengths)
    pipeline = cmvn_pipeline(experiment, cmvn)
    plan = with_ivectors(experiment, plan_features(experiment, pipeline, labels))
    _check_tree_alignments(experiment, model.transitions, lengths.subsampling)
    return msgspec.structs.replace(
        plan, left_context=context[0], right_context=context[1], num_pdfs=model.tree.num_pdfs
    ), []


def lattice_transitions(experiment: Experiment) -> TransitionModel:
    path = experiment.file("numerator-lattices", "final.mdl")
    return read_object(path, TRANSITION_MODEL, root=experiment.root)


def _check_same_tree(experiment: Experiment, model: ChainModel, model_file: Path) -> None:
    paths = [experiment.file("chain-tree", name) for name in (files.TREE, "final.mdl")]
    ours, theirs = model.transitions, read_model(paths[0], paths[1], experiment.root).transitions
    if not theirs.numbers_like(ours):
        raise DataError(
            f"{model_file}: is of another tree than {paths[1]}: it has {ours.num_pdfs} pdfs and "
            f"{ours.num_transition_ids} transition-ids, and that has {theirs.num_pdfs} and "
            f"{theirs.num_transition_ids}"
        )


def _check_phones(experiment: Experiment, transitions: TransitionModel, model_file: Path) -> None:
    ours = transitions.topology.entry_of_phone.keys()
    theirs = lattice_transitions(experiment).topology.entry_of_phone.keys()
    if odd := ours ^ theirs:
        raise DataError(
            f"{experiment.file('numerator-lattices', 'final.mdl')}: has {len(theirs)} phones, but "
            f"{model_file} has {len(ours)}, and only one of them has phone {min(odd)}"
        )


def _check_symbols(experiment: Experiment) -> None:
    """Phone sets of one size may still be numbered differently."""
    directories = [experiment.directory("numerator-lattices"), *files.model_directories(experiment)]
    paths = [path for each in directories if experiment.has(path := each / files.PHONES)]
    for one, other in itertools.pairwise(paths):
        ours, theirs = _phone_names(experiment, one), _phone_names(experiment, other)
        for number in ours | theirs:
            if ours.get(number) != theirs.get(number):
                raise DataError(
                    f"{one}: phone {number} is {ours.get(number, 'absent')}, but in {other} it is "
                    f"{theirs.get(number, 'absent')}"
                )


def _phone_names(experiment: Experiment, path: Path) -> dict[str, str]:
    """Without the disambiguation symbols, which differ from lexicon to lexicon."""
    pairs = read_pairs(path, experiment.root)
    return {number: name for name, number in pairs if not name.startswith("#")}


def _check_stated_rates(experiment: Experiment, lengths: LengthRule) -> None:
    factor = lengths.subsampling
    for directory in files.model_directories(experiment):
        path = directory / files.RATE
        if experiment.has(path) and (stated := experiment.number(path)) != factor:
            raise DataError(f"{path}: is {stated}, but frame-subsampling-factor is {factor}")
    path = experiment.directory("numerator-lattices") / files.RATE
    if experiment.has(path):
        stated, needed = experiment.number(path), factor / lengths.lattice_subsampling
        if stated != needed:
            remedy = f"; set alignment-subsampling-factor to {factor // stated}"
            raise DataError(
                f"{path}: is {stated}, but {lengths.origin} call for {needed:g}"
                + (remedy if factor % stated == 0 else "")
            )


def _check_tree_alignments(
    experiment: Experiment, transitions: TransitionModel, factor: int
) -> None:
    """Kaldi does not record a tree's frame rate, but its first alignments may be of this corpus."""
    hmms = HmmPaths(transitions)
    found: dict[str, int] = {}
    first_file = None
    for source, key, alignment in tree_alignments(experiment):
        first_file = first_file or source
        if source != first_file or len(found) == _ALIGNMENTS_COMPARED:
            break
        with located(f"{source}: utterance {key}"):
            hmms.check_alignment(alignment)
        if len(alignment):
            found[key] = len(alignment)
    if not found:
        return
    script, root = experiment.file("data", "feats.scp"), experiment.root
    entries = (entry for entry in read_pairs(script, root) if entry[0] in found)
    matrices = read_entries(entries, STORED_MATRIX, str(script), root)
    frames = {key: len(matrix) for key, matrix in matrices if len(matrix)}
    ratios = {key: count / found[key] for key, count in frames.items()}
    misfits = [key for key, count in frames.items() if not _fits(count, found[key], factor)]
    if 2 * len(misfits) > len(frames):
        key = misfits[0]
        raise DataError(
            f"{first_file}: utterance {key} has {found[key]} labels for {frames[key]} frames in "
            f"{script}, so the tree was built for a subsampling factor of "
            f"{statistics.median(ratios.values()):.2g}, but frame-subsampling-factor is {factor}"
        )


def _fits(frames: int, labels: int, factor: int) -> bool:
    """Loosely, since the tree may come from other features of the same recordings."""
    expected = -(-frames // factor)
    return abs(labels - expected) <= max(2, 0.1 * expected)
