"""Whether nnet3 or chain examples are those that their network was made for."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from egsmith.errors import EgsmithError
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.experiment.files import AnyExperiment, rate_files
from egsmith.experiment.network_needs import Needs
from egsmith.features.cmvn_keys import CmvnChoice, RecordedCmvn, recorded_cmvn
from egsmith.features.plan import Plan
from egsmith.features.planning import are_same_stats, tree_difference
from egsmith.nnet3.context import INPUT, IVECTOR
from egsmith.products.nnet3.network import Target, unknown_context
from egsmith.recipe.product import Fit


class Section(Protocol):
    def chunk_options(self) -> ChunkOptions: ...

    def cmvn_choice(self, section: str, root: str) -> CmvnChoice: ...


def compare(
    experiment: AnyExperiment,
    options: Section,
    target: Target,
    get_plan: Callable[[], Plan | None],
    tree_and_model: Callable[[], tuple[Path, Path]],
    *,
    section: str,
    for_chain: bool,
) -> Fit:
    """A misfit is a problem if `network` names the network, and otherwise a warning.

    A network among the other inputs may be there only for its tree, beside a new one's examples.
    """
    chunks, cmvn = options.chunk_options(), options.cmvn_choice(section, experiment.inputs.root)
    needs, notes, doubts = target.needs, [], []
    misfits: list[str] = []
    plan = get_plan() if needs else None
    if target.fault:
        doubts.append(f"the examples are not compared with the model: {target.fault}")
    # Beside a named network, the graphs' directory gives only defaults.
    own = target.directories[:1] if target.is_named else target.directories
    try:
        misfits += _cmvn_misfits(experiment, recorded_cmvn(experiment, own), cmvn, plan)
    except EgsmithError as error:
        doubts.append(f"the CMVN is not compared with the network's: {error}")
    if needs:
        # The chain trainer shifts the input by up to half the subsampling factor.
        shift = chunks.frame_subsampling_factor // 2 if for_chain else 0
        notes.append(_describe(needs))
        misfits += _context_misfits(needs, chunks, shift)
        doubts += _doubts(needs, chunks, for_chain)
        # The plan of chain examples has compared their rate with that of their graphs.
        if target.is_named or not for_chain:
            misfits += _rate_misfits(experiment, needs, chunks.frame_subsampling_factor)
    if needs and plan:
        misfits += _input_misfits(needs, plan)
        misfits += _extractor_misfits(experiment, needs, plan)
        if plan.pdfs or for_chain:
            misfits += _tree_misfits(experiment, needs, *tree_and_model())
    problems, warnings = (misfits, doubts) if target.is_named else ([], misfits + doubts)
    return Fit(notes, *([f"{section}: {each}" for each in lines] for lines in (warnings, problems)))


def _describe(needs: Needs) -> str:
    facts = [f"{name} of dimension {dim}" for name, dim in (needs.inputs or {}).items()]
    facts = facts or ["input dimensions unknown"]
    if context := needs.context:
        facts.append(f"context {context.left} and {context.right}")
    if any(needs.recurrence or ()):
        facts.append("recurrent")
    return f"network: {needs.source}: {', '.join(facts)}"


def _cmvn_misfits(
    experiment: AnyExperiment, recorded: RecordedCmvn | None, ours: CmvnChoice, plan: Plan | None
) -> Iterator[str]:
    if recorded is None:
        return
    theirs = recorded.choice
    given, wanted = (choice.describe(experiment.root) for choice in (ours, theirs))
    if given != wanted:
        yield f"the features get {given}, but {theirs.flags.origin} calls for {wanted}"
    elif plan and plan.pipeline.needs_histories and not are_same_stats(ours.stats, theirs.stats):
        yield f"global-cmvn-stats names other statistics than {recorded.stats_file}"


def _context_misfits(needs: Needs, chunks: ChunkOptions, shift: int) -> Iterator[str]:
    if needs.context is None:
        return
    source = needs.context_source
    left, right = (side + shift for side in needs.context)
    shifts = f", with {shift} for the trainer's frame shifts" if shift else ""
    if chunks.left_context < left or chunks.right_context < right:
        yield (
            f"left-context and right-context are {chunks.left_context} and "
            f"{chunks.right_context}, but {source} needs {left} and {right}{shifts}"
        )
    for (key, given), least in zip(_edges(chunks).items(), (left, right), strict=True):
        if 0 <= given < least:
            yield f"{key} is {given}, but {source} needs {least}{shifts}"


def _doubts(needs: Needs, chunks: ChunkOptions, for_chain: bool) -> Iterator[str]:
    """What cannot be compared, and what only Kaldi's trainers would refuse."""
    if needs.context is None:
        yield f"{unknown_context(needs)}, so that of the examples is not checked"
    for key, given in _edges(chunks).items():
        if given < -1:
            yield f"{key} is {given}, but the trainers take only -1 for unset"
        elif given >= 0 and needs.recurrence == (False, False) and not for_chain:
            yield f"{key} is {given}, but train_dnn.py, the trainer for {needs.source}, needs -1"
    if needs.is_lattice_free is (not for_chain):
        kinds = ("frame-level", "chain") if for_chain else ("chain", "frame-level")
        yield f"{needs.source} is made for {kinds[0]} training, not {kinds[1]} training"


def _edges(chunks: ChunkOptions) -> dict[str, int]:
    return {
        "left-context-initial": chunks.left_context_initial,
        "right-context-final": chunks.right_context_final,
    }


def _rate_misfits(experiment: AnyExperiment, needs: Needs, factor: int) -> Iterator[str]:
    for path in filter(experiment.has, rate_files([needs.directory])):
        if (stated := experiment.number(path)) != factor:
            yield f"frame-subsampling-factor is {factor}, but {path} has {stated}"


def _input_misfits(needs: Needs, plan: Plan) -> Iterator[str]:
    if needs.inputs is None:
        return
    source = needs.source
    if (dim := needs.inputs.get(INPUT, plan.feature_dim)) != plan.feature_dim:
        yield f"the features have dimension {plan.feature_dim}, but {source} takes {dim}"
    if (dim := needs.inputs.get(IVECTOR, 0)) != plan.ivector_dim:
        ours = f"iVectors of dimension {plan.ivector_dim}" if plan.ivector_dim else "no iVectors"
        theirs = f"iVectors of dimension {dim}" if dim else "none"
        yield f"the examples have {ours}, but {source} takes {theirs}"
    if needs.output_dim not in (None, plan.num_pdfs):
        yield f"the examples have {plan.num_pdfs} outputs, but {source} has {needs.output_dim}"


def _extractor_misfits(experiment: AnyExperiment, needs: Needs, plan: Plan) -> Iterator[str]:
    if not plan.extractor_id:
        return
    # A trainer leaves the id beside the model. One that is packed for decoding has the extractor.
    home = needs.directory
    packed = home.parent / "ivector" if home.name == "am" else home / "ivector_extractor"
    for folder in (home, packed):
        if theirs := experiment.extractor_id(folder):
            if theirs != plan.extractor_id:
                yield (
                    f"the iVectors are from the extractor {plan.extractor_id}, but that of "
                    f"{folder} is {theirs}"
                )
            return


def _tree_misfits(
    experiment: AnyExperiment, needs: Needs, tree: Path, model: Path
) -> Iterator[str]:
    """As many pdfs prove nothing: another tree gives the same numbers to other sounds."""
    their_tree = needs.directory / "tree"
    if difference := tree_difference(experiment, (tree, model), (their_tree, needs.transitions)):
        yield f"the labels are of another tree than the network: {difference}"
