"""Estimates of a run's archives and disk space, from the utterances that `check` has read."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

from egsmith.errors import DataError, located
from egsmith.recipe import layout
from egsmith.recipe.config import Discriminative, Frames, Nnet3
from egsmith.recipe.layout import Product
from egsmith.recipe.run import Run
from egsmith.steps.output_size import OutputSizes, Size, as_bytes, check_disk
from egsmith.steps.roles import Roles
from egsmith.steps.trial_split import TrialSplit

_SHARD_BYTES_PER_GZIP_BYTE = 1.5


def degs_size(options: Discriminative, sizes: OutputSizes, trial: TrialSplit) -> Size:
    scale = sizes.frames / max(trial.statistics.frames, 1)
    lattices = Size(0, trial.lattice_bytes * scale, trial.stored_bytes * scale)
    pieces = sizes.pieces(trial.statistics, options.samples_per_iter)
    total = pieces + lattices + sizes.priors(options.num_utts_subset)
    return dataclasses.replace(total, archives=max(1, total.archives))


def egs_size(options: Frames, sizes: OutputSizes, roles: Roles) -> Size:
    sampling, frames_per_eg = options.sampling(0), options.frames_per_eg
    archives = sizes.frame_archives(roles, sampling, frames_per_eg, options.samples_per_iter)
    return archives + sizes.frame_subsets(roles, options)


def nnet3_egs_size(options: Nnet3, sizes: OutputSizes, roles: Roles) -> Size:
    chunking, compress = options.chunk_options(), options.compress
    archives = sizes.chunk_archives(roles, chunking, compress, options.samples_per_iter)
    return archives + sizes.chunk_subsets(roles, options, chunking, compress)


def describe_size(sizes: OutputSizes, size: Size) -> str:
    return (
        f"{round(len(sizes.lengths) * sizes.scale)} utterances and {sizes.frames} frames give "
        f"about {size.archives} archive{'s' if size.archives > 1 else ''} and "
        f"{as_bytes(size.final_bytes)}"
    )


def total_size(run: Run, sizes: Mapping[Product, Size]) -> Size:
    """That of all the products, with the shards that they share."""
    packed = sum(run.watched(group).size for group in run.tables if group != "features")
    shards = run.watched("features").size + _SHARD_BYTES_PER_GZIP_BYTE * packed
    return sum(sizes.values(), Size(0, 0, shards))


def check_output_dir(output_dir: Path, size: Size, products: list[Product]) -> None:
    """Refuse a directory that cannot be made or written to, or that has no room for `size`."""
    existing = next(path for path in (output_dir, *output_dir.parents) if os.path.exists(path))
    with located("output-dir"):
        if not existing.is_dir():
            raise DataError(f"{existing} is not a directory")
        if not os.access(existing, os.W_OK | os.X_OK):
            raise DataError(f"{existing} cannot be written to")
        ours = [layout.SHARDS, *map(layout.folder, products), *map(Path, products)]
        needed = size.final_bytes + size.work_bytes
        check_disk(existing, needed, [output_dir / folder for folder in ours])
