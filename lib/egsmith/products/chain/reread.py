"""Read examples back from disk, check each by itself, and list what was found."""

import dataclasses
import functools
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.errors import DataError, located
from egsmith.examples.chain.codec import CHAIN_EXAMPLE, lay_out, read_records
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.objective import OUTPUT_LIMIT, Denominator, numerator_total
from egsmith.experiment.speakers import find_sorted
from egsmith.fst.codec import FST
from egsmith.io.blocks import RecordBlock, joined
from egsmith.io.codec import read_object
from egsmith.io.text import encode_text
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import GRAPH
from egsmith.lattice.pruning import pruned
from egsmith.process import keep_freed_memory
from egsmith.products.chain import files
from egsmith.products.chain.chunk_list import CHUNK
from egsmith.products.chain.options import Cutting, Supervising
from egsmith.products.chain.paths import count_paths, random_path
from egsmith.products.chain.shapes import checked_sizes
from egsmith.progress import tracked
from egsmith.randomness import derive_key
from egsmith.recipe.provenance.recording import retract
from egsmith.recipe.receipts import SpillCounts, read_receipts
from egsmith.shards import layout
from egsmith.shards.catalog import Catalog
from egsmith.shards.stored import load_document, save_arrays

LIMIT = 0.01
"""Of a numerator's log total over its bound, for every 100 supervised frames or part of them."""
FAILURE = f"{files.NAME}: verification failed"

# The archives are in a seeded random order, so their first examples are a seeded sample.
_SAMPLE = 48
_BLOCK_BYTES = 1 << 22
_FAR_BELOW = -1e4
FOUND = np.dtype([*CHUNK.descr, ("weight", "<f8")])
"""A CHUNK with the sum of its derivative weights."""


def run(cutting: Cutting, supervising: Supervising, job: int) -> None:
    retract(files.NAME)
    keep_freed_memory()
    reader = ExampleReader(Catalog(layout.folder(files.NAME)), cutting, supervising)
    archives = load_document(layout.counts(files.NAME, 1), SpillCounts).archives
    found = [np.zeros(0, FOUND)]
    for file in tracked(read_receipts([layout.receipt(files.NAME, "archives", job)]), "archives"):
        if file.examples is not None:
            found.append(reader.read(Path(file.path), sampled=-(-_SAMPLE // archives)))
    save_arrays(
        files.found_chunks(job),
        chunks=np.concatenate(found),
        excesses=np.array(reader.excesses),
        pdf_counts=reader.pdf_counts,
        arcs=reader.arcs,
    )


class ExampleReader:
    """Its attributes add up over all the files that it reads."""

    def __init__(self, catalog: Catalog, cutting: Cutting, supervising: Supervising) -> None:
        self._catalog = catalog
        self._cutting = cutting
        self._supervising = supervising
        self._keys = np.ascontiguousarray(catalog.utterances["key"])
        self.excesses: list[float] = []
        self.pdf_counts = np.zeros(catalog.plan.num_pdfs, np.int64)
        self.arcs = 0

    def read(self, path: Path, sampled: int) -> NDArray[Any]:
        """A FOUND for each example. The first few are compared with the denominator."""
        found = [np.zeros(0, FOUND)]
        with located(FAILURE):
            for block in joined(read_records(f"ark:{path}"), _BLOCK_BYTES):
                with located(str(path)):
                    found.append(self._check_block(block))
                for key, data in itertools.islice(block.items(), sampled) if sampled else ():
                    with located(f"{path}: example {key}"):
                        self._compare_totals(key, CHAIN_EXAMPLE.decode(data).outputs[0].supervision)
                    sampled -= 1
        return np.concatenate(found)

    def _check_block(self, block: RecordBlock) -> NDArray[Any]:
        examples, is_constrained = lay_out(block), self._supervising.is_constrained
        found = np.zeros(len(block), FOUND)
        found["size"] = checked_sizes(
            examples, self._catalog.plan, self._cutting.chunks, is_constrained=is_constrained
        )
        found["checksum"] = checksums = block.checksums()
        found["weight"], arcs = count_paths(examples, checksums, self.pdf_counts)
        self.arcs += arcs
        found["utterance"], found["start"] = self._locate(block.keys())
        return found

    def _locate(self, keys: list[str]) -> tuple[NDArray[np.int64], list[int]]:
        """The utterance and the first frame of each."""
        parts = [encode_text(key).rpartition(b"-") for key in keys]
        utterances = find_sorted(self._keys, np.array([part[0] for part in parts], np.bytes_))
        starts = [int(part[2][:9]) if part[2].isdigit() else -1 for part in parts]
        for odd in np.flatnonzero((utterances < 0) | (np.array(starts) < 0))[:1]:
            raise DataError(f"example {keys[odd]}: is of no utterance that was selected")
        return utterances, starts

    @functools.cached_property
    def _denominator(self) -> Denominator:
        return Denominator(read_object(files.in_work(files.DENOMINATOR), FST))

    def _compare_totals(self, key: str, supervision: Supervision) -> None:
        """The outputs leave only one path's pdfs. On random ones, any numerator is far below."""
        pdfs = random_path(supervision, derive_key(self._cutting.seed, key))
        outputs = np.full((len(pdfs), supervision.label_dim), _FAR_BELOW)
        outputs[np.arange(len(pdfs)), pdfs] = OUTPUT_LIMIT
        gain = OUTPUT_LIMIT * len(pdfs)
        numerator = numerator_total(supervision, outputs) - gain
        bound = self._denominator.total(outputs) - gain
        if scale := self._supervising.options.lm_scale:
            # By Hölder's inequality, n paths' weights to the power 1 - s add up to at most n to
            # the power s, times their sum to the power 1 - s.
            log_paths = numerator_total(_weightless(supervision), outputs) - gain
            bound = (1 - scale) * bound + scale * (log_paths + self._highest_lattice_score(key))
        self.excesses.append(numerator - bound)
        if not -np.inf < numerator <= bound + LIMIT * -(-len(pdfs) // 100):
            raise DataError(
                f"on the pdfs of one of its paths, its numerator has the log total "
                f"{numerator:.3f}, but the denominator allows {bound:.3f}; is it normalized?"
            )

    def _highest_lattice_score(self, key: str) -> float:
        """The most that a stretch of the lattice adds, since graph costs may be negative."""
        (utterance,), _ = self._locate([key])
        lattice = COMPACT_LATTICE.decode(self._catalog.stored(files.LATTICES, int(utterance)))
        gains = np.where(np.isfinite(lattice.costs), np.minimum(lattice.costs, 0), lattice.costs)
        best = pruned(dataclasses.replace(lattice, costs=gains), beam=0, acoustic_scale=0)
        return -float(best.costs[:, GRAPH].sum(dtype=np.float64))


def _weightless(supervision: Supervision) -> Supervision:
    (graph,) = supervision.graphs
    finals = np.where(graph.finals < np.inf, np.float32(0), graph.finals)
    free = graph._replace(costs=np.zeros_like(graph.costs), finals=finals)
    return dataclasses.replace(supervision, graphs=(free,))
