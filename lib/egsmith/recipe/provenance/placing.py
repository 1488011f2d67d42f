"""Preparing the names and the disks of a job's archives."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from egsmith.errors import DataError
from egsmith.io.sinks import sync_directory
from egsmith.io.sources import describe
from egsmith.recipe.numbering import Numbering
from egsmith.recipe.provenance.ledger import Claim, Ledger, link_of
from egsmith.recipe.provenance.recording import claim_link, foreign_file, retract, set_aside
from egsmith.recipe.storage import link_text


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
        self._ledger = Ledger(Path(), f"{product}.finish")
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
        return os.fsencode(link_text(path.name, self._disks)) if self._disks else b""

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
