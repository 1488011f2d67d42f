"""Read examples back from disk, check each by itself, and list what was found."""

import dataclasses
import functools
import zlib
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Int32s
from egsmith.corpus.catalog import Catalog
from egsmith.corpus.shards import find_sorted
from egsmith.corpus.stored import load_document, save_arrays
from egsmith.errors import DataError, located
from egsmith.examples.chain.codec import CHAIN_EXAMPLE, lay_out, read_records
from egsmith.examples.chain.example import ChainExample, Supervision
from egsmith.examples.chain.lengths import check_lengths
from egsmith.examples.chain.objective import OUTPUT_LIMIT, Denominator, numerator_total
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE
from egsmith.fst.acceptor import EPSILON
from egsmith.fst.codec import FST
from egsmith.io.codec import read_object
from egsmith.io.text import encode_text
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import GRAPH
from egsmith.lattice.pruning import pruned
from egsmith.products.chain import files
from egsmith.products.chain.chunk_list import CHUNK
from egsmith.products.chain.options import Cutting, Supervising
from egsmith.products.chain.paths import random_path
from egsmith.progress import tracked
from egsmith.randomness import derive_key
from egsmith.recipe import layout
from egsmith.recipe.provenance.recording import retract
from egsmith.recipe.receipts import SpillCounts, read_receipts

LIMIT = 0.01
"""Of a numerator's log total over its bound, for every 100 supervised frames or part of them."""
FAILURE = f"{files.NAME}: verification failed"

# The archives are in a seeded random order, so their first examples are a seeded sample.
_SAMPLE = 48
_FAR_BELOW = -1e4
FOUND = np.dtype([*CHUNK.descr, ("weight", "<f8")])
"""A CHUNK with the sum of its derivative weights."""


def run(cutting: Cutting, supervising: Supervising, job: int) -> None:
    retract(files.NAME)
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


def _fitting_records(path: Path) -> Iterator[tuple[str, bytes]]:
    """Refuses a graph that does not fit its chunk's length."""
    for block in read_records(f"ark:{path}"):
        with located(str(path)):
            check_lengths(lay_out(block))
        yield from block.items()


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
        keys: list[str] = []
        rows, paths = [], array("i")
        with located(FAILURE):
            for key, data in _fitting_records(path):
                with located(f"{path}: example {key}"):
                    example = CHAIN_EXAMPLE.decode(data)
                    output = example.outputs[0]
                    size = self._checked_size(example)
                    checksum = zlib.crc32(data, zlib.crc32(encode_text(f"{key} ")))
                    pdfs = output.supervision.alignment_pdfs
                    if pdfs is None:
                        pdfs = self._path(key, output.supervision)
                    if len(keys) < sampled:
                        self._compare_totals(key, output.supervision)
                keys.append(key)
                rows.append((0, 0, size, 0, checksum, output.deriv_weights.sum(dtype=np.float64)))
                paths.frombytes(pdfs.tobytes())
                self.arcs += output.supervision.graphs[0].num_arcs
            found = np.array(rows, FOUND)
            with located(str(path)):
                found["utterance"], found["start"] = self._locate(keys)
        self.pdf_counts += np.bincount(np.array(paths, np.int32), minlength=len(self.pdf_counts))
        return found

    def _checked_size(self, example: ChainExample) -> int:
        """The chunk's input frames, without context."""
        plan, options = self._catalog.plan, self._cutting.chunks
        output = example.outputs[0]
        supervision, frames = output.supervision, len(output.indexes)
        size = frames * options.frame_subsampling_factor
        inputs = [(each.name, each.dim) for each in example.inputs]
        ivectors = [("ivector", plan.ivector_dim)] if plan.ivector_dim else []
        for what, found, expected in (
            ("inputs", inputs, [("input", plan.feature_dim), *ivectors]),
            ("outputs", [each.name for each in example.outputs], ["output"]),
            ("sequences", supervision.num_sequences, 1),
            ("supervised frames", supervision.frames_per_sequence, frames),
            ("derivative weights", len(output.deriv_weights), frames),
            ("pdfs", supervision.label_dim, plan.num_pdfs),
            ("weight", supervision.weight, 1),
            ("constrained", supervision.is_constrained, self._supervising.is_constrained),
            ("alignment", supervision.alignment_pdfs is not None, not supervision.is_constrained),
            ("epsilons", np.count_nonzero(supervision.graphs[0].labels == EPSILON), 0),
        ):
            if found != expected:
                raise DataError(f"{what}: has {found}, not {expected}")
        self._check_context(example.inputs[0].indexes[:, 1], size)
        return size

    def _check_context(self, times: Int32s, size: int) -> None:
        options = self._cutting.chunks
        left, right = -int(times[0]), int(times[-1]) + 1 - size
        # A whole utterance may end with frames that are too few for an output.
        spare = options.frame_subsampling_factor if options.num_frames == WHOLE_UTTERANCE else 1
        rights = (options.right_context, options.right_context_final)
        fits_left = left >= 0 and left in (options.left_context, options.left_context_initial)
        if not (fits_left and any(0 <= each <= right < each + spare for each in rights)):
            raise DataError(
                f"has the context {left} and {right} around its {size} frames, not "
                f"{options.left_context} and {options.right_context}"
            )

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

    def _path(self, key: str, supervision: Supervision) -> Int32s:
        return random_path(supervision, derive_key(self._cutting.seed, key))

    def _compare_totals(self, key: str, supervision: Supervision) -> None:
        """The outputs leave only one path's pdfs. On random ones, any numerator is far below."""
        pdfs = self._path(key, supervision)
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
