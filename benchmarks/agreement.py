"""Checks that our output is Kaldi's. Each raises, or says in a few words what it found."""

import filecmp
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import BenchmarkError
from egsmith.arrays import Float64s
from egsmith.examples.discriminative.archives import hash_table
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.discriminative.hashing import hash_criterion
from egsmith.examples.frames.batches import read_batches
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.blocks import read_blocks
from egsmith.io.codec import Codec
from egsmith.io.tables import read_table
from egsmith.lattice.options import PosteriorOptions

# Each side compresses other stretches of the features, which alone moves it by up to 3e-3.
_COMPRESSED_HASH_LIMIT = 7e-3
_COMPRESSED_FRAME_LIMIT = 5e-3


def same_bytes(ours: Path, theirs: Path) -> str:
    if not (ours.stat().st_size and filecmp.cmp(ours, theirs, shallow=False)):
        raise BenchmarkError(f"{ours} and {theirs} differ")
    return "same bytes"


def same_records(ours: Path, theirs: Path, codec: Codec[Any]) -> str:
    """The same values, in any order and under any keys."""
    if not (found := _checksums(ours, codec)) or found != _checksums(theirs, codec):
        raise BenchmarkError(f"{ours} and {theirs} hold different examples")
    return "same examples"


def same_alignments(ours: Path, theirs: Path) -> str:
    """For discriminative examples, whose features Kaldi compresses again whenever it copies."""

    def checksums(path: Path) -> Counter[tuple[int, int, int]]:
        return Counter(
            (zlib.crc32(each.alignment.data), len(each.lattice.arcs), len(each.features))
            for _, each in read_table(f"ark:{path}", DISCRIMINATIVE_EXAMPLE)
        )

    if not (found := checksums(ours)) or found != checksums(theirs):
        raise BenchmarkError(f"{ours} and {theirs} hold different examples")
    return "same alignments and sizes"


def same_gradient(ours: str, theirs: str, root: Path) -> str:
    criterion = hash_criterion(read_transition_model(root / "ali/final.mdl"), PosteriorOptions())
    found, expected = (hash_table(table, criterion, root=root) for table in (ours, theirs))
    return "hash within " + within(found.difference(expected), _COMPRESSED_HASH_LIMIT)


def same_frames(ours: Path, theirs: Path, num_pdfs: int) -> str:
    """The same number of frames for each pdf, with the same sum of windows."""

    def totals(path: Path) -> tuple[Float64s, Float64s]:
        counts, sums = np.zeros(num_pdfs), []
        for batch in read_batches(f"ark:{path}", 1 << 15):
            choice = np.zeros((num_pdfs, len(batch)), np.float32)
            choice[batch.labels.labels, np.arange(len(batch))] = batch.labels.weights
            counts += choice.sum(axis=1)
            sums.append(choice @ batch.inputs.reshape(len(batch), -1))
        return counts, np.sum(sums, axis=0, dtype=np.float64)

    (counts, sums), (expected_counts, expected) = totals(ours), totals(theirs)
    if not np.array_equal(counts, expected_counts):
        raise BenchmarkError(f"{ours} and {theirs} have different labels")
    gap = float(np.linalg.norm(sums - expected) / np.linalg.norm(expected))
    return "same labels, windows within " + within(gap, _COMPRESSED_FRAME_LIMIT)


def same_chunks(ours: Path, theirs: Path) -> str:
    """Where chunks overlap or leave gaps is random, so most nnet3 examples must match, not all."""
    found, expected = (_checksums(path, NNET3_EXAMPLE) for path in (ours, theirs))
    share = (found & expected).total() / expected.total()
    if found.total() != expected.total() or share < 0.8:
        raise BenchmarkError(f"{ours} and {theirs} have only {share:.0%} of their examples alike")
    return f"as many examples, {share:.0%} the same bytes"


def _checksums(path: Path, codec: Codec[Any]) -> Counter[int]:
    blocks = read_blocks(f"ark:{path}", codec)
    return Counter(zlib.crc32(value) for block in blocks for _, value in block.items())


def within(difference: float, limit: float) -> str:
    if not difference <= limit:
        raise BenchmarkError(f"the outputs differ by {difference:.2g}, over {limit:g}")
    return f"{difference:.1e}"
