"""How large a product will be, and the limits on that.

Each step that writes examples asks here first, and `check` asks the same questions.
"""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from egsmith.arrays import Int32s, Int64s
from egsmith.corpus.plan import Plan
from egsmith.errors import DataError, OptionError, located
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.examples.frames.options import SamplingOptions
from egsmith.examples.frames.sampling import count_draws
from egsmith.examples.nnet3.assembly import MAX_UTTERANCE_BYTES
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ChunkOptions
from egsmith.io.spill import Archives
from egsmith.recipe import layout
from egsmith.recipe.config import DiagnosticOptions
from egsmith.recipe.layout import Product
from egsmith.steps.roles import Roles

MAX_GROWTH = 1000
"""Of examples over their features as 32-bit floats. One epoch of usual ones is 5 to 30."""
ALWAYS_ALLOWED_BYTES = 2e9
MAX_ARCHIVES = 1_000_000
MAX_SMALL_ARCHIVES = 10_000
SMALL_SAMPLES_PER_ITER = 1000

_NNET2_RECORD_BYTES = 110
_NNET3_RECORD_BYTES = 200
_SPILL_RECORD_BYTES = 16


@dataclass(frozen=True)
class Size:
    """Of some files of a product, and of those that they need in `work/` meanwhile."""

    archives: int
    final_bytes: float
    work_bytes: float = 0

    def __add__(self, other: "Size") -> "Size":
        return Size(
            self.archives + other.archives,
            self.final_bytes + other.final_bytes,
            self.work_bytes + other.work_bytes,
        )


@dataclass(frozen=True)
class OutputSizes:
    """The sizes of a product's parts. Each method refuses a part that would pass a limit."""

    plan: Plan
    lengths: Int32s
    """The frames of each utterance."""
    scale: float = 1
    """The size of the corpus over that of `lengths`, where only some of it was read."""

    @property
    def frames(self) -> int:
        return round(int(self.lengths.sum(dtype=np.int64)) * self.scale)

    def pieces(self, statistics: SplitStatistics, samples_per_iter: int) -> Size:
        """`degs.N.ark` without its lattices. `statistics` may be those of a sample."""
        plan, scale = self.plan, self.frames / max(statistics.frames, 1)
        pieces = round(statistics.segments_kept * scale)
        archives = min(pieces, self.frames // samples_per_iter + 1)
        rows = statistics.frames_after_excise * scale
        rows += pieces * (plan.left_context + plan.right_context)
        size = rows * (plan.feature_dim + plan.ivector_dim + plan.speaker_dim + 4)
        with located("discriminative"):
            self._check_bytes(size, self.frames, self._nnet2_context)
            _check_archives(archives, samples_per_iter)
        return Size(archives, size)

    def priors(self, num_utts_subset: int) -> Size:
        share = min(1, num_utts_subset / (len(self.lengths) * self.scale))
        frames = self.frames * share
        size = frames * self._nnet2_bytes(1)
        with located("discriminative"):
            self._check_bytes(size, frames, self._nnet2_context)
        return Size(0, size)

    def frame_archives(
        self, roles: Roles, sampling: SamplingOptions, frames_per_eg: int, samples_per_iter: int
    ) -> Size:
        epoch, each = self._training_examples(roles), self._nnet2_bytes(frames_per_eg)
        amount = f"num-samples {sampling.num_samples}"
        if sampling.num_epochs:
            amount = f"num-epochs {sampling.num_epochs:g}"
        with located("frames"):
            examples = count_draws(sampling, epoch)
            self._check_bytes(min(examples, epoch) * each, self.frames, self._nnet2_context)
            self._check_bytes(examples * each, self.frames, amount)
            return _spilled(examples, each, samples_per_iter)

    def frame_subsets(self, roles: Roles, options: DiagnosticOptions) -> Size:
        frames = self._subset_frames(roles, options)
        size = frames * self._nnet2_bytes(1)
        with located("frames"):
            self._check_bytes(size, frames, self._nnet2_context)
        return Size(0, size)

    def chunk_archives(
        self, roles: Roles, chunking: ChunkOptions, compress: bool, samples_per_iter: int
    ) -> Size:
        examples = self._training_examples(roles)
        each = self._nnet3_bytes(chunking, compress)
        with located("nnet3"):
            self._check_bytes(examples * each, self.frames, _chunk_shape(chunking))
            self._check_utterances(roles.examples, chunking, compress)
            return _spilled(examples, each, samples_per_iter)

    def chunk_subsets(
        self, roles: Roles, options: DiagnosticOptions, chunking: ChunkOptions, compress: bool
    ) -> Size:
        examples_per_frame = roles.examples.sum() / self.lengths.sum(dtype=np.int64)
        frames = self._subset_frames(roles, options)
        size = frames * examples_per_frame * self._nnet3_bytes(chunking, compress)
        with located("nnet3"):
            self._check_bytes(size, frames, _chunk_shape(chunking))
            self._check_utterances(roles.examples, chunking, compress)
        return Size(0, size)

    @property
    def _nnet2_context(self) -> str:
        return f"left-context {self.plan.left_context} and right-context {self.plan.right_context}"

    def _training_examples(self, roles: Roles) -> int:
        return round(int(roles.training_examples().sum()) * self.scale)

    def _subset_frames(self, roles: Roles, options: DiagnosticOptions) -> int:
        """Those of `combine.egs` and both diagnostic sets, which a small corpus cannot fill."""
        training = int(self.lengths[roles.train_subset].sum(dtype=np.int64))
        validation = int(self.lengths[roles.validation].sum(dtype=np.int64))
        return (
            min(options.num_frames_diagnostic, training)
            + min(options.num_train_frames_combine, training)
            + min(options.num_frames_diagnostic, validation)
            + min(options.num_valid_frames_combine, validation)
        )

    def _nnet2_bytes(self, labelled: int) -> int:
        plan = self.plan
        labelled = min(labelled, int(self.lengths.max()))
        rows = plan.left_context + labelled + plan.right_context
        matrix = plan.feature_dim * (rows + 8 if rows > 8 else 2 * rows)
        vector = 4 * (plan.ivector_dim + plan.speaker_dim)
        return _NNET2_RECORD_BYTES + matrix + 5 * labelled + vector

    def _nnet3_bytes(self, chunking: ChunkOptions, compress: bool) -> float:
        mean_length = float(self.lengths.mean())
        is_whole = chunking.num_frames == WHOLE_UTTERANCE
        chunk = mean_length if is_whole else min(chunking.chunk_sizes[0], mean_length)
        rows = chunking.left_context + chunk + chunking.right_context
        values = (rows + 8) * self.plan.feature_dim + 2 * self.plan.ivector_dim
        labels = 24 * chunk / chunking.frame_subsampling_factor
        return _NNET3_RECORD_BYTES + values * (1 if compress else 4) + rows + labels

    def _check_bytes(self, size: float, frames: float, cause: str) -> None:
        """Refuse examples that are out of all proportion to the `frames` that they come from.

        The message has no size in it, so that all steps that meet one cause say the same.
        """
        features = 4 * frames * self.plan.feature_dim
        if size > max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * features):
            raise OptionError(
                f"with {cause}, the examples would pass the limit of {MAX_GROWTH:,} times the size "
                f"of their features, or {as_bytes(ALWAYS_ALLOWED_BYTES)} if that is more"
            )

    def _check_utterances(self, examples: Int64s, chunking: ChunkOptions, compress: bool) -> None:
        """An utterance's chunks are built at once, in room for their largest form."""
        rows = examples * (chunking.left_context + chunking.right_context) + self.lengths
        room = rows * (1 + self.plan.feature_dim * (2 if compress else 4))
        if room.max() > MAX_UTTERANCE_BYTES:
            raise OptionError(
                f"with {_chunk_shape(chunking)}, the examples of an utterance of "
                f"{self.lengths[room.argmax()]} frames would pass the limit of 8 GiB"
            )


