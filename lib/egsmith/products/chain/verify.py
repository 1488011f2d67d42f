"""Verifying `cegs/` from disk, in two steps.

`reread` checks each example by itself. `compare` then checks that the files hold the chunks that
were made, and that no frame is forgotten.
"""

import dataclasses
import functools
import itertools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Bools, Float64s, Int64s
from egsmith.errors import DataError, located
from egsmith.examples.chain import wire
from egsmith.examples.chain.codec import CHAIN_EXAMPLE, lay_out, read_records
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.layout import (
    FRAMES,
    GRAPHS_END,
    IS_CONSTRAINED,
    NUM_DERIV_WEIGHTS,
    SEQUENCES,
    SUPERVISION_END,
    ChainLayout,
)
from egsmith.examples.chain.objective import OUTPUT_LIMIT, check_pdfs, numerator_total
from egsmith.examples.nnet3.layout import COLUMNS, FIRST_TIME, LAST_TIME
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ChunkOptions
from egsmith.experiment.inputs import in_corpus
from egsmith.features.plan import Plan
from egsmith.fst.codec import FST
from egsmith.io.blocks import RecordBlock, joined
from egsmith.io.codec import read_object
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import GRAPH
from egsmith.lattice.pruning import pruned
from egsmith.process import keep_freed_memory
from egsmith.products.chain import files
from egsmith.products.chain.account import Account
from egsmith.products.chain.chunk_check import ChunkChecker, locate
from egsmith.products.chain.chunk_list import (
    CHUNK,
    MADE,
    covered_frames,
    load_chunks,
    of_utterances,
    positions,
)
from egsmith.products.chain.files import TRANSCRIPT, numerator_lattices, transcripts
from egsmith.products.chain.options import FILES, Cutting, Supervising
from egsmith.products.chain.paths import PathScorer, count_paths, random_path
from egsmith.products.chain.supervising import EndToEndSettings, TranscriptSupervisor
from egsmith.progress import tracked
from egsmith.randomness import derive_key
from egsmith.recipe.options import SubsetQuotas
from egsmith.recipe.provenance.recording import retract
from egsmith.recipe.receipts import SpillCounts, read_receipts
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.shards.stored import (
    load_arrays,
    load_document,
    load_settings,
    save_arrays,
    save_document,
)
from egsmith.steps import diagnostics

LIMIT = 0.01
"""Of a numerator's log total over its bound, for every 100 supervised frames or part of them."""
FAILURE = f"{FILES.name}: verification failed"

# The archives are in a seeded random order, so their first examples are a seeded sample.
_SAMPLE = 48
_SAMPLE_OF_A_SET = 8
_BLOCK_BYTES = 1 << 22
_FAR_BELOW = -1e4
FOUND = np.dtype([*CHUNK.descr, ("weight", "<f8")])
"""A CHUNK with the sum of its derivative weights."""

_log = logging.getLogger(__name__)


