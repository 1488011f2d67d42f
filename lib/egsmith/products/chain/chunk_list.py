"""Lists of chunks: where each lies, and what became of it."""

import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Int32s, Int64s
from egsmith.examples.chain.chunks import plan_chain_chunks
from egsmith.examples.nnet3.chunks import SIZE, START, ChunkPlan, count_choices
from egsmith.products.chain.options import Cutting
from egsmith.randomness import derive_key
from egsmith.shards.stored import load_arrays

Frames = TypeVar("Frames", int, Int64s)

MADE, DROPPED, UNSUPERVISED = range(3)
CHUNK = np.dtype(
    [
        ("utterance", "<i4"),
        ("start", "<i4"),
        ("size", "<i4"),
        ("outcome", "<i4"),
        ("checksum", "<u4"),
    ]
)
"""`start` and `size` are in input frames, and `checksum` is the CRC-32 of the chunk's record."""


def plan_utterance(name: str, frames: int, lattice_frames: int, cutting: Cutting) -> ChunkPlan:
    usable = min(frames, _supervised_frames(lattice_frames, cutting))
    key = chunk_key(name, cutting)
    return plan_chain_chunks(usable, cutting.chunks, key, keep_short=cutting.keep_short)


def chunk_counter(cutting: Cutting) -> Callable[[str, int, int], int]:
    """The length of what `plan_utterance` gives. Each length is planned once for each choice."""
    choices = functools.cache(functools.partial(count_choices, options=cutting.chunks))

    @functools.cache
    def chunks(frames: int, choice: int) -> int:
        return len(plan_chain_chunks(frames, cutting.chunks, choice, keep_short=cutting.keep_short))

    def count(name: str, frames: int, lattice_frames: int) -> int:
        usable = min(frames, _supervised_frames(lattice_frames, cutting))
        return chunks(usable, chunk_key(name, cutting) % choices(usable))

    return count


def chunk_key(name: str, cutting: Cutting) -> int:
    return derive_key(cutting.seed, "chain chunks", name)


def usable_frames(frames: Int32s, lattice_frames: Int32s, cutting: Cutting) -> Int64s:
    """Of each utterance. Features that outlast the supervision serve only as context."""
    return np.minimum(frames, _supervised_frames(lattice_frames.astype(np.int64), cutting))


def _supervised_frames(lattice_frames: Frames, cutting: Cutting) -> Frames:
    outputs = -(-lattice_frames // cutting.lattice_subsampling)
    return outputs * cutting.chunks.frame_subsampling_factor


def list_chunks(plans: Sequence[ChunkPlan], utterances: Sequence[int]) -> NDArray[Any]:
    """A whole utterance's last few frames may have no output, and then are not counted."""
    spans = np.concatenate([plan.chunks for plan in plans])[:, START : SIZE + 1]
    chunks = np.zeros(len(spans), CHUNK)
    chunks["utterance"] = np.repeat(utterances, [len(plan) for plan in plans])
    chunks["start"], chunks["size"] = (spans - spans % plans[0].frame_subsampling_factor).T
    return chunks


def load_chunks(paths: Iterable[Path], name: str = "chunks") -> NDArray[Any]:
    """Those of several jobs, in the order of the corpus."""
    chunks = np.concatenate([load_arrays(path)[name] for path in paths])
    return chunks[np.argsort(positions(chunks), kind="stable")]


def of_utterances(chunks: NDArray[Any], utterances: range) -> NDArray[Any]:
    """Of chunks in the order of the corpus, those of some consecutive utterances."""
    return chunks[slice(*np.searchsorted(chunks["utterance"], [utterances.start, utterances.stop]))]


def positions(chunks: NDArray[Any]) -> NDArray[np.int64]:
    """A number for each chunk's key, which rises through the corpus."""
    numbers: NDArray[np.int64] = chunks["utterance"].astype(np.int64) << 32 | chunks["start"]
    return numbers


def covered_frames(chunks: NDArray[Any], lengths: Int32s) -> int:
    """Those in at least one of some ordered chunks. `lengths` are those of all utterances."""
    starts = positions(chunks)
    ends = starts + np.minimum(chunks["size"], lengths[chunks["utterance"]] - chunks["start"])
    reached = np.maximum.accumulate(np.append(0, ends))[:-1]
    return int(np.maximum(ends - np.maximum(starts, reached), 0).sum())
