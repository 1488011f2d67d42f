"""Telling egsmith's archives on the disks of `storage/` from other files there."""

import contextlib
import itertools
import logging
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from egsmith.io.sources import describe
from egsmith.recipe.provenance import names
from egsmith.recipe.provenance.ledger import Ledger, times_of
from egsmith.recipe.receipts import checksum
from egsmith.recipe.storage import disk_faults, disk_of, find_disks, is_same
from egsmith.shards.layout import ProductFiles

_log = logging.getLogger(__name__)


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
            for name in names.existing(disk, [pattern.name]):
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
