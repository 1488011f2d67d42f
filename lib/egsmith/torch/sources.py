"""Finding a dataset's archives, and dividing their records among workers."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from zlib_ng.zlib_ng import crc32

from egsmith.arrays import Bools
from egsmith.digests import short_digest
from egsmith.errors import DataError, OptionError
from egsmith.io.blocks import RecordBlock
from egsmith.io.specifiers import is_specifier, parse_specifier, split_offset
from egsmith.io.streams import take
from egsmith.io.tables import table_name
from egsmith.randomness import derive_key, permutation
from egsmith.shards.layout import read_numbering
from egsmith.torch.epochs import Share
from egsmith.torch.kaldi_indexes import find_indexes

Archive: TypeAlias = str | os.PathLike[str]
Archives: TypeAlias = Archive | Iterable[Archive]
"""Files, specifiers such as `scp:egs.scp`, or directories of numbered archives."""

# Each record has one of its archive's places. Steps of the golden ratio spread any run of records
# evenly over them, so an archive can be divided without knowing its length.
_PLACES = 1 << 32
_GOLDEN_STEP = 0x9E3779B9

_SAMPLED_BYTES = 4096


def find_specifiers(archives: Archives, stem: str) -> list[str]:
    """A directory stands for the numbered archives or indexes that it tells Kaldi's trainers of."""
    specifiers = []
    for archive in [archives] if isinstance(archives, str | os.PathLike) else archives:
        if isinstance(archive, str) and is_specifier(archive):
            parsed = parse_specifier(archive)
            if (parsed.archive or parsed.script or "-") == "-":
                raise OptionError(f"{archive}: standard input cannot be read for each epoch")
            specifiers.append(archive)
        else:
            path = Path(archive).absolute()
            specifiers += _of_directory(path, stem) if path.is_dir() else [_of_file(path)]
    if not specifiers:
        raise OptionError("a dataset needs at least one archive")
    # Every rank sees this much at once, and not only the one that comes to read the file.
    for specifier in specifiers:
        if (path := file_of(specifier)).is_file() and path.stat().st_size == 0:
            raise empty_error(specifier)
    return specifiers


def empty_error(specifier: str) -> DataError:
    return DataError(f"{table_name(specifier)}: has no examples; was it written or copied in full?")


def file_of(specifier: str) -> Path:
    """The archive or index that a specifier names. For a command there is no such file."""
    parsed = parse_specifier(specifier)
    return Path(parsed.archive or parsed.script or "")


def sample_digest(specifier: str) -> str:
    """Of a file's size and start, so that it may be moved or copied. Of a command, its text."""
    # A file that cannot be read is reported by the worker that comes to read it.
    with contextlib.suppress(OSError):
        if (path := file_of(specifier)).is_file():
            with path.open("rb") as file:
                return short_digest(b"%d " % path.stat().st_size + file.read(_SAMPLED_BYTES))
    return short_digest(specifier)


def archive_order(count: int, share: Share, *, shuffle: bool) -> Sequence[int]:
    """The numbers of the archives, in an order that all shares of an epoch agree on."""
    if not shuffle:
        return range(count)
    order: list[int] = permutation(derive_key(share.key, "archives"), count).tolist()
    return order


def portions(count: int, share: Share, *, shuffle: bool) -> Iterator[tuple[int, range]]:
    """The archives that a worker reads, each with the places that are the worker's own.

    The archives lie end to end, so only a worker's first and last are also read by others.
    """
    order = archive_order(count, share, shuffle=shuffle)
    start, end = share.of(count * _PLACES)
    for slot in range(start // _PLACES, -(-end // _PLACES)):
        base = slot * _PLACES
        yield order[slot], range(max(start - base, 0), min(end - base, _PLACES))


def is_command(specifier: str) -> bool:
    parsed = parse_specifier(specifier)
    return (parsed.archive or parsed.script or "").rstrip().endswith("|")


def records_at(
    blocks: Iterable[RecordBlock], places: range, key: int, *, by_value: bool = False
) -> Iterator[RecordBlock]:
    """Those records of an archive whose place is in `places`.

    `by_value` is for a command: Kaldi's shufflers give each worker another order, and may renumber.
    """
    if len(places) == _PLACES:
        yield from blocks
        return
    passed = 0
    for block in blocks:
        if by_value:
            steps = np.array([crc32(value) for _, value in block.items()], np.uint64)
        else:
            steps = np.arange(passed, passed := passed + len(block), dtype=np.uint64)
        found = (key % _PLACES + _GOLDEN_STEP * steps) % _PLACES
        if len(chosen := np.flatnonzero((places.start <= found) & (found < places.stop))):
            yield take(block, chosen)


def records_where(blocks: Iterable[RecordBlock], is_chosen: Bools | None) -> Iterator[RecordBlock]:
    """Those records of an archive that `is_chosen` marks. None stands for all."""
    passed = 0
    for block in blocks:
        if is_chosen is None:
            yield block
        elif len(chosen := np.flatnonzero(is_chosen[passed : passed + len(block)])):
            yield take(block, chosen)
        passed += len(block)


def _of_directory(directory: Path, stem: str) -> list[str]:
    if (indexes := find_indexes(directory, stem)) is not None:
        return [_of_file(index, "scp") for index in indexes]
    return list(map(_of_file, _numbered(directory, stem)))


def _numbered(directory: Path, stem: str) -> Iterator[Path]:
    numbering, count = read_numbering(directory)
    first = numbering.name(stem, 0)
    firsts = sorted(path.name for path in directory.glob(numbering.name("*egs", 0)))
    if firsts and first not in firsts:
        raise DataError(f"{directory}: has {firsts[0]}, but this dataset reads {first}")
    return (directory / numbering.name(stem, archive) for archive in range(count))


def _of_file(path: Path, kind: str = "ark") -> str:
    if not path.is_file():
        raise DataError(f"{path}: there is no such file")
    # An offset keeps a name from being taken for a command, or for a name with an offset.
    is_plain = not path.name.rstrip().endswith("|") and split_offset(path.name)[1] is None
    return f"{kind}:{path}" if is_plain else f"{kind}:{path}:0"