def reread(cutting: Cutting, supervising: Supervising | None, job: int) -> None:
    """Check each example of one job's archives by itself, and list what was found.

    `supervising` is None for end-to-end examples.
    """
    retract(FILES.name)
    keep_freed_memory()
    reader = ExampleReader(Catalog(FILES.work), cutting, supervising)
    archives = load_document(FILES.counts(1), SpillCounts).archives
    found = [np.zeros(0, FOUND)]
    for file in tracked(read_receipts([FILES.archives_receipt(job)]), "archives"):
        if file.examples is not None:
            found.append(reader.read(Path(file.path), sampled=-(-_SAMPLE // archives)))
    save_arrays(
        FILES.found(job),
        chunks=np.concatenate(found),
        excesses=np.array(reader.excesses),
        pdf_counts=reader.pdf_counts,
        arcs=reader.arcs,
        initial=reader.initial,
    )


class ExampleReader:
    """Its attributes add up over all the files that it reads."""

    def __init__(self, catalog: Catalog, cutting: Cutting, supervising: Supervising | None) -> None:
        self._catalog = catalog
        self._cutting = cutting
        self._supervising = supervising
        self._keys = np.ascontiguousarray(catalog.utterances["key"])
        self.excesses: list[float] = []
        self.pdf_counts = np.zeros(catalog.plan.num_pdfs, np.int64)
        self.arcs = 0
        self.initial: Float64s = np.zeros(0)
        """The denominator's initial probabilities, once this or an earlier reader has them."""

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
        examples = lay_out(block)
        found = np.zeros(len(block), FOUND)
        found["size"] = checked_sizes(
            examples, self._catalog.plan, self._cutting.chunks, self._supervising
        )
        found["checksum"] = checksums = block.checksums()
        found["weight"], arcs = count_paths(examples, checksums, self.pdf_counts)
        self.arcs += arcs
        found["utterance"], found["start"] = locate(self._keys, block.keys())
        return found

    @functools.cached_property
    def _denominator(self) -> PathScorer:
        scorer = PathScorer(read_object(FILES.denominator, FST), self.initial)
        self.initial = scorer.initial
        return scorer

    def _compare_totals(self, key: str, supervision: Supervision) -> None:
        """The outputs leave only one path's pdfs. On random ones, any numerator is far below."""
        pdfs = random_path(supervision, derive_key(self._cutting.seed, key))
        outputs = np.full((len(pdfs), supervision.label_dim), _FAR_BELOW)
        outputs[np.arange(len(pdfs)), pdfs] = OUTPUT_LIMIT
        gain = OUTPUT_LIMIT * len(pdfs)
        numerator = numerator_total(supervision, outputs) - gain
        check_pdfs(self._denominator.least_pdfs, supervision.label_dim)
        bound = self._denominator.log_total(pdfs)
        if self._supervising is None:
            # The lexicon's costs are in the numerator too, and may be negative.
            bound += self._transcript_total(key, supervision, outputs) - gain
        elif scale := self._supervising.options.lm_scale:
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

    @functools.cached_property
    def _transcripts(self) -> TranscriptSupervisor:
        return load_settings(FILES.settings, EndToEndSettings).supervisor(FILES.work)

    def _transcript_total(self, key: str, supervision: Supervision, outputs: Float64s) -> float:
        """That of the utterance's graph before normalization, which is made anew."""
        words = TRANSCRIPT.decode(self._stored(transcripts.name, key))
        graphs = (self._transcripts.graph(words),)
        total = numerator_total(dataclasses.replace(supervision, graphs=graphs), outputs)
        if not total > OUTPUT_LIMIT * len(outputs) + _FAR_BELOW / 2:
            raise DataError("its graph has a path that does not say its transcript")
        return total

    def _highest_lattice_score(self, key: str) -> float:
        """The most that a stretch of the lattice adds, since graph costs may be negative."""
        lattice = COMPACT_LATTICE.decode(self._stored(numerator_lattices.name, key))
        gains = np.where(np.isfinite(lattice.costs), np.minimum(lattice.costs, 0), lattice.costs)
        best = pruned(dataclasses.replace(lattice, costs=gains), beam=0, acoustic_scale=0)
        return -float(best.costs[:, GRAPH].sum(dtype=np.float64))

    def _stored(self, table: str, key: str) -> bytes:
        (utterance,), _ = locate(self._keys, [key])
        return self._catalog.stored(table, int(utterance))


def _weightless(supervision: Supervision) -> Supervision:
    (graph,) = supervision.graphs
    finals = np.where(graph.finals < np.inf, np.float32(0), graph.finals)
    free = graph._replace(costs=np.zeros_like(graph.costs), finals=finals)
    return dataclasses.replace(supervision, graphs=(free,))


def checked_sizes(
    layout: ChainLayout, plan: Plan, options: ChunkOptions, supervising: Supervising | None
) -> Int64s:
    """Each chunk's input frames, without context."""
    _check_names(layout, plan)
    is_constrained = supervising is not None and supervising.is_constrained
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
        ("alignment", has_alignment, supervising is not None and not is_constrained),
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
    """For each pdf, its frames on one path of each chunk. End-to-end examples have none."""


def compare(
    cutting: Cutting, supervising: Supervising | None, quotas: SubsetQuotas, jobs: int
) -> None:
    retract(FILES.name)
    catalog = Catalog(FILES.work)
    holdout = Holdout.load(FILES.holdout)
    planned = load_chunks(FILES.chunks.of_all(jobs))
    paths = FILES.found.of_all(jobs)
    found = load_chunks(paths)
    checker = ChunkChecker(catalog, planned)
    is_held_out = np.isin(planned["utterance"], holdout.validation)
    with located(FAILURE):
        account = load_document(FILES.account, Account)
        checker.check_archives(found, ~is_held_out)
        checker.check_frames(found, account.frames, account.corpus_frames)
        _check_weights(catalog, planned, found, cutting.chunks.frame_subsampling_factor)
        checker.check_bytes(found)

    remade = load_chunks(FILES.chunks.of_all(jobs), "remade")
    planned[np.searchsorted(positions(planned), positions(remade))] = remade
    checker = ChunkChecker(catalog, planned)
    figures = [load_arrays(path) for path in paths]
    reader = ExampleReader(catalog, cutting, supervising)
    reader.initial = max((each["initial"] for each in figures), key=len)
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
            checker.check_bytes(examples)
        subsets[path.name] = len(examples)

    excesses = np.concatenate([reader.excesses, *(each["excesses"] for each in figures)])
    pdf_counts = sum(each["pdf_counts"] for each in figures)
    supervised = found["size"].sum(dtype=np.int64) // cutting.chunks.frame_subsampling_factor
    result = Verification(
        examples=len(found),
        subsets=subsets,
        arcs_per_frame=float(sum(each["arcs"] for each in figures) / supervised),
        sampled=len(excesses),
        highest_excess=float(excesses.max()),
        limit=LIMIT,
        label_weights=np.asarray(pdf_counts, np.float64).tolist() if supervising else [],
    )
    _log.info("verified %d examples, and the totals of %d", result.examples, result.sampled)
    save_document(FILES.verification, result)


def _check_weights(
    catalog: Catalog, planned: NDArray[Any], found: NDArray[Any], factor: int
) -> None:
    """A frame's weights add up to its corpus's, unless a chunk that shares it was dropped."""
    whole = found[~np.isin(found["utterance"], planned["utterance"][planned["outcome"] != MADE])]
    # Padding has weights too, so a chunk counts to its end.
    unbounded = np.full(len(catalog), np.iinfo(np.int32).max, np.int32)
    for corpus in catalog.corpora:
        own = of_utterances(whole, rows := catalog.rows_of(corpus))
        frames, weight = covered_frames(own, unbounded) // factor, own["weight"].sum()
        is_right = abs(weight / corpus.weight - frames) <= 1e-6 * frames
        if not (is_right or catalog.has(files.deriv_weights.name, rows.start)):
            with in_corpus(corpus.name):
                raise DataError(
                    f"the derivative weights of {frames} supervised frames add up to {weight:.3f}"
                )
