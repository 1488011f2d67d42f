"""Reading an experiment's tables for `check`, and keeping what is wrong with their entries."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from egsmith.errors import DataError
from egsmith.experiment.files import AnyExperiment
from egsmith.experiment.reading import read_part
from egsmith.experiment.tables import Table
from egsmith.features.pipeline import FeaturePipeline
from egsmith.features.plan import Plan
from egsmith.hmm.paths import HmmPaths
from egsmith.shards.files import IndexBuilder, Place, TableIndex
from egsmith.shards.selection import Selection
from egsmith.steps.output_size import OutputSizes, Size

ValueCheck = Callable[[bytes], object]
"""Raises DataError for an encoded value that a product could not use."""

_SAMPLE_BYTES = 1 << 26


@dataclass
class Scan:
    """What was read of one table."""

    index: TableIndex
    is_whole: bool
    """Whether there was time to read it to the end."""
    faults: dict[str, list[str]]
    """Those that stop ingestion, by cause."""
    misfits: dict[str, dict[str, str]]
    """By key, those that stop a product if it uses the entry."""
    sample: dict[str, bytes] = field(default_factory=dict)
    """The first values, encoded."""


def value_checks(
    table: Table, plans: Mapping[str, Plan], hmms: HmmPaths | None
) -> dict[str, ValueCheck]:
    """What the steps of each product demand of a table's values, beyond what ingestion does."""
    kind = table.kind

    def check_ids(data: bytes) -> None:
        if hmms and kind.check_ids:
            kind.check_ids(kind.codec.decode(data), hmms)

    def for_plan(plan: Plan) -> ValueCheck:
        if check_pdfs := kind.check_pdfs:
            return lambda data: check_pdfs(kind.codec.decode(data), plan.num_pdfs)
        if table.name in plan.pipeline.tables:
            pipeline = FeaturePipeline(plan.pipeline, plan.stored_dim)
            return lambda data: pipeline.prepare(table.name, data)
        return check_ids

    return {product: for_plan(plan) for product, plan in plans.items() if table.name in plan.tables}


def scan_table(
    experiment: AnyExperiment,
    table: Table,
    checks: Mapping[str, ValueCheck],
    seconds: float,
    is_sampled: Callable[[str], bool],
) -> Scan:
    parts = table.find(experiment)
    index = IndexBuilder([part.name for part in parts])
    faults: dict[str, list[str]] = {}
    misfits: dict[str, dict[str, str]] = {product: {} for product in checks}
    sample: dict[str, bytes] = {}
    room, deadline = _SAMPLE_BYTES, None

    def note(fault: DataError) -> None:
        faults.setdefault(_cause(str(fault)), []).append(str(fault))

    for number, part in enumerate(parts):
        for key, data, shape in read_part(experiment.root, table, part, on_fault=note):
            # The value is not stored, since this index is only joined with others.
            index.add(key, Place(1, len(data), offset=0, source=number, checksum=0), shape)
            for product, message in _misfits(checks, data):
                misfits[product][key] = f"{part.name}: utterance {key}: {message}"
            if room > 0 and is_sampled(key):
                sample[key] = data
                room -= len(data)
            # The clock starts after the first entry, which may wait for a compilation.
            deadline = deadline or time.monotonic() + seconds
            if time.monotonic() > deadline:
                return Scan(index.build(), False, faults, misfits, sample)
    return Scan(index.build(), True, faults, misfits, sample)


def _misfits(checks: Mapping[str, ValueCheck], data: bytes) -> Iterator[tuple[str, str]]:
    for check in set(checks.values()):
        try:
            check(data)
        except DataError as error:
            yield from ((product, str(error)) for product in checks if checks[product] is check)


def _cause(message: str) -> str:
    """What the faults of a script file's entries share if they have one cause.

    That is the file that the entries point to, or else the words without their numbers.
    """
    match = re.fullmatch(r"(.*?): \w+ \S+: (.*)", message)
    if match is None:
        return message
    location, colon, _ = match[2].partition(": ")
    return f"{match[1]} {re.sub(r':[0-9].*' if colon else r'[0-9]+', '', location)}"


class Sampled(NamedTuple):
    key: str
    source: str
    """The file that the first value is from."""
    values: list[bytes]
    """Encoded, from each of the product's `sampled` tables."""


@dataclass(frozen=True)
class Trial:
    """What `check` gives a product that finds its size by making some examples."""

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
    """What follows from the size of a usual example, if its examples are shuffled one by one."""
