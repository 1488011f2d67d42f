"""Record the checksum of every input file, for the manifest."""

from pathlib import Path

from egsmith.corpus.experiment import TablePart
from egsmith.progress import tracked
from egsmith.recipe import layout
from egsmith.recipe.receipts import FileRecord, write_receipt
from egsmith.recipe.tracking import watch


def run(root: str, parts: list[TablePart]) -> None:
    files = [Path(name) for name in watch(Path(root), parts).files if Path(root, name).is_file()]
    records = (FileRecord.of(file, root=Path(root)) for file in tracked(files, "files", len(files)))
    write_receipt(layout.INPUT_CHECKSUMS, records)
