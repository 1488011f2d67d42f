"""Split one job's utterances into pieces, and hash their lattices as they were before."""

import contextlib
import logging
from array import array

import numpy as np

from egsmith.arrays import Float64s
from egsmith.corpus.catalog import Catalog
from egsmith.corpus.experiment import Experiment
from egsmith.corpus.nnet2 import load_model
from egsmith.corpus.options import Inputs
from egsmith.corpus.shard_data import ShardWriter
from egsmith.corpus.stored import save_arrays, save_document
from egsmith.examples.discriminative.hashing import hash_criterion
from egsmith.examples.discriminative.options import SplitOptions
from egsmith.examples.discriminative.segmentation import Segmentation
from egsmith.examples.discriminative.splitting import Splitter
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.hmm.paths import HmmPaths
from egsmith.io.sinks import Sink
from egsmith.lattice.criteria import Criterion
from egsmith.products.discriminative.batches import BatchSplitter, SplitUtterance, in_batches
from egsmith.products.discriminative.facts import SplitCounts, UtteranceDrawing
from egsmith.products.discriminative.hashes import empty_hash, save_hashes
from egsmith.products.discriminative.likelihoods import LikelihoodTable
from egsmith.products.discriminative.options import SilenceOptions
from egsmith.products.discriminative.silence import posterior_options
from egsmith.progress import tracked
from egsmith.recipe import layout

_log = logging.getLogger(__name__)

_DRAWING_CANDIDATES = 50
_LONGEST_DRAWING = 3000


def run(
    inputs: Inputs, options: SplitOptions, silence: SilenceOptions, jobs: int, job: int
) -> None:
    experiment = Experiment(inputs)
    catalog = Catalog(layout.folder("degs"))
    transitions, model = load_model(experiment)
    hmms = HmmPaths(transitions)
    left, right = catalog.plan.left_context, catalog.plan.right_context
    splitter = Splitter(transitions, options, left_context=left, right_context=right)
    posteriors = posterior_options(experiment, options, silence)
    hashed = hash_criterion(transitions, posteriors)
    trained = Criterion(transitions, posteriors)
    whole, cuts, cuts_in_training = (empty_hash(catalog) for _ in range(3))
    statistics = SplitStatistics()
    index = array("q")
    id_counts = np.zeros(len(transitions.pdfs))
    drawn: list[tuple[int, Segmentation]] = []
    share = catalog.share(job, jobs)

    with (
        contextlib.closing(LikelihoodTable(experiment)) as table,
        Sink(layout.part("degs", "pieces", job, "data")) as sink,
    ):
        shard = ShardWriter(sink, "pieces", job)
        batches = BatchSplitter(catalog, splitter, hmms, hashed, table, model)
        utterances = tracked(share, "utterances", len(share))
        for batch in in_batches(catalog, utterances, options.max_length):
            results = batches.split(batch)
            for gradient, features in [(each.gradient, each.features) for each in results]:
                if features is not None:
                    gradient.add_whole(whole, features)
                    gradient.add_cut_change(cuts, features)
                    gradient.add_cut_change(cuts_in_training, features, rescored=trained)
            _store_pieces(results, shard, index, id_counts)
            for utterance, split in [(each.number, each.split) for each in results]:
                statistics += split.statistics
                if utterance < _DRAWING_CANDIDATES and len(split.alignment) <= _LONGEST_DRAWING:
                    drawn = [max([*drawn, (utterance, split)], key=_interest)]
            # They may hold log-likelihoods, which two utterances should not do at once.
            del results, split, gradient

    pieces = np.array(index, np.int64).reshape(-1, 5)
    save_arrays(layout.part("degs", "pieces", job), pieces=pieces)
    save_hashes("split", job, whole=whole, cuts=cuts, cuts_in_training=cuts_in_training)
    drawing = _drawing(catalog, *drawn[0], hashed) if drawn else None
    labels = np.bincount(transitions.pdfs, id_counts, transitions.num_pdfs).tolist()
    counts = SplitCounts(statistics, np.bincount(pieces[:, 3]).tolist(), labels, drawing)
    save_document(layout.counts("degs", job), counts)
    for line in statistics.describe():
        _log.info("%s", line)


def _store_pieces(
    results: list[SplitUtterance], shard: ShardWriter, index: "array[int]", id_counts: Float64s
) -> None:
    """Also lists them in `index`, and counts their transition-ids."""
    pieces = [(result.number, piece) for result in results for piece in result.split.pieces]
    for utterance, piece in pieces:
        place = shard.write(piece.encode())
        index.extend((utterance, place.offset, place.size, len(piece.alignment), place.checksum))
    if pieces:
        np.add.at(id_counts, np.concatenate([piece.alignment for _, piece in pieces]), 1.0)


def _interest(candidate: tuple[int, Segmentation]) -> tuple[int, int, int]:
    """The report draws an utterance with cuts and excised frames, if there is one."""
    counts = candidate[1].statistics
    excised = counts.frames_after_split - counts.frames_after_excise
    return counts.forced_cuts, counts.segments_kept, excised


def _drawing(
    catalog: Catalog, utterance: int, split: Segmentation, criterion: Criterion
) -> UtteranceDrawing:
    return UtteranceDrawing(
        key=catalog.key(utterance).encode(errors="backslashreplace").decode(),
        features=catalog.features(utterance).astype(float).round(2).tolist(),
        pdfs=criterion.transitions.pdfs[split.alignment].tolist(),
        depths=split.lattice.depths.tolist(),
        derivative=split.derivative(criterion).sizes().tolist(),
        needed=split.needed.tolist(),
        kept=split.kept.tolist(),
        pieces=[(int(piece.frames[0]), int(piece.frames[-1]) + 1) for piece in split.pieces],
        forced_cuts=[] if split.cuts is None else split.cuts.times,
    )
