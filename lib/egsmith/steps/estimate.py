"""Estimates of a run's archives and disk space, from the utterances that `check` has read."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from egsmith.errors import DataError, located
from egsmith.experiment.files import Experiment
from egsmith.recipe.run import Run
from egsmith.shards.files import TableIndex
from egsmith.shards.selection import Selection
from egsmith.steps.output_size import OutputSizes, Size, as_bytes
from egsmith.steps.room import Demand, check_disks, nearest_existing

_SHARD_BYTES_PER_GZIP_BYTE = 1.5


class Sampled(NamedTuple):
    key: str
    source: str
    """The file that the first value is from."""
    values: list[bytes]
    """Encoded, from each of the product's `sampled` tables."""


@dataclass(frozen=True)
class Trial:
    """What `check` gives a product that finds its size by making some examples."""

    experiment: Experiment
    sizes: OutputSizes
    sample: Iterable[Sampled]
    seconds: float
    utterances: int | None
    """The number of usable ones, if every table was read to its end."""
    warn: Callable[[str], None]
    note: Callable[[str], None]
    selection: Selection
    features: TableIndex
    expected: Size | None
    """What follows from the size of a usual example, if the product has a `Shuffling`."""


def describe_size(sizes: OutputSizes, size: Size) -> str:
    return (
        f"{round(len(sizes.lengths) * sizes.scale)} utterances and {sizes.frames} frames give "
        f"about {size.archives} archive{'s' if size.archives > 1 else ''} and "
        f"{as_bytes(size.final_bytes)}"
    )


def total_size(run: Run, sizes: Iterable[Size]) -> Size:
    """That of all the products, with the shards that they share."""
    packed = sum(run.watched(group).size for group in run.tables if group != "features")
    shards = run.watched("features").size + _SHARD_BYTES_PER_GZIP_BYTE * packed
    return sum(sizes, Size(0, 0, shards))


def check_output_dir(output_dir: Path, total: Size, demands: list[Demand]) -> None:
    """Refuse a directory that cannot be made or written to, or that has no room for `total`."""
    existing = nearest_existing(output_dir)
    with located("output-dir"):
        if not existing.is_dir():
            raise DataError(f"{existing} is not a directory")
        if not os.access(existing, os.W_OK | os.X_OK):
            raise DataError(f"{existing} cannot be written to")
        shards = total.work_bytes - sum(demand.size.work_bytes for demand in demands)
        check_disks(output_dir, demands, shards)
