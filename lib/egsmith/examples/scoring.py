"""Feeding tables of nnet2 examples to a network: scores, gradients, scatters and an update."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from egsmith.arrays import Float32s
from egsmith.errors import DataError, located
from egsmith.examples.frames.batches import DecodedFrames, FrameDecoder, read_batches
from egsmith.io.tables import table_name
from egsmith.nnet2.gradient import GradientAccumulator
from egsmith.nnet2.model import AcousticModel
from egsmith.nnet2.network import Network
from egsmith.nnet2.objective import Minibatch, Score, score_batches
from egsmith.nnet2.options import ApplyOptions, MinibatchOptions, PreconditionOptions
from egsmith.nnet2.preconditioner import gradient_in, precondition
from egsmith.nnet2.step_search import Update, best_step, stepped
from egsmith.process import keep_freed_memory
from egsmith.progress import tracked

Tables: TypeAlias = str | Sequence[str]
"""The specifier of one table, such as `ark:egs.1.ark`, or those of several."""

_log = logging.getLogger(__name__)


def compute_prob(
    model: AcousticModel, examples: Tables, options: MinibatchOptions | None = None
) -> Score:
    """The log-probability and accuracy of the labels in tables of nnet2 examples.

    The examples need at least the network's context, labels below its `output_dim`, and features
    that make up its `input_dim` with any speaker vector.
    """
    model.network.check_runs()
    batches = minibatches(model.network, examples, options)
    score = score_batches(model.network, tracked(batches, "minibatches"))
    with _naming(examples):
        score.check()
    return score


def compute_gradient(
    model: AcousticModel,
    examples: Tables,
    options: MinibatchOptions | None = None,
    *,
    seed: int = 0,
) -> AcousticModel:
    """The gradient of the summed log-probability in `compute_prob`, laid out as the model is."""
    return _accumulate(model, examples, options, scatters=False, seed=seed)


def compute_preconditioner(
    model: AcousticModel,
    examples: Tables,
    options: MinibatchOptions | None = None,
    *,
    seed: int = 0,
) -> AcousticModel:
    """`compute_gradient`, with two scatters for each affine layer. Only dropout uses `seed`.

    Those of its inputs and its output derivatives are square, of sizes inputs + 1 and outputs.
    """
    return _accumulate(model, examples, options, scatters=True, seed=seed)


def update_model(
    model: AcousticModel,
    preconditioner: AcousticModel,
    validation: Tables,
    options: PreconditionOptions | None = None,
) -> Update:
    """Take the best step along the preconditioner's own gradient, preconditioned.

    `preconditioner` must be for this network. The best plain step is found too, for comparison.
    `validation` is read about 60 times, so it cannot be standard input.
    """
    options = options or PreconditionOptions()
    gradient = gradient_in(preconditioner, model)
    fisher = ApplyOptions(alpha=options.alpha, renormalize=options.renormalize)
    direction = precondition(preconditioner, gradient, fisher)
    before = compute_prob(model, validation, options)

    def batches() -> Iterator[Minibatch]:
        frames = 0
        for batch in minibatches(model.network, validation, options):
            frames += len(batch.labels)
            yield batch
        if frames != before.frames:
            with _naming(validation):
                raise DataError(f"gave {before.frames} frames, but {frames} when read again")

    plain = best_step(model, gradient, batches)
    best = best_step(model, direction, batches)
    _log.info("validation log-probability: %.6f before", before.log_prob)
    for name, step in (("plain", plain), ("preconditioned", best)):
        _log.info("%.6f after a %s step of %g", step.log_prob, name, step.size)
    return Update(stepped(model, direction, best.size), before.log_prob, plain, best)


def minibatches(
    network: Network, examples: Tables, options: MinibatchOptions | None = None
) -> Iterator[Minibatch]:
    """Each labelled frame with the network's context. No minibatch spans two tables."""
    size = (options or MinibatchOptions()).minibatch_size
    keep_freed_memory()
    for specifier in _specifiers(examples):
        decoder = FrameDecoder(network.left_context, network.right_context, network.output_dim)
        for batch in read_batches(specifier, size, decoder):
            with located(table_name(specifier)):
                chunks = _network_input(batch, network.input_dim)
            for start in range(0, len(chunks), size):
                end = start + size
                yield Minibatch(chunks[start:end], batch.labels.frames(start, end))


def _network_input(batch: DecodedFrames, input_dim: int) -> Float32s:
    feature_dim = batch.inputs.shape[2]
    speaker_dim = batch.speaker_vectors.shape[1]
    if feature_dim + speaker_dim != input_dim:
        vector = f" and a speaker vector of dimension {speaker_dim}" if speaker_dim else ""
        raise DataError(
            f"example {batch.key(0)}: has features of dimension {feature_dim}{vector}, "
            f"but the network takes {input_dim}"
        )
    return batch.network_inputs()


def _accumulate(
    model: AcousticModel,
    examples: Tables,
    options: MinibatchOptions | None,
    *,
    scatters: bool,
    seed: int,
) -> AcousticModel:
    accumulator = GradientAccumulator(model, scatters=scatters, seed=seed)
    for batch in tracked(minibatches(model.network, examples, options), "minibatches"):
        accumulator.add(batch)
    score = accumulator.score
    with _naming(examples):
        # A table without labels still adds to the input scatters.
        if score.weight > 0:
            score.check()
        result = accumulator.result()
    _log.info("%d frames, with a mean log-probability of %.6g", score.frames, score.log_prob)
    return result


def _specifiers(examples: Tables) -> list[str]:
    return [examples] if isinstance(examples, str) else list(examples)


def _naming(examples: Tables) -> contextlib.AbstractContextManager[None]:
    names = [table_name(specifier) for specifier in _specifiers(examples)]
    if not names:
        return contextlib.nullcontext()
    return located(names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}")
