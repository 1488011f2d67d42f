"""Record the checksum of every input file, for the manifest."""

from pathlib import Path

from egsmith.progress import tracked
from egsmith.recipe.provenance.inputs import input_files
from egsmith.recipe.receipts import FileRecord, write_receipt
from egsmith.recipe.run import check_is_utf8
from egsmith.shards import layout


def run() -> None:
    root, names, _ = input_files()
    for name in names:
        check_is_utf8(name, "an input file")
    files = [Path(name) for name in names if (root / name).is_file()]
    records = [FileRecord.of(file, root=root) for file in tracked(files, "files", len(files))]
    write_receipt(layout.INPUT_CHECKSUMS, records)
