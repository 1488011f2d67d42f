"""A product's `storage/` folder, whose entries `1`, `2` and so on lead to disks for archives."""

import functools
import itertools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

STORAGE = "storage"


def find_disks(directory: Path) -> list[Path]:
    """The folders that a product's `storage/` should have, by how many numbers are in it."""
    storage = directory / STORAGE
    try:
        count = sum(bool(re.fullmatch("[0-9]+", name)) for name in os.listdir(storage))
    except OSError:
        return []
    return [storage / str(number) for number in range(1, count + 1)]


def disk_faults(directory: Path) -> Iterator[str]:
    """A line for each reason why archives cannot be spread as `storage/` asks."""
    storage, disks = directory / STORAGE, find_disks(directory)
    if storage.is_symlink() and not os.path.exists(storage):
        yield _leads_nowhere(storage)
    elif os.path.isdir(storage) and not disks:
        yield f"{storage}: shows no disk; link 1, 2 and so on in it to folders, or remove it"
    for disk in disks:
        if not os.path.lexists(disk):
            yield f"{disk}: is missing; the disks must be numbered from 1 to {len(disks)}"
        elif not os.path.exists(disk):
            yield _leads_nowhere(disk)
        elif not disk.is_dir():
            yield f"{disk}: is not a directory"
        elif disk.samefile(directory):
            yield f"{disk}: leads back to {directory}, where the archives' links go"
        elif not os.access(disk, os.R_OK | os.W_OK | os.X_OK):
            yield f"{disk}: cannot be written to"


def _leads_nowhere(link: Path) -> str:
    return (
        f"{link}: leads to {link.readlink()}, which cannot be reached; "
        "mount or make it, or change the link"
    )


def disk_of(name: str, disks: int) -> int:
    """The disk of an archive, counted from 0. Kaldi's `create_data_link.pl` picks the same."""
    numbers = map(int, re.findall("[0-9]+", name))
    weighted = zip(numbers, itertools.cycle(_weights(disks)))
    return sum(number * weight for number, weight in weighted) % disks


@functools.cache
def _weights(disks: int) -> list[int]:
    """With no factor in common with `disks`, so that each number of a name visits every disk."""
    return [weight for weight in range(1, disks + 1) if math.gcd(weight, disks) == 1]


def link_text(name: str, disks: int) -> str:
    """Relative, as Kaldi's `remove_egs.sh` needs it."""
    return f"{STORAGE}/{disk_of(name, disks) + 1}/{name}"


def is_same(one: Path, other: Path) -> bool:
    """Whether both exist and are one file, though a disk may be mounted under several names."""
    try:
        return one.samefile(other)
    except OSError:
        return False
