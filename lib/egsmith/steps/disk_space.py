"""Whether each file system has room for its part of a run."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from egsmith.errors import DataError, located
from egsmith.recipe.numbering import PLAIN, Numbering
from egsmith.recipe.provenance.spread import stored_files
from egsmith.recipe.storage import disk_of, find_disks
from egsmith.report.wording import file_size
from egsmith.shards import layout
from egsmith.shards.layout import ProductFiles
from egsmith.steps.output_size import Size


class Demand(NamedTuple):
    files: ProductFiles
    size: Size
    numbering: Numbering


def check_room(files: ProductFiles, size: Size, numbering: Numbering) -> None:
    """Refuse, in a step, to start on archives that the disks cannot hold."""
    with located(files.name):
        check_disks(Path.cwd(), [Demand(files, size, numbering)])


def check_disks(root: Path, demands: list[Demand], shard_bytes: float = 0) -> None:
    """The files that the run replaces count as free. Folders on one file system add up."""
    shares = [(root, 0.0), (root / layout.SHARDS, shard_bytes)]
    for demand in demands:
        shares.append((root / demand.files.work, demand.size.work_bytes))
        shares += _final_shares(root, demand)
    for device, (folder, needed) in _by_device(shares).items():
        free: float = shutil.disk_usage(folder).free
        if needed > free and shard_bytes:
            free += _bytes_on(device, _files_under(root / layout.SHARDS))
        if needed > free:
            free += sum(_replaced_bytes(root, demand, device) for demand in demands)
        if needed > free:
            is_main = device == nearest_existing(root).stat().st_dev
            remedy = "set another output-dir" if is_main else "link another disk in its place"
            raise DataError(
                f"needs about {file_size(needed)}, but the disk of {folder} has {file_size(free)} "
                f"free; make room, or {remedy}"
            )


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))


def _final_shares(root: Path, demand: Demand) -> Iterator[tuple[Path, float]]:
    """The bytes that a product's directory and each of its disks get."""
    directory, size = root / demand.files.name, demand.size
    disks = find_disks(directory)
    for numbering, count, total in (
        (demand.numbering, size.archives, size.final_bytes - size.side_bytes),
        (PLAIN, size.side_archives, size.side_bytes),
    ):
        if not (disks and count):
            yield directory, total
            continue
        chosen = Counter(disk_of(numbering.name("", each), len(disks)) for each in range(count))
        # A disk that cannot be reached has its own error.
        yield from ((disks[d], total * n / count) for d, n in chosen.items() if disks[d].is_dir())


def _by_device(shares: Iterable[tuple[Path, float]]) -> dict[int, tuple[Path, float]]:
    """For each file system, its first folder and the sum of its shares."""
    sums: dict[int, tuple[Path, float]] = {}
    for path, size in shares:
        folder = nearest_existing(path)
        device = folder.stat().st_dev
        first, before = sums.get(device, (folder, 0))
        sums[device] = (first, before + size)
    return sums


def _replaced_bytes(root: Path, demand: Demand, device: int) -> float:
    directory = root / demand.files.name
    results = _bytes_on(device, [*_files_under(directory), *stored_files(root, demand.files.name)])
    if find_disks(directory):
        # Archives that move to another disk go only after `work/` has been filled.
        results = min(results, _by_device(_final_shares(root, demand)).get(device, (root, 0))[1])
    return results + _bytes_on(device, _files_under(root / demand.files.work))


def _bytes_on(device: int, files: Iterable[os.stat_result]) -> float:
    return sum({file.st_ino: file.st_size for file in files if file.st_dev == device}.values())


def _files_under(folder: Path) -> Iterator[os.stat_result]:
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                yield os.lstat(os.path.join(parent, name))
            except FileNotFoundError:
                continue  # Another job has just put it in its place.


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
