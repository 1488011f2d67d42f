"""Chain and nnet3 chunks straight from the ingested shards, with no examples on disk."""

import contextlib
import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
import torch
from torch import Tensor

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import DataError, OptionError
from egsmith.examples.nnet3.chunks import IVECTOR_FRAME, LEFT, RIGHT, SIZE, START, ChunkPlan
from egsmith.examples.nnet3.inputs import checked_inputs
from egsmith.products import known_products
from egsmith.products.chain.dataset import ChainTarget
from egsmith.products.nnet3.dataset import FrameLabels, StoredChunks, TargetReader
from egsmith.randomness import derive_key
from egsmith.recipe.product import AnyProduct
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.shards.stored import settings_fingerprint
from egsmith.torch.batches import ChainBatch, Nnet3Batch, padded_labels
from egsmith.torch.chunk_buffer import drawn, none_empty
from egsmith.torch.chunk_schedule import Schedule, Scheduler, Shape
from egsmith.torch.epochs import EpochDataset, Share
from egsmith.torch.frame_shifts import window_offset
from egsmith.torch.options import Context, Part, Reading, check_part
from egsmith.torch.resuming import Identity

_log = logging.getLogger(__name__)


class _Chunk(NamedTuple):
    shape: Shape
    features: Float32s
    ivector: Float32s | None
    target: Any


