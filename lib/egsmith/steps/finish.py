"""Complete a product's directory as Kaldi's trainers expect it, and clear out stale archives."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from egsmith.experiment.files import ModelExperiment
from egsmith.features.plan import PipelineSpec, Plan
from egsmith.io.sinks import Sink
from egsmith.io.text import encode_text
from egsmith.recipe.provenance.recording import remove_all_but, retract
from egsmith.recipe.receipts import FileRecord, publish, read_receipts, write_receipt
from egsmith.shards.layout import Numbering, ProductFiles
from egsmith.shards.stored import load_document, map_rows, save_settings


@dataclass(frozen=True)
class FinishedArchives:
    plan: Plan
    frames: int
    examples: int
    archives: int
    files: list[FileRecord]
    """All that earlier steps put in the product's directory."""

    @property
    def pipeline(self) -> PipelineSpec:
        return self.plan.pipeline


Content: TypeAlias = bytes | str | int | Path | None
"""Bytes, a value for a line of text, a file to copy, or None for no file."""
Info: TypeAlias = dict[str, Content | Callable[[FinishedArchives], Content]]
"""The small files of a product's directory, by name. A function is for what is not known before
the run, so that the names alone can tell what is in its way."""

COMMON_INFO: Info = {
    "cmvn_opts": lambda done: done.pipeline.cmvn_flags(with_defaults=False),
    "info/num_frames": lambda done: done.frames,
    "info/ivector_dim": lambda done: done.plan.ivector_dim,
}
SHUFFLED_INFO: Info = {"info/egs_per_archive": lambda done: done.examples // done.archives}


def tree_info(experiment: ModelExperiment) -> Info:
    """For a product with a model: its tree, and any names of its phones."""
    paths = filter(None, (experiment.tree, experiment.phones))
    return {path.name: experiment.root / path for path in paths}


def run(
    files: ProductFiles,
    info: Callable[[], Info],
    numbering: Numbering,
    is_shuffled: bool,
    jobs: int,
) -> None:
    product, stem = files.name, files.stem
    written = read_receipts(files.example_receipts(jobs))
    counts = [file.examples or 0 for file in written if Path(file.path).match(f"{stem}.*.ark")]
    frames = int(map_rows(files.catalog_rows)["frames"].sum(dtype=np.int64))
    done = FinishedArchives(
        load_document(files.plan, Plan), frames, sum(counts), len(counts), written
    )
    # No trainer starts without the counts, so they come last.
    entries = {**COMMON_INFO, **info(), **(SHUFFLED_INFO if is_shuffled else {})}
    entries |= numbering.counts(done.archives, done.examples if is_shuffled else frames)
    values = {name: each(done) if callable(each) else each for name, each in entries.items()}
    contents = {Path(product, name): _as_bytes(v) for name, v in values.items() if v is not None}

    retract(product)
    ours = _join_indexes(Path(product, f"{stem}.scp"), written)
    remove_all_but(product, {file.path for file in (*written, *ours)} | set(map(str, contents)))
    ours += [publish(path, content) for path, content in contents.items()]
    save_settings(files.finished, {}, [files.catalog_header.name])
    write_receipt(files.finish_receipt, ours)


def _as_bytes(content: Content) -> bytes:
    if isinstance(content, Path):
        return content.read_bytes()
    return content if isinstance(content, bytes) else encode_text(f"{content}\n")


def _join_indexes(index: Path, written: list[FileRecord]) -> list[FileRecord]:
    """One `.scp` file for all archives, if each has one."""
    scripts = [Path(file.path) for file in written if Path(file.path).match(f"{index.stem}.*.scp")]
    if not scripts:
        return []
    with Sink(index) as sink:
        for script in scripts:
            sink.write(script.read_bytes())
    return [FileRecord.of(index)]
