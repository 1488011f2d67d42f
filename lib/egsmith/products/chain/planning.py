"""The plan of `cegs/`, which checks that labels, tree, graphs and frame rates belong together."""

import itertools
import re
import statistics
from pathlib import Path

import msgspec

from egsmith.errors import DataError, located
from egsmith.examples.lengths import LengthRule
from egsmith.experiment.files import RATE, Experiment, rate_files
from egsmith.experiment.reading import read_part
from egsmith.features.cmvn_keys import CmvnChoice
from egsmith.features.plan import Plan
from egsmith.features.planning import cmvn_pipeline, plan_features, tree_difference, with_ivectors
from egsmith.hmm.paths import HmmPaths
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.matrices import STORED_MATRIX
from egsmith.io.tables import read_entries
from egsmith.io.text import read_pairs
from egsmith.products.chain import files
from egsmith.products.chain.e2e.lexicon import Lexicon
from egsmith.products.chain.files import ChainExperiment
from egsmith.products.chain.graphs import (
    ChainModel,
    lattice_transitions,
    read_model,
    take_graphs,
    tree_alignments,
)
from egsmith.products.chain.options import ChainInputs
from egsmith.shards.selection import NOT_ALIGNED

_ALIGNMENTS_COMPARED = 20
_MOST_ENTRIES_HELD = 1 << 15


def make_plan(
    inputs: ChainInputs,
    cmvn: CmvnChoice,
    context: tuple[int, int],
    lengths: LengthRule,
    corpora: list[ChainInputs],
    is_e2e: bool,
) -> tuple[Plan, list[str]]:
    """The tree's frame rate is checked against the features of the `corpora`, if there are any."""
    experiment = Experiment(inputs)
    model = _checked_model(experiment)
    if is_e2e:
        _check_symbols(experiment, "lang")
        Lexicon.read(experiment, model.transitions)
        # A tree for a flat start has seen no frames, so it need not state a frame rate.
        _check_stated_rate(experiment, lengths.subsampling)
    else:
        _check_phones(experiment, model.transitions, files.tree_and_model(experiment)[1])
        _check_symbols(experiment, "numerator-lattices")
        _check_lattice_rate(experiment, lengths)
    pipeline, labels = cmvn_pipeline(experiment, cmvn), files.label_tables(inputs, is_e2e)
    plan = with_ivectors(experiment, plan_features(experiment, pipeline, labels))
    plan = msgspec.structs.replace(
        plan, left_context=context[0], right_context=context[1], num_pdfs=model.tree.num_pdfs
    )
    if is_e2e:
        return plan, _unused_scales(experiment)
    return plan, _check_model_rate(corpora, model.transitions, lengths) if corpora else []


def _checked_model(experiment: ChainExperiment) -> ChainModel:
    """That of the examples. Any `chain-graphs` and `chain-tree` must be of it."""
    inputs = experiment.inputs
    tree_file, model_file = files.tree_and_model(experiment)
    model = read_model(tree_file, model_file, experiment.root)
    if inputs.chain_graphs:
        take_graphs(experiment, model)
    if inputs.chain_graphs and inputs.chain_tree:
        other = files.of_chain_tree(experiment)[1]
        if difference := tree_difference(experiment, (tree_file, model_file), (None, other)):
            raise DataError(f"{model_file}: is of another tree than {other}: {difference}")
    return model


def _unused_scales(experiment: ChainExperiment) -> list[str]:
    paths = (directory / files.SCALES for directory in files.model_directories(experiment))
    return [
        f"chain: {path} is not used, since the transitions of a numerator always cost nothing"
        for path in paths
        if re.search("[1-9]", experiment.text(path))
    ]


def _check_phones(
    experiment: ChainExperiment, transitions: TransitionModel, model_file: Path
) -> None:
    ours = transitions.topology.entry_of_phone.keys()
    theirs = lattice_transitions(experiment).topology.entry_of_phone.keys()
    if odd := ours ^ theirs:
        raise DataError(
            f"{experiment.file('numerator-lattices', 'final.mdl')}: has {len(theirs)} phones, but "
            f"{model_file} has {len(ours)}, and only one of them has phone {min(odd)}"
        )


def _check_symbols(experiment: ChainExperiment, key: str) -> None:
    """Phone sets of one size may still be numbered differently. `key` has the labels' phones."""
    directories = [experiment.directory(key), *files.model_directories(experiment)]
    paths = [path for each in directories if experiment.has(path := each / files.PHONES)]
    for one, other in itertools.pairwise(paths):
        ours, theirs = _phone_names(experiment, one), _phone_names(experiment, other)
        for number in ours | theirs:
            if ours.get(number) != theirs.get(number):
                raise DataError(
                    f"{one}: phone {number} is {ours.get(number, 'absent')}, but in {other} it is "
                    f"{theirs.get(number, 'absent')}"
                )


