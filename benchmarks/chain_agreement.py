"""Checks that our chain examples are Kaldi's, although each side cuts and shuffles at random."""

import math
import zlib
from collections import Counter
from collections.abc import Iterator, Set
from pathlib import Path

import numpy as np

from benchmarks.agreement import within
from benchmarks.measuring import BenchmarkError
from egsmith.examples.chain.codec import CHAIN_EXAMPLE, SUPERVISION, lay_out, read_records
from egsmith.examples.chain.example import ChainExample, Supervision
from egsmith.examples.chain.layout import FRAMES
from egsmith.examples.chain.objective import numerator_total
from egsmith.io.tables import read_table

_SAMPLE = 500
_COUNT_LIMIT = 0.02
_LEAST_SHARE_CUT_ALIKE = 0.4
# Normalization rounds costs to 1/2048 or so, at each of a chunk's frames.
_TOTAL_LIMIT = 2e-2
# A last bit of the normalized features can move a compressed value by one step.
INPUT_LIMIT = 5e-3


def same_chain_examples(ours: Path, theirs: Path) -> str:
    """For two directories of `cegs.N.ark`, without the utterances that either holds out.

    Both must have the same utterances, and about as many chunks and frames. Of the chunks that
    both cut at the same place, a sample must have the same inputs and the same graphs.
    """
    lists = [path for side in (ours, theirs) for path in side.glob("valid_uttlist")]
    held_out = {key for path in lists for key in path.read_text().split()}
    found, expected = (_list_chunks(side, held_out) for side in (ours, theirs))
    if odd := {utterance_of(key) for key in found} ^ {utterance_of(key) for key in expected}:
        raise BenchmarkError(f"only one of {ours} and {theirs} has {min(odd)}, of {len(odd)} such")
    alike = sorted(key for key in found if found[key] == expected.get(key))
    share = len(alike) / max(1, len(expected))
    if share < _LEAST_SHARE_CUT_ALIKE:
        raise BenchmarkError(f"{ours} and {theirs} cut only {share:.0%} of their chunks alike")
    frames = sum(found.values()) / sum(expected.values()) - 1
    within(max(abs(frames), abs(len(found) / len(expected) - 1)), _COUNT_LIMIT)
    chosen = sample_of(alike)
    our_sample, their_sample = (_pick(_archives(side), chosen) for side in (ours, theirs))
    totals = _compare_examples(our_sample, their_sample)
    return f"same utterances, frames {frames:+.1%}, {share:.0%} cut alike, totals within {totals}"


def same_normalized(ours: Path, theirs: Path) -> str:
    """For two archives of the same chunks. Both must have dropped the same ones."""
    found, expected = ([key for key, _ in _records(f"ark:{path}")] for path in (ours, theirs))
    if not found or found != expected:
        raise BenchmarkError(f"{ours} and {theirs} have different keys")
    chosen = sample_of(found)
    totals = _compare_examples(_pick(f"ark:{ours}", chosen), _pick(f"ark:{theirs}", chosen))
    return f"same chunks kept, totals within {totals}"


def same_supervisions(ours: Path, theirs: Path) -> str:
    found, expected = (dict(read_table(f"ark:{path}", SUPERVISION)) for path in (ours, theirs))
    if not found or found.keys() != expected.keys():
        raise BenchmarkError(f"{ours} and {theirs} have different keys")
    gaps = [_total_gap(found[key], expected[key]) for key in found]
    return "same utterances, totals within " + within(float(np.max(gaps)), _TOTAL_LIMIT)


def same_sequences(ours: Path, theirs: Path) -> str:
    """For minibatches of examples in any order: the same times, inputs and derivative weights."""
    found, expected = (Counter(_sequence_checksums(path)) for path in (ours, theirs))
    if not found or found != expected:
        raise BenchmarkError(f"{ours} and {theirs} hold different sequences")
    return "same sequences"


def utterance_of(key: str) -> str:
    return key.rpartition("-")[0]


def sample_of(keys: list[str]) -> set[str]:
    return set(keys[:: math.ceil(len(keys) / _SAMPLE)])


def _archives(folder: Path) -> str:
    return f"ark:cat {folder}/cegs.*.ark|"


def _records(specifier: str) -> Iterator[tuple[str, bytes]]:
    for block in read_records(specifier):
        yield from block.items()


def _list_chunks(folder: Path, held_out: Set[str]) -> dict[str, int]:
    """The supervised frames of each chunk, by its key."""
    chunks = {}
    for layout in map(lay_out, read_records(_archives(folder))):
        for record, frames in enumerate(layout.ios[layout.outputs(), FRAMES].tolist()):
            if (key := layout.key(record)) in chunks:
                raise BenchmarkError(f"{folder} has the chunk {key} twice")
            if utterance_of(key) not in held_out:
                chunks[key] = frames
    return chunks


def _pick(specifier: str, keys: Set[str]) -> dict[str, ChainExample]:
    return {key: CHAIN_EXAMPLE.decode(data) for key, data in _records(specifier) if key in keys}


def _compare_examples(ours: dict[str, ChainExample], theirs: dict[str, ChainExample]) -> str:
    gaps = []
    for key, example in ours.items():
        inputs = zip(example.inputs, theirs[key].inputs, strict=True)
        if not all(found.is_close(expected, INPUT_LIMIT) for found, expected in inputs):
            raise BenchmarkError(f"the two chunks {key} have different inputs")
        (found,), (expected,) = example.outputs, theirs[key].outputs
        if not np.array_equal(found.indexes, expected.indexes):
            raise BenchmarkError(f"the two chunks {key} are supervised at different times")
        gaps.append(_total_gap(found.supervision, expected.supervision))
    return within(float(np.max(gaps)), _TOTAL_LIMIT)


def _total_gap(ours: Supervision, theirs: Supervision) -> float:
    """Equivalent graphs can have other states. They have the same log total on any outputs."""
    if ours.is_constrained != theirs.is_constrained:
        raise BenchmarkError("only one of two supervisions is constrained")
    outputs = np.random.default_rng(0).normal(size=(theirs.num_frames, theirs.label_dim))
    return abs(numerator_total(ours, outputs) - numerator_total(theirs, outputs))


def _sequence_checksums(path: Path) -> Iterator[tuple[int, ...]]:
    for _, minibatch in read_table(f"ark:{path}", CHAIN_EXAMPLE):
        (output,) = minibatch.outputs
        count = output.supervision.num_sequences
        # Outputs have one time after another, and inputs one sequence after another.
        parts = [each.reshape(-1, count).T for each in (output.indexes[:, 1], output.deriv_weights)]
        for io in minibatch.inputs:
            parts += [io.indexes[:, 1].reshape(count, -1), io.to_dense().reshape(count, -1)]
        yield from zip(*(map(zlib.crc32, np.ascontiguousarray(p)) for p in parts), strict=True)
