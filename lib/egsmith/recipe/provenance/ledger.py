"""The ledger of the files that egsmith wrote. No other file is ever replaced or removed.

A job appends a claim to its own journal before a file takes its name, so that no kill leaves a
file unaccounted for. The controller settles the journals into one document.
"""

import contextlib
import dataclasses
import os
import stat
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from egsmith.digests import file_crc32, short_digest
from egsmith.errors import DataError
from egsmith.io.sinks import PARTIAL_SUFFIX, sync_directory
from egsmith.recipe.receipts import checksum
from egsmith.shards import layout, migration
from egsmith.shards.stored import load_document, save_document

SETTLED = layout.PROVENANCE / "files.json"
JOURNALS = layout.PROVENANCE / "claims"

# The second covers `combine.egs`, `combine.cegs` and their like.
_ARCHIVE_SUFFIXES = (".ark", "egs")
_HEAD_BYTES = 4096


@dataclass(frozen=True)
class Claim:
    """A file as egsmith wrote it. In `work/` and `logs/`, the path alone makes it egsmith's."""

    path: str
    size: int = -1
    sha256: str = ""
    """Or the CRC-32 of a spill, which is as large as its product and is soon deleted."""
    head: str = ""
    """The checksum of an archive's start, which tells a damaged archive from another one."""
    link: bytes = b""
    """Where the path leads, if it is a symbolic link."""
    times: tuple[int, int] = (0, 0)
    """The times of modification and of change at which the file was known to have these bytes."""
    partial: bytes = b""
    """In place of all the above: the hidden file that is being written for the path."""
    stored: bytes = b""
    """In a claim to the `link` itself, which egsmith made: the full path that it led to."""

    @property
    def stored_file(self) -> Path:
        return Path(os.fsdecode(self.stored))


@dataclass(frozen=True)
class _Settled:
    root: str
    files: list[Claim]


def describe_file(path: Path, content: Path) -> Claim:
    """The claim to `path`, for when it has the bytes of the file `content`."""
    head = _head(content) if path.name.endswith(_ARCHIVE_SUFFIXES) else ""
    digest = _checksum_of(str(path), content)
    return Claim(str(path), content.stat().st_size, digest, head, link_of(path))


def _checksum_of(path: str, content: Path) -> str:
    return file_crc32(content) if layout.is_spill(path) else checksum(content)


def link_of(path: Path) -> bytes:
    return os.fsencode(os.readlink(path)) if path.is_symlink() else b""


def times_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_mtime_ns, status.st_ctime_ns


def journal(job: str) -> Path:
    return JOURNALS / f"{job}.jsonl"


def append_claim(job: str, claim: Claim, *, durable: bool = False) -> None:
    with journal(job).open("ab") as file:
        # The line before may have been cut short.
        file.write(b"\n" + msgspec.json.encode(claim))
        if durable:
            file.flush()
            os.fsync(file.fileno())
            sync_directory(JOURNALS)


