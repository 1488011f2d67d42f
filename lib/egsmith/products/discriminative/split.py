"""Split one job's utterances into pieces, and hash their lattices as they were before."""

import contextlib
import functools
import logging
from array import array
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s
from egsmith.errors import located
from egsmith.examples.discriminative.hashing import UtteranceGradient, hash_criterion
from egsmith.examples.discriminative.options import SplitOptions
from egsmith.examples.discriminative.segmentation import Segmentation
from egsmith.examples.discriminative.splitting import Splitter
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.examples.discriminative.usual import EncodedPiece, EncodedSplit, UsualSplitter
from egsmith.experiment.files import Experiment
from egsmith.features.nnet2 import load_model
from egsmith.hmm.paths import HmmPaths
from egsmith.io.matrices import MATRIX
from egsmith.io.random_access import RandomAccessTable
from egsmith.io.sinks import Sink
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.paths import check_paths
from egsmith.nnet2.model import AcousticModel
from egsmith.products.discriminative.facts import (
    SplitCounts,
    UtteranceDrawing,
    empty_hash,
    save_hashes,
)
from egsmith.products.discriminative.inputs import (
    DiscriminativeExperiment,
    log_likelihoods,
    posterior_options,
)
from egsmith.products.discriminative.options import FILES, DiscriminativeInputs, SilenceOptions
from egsmith.progress import tracked
from egsmith.shards.catalog import Catalog
from egsmith.shards.files import ShardWriter
from egsmith.shards.stored import save_arrays, save_document

_log = logging.getLogger(__name__)

_DRAWING_CANDIDATES = 50
_LONGEST_DRAWING = 3000

_BATCH = 16


def run(
    inputs: DiscriminativeInputs,
    options: SplitOptions,
    silence: SilenceOptions,
    jobs: int,
    job: int,
) -> None:
    experiment = Experiment(inputs)
    catalog = Catalog(FILES.work)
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
        Sink(FILES.pieces(job)) as sink,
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
    save_arrays(FILES.piece_list(job), pieces=pieces)
    save_hashes(FILES.split_hashes(job), whole=whole, cuts=cuts, cuts_in_training=cuts_in_training)
    drawing = _drawing(catalog, *drawn[0], hashed) if drawn else None
    labels = np.bincount(transitions.pdfs, id_counts, transitions.num_pdfs).tolist()
    counts = SplitCounts(statistics, np.bincount(pieces[:, 3]).tolist(), labels, drawing)
    save_document(FILES.counts(job), counts)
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


class UsualUtterance(NamedTuple):
    split: EncodedSplit
    features: Float32s | None
    """Of the gradient's rows, if there are any."""


def split_usual(
    catalog: Catalog, splitter: UsualSplitter, utterances: Iterable[int]
) -> Iterator[tuple[int, UsualUtterance | None]]:
    """Each utterance in turn, with None if it is left to `Splitter`."""
    remaining = iter(utterances)
    while batch := list(islice(remaining, _BATCH)):
        short = [each for each in batch if catalog.frames.item(each) <= splitter.most_frames]
        alignments = [catalog.alignment(utterance) for utterance in short]
        splits = [
            splitter.split(catalog.stored("lattices", utterance), alignment)
            for utterance, alignment in zip(short, alignments, strict=True)
        ]
        usual = {}
        for utterance, split in zip(short, splits, strict=True):
            if split is not None:
                rows = split.gradient.rows
                features = catalog.network_input(utterance, rows) if len(rows) else None
                usual[utterance] = UsualUtterance(split, features)
        for utterance in batch:
            yield utterance, usual.get(utterance)


class LikelihoodTable:
    """The table `log-likelihoods`, whose files are opened only when they are needed."""

    def __init__(self, experiment: DiscriminativeExperiment) -> None:
        self.experiment = experiment
        self._parts = log_likelihoods.find(experiment)
        self._opened: list[RandomAccessTable[Float32s]] = []
        self._stack = contextlib.ExitStack()

    def get(self, key: str) -> Float32s | None:
        for number, part in enumerate(self._parts):
            if number == len(self._opened):
                table = RandomAccessTable(
                    part.specifier, MATRIX, root=self.experiment.root, relocate=part.relocate
                )
                self._opened.append(self._stack.enter_context(table))
            if (scores := self._opened[number].get(key)) is not None:
                return scores
        return None

    def close(self) -> None:
        self._stack.close()


def likelihoods_of(
    table: LikelihoodTable, model: AcousticModel | None, catalog: Catalog, utterance: int
) -> Float32s | None:
    """From the table where it has the utterance, or else from the model."""
    if (scores := table.get(catalog.key(utterance))) is not None or model is None:
        return scores
    network, frames = model.network, int(catalog.frames[utterance])
    rows = np.arange(-network.left_context, frames + network.right_context).clip(0, frames - 1)
    features = catalog.network_input(utterance, rows)
    with located(str(table.experiment.model)):
        return model.log_likelihoods(features)
