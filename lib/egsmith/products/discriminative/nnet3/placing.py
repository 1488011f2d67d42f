"""Where an utterance's chunks lie. Unlike Kaldi's, they can cover every frame."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from egsmith.examples.chain.chunks import plan_chain_chunks
from egsmith.examples.nnet3.chunks import (
    IVECTOR_FRAME,
    LEFT,
    RIGHT,
    SIZE,
    START,
    ChunkPlan,
    count_choices,
)
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ChunkOptions
from egsmith.randomness import derive_key


@dataclass(frozen=True)
class Placing:
    """Runs store it, so its fields and theirs are part of the format."""

    chunks: ChunkOptions
    keep_short: bool
    close_gaps: bool
    seed: int

    def plan(self, name: str, frames: int) -> ChunkPlan:
        """Raises UnusableUtteranceError if the utterance is too short for a chunk."""
        return self._plan(frames, self._key(name))

    def counter(self) -> Callable[[str, int], int]:
        """The length of what `plan` gives. Each length is planned once for each choice."""
        choices = functools.cache(functools.partial(count_choices, options=self.chunks))
        chunks = functools.cache(lambda frames, choice: len(self._plan(frames, choice)))
        return lambda name, frames: chunks(frames, self._key(name) % choices(frames))

    def _key(self, name: str) -> int:
        return derive_key(self.seed, "discriminative chunks", name)

    def _plan(self, frames: int, key: int) -> ChunkPlan:
        plan = plan_chain_chunks(frames, self.chunks, key, keep_short=self.keep_short)
        return _without_gaps(plan, self.chunks) if self.close_gaps and plan.lost_frames else plan


def _without_gaps(plan: ChunkPlan, options: ChunkOptions) -> ChunkPlan:
    """Add chunks of the narrowest width, and overlap all evenly. A whole utterance is rounded up.

    Together they pass the utterance by less than that width, so no two start at one frame.
    """
    factor, frames = plan.frame_subsampling_factor, plan.label_frames
    if options.num_frames == WHOLE_UTTERANCE:
        sizes = np.array([frames])
    else:
        narrowest = min(options.chunk_sizes) // factor
        added = [narrowest] * -(-plan.lost_frames // narrowest)
        sizes = np.array([*(plan.chunks[:, SIZE] // factor).tolist(), *added])
    count, ends = len(sizes), np.cumsum(sizes)
    overlaps = (ends[-1] - frames) * np.arange(count) // max(count - 1, 1)
    chunks = np.empty((count, plan.chunks.shape[1]), np.int64)
    chunks[:, START], chunks[:, SIZE] = factor * (ends - sizes - overlaps), factor * sizes
    chunks[:, LEFT], chunks[:, RIGHT] = options.left_context, options.right_context
    chunks[0, LEFT], chunks[-1, RIGHT] = plan.chunks[0, LEFT], plan.chunks[-1, RIGHT]
    chunks[:, IVECTOR_FRAME] = chunks[:, START] + chunks[:, SIZE] // 2
    shortest = int(chunks[:, SIZE : RIGHT + 1].sum(axis=1).min())
    return ChunkPlan(plan.num_frames, factor, chunks, 0, shortest)