class Ledger:
    """The claims in an output directory: the settled ones, and those in the journals of `jobs`."""

    def __init__(self, root: Path, jobs: str = "*") -> None:
        self.root = root
        self._claims: dict[str, list[Claim]] = {}
        self.links: dict[str, Claim] = {}
        """The links that egsmith made into `storage/`, by path."""
        self._partials: list[bytes] = []
        self._checksums: dict[tuple[str, tuple[int, int]], str] = {}
        self._journals = sorted(root.glob(str(journal(jobs))), key=os.path.getmtime)
        self.is_new = True
        """No run has settled its claims here, or they are lost."""
        origin = root
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, DataError):
            settled = load_document(root / SETTLED, _Settled)
            self.add(settled.files)
            self.is_new, origin = False, Path(settled.root)
        for path in self._journals:
            for line in path.read_bytes().splitlines():
                with contextlib.suppress(msgspec.DecodeError):
                    self.add([msgspec.json.decode(line, type=Claim)])
        self.leave_to(origin)

    def leave_to(self, origin: Path) -> None:
        """In a copy of the directory `origin`, what links still lead to is that directory's."""
        if not os.path.isdir(self.root) or is_same(origin, self.root):
            return
        for path in self.paths if os.path.isdir(origin) else []:
            # A link into `storage/` may have been deleted, while its disk is still shared.
            name = _target(self.links[path]) if path in self.links else path
            if os.path.realpath(origin / name) == os.path.realpath(self.root / name):
                del self._claims[path]
        self.links = {path: self._as_it_leads_now(link) for path, link in self.links.items()}

    def _as_it_leads_now(self, link: Claim) -> Claim:
        stored = os.path.realpath(self.root / _target(link))
        return dataclasses.replace(link, stored=os.fsencode(stored))

    def add(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            if claim.partial:
                self._partials.append(claim.partial)
            elif claim.stored:
                self.links[claim.path] = claim
            else:
                self._claims.setdefault(claim.path, []).append(claim)

    @property
    def paths(self) -> list[str]:
        return list(self._claims)

    def claims(self, path: str) -> list[Claim]:
        return self._claims.get(path, [])

    def made_link(self, path: str) -> bool:
        """Whether there is a link of egsmith's at `path`, wherever it leads."""
        return path in self.links and self.links[path].link == link_of(self.root / path)

    def intact(self, path: str, *, reading: bool = False) -> Claim | None:
        """The claim whose bytes the file has. Only with `reading` are its times never trusted."""
        try:
            status = (self.root / path).stat()
            link = link_of(self.root / path)
        except OSError:
            return None
        times = times_of(status)
        claims = [c for c in self.claims(path) if (c.size, c.link) == (status.st_size, link)]
        if not claims or not stat.S_ISREG(status.st_mode):
            return None
        if (path, times) not in self._checksums:
            if not reading and (unchanged := [claim for claim in claims if claim.times == times]):
                return unchanged[-1]
            self._checksums[path, times] = _checksum_of(path, self.root / path)
        same = [claim for claim in claims if claim.sha256 == self._checksums[path, times]]
        return dataclasses.replace(same[-1], times=times) if same else None

    def owns(self, path: str) -> bool:
        """Whether there is a file of egsmith's at `path`. A result must be as written, or empty."""
        file = self.root / path
        if path not in self._claims or not file.is_file():
            return False
        if layout.is_scratch(path):
            return not file.is_symlink()
        is_emptied = file.stat().st_size == 0 and not file.is_symlink()
        return is_emptied or self.intact(path) is not None

    def may_write(self, path: str) -> bool:
        file = self.root / path
        if file.is_symlink() and not file.exists():
            # Kaldi's users spread archives over disks by making their links in advance.
            return file.suffix == ".ark"
        if file.suffix == PARTIAL_SUFFIX:
            return any(file.resolve() == left.resolve() for left in self._leftovers())
        return not file.exists() or self.owns(path) or self.is_damaged_archive(path)

    def remove(self, path: str) -> None:
        """Remove a file if it is egsmith's. A link to it stays, unless egsmith made that too."""
        # Another job may be removing the same file.
        with contextlib.suppress(FileNotFoundError):
            if self.owns(path):
                (self.root / path).resolve().unlink()
            if self.made_link(path) and not os.path.exists(self.root / path):
                (self.root / path).unlink()

    def settle(self, ahead: Iterable[str] = (), touched: Collection[str] = ()) -> None:
        """Fold the journals into one document, while no job runs, and clear up after kills.

        `ahead` are files of `work/` and `logs/` that are about to be written. Those in `touched`
        were just written, and have other times only because Snakemake set them.
        """
        migration.remove_obsolete(self.root, self._claims)
        settled = {path: Claim(path) for path in ahead}
        self.links = {path: link for path, link in self.links.items() if self._matters(link)}
        for path, claims in self._claims.items():
            if os.path.isfile(file := self.root / path):
                if path in touched:
                    claims.append(dataclasses.replace(claims[-1], times=times_of(file.stat())))
                intact = self.intact(path)
                settled[path] = intact or claims[-1]
                if intact and self.made_link(path):
                    self.links[path] = self._as_it_leads_now(self.links[path])
            elif path in self.links:
                settled[path] = claims[-1]
        for partial in self.root.glob(f"{layout.PROVENANCE}/**/.*{PARTIAL_SUFFIX}"):
            partial.unlink(missing_ok=True)
        self._partials = [partial for partial in self._partials if not self._discard(partial)]
        (self.root / JOURNALS).mkdir(exist_ok=True)
        files = [*settled.values(), *self.links.values()]
        files += [Claim("", partial=partial) for partial in self._partials]
        save_document(self.root / SETTLED, _Settled(str(self.root), files))
        for folded in self._journals:
            folded.unlink(missing_ok=True)
        self._claims = {path: [claim] for path, claim in settled.items()}
        self._journals = []

    def _discard(self, partial: bytes) -> bool:
        """Whether a half-written file is gone. Its disk may be read-only, or not mounted."""
        file = self.root / os.fsdecode(partial)
        with contextlib.suppress(OSError):
            file.unlink()
        is_out_of_reach = os.path.isabs(partial) and not os.path.isdir(file.parent)
        return not (is_out_of_reach or os.path.lexists(file))

    def _matters(self, link: Claim) -> bool:
        """Whether the link or its archive is still there, perhaps on a disk that is not mounted."""
        file = link.stored_file
        return self.made_link(link.path) or os.path.exists(file) or not os.path.isdir(file.parent)

    def _leftovers(self) -> list[Path]:
        return [self.root / os.fsdecode(partial) for partial in self._partials]

    def is_damaged_archive(self, path: str) -> bool:
        """Whether it starts as egsmith wrote it and has not grown, but is not whole."""
        file = self.root / path
        if not file.is_file() or self.intact(path):
            return False
        size = file.stat().st_size
        return any(
            claim.head
            and claim.link == link_of(file)
            and size <= claim.size
            and claim.head == _head(file)
            for claim in self.claims(path)
        )


def _target(link: Claim) -> Path:
    return Path(link.path).parent / os.fsdecode(link.link)


def _head(path: Path) -> str:
    with path.open("rb") as file:
        return short_digest(file.read(_HEAD_BYTES))


def is_same(one: Path, other: Path) -> bool:
    """Whether both exist and are one file, though a disk may be mounted under several names."""
    try:
        return one.samefile(other)
    except OSError:
        return False
