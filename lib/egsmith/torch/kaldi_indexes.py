"""Kaldi's directories of `.scp` indexes, from `combine_egs.sh` and `chain2`.

An index may have tables beside it that weigh its examples and rename their outputs.
"""

import re
from pathlib import Path
from typing import NamedTuple

from egsmith.errors import DataError
from egsmith.io.specifiers import parse_specifier
from egsmith.io.text import read_text
from egsmith.shards.layout import read_numbering

_CHAIN2_INFO = "info.txt"


class IndexTables(NamedTuple):
    """Specifiers, which are empty for a table that an index lacks."""

    weights: str = ""
    outputs: str = ""
    has_languages: bool = False
    """Whether the keys name the outputs, as those from the `combine_egs.sh` of chain2 do."""


def find_indexes(directory: Path, stem: str) -> list[Path] | None:
    """Those that a trainer reads, or None for a directory of archives."""
    if (directory / "info/num_tasks").is_file():
        count = read_numbering(directory)[1]
        indexes = [directory / f"{stem}.{number + 1}.scp" for number in range(count)]
        for index in indexes:
            for path in (index, _table(index, "weight"), _table(index, "output")):
                if not path.is_file():
                    raise DataError(f"{directory}: is from combine_egs.sh, but lacks {path.name}")
        return indexes
    info = directory / _CHAIN2_INFO
    if not info.is_file() or not re.search("^dir_type ", text := read_text(info), re.MULTILINE):
        return None
    if not (found := re.search(r"^num_scp_files +([1-9]\d{0,8})\s*$", text, re.MULTILINE)):
        raise DataError(
            f"{directory}: is a directory of chain2 whose {info.name} has no num_scp_files; give "
            "the one that randomize_egs.sh or combine_egs.sh makes of it"
        )
    return [directory / f"train.{number + 1}.scp" for number in range(int(found[1]))]


def find_tables(specifier: str) -> IndexTables:
    index = Path(parse_specifier(specifier).script or "")
    if index.suffix != ".scp":
        return IndexTables()
    paths = (_table(index.absolute(), kind) for kind in ("weight", "output"))
    weights, outputs = (f"ark:{path}" if path.is_file() else "" for path in paths)
    is_chain2 = index.with_name(_CHAIN2_INFO).is_file()
    return IndexTables(weights, outputs, is_chain2 and bool(weights) and not outputs)


def _table(index: Path, kind: str) -> Path:
    """`cegs.1.scp` has `cegs.weight.1.ark`, and `combine.scp` has `combine.weight.ark`."""
    return index.with_name(re.sub(r"(\.\d+)?\.scp$", rf".{kind}\1.ark", index.name))
