"""From the pieces to the archives of `degs/`: placing each piece, and then writing them."""

import dataclasses
import logging
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.errors import DataError, located
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.discriminative.combining import join_pieces, pack
from egsmith.examples.discriminative.example import DiscriminativeExample, Piece
from egsmith.examples.discriminative.hashing import hash_criterion
from egsmith.examples.discriminative.options import CombineOptions
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.experiment.files import Experiment
from egsmith.features.planning import load_transitions
from egsmith.io.spill import Archives
from egsmith.io.table_writer import TableWriter
from egsmith.lattice.options import CriterionOptions
from egsmith.products.discriminative.facts import (
    ShuffleCounts,
    archive_quota,
    empty_hash,
    pieces_size,
    save_hashes,
    split_counts,
)
from egsmith.products.discriminative.inputs import posterior_options
from egsmith.products.discriminative.options import FILES, DiscriminativeInputs, SilenceOptions
from egsmith.progress import tracked
from egsmith.randomness import derive_key, permute
from egsmith.recipe.provenance.storage import ArchivePlaces
from egsmith.recipe.receipts import FileRecord, write_receipt
from egsmith.shards.catalog import Catalog
from egsmith.shards.files import Place, ShardReader
from egsmith.shards.layout import PLAIN, Numbering
from egsmith.shards.stored import load_arrays, load_document, map_rows, save_document, save_rows
from egsmith.steps.output_size import OutputSizes, check_space

_FIELDS = ("place", "job", "utterance", "offset", "size", "frames", "checksum")
PLACED_PIECE = np.dtype([(name, "<i8") for name in _FIELDS])


_log = logging.getLogger(__name__)

_SPEAKER_BYTES = 1 << 26


def place_pieces(
    samples_per_iter: int, seed: int, jobs: int, job: int, num_jobs_nnet: int | None = None
) -> None:
    """Give each of one job's pieces its place in the shuffled order. No piece is copied."""
    statistics = [counts.statistics for counts in split_counts(jobs)]
    kept = [each.segments_kept for each in statistics]
    total, frames = sum(kept), sum(each.frames for each in statistics)
    if total == 0:
        raise DataError("no lattice has competing paths, so there is nothing to train on")
    catalog = Catalog(FILES.work)
    sizes = OutputSizes("discriminative", catalog.plan, catalog.frames)
    quota = archive_quota(samples_per_iter, num_jobs_nnet)
    sizes.check_training_jobs(total, quota)
    size = pieces_size(sizes, sum(statistics, SplitStatistics()), quota)
    check_space(FILES, size, Numbering(num_jobs_nnet))
    pieces = load_arrays(FILES.piece_list(job))["pieces"]
    numbers = sum(kept[: job - 1]) + np.arange(len(pieces))
    places = permute(derive_key(seed, "pieces"), total, numbers)
    rows = np.column_stack([places, np.full(len(places), job), pieces])[np.argsort(places)]
    save_rows(FILES.order(job), rows.ravel().view(PLACED_PIECE))
    counts = ShuffleCounts(total, quota.archives(total, frames), frames)
    save_document(FILES.order_counts(job), counts)


def write_archives(
    inputs: DiscriminativeInputs,
    combine: CombineOptions | None,
    criterion: CriterionOptions,
    silence: SilenceOptions,
    jobs: int,
    job: int,
    numbering: Numbering = PLAIN,
    disks: int = 0,
) -> None:
    """Write one job's archives: fetch each piece's features, combine, and compress once."""
    experiment = Experiment(inputs)
    catalog = Catalog(FILES.work)
    catalog.remember_speakers(_SPEAKER_BYTES)
    posteriors = posterior_options(experiment, criterion, silence)
    hashed = hash_criterion(load_transitions(experiment), posteriors)
    counts = load_document(FILES.order_counts(1), ShuffleCounts)
    archives = Archives(counts.pieces, counts.archives)
    places = ArchivePlaces(FILES.name, FILES.stem, numbering, archives.count, disks)
    pieces = ShardReader(FILES.work)
    compression, files = empty_hash(catalog), []
    share = archives.share(job, jobs)
    for archive, path in tracked(places.prepared(share), "archives", len(share)):
        placed = _placed_pieces(archives.start(archive), archives.start(archive + 1), jobs)
        if combine is None:
            examples = _separate(catalog, pieces, placed)
        else:
            examples = _combined(catalog, pieces, placed, combine, archive + 1)
        with TableWriter(path, DISCRIMINATIVE_EXAMPLE) as table:
            for key, example in examples:
                with located(f"{path}: example {key}"):
                    written = example.compressed()
                    compression.add_compression(example, written, hashed)
                table.write(key, written)
        _log.info("%s: %d pieces in %d examples", path, len(placed), table.count)
        files.append(FileRecord.of(path, table.count))
    save_hashes(FILES.combine_hashes(job), compression=compression)
    write_receipt(FILES.archives_receipt(job), files)


def _placed_pieces(first: int, end: int, jobs: int) -> NDArray[Any]:
    found = []
    for job in range(1, jobs + 1):
        order = map_rows(FILES.order(job))
        places = order["place"]
        found.append(order[bisect_left(places, first) : bisect_left(places, end)].copy())
    placed = np.concatenate(found)
    return placed[np.argsort(placed["place"])]


def _read(pieces: ShardReader, row: tuple[int, ...]) -> tuple[int, Piece]:
    _, job, utterance, offset, size, _, checksum = row
    data = pieces.read("pieces", Place(job, size, offset, source=0, checksum=checksum))
    return utterance, Piece.decode(data)


def _separate(
    catalog: Catalog, pieces: ShardReader, placed: NDArray[Any]
) -> Iterator[tuple[str, DiscriminativeExample]]:
    for row in placed.tolist():
        utterance, piece = _read(pieces, row)
        example = join_pieces([piece], catalog.features_with_ivectors(utterance, piece.rows))
        if (vector := catalog.speaker_vector(utterance)) is not None:
            example = dataclasses.replace(example, speaker_vector=vector)
        yield f"{catalog.key(utterance)}-{piece.frames[0]}", example


def _combined(
    catalog: Catalog, pieces: ShardReader, placed: NDArray[Any], options: CombineOptions, name: int
) -> Iterator[tuple[str, DiscriminativeExample]]:
    context, rows = catalog.plan.left_context + catalog.plan.right_context, placed.tolist()
    for number, group in enumerate(pack(placed["frames"] + context, options)):
        members = [_read(pieces, rows[index]) for index in group]
        features = np.concatenate([catalog.network_input(u, piece.rows) for u, piece in members])
        yield f"{name}-{number}", join_pieces([piece for _, piece in members], features)
