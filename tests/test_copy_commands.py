"""A format that no shared code knows gets its commands and `inspect` from its record alone."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from egsmith import products
from egsmith.copy_commands import CopyCommands
from egsmith.errors import DataError
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.options import Options, option
from report_support import complaint, spread, summary_of
from tunes import FORMAT, TUNE, TUNES

pytestmark = pytest.mark.kernels


@dataclass(frozen=True, kw_only=True)
class TransposeOptions(Options):
    semitones: int = option(0, "Raise each note by this.")


def transposed(blocks, options, name):
    for block in blocks:
        tunes = ((key, TUNE.decode(data) + options.semitones) for key, data in block.items())
        yield RecordBlock.join([make_record(key, TUNE.encode(notes)) for key, notes in tunes])


COMMANDS = CopyCommands(FORMAT)
COPY = COMMANDS.copy("copy-tunes", "ark:a ark:b", edit=transposed, edit_options=TransposeOptions)
SHUFFLE = COMMANDS.shuffle("shuffle-tunes", "ark:a ark:b")
SUBSET = COMMANDS.subset("subset-tunes", "--n=3 ark:a ark:b", verb="kept")


@pytest.fixture(autouse=True, params=["b", "t"])
def _tunes(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(products, "formats", lambda: [FORMAT])
    with TableWriter(f"ark,scp,{request.param}:in.ark,in.scp", TUNE) as writer:
        for key, notes in TUNES:
            writer.write(key, notes)


def call(command, arguments):
    command.main(arguments.split(), standalone_mode=False)


def tunes_in(name):
    return [(key, notes.tolist()) for key, notes in read_table(f"ark:{name}", TUNE)]


def test_copy():
    call(COPY, "scp:in.scp ark:even ark,t:odd")
    assert (tunes_in("even"), tunes_in("odd")) == (TUNES[::2], TUNES[1::2])
    call(COPY, "--semitones=12 --keep-proportion=2 ark:in.ark ark:out")
    assert tunes_in("out")[:3] == [("t0", [12, 16]), ("t0", [12, 16]), ("t1", [13, 17])]


def test_shuffle():
    call(SHUFFLE, "--srand=1 ark:in.ark ark:out")
    assert tunes_in("out") != TUNES
    assert sorted(tunes_in("out")) == sorted(TUNES)


@pytest.mark.parametrize("count", [0, 3])
def test_subset(count, caplog):
    with caplog.at_level(logging.INFO, "egsmith"):
        call(SUBSET, f"--n={count} --randomize-order=false ark:in.ark ark:out")
    kept = tunes_in("out")
    assert len(kept) == count
    assert kept == [tune for tune in TUNES if tune in kept]
    assert caplog.messages == [f"kept {count} examples"]


@pytest.mark.parametrize(
    ("command", "flags"), [(COPY, ""), (SHUFFLE, ""), (SUBSET, ""), (SUBSET, "--n=0")]
)
def test_empty_input_leaves_no_file(command, flags):
    Path("empty").touch()
    with pytest.raises(DataError, match=r"^empty: gives no examples to write$"):
        call(command, f"{flags} ark:empty ark:out")
    assert not Path("out").exists()


def test_inspect():
    pitches = spread([note for _, notes in TUNES for note in notes])
    for name in ("in.ark", "in.scp"):
        found = summary_of(name)
        assert (found["kind"], found["count"], found["pitch"]) == ("tunes", 20, pitches)
    assert summary_of("in.ark", "--key", "t3", "--plot", "out.png")["notes"] == [3, 7]
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_inspect_finds_one_value_or_the_rest_of_an_archive():
    offset = int(Path("in.scp").read_text().splitlines()[3].partition(":")[2])
    assert summary_of(f"in.ark:{offset}")["notes"] == [3, 7]
    assert summary_of(f"in.ark:{offset - len('t3 ')}")["count"] == 17
    Path("one").write_bytes(Path("in.ark").read_bytes()[offset:])
    assert summary_of("one")["kind"] == "tune"


def test_inspect_names_a_damaged_archive():
    Path("cut").write_bytes(Path("in.ark").read_bytes()[:-3])
    assert "an archive of tunes, but is damaged after 19 records" in complaint("cut")


def test_a_listed_format_comes_before_the_tokens_that_are_only_named(monkeypatch):
    Path("words").write_text("a <RnnlmExample> ")
    assert "an RNNLM example, which inspect does not read" in complaint("words")
    listed = replace(FORMAT, token=b"<RnnlmExample>")
    monkeypatch.setattr(products, "formats", lambda: [listed])
    assert "seems to be an archive of tunes" in complaint("words")