def _chunk_shape(chunking: ChunkOptions) -> str:
    shape = f"frames-per-eg {','.join(map(str, chunking.num_frames))}"
    if chunking.num_frames_overlap:
        shape += f", num-frames-overlap {chunking.num_frames_overlap}"
    return (
        f"{shape}, left-context {chunking.left_context} and right-context {chunking.right_context}"
    )


def _spilled(examples: int, each: float, samples_per_iter: int) -> Size:
    archives = Archives.of_about(examples, samples_per_iter).count
    _check_archives(archives, samples_per_iter)
    return Size(archives, examples * each, examples * (each + _SPILL_RECORD_BYTES))


def _check_archives(archives: int, samples_per_iter: int) -> None:
    is_small = samples_per_iter < SMALL_SAMPLES_PER_ITER
    limit = MAX_SMALL_ARCHIVES if is_small else MAX_ARCHIVES
    if archives > limit:
        scope = f" where it is under {SMALL_SAMPLES_PER_ITER:,}" if is_small else ""
        raise OptionError(
            f"samples-per-iter {samples_per_iter} gives {archives:,} archives, "
            f"past the limit of {limit:,}{scope}"
        )


def check_room(product: Product, size: Size) -> None:
    """Refuse, in a step, to start on archives that the disk cannot hold."""
    folders = [Path(product), layout.folder(product)]
    with located(product):
        check_disk(Path.cwd(), size.final_bytes + size.work_bytes, folders)


def check_disk(directory: Path, needed: float, replaced: Iterable[Path]) -> None:
    """The files now in the folders `replaced` count as free, since a run replaces them."""
    free = shutil.disk_usage(directory).free
    if needed <= free:
        return
    free += sum(map(_bytes_under, replaced))
    if needed > free:
        raise DataError(
            f"needs about {as_bytes(needed)}, but the disk of {directory} has {as_bytes(free)} "
            "free; make room, or set another output-dir"
        )


def _bytes_under(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                total += os.lstat(os.path.join(parent, name)).st_size
            except FileNotFoundError:
                continue  # Another job has just put it in its place.
    return total


def as_bytes(size: float) -> str:
    return f"{size / 1e6:.1f} MB" if size < 1e9 else f"{size / 1e9:,.1f} GB"
