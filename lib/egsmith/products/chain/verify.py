"""Check that the files on disk hold the chunks that were made, and that no frame is forgotten."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Bools
from egsmith.errors import DataError, located
from egsmith.products.chain.chunk_list import MADE, covered_frames, load_chunks, positions
from egsmith.products.chain.lost_frames import Account
from egsmith.products.chain.options import FILES, Cutting, Supervising
from egsmith.products.chain.reread import FAILURE, LIMIT, ExampleReader
from egsmith.recipe.options import SubsetQuotas
from egsmith.recipe.provenance.recording import retract
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.shards.stored import load_arrays, load_document, save_document
from egsmith.steps import diagnostics

_log = logging.getLogger(__name__)

_SAMPLE_OF_A_SET = 8


@dataclass(frozen=True, kw_only=True)
class Verification:
    examples: int
    """Read back from the archives."""
    subsets: dict[str, int]
    """The examples in each small set."""
    arcs_per_frame: float
    sampled: int
    highest_excess: float
    """Of a sampled numerator's log total over its bound."""
    limit: float
    label_weights: list[float]
    """For each pdf, its frames on one path of each chunk."""


def run(cutting: Cutting, supervising: Supervising, quotas: SubsetQuotas, jobs: int) -> None:
    retract(FILES.name)
    catalog = Catalog(FILES.work)
    holdout = Holdout.load(FILES.holdout)
    planned = load_chunks(FILES.chunks.of_all(jobs))
    paths = FILES.found.of_all(jobs)
    found = load_chunks(paths)
    checker = _Checker(catalog, planned)
    is_held_out = np.isin(planned["utterance"], holdout.validation)
    with located(FAILURE):
        checker.check_archives(found, ~is_held_out, cutting.chunks.frame_subsampling_factor)

    remade = load_chunks((FILES.chunks.of_all(jobs)), "remade")
    planned[np.searchsorted(positions(planned), positions(remade))] = remade
    checker = _Checker(catalog, planned)
    reader = ExampleReader(catalog, cutting, supervising)
    in_subset = np.isin(planned["utterance"], holdout.train_subset)
    subsets = {}
    drawn_from = (
        [(is_held_out, quotas.diagnostic.amount)],
        [(in_subset, quotas.diagnostic.amount)],
        [(is_held_out, quotas.valid_combine.amount), (in_subset, quotas.train_combine.amount)],
    )
    for name, parts in zip(diagnostics.SETS, drawn_from, strict=True):
        path = Path(FILES.name, f"{name}.{FILES.stem}")
        examples = reader.read(path, _SAMPLE_OF_A_SET)
        with located(f"{FAILURE}: {path}"):
            checker.check_subset(examples, parts)
        subsets[path.name] = len(examples)

    figures = [load_arrays(path) for path in paths]
    excesses = np.concatenate([reader.excesses, *(each["excesses"] for each in figures)])
    pdf_counts = sum(each["pdf_counts"] for each in figures)
    result = Verification(
        examples=len(found),
        subsets=subsets,
        arcs_per_frame=float(sum(each["arcs"] for each in figures) / np.sum(pdf_counts)),
        sampled=len(excesses),
        highest_excess=float(excesses.max()),
        limit=LIMIT,
        label_weights=np.asarray(pdf_counts, np.float64).tolist(),
    )
    _log.info("verified %d examples, and the totals of %d", result.examples, result.sampled)
    save_document(FILES.verification, result)


class _Checker:
    """Compares chunks that were found with those that were planned, which are in order."""

    def __init__(self, catalog: Catalog, planned: NDArray[Any]) -> None:
        self._catalog = catalog
        self._planned = planned
        self._is_made = planned["outcome"] == MADE

    def check_archives(self, found: NDArray[Any], is_training: Bools, factor: int) -> None:
        expected = self._planned[is_training & self._is_made]
        self._check_keys(found, expected)
        for chunk in expected[~np.isin(positions(expected), positions(found))][:1]:
            raise DataError(
                f"the archives have {len(found)} of {len(expected)} chunks, and lack "
                f"{self._key(chunk)}"
            )
        self._check_frames(found)
        if "deriv_weights" not in self._catalog.plan.tables:
            self._check_weights(found, factor)
        self._check_bytes(found, expected)

    def check_subset(self, found: NDArray[Any], parts: list[tuple[Bools, int]]) -> None:
        """Each part is the chunks that it is drawn from, and how many are wanted."""
        found = found[np.argsort(positions(found), kind="stable")]
        expected = self._planned[np.any([among for among, _ in parts], axis=0) & self._is_made]
        self._check_keys(found, expected)
        size = sum(min(wanted, int((among & self._is_made).sum())) for among, wanted in parts)
        if len(found) != size:
            raise DataError(f"has {len(found)} examples, not {size}")
        if not size and any(wanted and among.any() for among, wanted in parts):
            raise DataError("is empty, since each of its chunks was dropped; raise num-utts-subset")
        self._check_bytes(found, expected[np.isin(positions(expected), positions(found))])

    def _check_keys(self, found: NDArray[Any], expected: NDArray[Any]) -> None:
        for chunk in found[1:][np.diff(positions(found)) == 0][:1]:
            raise DataError(f"the chunk {self._key(chunk)} appears twice")
        for chunk in found[~np.isin(positions(found), positions(expected))][:1]:
            raise DataError(f"the chunk {self._key(chunk)} does not belong there")

    def _check_frames(self, found: NDArray[Any]) -> None:
        account = load_document(FILES.account, Account)
        frames, covered = account.frames, covered_frames(found, self._catalog.frames)
        if covered + frames.held_out + frames.lost + frames.skipped != account.corpus_frames:
            raise DataError(
                f"the corpus has {account.corpus_frames} frames, but {covered} are in the "
                f"archives, {frames.held_out} held out and {frames.lost + frames.skipped} lost"
            )

    def _check_weights(self, found: NDArray[Any], factor: int) -> None:
        """A frame's weights add up to 1, unless a chunk that shares it was dropped."""
        whole = found[~np.isin(found["utterance"], self._planned["utterance"][~self._is_made])]
        rounded = self._catalog.frames + -self._catalog.frames % factor
        frames, weight = covered_frames(whole, rounded) // factor, whole["weight"].sum()
        if not abs(weight - frames) <= 1e-6 * frames:
            raise DataError(
                f"the derivative weights of {frames} supervised frames add up to {weight:.3f}"
            )

    def _check_bytes(self, found: NDArray[Any], expected: NDArray[Any]) -> None:
        for chunk in found[found["checksum"] != expected["checksum"]][:1]:
            raise DataError(f"the chunk {self._key(chunk)} is not as it was made")

    def _key(self, chunk: np.void) -> str:
        return f"{self._catalog.key(chunk['utterance'])}-{chunk['start']}"