class ShardChunks(EpochDataset[ChainBatch | Nnet3Batch]):
    """The chunks of a run's `chain:` or `nnet3:` section, cut anew in each epoch.

    Epoch 0 has those of the recipe's archives, uncompressed. The contexts default to the
    section's, and may have any size. With `frame_shifts`, epoch e has the inputs that Kaldi's
    `--frame-shift` of e mod the subsampling factor would give, in the same shapes.
    """

    def __init__(
        self,
        output_dir: str | os.PathLike[str],
        section: str | None = None,
        part: Part = "train",
        *,
        left_context: int | None = None,
        right_context: int | None = None,
        frame_shifts: bool = True,
        **reading: Unpack[Reading],
    ) -> None:
        self._context = Context(left_context=left_context, right_context=right_context)
        check_part(part)
        if not isinstance(frame_shifts, bool):
            raise OptionError(f"frame-shifts must be True or False, not {frame_shifts!r}")
        self._frame_shifts = frame_shifts
        self._part = part
        product, kind = _find_product(Path(output_dir), section)
        super().__init__({"batch_size": 64, "buffer_size": kind.buffer_size, **reading})
        root = Path(output_dir).absolute()
        self._settings = root / product.files.settings
        self._fingerprint = settings_fingerprint(self._settings)
        with self._unchanged(), Catalog(self._settings.parent) as catalog:
            catalog.fingerprint()
            catalog.check_shards(product.section)
            self._stored = kind(root, product.files, catalog.plan)
            self._stored.check_ready()
            utterances = Holdout.load(root / product.files.holdout).validation
            if part == "train":
                utterances = np.setdiff1d(np.arange(len(catalog)), utterances)
            if not len(utterances):
                raise DataError(f"{output_dir}: has no {part} utterances; see `num-utts-subset`")
            self._scheduler = self._make_scheduler(catalog, utterances)
        options = self._stored.options
        self.num_pdfs = catalog.plan.num_pdfs
        self.input_dim = catalog.plan.feature_dim
        self.ivector_dim = catalog.plan.ivector_dim
        self.left_context = options.left_context if left_context is None else left_context
        self.right_context = options.right_context if right_context is None else right_context
        self.frame_subsampling_factor = options.frame_subsampling_factor

    @property
    def den_graph(self) -> Path:
        """The denominator graph for `ChainLoss`. Beside it are `tree` and `0.trans_mdl`."""
        return self._stored.den_graph()

    def _identity(self) -> Identity:
        return super()._identity() | {
            **vars(self._context),
            "frame_shifts": self._frame_shifts,
            "part": self._part,
            "folder of the section": self._settings.parent.name,
            "digest of the run": self._fingerprint[:16],
        }

    def _batch_sizes(self, share: Share) -> list[int]:
        sizes: list[int] = self._scheduler.schedule(share, self._options).minibatches[:, 2].tolist()
        return sizes

    def _batches(self, share: Share) -> Iterator[ChainBatch | Nnet3Batch]:
        options = self._options
        schedule = self._scheduler.schedule(share, options)
        with self._unchanged():
            catalog = Catalog(self._settings.parent)
            catalog.fingerprint()
            read_targets = self._stored.reader(catalog)
        key = derive_key(share.seeded_key, "chunks", share.index) if options.shuffle else None
        with catalog:
            utterances = self._utterances(catalog, read_targets, schedule, share.epoch)
            minibatches = drawn(utterances, schedule.minibatches, key)
            if options.equal_batches:
                minibatches = none_empty(minibatches, self._weightless)
            is_empty = True
            for chunks in filter(None, minibatches):
                is_empty = False
                yield self._batch(chunks)
        if is_empty and options.equal_batches and len(schedule.minibatches):
            raise DataError(
                f"{self._settings.parent}: every chunk of a worker's share was dropped, so it "
                "cannot keep step with the other ranks; use fewer workers"
            )

    def _utterances(
        self, catalog: Catalog, read_targets: TargetReader[Any], schedule: Schedule, epoch: int
    ) -> Iterator[list[tuple[int, _Chunk | None]]]:
        """The chunks of each, with the numbers of their shapes."""
        offset = window_offset(epoch, self.frame_subsampling_factor) if self._frame_shifts else 0
        lengths = self._stored.lengths(catalog)[schedule.utterances]
        numbers = self._scheduler.shapes
        dropped: Counter[str] = Counter()
        example = ""
        for place, row in enumerate(np.stack([schedule.utterances, lengths, schedule.keys], 1), 1):
            utterance, length, key = row.tolist()
            plan = self._stored.cut(length, key)
            targets, skips = read_targets(utterance, plan)
            for skip in skips:
                # One skip stands for all chunks of an utterance without a supervision.
                dropped[skip.reason] += sum(each is None for each in targets) // len(skips)
                example = example or skip.detail
            if place == len(lengths) and dropped:
                self._warn(epoch, dropped, int(schedule.minibatches[:, 2].sum()), example)
            inputs = self._inputs(catalog, utterance, plan, offset)
            yield [
                (numbers[shape], None if target is None else _Chunk(shape, rows, ivector, target))
                for (shape, rows, ivector), target in zip(inputs, targets, strict=True)
            ]

    def _inputs(
        self, catalog: Catalog, utterance: int, plan: ChunkPlan, offset: int
    ) -> Iterator[tuple[Shape, Float32s, Float32s | None]]:
        """They are copies, so that a chunk in the buffer does not keep its whole utterance."""
        features, ivectors = catalog.features(utterance), catalog.ivectors(utterance)
        with catalog.blame("features", utterance):
            checked_inputs(features, ivectors, dataclasses.replace(plan, num_frames=len(features)))
        starts = (plan.chunks[:, START] + offset).tolist()
        periods = (plan.chunks[:, IVECTOR_FRAME] // (catalog.plan.ivector_period or 1)).tolist()
        for shape, start, period in zip(self._shapes(plan), starts, periods, strict=True):
            size, left, right = shape
            rows = features.take(np.arange(start - left, start + size + right), 0, mode="clip")
            yield shape, rows, None if ivectors is None else ivectors.take(period, 0, mode="clip")

    def _shapes(self, plan: ChunkPlan) -> list[Shape]:
        left, right = self._context.left_context, self._context.right_context
        return [
            (row[SIZE], row[LEFT] if left is None else left, row[RIGHT] if right is None else right)
            for row in plan.chunks.tolist()
        ]

    def _batch(self, chunks: list[_Chunk]) -> ChainBatch | Nnet3Batch:
        shapes, rows, ivectors, targets = zip(*chunks, strict=True)
        (size, left, right), factor = shapes[0], self.frame_subsampling_factor
        features = {"input": torch.from_numpy(np.array(rows))}
        indexes = {"input": _indexes(np.arange(-left, size + right))}
        if self.ivector_dim:
            features["ivector"] = torch.from_numpy(np.array(ivectors)[:, None])
            indexes["ivector"] = _indexes(np.arange(1))
        indexes["output"] = _indexes(factor * np.arange(size // factor))
        return _with_targets(features, targets, indexes)

    def _weightless(self, chunk: _Chunk) -> _Chunk:
        """Only a product that drops chunks needs this, and its targets have weights."""
        return chunk._replace(target=chunk.target.weightless())

    def _make_scheduler(self, catalog: Catalog, utterances: Int64s) -> Scheduler:
        stored = self._stored
        keys = np.fromiter((stored.key(catalog.key(u)) for u in utterances), np.int64)
        lengths = stored.lengths(catalog)[utterances]
        return Scheduler(
            utterances,
            lengths,
            keys,
            stored.options,
            lambda length, key: self._shapes(stored.cut(length, key)),
        )

    def _warn(self, epoch: int, dropped: Counter[str], chunks: int, example: str) -> None:
        reasons = ", ".join(f"{reason}: {count}" for reason, count in dropped.most_common())
        _log.warning(
            "%s: epoch %d drops %d of this worker's %d chunks (%s), such as %s",
            *(self._settings.parent, epoch, dropped.total(), chunks, reasons, example),
        )

    @contextlib.contextmanager
    def _unchanged(self) -> Iterator[None]:
        """Files read in this context are the dataset's own, even if a run is under way."""
        self._check_files()
        try:
            yield
        finally:
            self._check_files()

    def _check_files(self) -> None:
        with contextlib.suppress(DataError, FileNotFoundError):
            if settings_fingerprint(self._settings) == self._fingerprint:
                return
        raise DataError(
            f"{self._settings.parent}: has changed since this dataset was made; make the dataset "
            "again once the run has finished"
        )


def _find_product(root: Path, section: str | None) -> tuple[AnyProduct, type[StoredChunks[Any]]]:
    known = {
        product.section: (product, kind)
        for product in sorted(known_products(), key=lambda product: product.section)
        if (kind := product.stored()) and issubclass(kind, StoredChunks)
    }
    if section not in (None, *known):
        raise OptionError(f"section must be {' or '.join(known)}, not {section!r}")
    names = list(known) if section is None else [section]
    found = [name for name in names if (root / known[name][0].files.work).is_dir()]
    if len(found) > 1:
        both = " and ".join(found[:2])
        raise OptionError(f"{root}: has chunks of both {both}; name one as the section")
    if not found or not (root / known[found[0]][0].files.settings).is_file():
        wanted = " or ".join(f"`{name}:`" for name in found or names)
        raise DataError(
            f"{root}: is not ready for cutting chunks: run `egsmith run CONFIG shards` with the "
            f"section {wanted} in the config"
        )
    return known[found[0]]


def _with_targets(
    features: dict[str, Tensor], targets: Sequence[Any], indexes: dict[str, Tensor]
) -> ChainBatch | Nnet3Batch:
    """The type of the targets decides that of the minibatch."""
    if isinstance(targets[0], ChainTarget):
        supervisions, weights, names = map(list, zip(*targets, strict=True))
        deriv_weights = {"output": torch.from_numpy(np.array(weights))}
        return ChainBatch(features, {"output": supervisions}, deriv_weights, indexes, names)
    if isinstance(targets[0], FrameLabels):
        counts, pdfs, label_weights = map(np.concatenate, zip(*targets, strict=True))
        ends = np.cumsum(counts).reshape(len(targets), -1)
        labels = padded_labels(ends - counts.reshape(ends.shape), ends, pdfs, label_weights)
        return Nnet3Batch(features, {"output": labels}, indexes)
    return Nnet3Batch(features | {"output": torch.from_numpy(np.array(targets))}, {}, indexes)


def _indexes(times: Int64s) -> Tensor:
    indexes = np.zeros((len(times), 3), np.int64)
    indexes[:, 1] = times
    return torch.from_numpy(indexes)