def _phone_names(experiment: ChainExperiment, path: Path) -> dict[str, str]:
    """Without the disambiguation symbols, which differ from lexicon to lexicon."""
    pairs = read_pairs(path, experiment.root)
    return {number: name for name, number in pairs if not name.startswith("#")}


def _check_model_rate(
    corpora: list[ChainInputs], transitions: TransitionModel, lengths: LengthRule
) -> list[str]:
    """Gives a warning if nothing tells the frame rate that the tree was built for."""
    factor = lengths.subsampling
    experiments = list(map(Experiment, corpora))
    is_stated = _check_stated_rate(experiments[0], factor)
    if any(_check_tree_alignments(each, transitions, lengths) for each in experiments) or is_stated:
        return []
    return [
        f"chain: it is not checked that the tree was built for frame-subsampling-factor {factor}, "
        f"since it has no file {RATE} and no alignments of these utterances"
    ]


def _check_stated_rate(experiment: ChainExperiment, factor: int) -> bool:
    """Whether the model's directories state a frame rate. Raises if that is another."""
    stating = list(filter(experiment.has, rate_files(files.model_directories(experiment))))
    for path in stating:
        if (stated := experiment.number(path)) != factor:
            raise DataError(f"{path}: is {stated}, but frame-subsampling-factor is {factor}")
    return bool(stating)


def _check_lattice_rate(experiment: ChainExperiment, lengths: LengthRule) -> None:
    factor = lengths.subsampling
    path = experiment.directory("numerator-lattices") / RATE
    if experiment.has(path):
        stated, needed = experiment.number(path), factor / lengths.lattice_subsampling
        if stated != needed:
            remedy = f"; set alignment-subsampling-factor to {factor // stated}"
            raise DataError(
                f"{path}: is {stated}, but {lengths.origin} call for {needed:g}"
                + (remedy if factor % stated == 0 else "")
            )


def _check_tree_alignments(
    experiment: ChainExperiment, transitions: TransitionModel, lengths: LengthRule
) -> bool:
    """Kaldi does not record a tree's frame rate. Whether any of its alignments could show it."""
    factor = lengths.subsampling
    script, root = experiment.file("data", "feats.scp"), experiment.root
    entries = _spread_entries(script, root)
    hmms, found, sources = HmmPaths(transitions), {}, {}
    for source, key, alignment in tree_alignments(experiment):
        if key in entries and len(alignment):
            with located(f"{source}: utterance {key}"):
                hmms.check_alignment(alignment)
            found[key], sources[key] = len(alignment), source
        if len(found) == min(_ALIGNMENTS_COMPARED, len(entries)):
            break
    chosen, relocate = ((key, entries[key]) for key in found), experiment.inputs.relocate
    matrices = read_entries(chosen, STORED_MATRIX, str(script), root, relocate=relocate)
    frames = {key: len(matrix) for key, matrix in matrices if len(matrix)}
    ratios = {key: count / found[key] for key, count in frames.items()}
    misfits = [key for key, count in frames.items() if not _fits(count, found[key], factor)]
    if 2 * len(misfits) > len(frames):
        key = misfits[0]
        _check_features_were_aligned(experiment, key, frames[key], found[key], lengths)
        ratio = statistics.median(ratios.values())
        if 2 * sum(_fits(count, found[each], ratio) for each, count in frames.items()) < len(
            frames
        ):
            return False  # No rate fits, so these are other utterances under the same keys.
        raise DataError(
            f"{sources[key]}: utterance {key} has {found[key]} labels for {frames[key]} frames in "
            f"{script}, so the tree was built for a subsampling factor of "
            f"{ratio:.2g}, but frame-subsampling-factor is {factor}"
        )
    return bool(frames)


def _check_features_were_aligned(
    experiment: ChainExperiment, key: str, frames: int, labels: int, lengths: LengthRule
) -> None:
    """If an utterance's lattice is as long as the tree's `labels`, the features are the odd one."""
    for part in files.numerator_lattices.find(experiment):
        for name, _, (length, _) in read_part(experiment.root, files.numerator_lattices, part):
            if name != key:
                continue
            if _fits(length, labels, lengths.lattice_subsampling):
                raise DataError(
                    f"{experiment.file('data', 'feats.scp')}: utterance {key} has {frames} frames, "
                    f"but its lattice in {part.name} has {length}, and the tree's alignment agrees "
                    f"with that; {NOT_ALIGNED}"
                )
            return


def _spread_entries(script: Path, root: Path) -> dict[str, str]:
    """Some from all over a script file, of any length."""
    entries: list[tuple[str, str]] = []
    step = 1
    for number, entry in enumerate(read_pairs(script, root)):
        if number % step == 0:
            entries.append(entry)
        if len(entries) == _MOST_ENTRIES_HELD:
            entries = entries[::2]
            step *= 2
    return dict(entries)


def _fits(frames: int, labels: int, factor: float) -> bool:
    """Loosely, since the tree may come from other features of the same recordings."""
    expected = -(-frames // factor)
    return abs(labels - expected) <= max(2, 0.1 * expected)
