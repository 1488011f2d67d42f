"""A format that no shared code knows: an example is a few notes."""

import functools

from egsmith.inspection.value_types import ValueType
from egsmith.inspection.views import View
from egsmith.io.blocks import read_blocks
from egsmith.io.codec import Codec
from egsmith.io.formats import Format
from egsmith.report.timeline import curve


def read_tune(reader):
    reader.expect("<Tune>")
    notes = reader.int_vector()
    reader.expect("</Tune>")
    return notes


def write_tune(writer, notes):
    writer.token("<Tune>").int_vector(notes).token("</Tune>")


TUNE = Codec(read_tune, write_tune, item="example")
FORMAT = Format(
    name="tune",
    token=b"<Tune>",
    codec=TUNE,
    read_blocks=functools.partial(read_blocks, codec=TUNE),
    stem="tunes",
    value_type=lambda _: VALUE_TYPE,
)
VALUE_TYPE = ValueType(
    FORMAT.name,
    FORMAT.plural,
    TUNE,
    lambda stats, notes: stats.spread_all("pitch", notes),
    lambda notes, _: View({"notes": notes}, [curve("Notes", "", notes)]),
)
TUNES = [(f"t{number}", [number, number + 4]) for number in range(20)]
