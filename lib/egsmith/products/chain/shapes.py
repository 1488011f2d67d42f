"""Checking that stored examples have the inputs, outputs and sizes that the run asked for."""

import numpy as np

from egsmith.arrays import Bools, Int64s
from egsmith.errors import DataError
from egsmith.examples.chain import wire
from egsmith.examples.chain.layout import (
    FRAMES,
    GRAPHS_END,
    IS_CONSTRAINED,
    NUM_DERIV_WEIGHTS,
    SEQUENCES,
    SUPERVISION_END,
    ChainLayout,
)
from egsmith.examples.nnet3.layout import COLUMNS, FIRST_TIME, LAST_TIME
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ChunkOptions
from egsmith.features.plan import Plan


def checked_sizes(
    layout: ChainLayout, plan: Plan, options: ChunkOptions, *, is_constrained: bool
) -> Int64s:
    """Each chunk's input frames, without context."""
    _check_names(layout, plan)
    rows = layout.outputs()
    outputs = layout.ios[rows]
    frames = outputs[:, FRAMES]
    closing = len(wire.SUPERVISION_END) + (0 if is_constrained else len(wire.UNCONSTRAINED_END))
    has_alignment = outputs[:, SUPERVISION_END] - outputs[:, GRAPHS_END] > closing
    for what, found, expected in (
        ("sequences", outputs[:, SEQUENCES], 1),
        ("derivative weights", outputs[:, NUM_DERIV_WEIGHTS], frames),
        ("pdfs", outputs[:, COLUMNS], plan.num_pdfs),
        ("weight", layout.weights(rows), 1),
        ("constrained", outputs[:, IS_CONSTRAINED] != 0, is_constrained),
        ("alignment", has_alignment, not is_constrained),
    ):
        for record in np.flatnonzero(found != expected)[:1]:
            wanted = np.broadcast_to(expected, found.shape)[record]
            raise _fault(layout, record, f"{what}: has {found[record]}, not {wanted}")
    sizes: Int64s = frames * options.frame_subsampling_factor
    _check_contexts(layout, sizes, options)
    return sizes


def _fault(layout: ChainLayout, record: int, cause: str) -> DataError:
    return DataError(f"example {layout.key(record)}: {cause}")


def _check_names(layout: ChainLayout, plan: Plan) -> None:
    inputs = [("input", plan.feature_dim)]
    if plan.ivector_dim:
        inputs.append(("ivector", plan.ivector_dim))
    is_output, dims = layout.is_output(), layout.ios[:, COLUMNS]
    firsts, ends = layout.io_bounds[:-1], layout.io_bounds[1:]
    fits: Bools = (ends - firsts == len(inputs) + 1) & layout.is_main_output()[ends - 1]
    for place, (name, dim) in enumerate(inputs):
        fits &= (layout.named(name.encode()) & (dims == dim) & ~is_output)[firsts + place]
    for record in np.flatnonzero(~fits)[:1]:
        ios = range(firsts[record], ends[record])
        found = [(layout.name(io), int(dims[io])) for io in ios if not is_output[io]]
        if found != inputs:
            raise _fault(layout, record, f"inputs: has {found}, not {inputs}")
        outputs = [layout.name(io) for io in ios if is_output[io]]
        raise _fault(layout, record, f"outputs: has {outputs}, not {['output']}")


def _check_contexts(layout: ChainLayout, sizes: Int64s, options: ChunkOptions) -> None:
    inputs = layout.ios[layout.io_bounds[:-1]]
    left, right = -inputs[:, FIRST_TIME], inputs[:, LAST_TIME] + 1 - sizes
    fits_left = (left == options.left_context) | (left == options.left_context_initial)
    # A whole utterance may end with frames that are too few for an output.
    spare = options.frame_subsampling_factor if options.num_frames == WHOLE_UTTERANCE else 1
    fits_right = np.zeros(len(sizes), np.bool_)
    for wanted in (options.right_context, options.right_context_final):
        fits_right |= (wanted >= 0) & (wanted <= right) & (right < wanted + spare)
    for record in np.flatnonzero(~((left >= 0) & fits_left & fits_right))[:1]:
        raise _fault(
            layout,
            record,
            f"has the context {left[record]} and {right[record]} around its {sizes[record]} "
            f"frames, not {options.left_context} and {options.right_context}",
        )
