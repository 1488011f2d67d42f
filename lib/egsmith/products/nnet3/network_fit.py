"""Whether a network could train on nnet3 or chain examples, as Kaldi's trainers verify it."""

from collections.abc import Callable, Iterator

from egsmith.corpus.experiment import Experiment
from egsmith.corpus.network_needs import Needs
from egsmith.corpus.plan import Plan
from egsmith.errors import DataError
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.nnet3.context import INPUT, IVECTOR
from egsmith.products.nnet3.network import find_network, unknown_context
from egsmith.products.nnet3.options import Nnet3
from egsmith.recipe.config import Config
from egsmith.recipe.product import Fit


def fit(options: Nnet3, config: Config, get_plan: Callable[[], Plan | None]) -> Fit:
    return compare(config, options.chunk_options(), get_plan, for_chain=False)


def compare(
    config: Config, chunks: ChunkOptions, get_plan: Callable[[], Plan | None], *, for_chain: bool
) -> Fit:
    section = "chain" if for_chain else "nnet3"
    has_rival = sum(product in config.products for product in config.readers("network")) > 1
    try:
        needs = find_network(config.inputs, for_chain=for_chain, has_rival=has_rival)
    except DataError as error:
        if config.inputs.network:
            raise
        return Fit([], [f"{section}: the examples are not compared with the model: {error}"])
    if needs is None:
        return Fit([], [])
    # The chain trainer shifts the input by up to half the subsampling factor.
    shift = chunks.frame_subsampling_factor // 2 if for_chain else 0
    misfits = [*_context_misfits(needs, chunks, shift), *_edge_misfits(needs, chunks, for_chain)]
    if plan := get_plan():
        misfits += _input_misfits(needs, plan)
        misfits += _extractor_misfits(Experiment(config.inputs), needs, plan)
    if needs.is_lattice_free is (not for_chain):
        kinds = ("frame-level", "chain") if for_chain else ("chain", "frame-level")
        misfits.append(f"{needs.source} is made for {kinds[0]} training, not {kinds[1]} training")
    return Fit([_describe(needs, chunks, shift)], [f"{section}: {each}" for each in misfits])


def _describe(needs: Needs, chunks: ChunkOptions, shift: int) -> str:
    facts = [f"{name} of dimension {dim}" for name, dim in (needs.inputs or {}).items()]
    facts = facts or ["input dimensions unknown"]
    if context := needs.context:
        facts.append(f"context {context.left} and {context.right}")
        spare = (chunks.left_context - context.left, chunks.right_context - context.right)
        if any(needs.recurrence or ()) and min(spare) >= shift:
            facts.append(
                f"recurrent, with room for --egs.chunk-left-context {spare[0] - shift} and "
                f"--egs.chunk-right-context {spare[1] - shift}"
            )
    return f"network: {needs.source}: {', '.join(facts)}"


def _context_misfits(needs: Needs, chunks: ChunkOptions, shift: int) -> Iterator[str]:
    if needs.context is None:
        yield f"{unknown_context(needs)}, so that of the examples is not checked"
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


def _edge_misfits(needs: Needs, chunks: ChunkOptions, for_chain: bool) -> Iterator[str]:
    """A trainer wants just the values of its flags, or -1. `train_dnn.py` has no such flags."""
    for key, given in _edges(chunks).items():
        if given < -1:
            yield f"{key} is {given}, but the trainers take only -1 for unset"
        elif given >= 0 and needs.recurrence == (False, False) and not for_chain:
            yield f"{key} is {given}, but train_dnn.py, the trainer for {needs.source}, needs -1"


def _edges(chunks: ChunkOptions) -> dict[str, int]:
    return {
        "left-context-initial": chunks.left_context_initial,
        "right-context-final": chunks.right_context_final,
    }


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


def _extractor_misfits(experiment: Experiment, needs: Needs, plan: Plan) -> Iterator[str]:
    """A trainer leaves the id of its examples' extractor beside the model."""
    path = needs.directory / "final.ie.id"
    if plan.extractor_id and (theirs := experiment.text(path)) not in ("", plan.extractor_id):
        yield f"the iVectors are from the extractor {plan.extractor_id}, but {path} has {theirs}"
