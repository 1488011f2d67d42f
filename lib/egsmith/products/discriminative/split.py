"""Split one job's utterances into pieces, and hash their lattices as they were before."""

import contextlib
import functools
import logging
from array import array

import numpy as np

from egsmith.examples.discriminative.hashing import UtteranceGradient, hash_criterion
from egsmith.examples.discriminative.options import SplitOptions
from egsmith.examples.discriminative.segmentation import Segmentation
from egsmith.examples.discriminative.splitting import Splitter
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.examples.discriminative.usual import EncodedPiece, EncodedSplit, UsualSplitter
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.features.nnet2 import load_model
from egsmith.hmm.paths import HmmPaths
from egsmith.io.sinks import Sink
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.paths import check_paths
from egsmith.products.discriminative.batches import split_usual
from egsmith.products.discriminative.facts import SplitCounts, UtteranceDrawing
from egsmith.products.discriminative.hashes import empty_hash, save_hashes
from egsmith.products.discriminative.likelihoods import LikelihoodTable, likelihoods_of
from egsmith.products.discriminative.options import SilenceOptions
from egsmith.products.discriminative.silence import posterior_options
from egsmith.progress import tracked
from egsmith.shards import layout
from egsmith.shards.catalog import Catalog
from egsmith.shards.files import ShardWriter
from egsmith.shards.stored import save_arrays, save_document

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

    def split_in_full(utterance: int, table: LikelihoodTable) -> EncodedSplit:
        """It also enters the utterance in the hashes, and in the choice of one to draw."""
        alignment = catalog.alignment(utterance)
        key = catalog.key(utterance)
        scores = functools.partial(likelihoods_of, table, model, catalog, utterance)
        stored = catalog.stored("lattices", utterance)
        with catalog.blame("lattices", utterance):
            lattice = COMPACT_LATTICE.decode(stored)
            check_paths(lattice, hmms)
            split = splitter.split(lattice, alignment, scores, name=f"utterance {key}")
            gradient = UtteranceGradient(split, hashed)
        if len(gradient.rows):
            features = catalog.network_input(utterance, gradient.rows)
            gradient.add_whole(whole, features)
            gradient.add_cut_change(cuts, features)
            gradient.add_cut_change(cuts_in_training, features, rescored=trained)
        if utterance < _DRAWING_CANDIDATES and len(alignment) <= _LONGEST_DRAWING:
            drawn[:] = [max([*drawn, (utterance, split)], key=_interest)]
        encoded = [EncodedPiece(piece.encode(), piece.alignment) for piece in split.pieces]
        return EncodedSplit(encoded, split.statistics, gradient)

    with (
        contextlib.closing(LikelihoodTable(experiment)) as table,
        Sink(layout.part("degs", "pieces", job, "data")) as sink,
    ):
        shard = ShardWriter(sink, job)
        attempts = split_usual(catalog, UsualSplitter(splitter, hmms, hashed), share)
        for utterance, usual in tracked(attempts, "utterances", len(share)):
            if usual is None or utterance < _DRAWING_CANDIDATES:
                result = split_in_full(utterance, table)
            else:
                result = usual.split
                if usual.features is not None:
                    result.gradient.add_whole(whole, usual.features)
            for data, labels in result.pieces:
                place = shard.write(data)
                index.extend((utterance, place.offset, place.size, len(labels), place.checksum))
                np.add.at(id_counts, labels, 1.0)
            statistics += result.statistics
            # It may hold log-likelihoods, which two utterances should not do at once.
            del result

    pieces = np.array(index, np.int64).reshape(-1, 5)
    save_arrays(layout.part("degs", "pieces", job), pieces=pieces)
    save_hashes("split", job, whole=whole, cuts=cuts, cuts_in_training=cuts_in_training)
    drawing = _drawing(catalog, *drawn[0], hashed) if drawn else None
    labels = np.bincount(transitions.pdfs, id_counts, transitions.num_pdfs).tolist()
    counts = SplitCounts(statistics, np.bincount(pieces[:, 3]).tolist(), labels, drawing)
    save_document(layout.counts("degs", job), counts)
    for line in statistics.describe():
        _log.info("%s", line)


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
