"""Spreading archives over disks, by the entries `1`, `2` and so on in a product's `storage/`.

A job makes each archive's link with `ArchivePlaces`. The controller tells egsmith's archives on the
disks from other files there.
"""

import contextlib
import functools
import itertools
import logging
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from egsmith.errors import DataError
from egsmith.io.sinks import sync_directory
from egsmith.io.sources import describe
from egsmith.recipe.provenance.ledger import Claim, Ledger, is_same, link_of, times_of
from egsmith.recipe.provenance.recording import claim_link, foreign_file, retract, set_aside
from egsmith.recipe.receipts import checksum
from egsmith.shards import layout
from egsmith.shards.layout import Numbering, ProductFiles

STORAGE = "storage"


_log = logging.getLogger(__name__)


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


class ArchivePlaces:
    """The paths of a product's `count` archives, spread over `disks` of `storage/` if not 0.

    Constructing it removes egsmith's archives of other names, so that no disk holds both.
    """

    def __init__(
        self, product: str, stem: str, numbering: Numbering, count: int, disks: int
    ) -> None:
        retract(product)
        self._paths = [Path(product, numbering.name(stem, number)) for number in range(count)]
        self._disks = disks
        self._ledger = Ledger(Path(), layout.finish_job(product))
        for stale in set(Path(product).glob(f"{stem}.*.ark")) - set(self._paths):
            self._clear(stale)

    def prepared(self, archives: Iterable[int]) -> Iterator[tuple[int, Path]]:
        """Some archives, counted from 0, each with a path that leads to its disk."""
        paths = {archive: self._paths[archive] for archive in archives}
        # All that change disks go first, since the check for room has counted them as free.
        for path in paths.values():
            if not self._is_users_link(path) and link_of(path) != self._link(path):
                self._clear(path)
        for archive, path in paths.items():
            if self._disks and not self._is_users_link(path):
                self._make_link(path)
            yield archive, path

    def _link(self, path: Path) -> bytes:
        """Relative, as Kaldi's `remove_egs.sh` needs it."""
        if not self._disks:
            return b""
        return os.fsencode(f"{STORAGE}/{disk_of(path.name, self._disks) + 1}/{path.name}")

    def _is_users_link(self, path: Path) -> bool:
        return path.is_symlink() and not self._ledger.made_link(str(path))

    def _clear(self, path: Path) -> None:
        # Another job may be clearing the same file.
        with contextlib.suppress(FileNotFoundError):
            if self._ledger.is_damaged_archive(str(path)):
                set_aside(path.resolve())
        self._ledger.remove(str(path))

    def _make_link(self, path: Path) -> None:
        link = self._link(path)
        target = path.parent / os.fsdecode(link)
        is_new = link_of(path) != link
        if is_new and (found := next(filter(os.path.lexists, (path, target)), None)):
            raise foreign_file(str(found))
        claim_link(Claim(str(path), link=link, stored=os.fsencode(os.path.realpath(target))))
        if is_new:
            try:
                os.symlink(link, path)
            except OSError as error:
                raise DataError(f"{path}: cannot be made a link: {describe(error)}") from None
            sync_directory(path.parent)


def find_disk_faults(root: Path, products: Sequence[ProductFiles]) -> Iterator[str]:
    for product in products:
        yield from disk_faults(root / product.name)
    for one, other in itertools.combinations(products, 2):
        disks = [find_disks(root / product.name) for product in (one, other)]
        if one.stem != other.stem or not any(disks):
            continue
        pairs = itertools.product([*disks[0], root / one.name], [*disks[1], root / other.name])
        if shared := next((pair for pair in pairs if is_same(*pair)), None):
            yield (
                f"{shared[0]} and {shared[1]} are one folder, but both products have archives "
                f"named {one.stem}.*.ark; give each its own folders"
            )


def find_foreign_archives(ledger: Ledger, wanted: list[str]) -> Iterator[str]:
    """Other people's files on the disks, where archives with the `wanted` names would go."""
    for pattern in (Path(name) for name in wanted if name.endswith(".ark")):
        disks = find_disks(ledger.root / pattern.parent)
        for number, disk in enumerate(disks):
            for name in layout.existing(disk, [pattern.name]):
                path = str(pattern.with_name(name))
                if disk_of(name, len(disks)) == number and _is_foreign(ledger, path, disk / name):
                    yield str((disk / name).relative_to(ledger.root))


def _is_foreign(ledger: Ledger, path: str, file: Path) -> bool:
    link = ledger.root / path
    # The link itself is judged in the first case, and the user's link is followed in the second.
    if is_same(link, file) or (link.is_symlink() and not ledger.made_link(path)):
        return False
    stray = find_stray(ledger, path)
    return stray is None or not is_same(stray, file)


def find_stray(ledger: Ledger, path: str) -> Path | None:
    """egsmith's archive on a disk, if its link at `path` is gone or no longer leads to it."""
    if path not in ledger.links:
        return None
    file, link = ledger.links[path].stored_file, ledger.root / path
    if not os.path.isfile(file) or file.is_symlink() or is_same(file, link):
        return None
    # With both its link and its disk gone, the directory may have been moved aside to be kept.
    is_on_a_disk = any(is_same(disk, file.parent) for disk in find_disks(link.parent))
    if not (is_on_a_disk or ledger.made_link(path)):
        return None
    status = file.stat()
    for claim in ledger.claims(path):
        # The time tells it from the same bytes, written there for another output directory.
        is_as_left = (claim.size, claim.times[0]) == (status.st_size, status.st_mtime_ns)
        if is_as_left and (claim.times == times_of(status) or claim.sha256 == checksum(file)):
            return file
    return None


def remove_stray(ledger: Ledger, path: str) -> None:
    if stray := find_stray(ledger, path):
        try:
            stray.unlink()
        except OSError as error:
            # A failing disk turns read-only, and must not hold up the run that replaces it.
            _log.warning("%s: is no longer used, but cannot be removed: %s", stray, describe(error))
    if not ledger.made_link(path):
        ledger.links.pop(path, None)


def links_in(ledger: Ledger, products: Collection[str]) -> list[str]:
    """The paths in these products' directories at which egsmith has made a link."""
    return [path for path in ledger.links if os.path.dirname(path) in products]


def stored_files(root: Path, product: str) -> Iterator[os.stat_result]:
    """The state of each archive that earlier runs put on a product's disks."""
    ledger = Ledger(root)
    for path in links_in(ledger, [product]):
        with contextlib.suppress(OSError):
            yield ledger.links[path].stored_file.stat()
