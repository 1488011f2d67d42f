"""Comparing the chunks that are on disk with those that were made."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Bools, Int64s
from egsmith.errors import DataError
from egsmith.experiment.speakers import Keys, find_sorted
from egsmith.io.text import encode_text
from egsmith.products.chain.account import FrameAccount
from egsmith.products.chain.chunk_list import MADE, covered_frames, positions
from egsmith.shards.catalog import Catalog


def locate(utterances: Keys, keys: list[str]) -> tuple[Int64s, list[int]]:
    """For each example's key, its number among the sorted `utterances`, and its first frame."""
    parts = [encode_text(key).rpartition(b"-") for key in keys]
    numbers = find_sorted(utterances, np.array([part[0] for part in parts], np.bytes_))
    starts = [int(part[2][:9]) if part[2].isdigit() else -1 for part in parts]
    for odd in np.flatnonzero((numbers < 0) | (np.array(starts) < 0))[:1]:
        raise DataError(f"example {keys[odd]}: is of no utterance that was selected")
    return numbers, starts


class ChunkChecker:
    """`planned` has a CHUNK for each that was planned, in order. Those found are CHUNKs too."""

    def __init__(self, catalog: Catalog, planned: NDArray[Any]) -> None:
        self._catalog = catalog
        self._planned = planned
        self._is_made = planned["outcome"] == MADE

    def check_archives(self, found: NDArray[Any], is_training: Bools) -> None:
        """They must have each training chunk once. `found` is in order."""
        expected = self._planned[is_training & self._is_made]
        self._check_keys(found, expected)
        for chunk in expected[find_sorted(positions(found), positions(expected)) < 0][:1]:
            raise DataError(
                f"the archives have {len(found)} of {len(expected)} chunks, and lack "
                f"{self._key(chunk)}"
            )

    def check_subset(self, found: NDArray[Any], parts: list[tuple[Bools, int]]) -> None:
        """Each part is the chunks that it is drawn from, and how many are wanted."""
        expected = self._planned[np.any([among for among, _ in parts], axis=0) & self._is_made]
        self._check_keys(found[np.argsort(positions(found), kind="stable")], expected)
        size = sum(min(wanted, int((among & self._is_made).sum())) for among, wanted in parts)
        if len(found) != size:
            raise DataError(f"has {len(found)} examples, not {size}")
        if not size and any(wanted and among.any() for among, wanted in parts):
            raise DataError("is empty, since each of its chunks was dropped; raise num-utts-subset")

    def check_frames(self, in_archives: NDArray[Any], frames: FrameAccount, total: int) -> None:
        """With those held out or lost, the archives must make up the corpus's `total`."""
        covered = covered_frames(in_archives, self._catalog.frames)
        if covered + frames.held_out + frames.lost + frames.skipped != total:
            raise DataError(
                f"the corpus has {total} frames, but {covered} are in the archives, "
                f"{frames.held_out} held out and {frames.lost + frames.skipped} lost"
            )

    def check_bytes(self, found: NDArray[Any]) -> None:
        """Of chunks that are known to have been planned."""
        planned = self._planned[np.searchsorted(positions(self._planned), positions(found))]
        for chunk in found[found["checksum"] != planned["checksum"]][:1]:
            raise DataError(f"the chunk {self._key(chunk)} is not as it was made")

    def _check_keys(self, found: NDArray[Any], expected: NDArray[Any]) -> None:
        for chunk in found[1:][np.diff(positions(found)) == 0][:1]:
            raise DataError(f"the chunk {self._key(chunk)} appears twice")
        for chunk in found[find_sorted(positions(expected), positions(found)) < 0][:1]:
            raise DataError(f"the chunk {self._key(chunk)} does not belong there")

    def _key(self, chunk: np.void) -> str:
        return f"{self._catalog.key(chunk['utterance'])}-{chunk['start']}"
