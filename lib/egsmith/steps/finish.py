"""Complete a product's directory as Kaldi's trainers expect it, and clear out stale archives."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.features.flags import as_flags
from egsmith.features.plan import PipelineSpec, Plan
from egsmith.io.sinks import Sink
from egsmith.recipe.calls import Call
from egsmith.recipe.numbering import Numbering
from egsmith.recipe.provenance.recording import remove_all_but, retract
from egsmith.recipe.receipts import FileRecord, publish, read_receipts, write_receipt
from egsmith.shards import layout
from egsmith.shards.stored import load_document, map_rows, save_settings


@dataclass(frozen=True)
class FinishedArchives:
    experiment: Experiment
    plan: Plan
    frames: int
    archives: int
    files: list[FileRecord]
    """All that earlier steps put in the product's directory."""


def priors_file(product: str) -> dict[str, object]:
    """For a product with frame labels, the priors that selection has counted."""
    path = layout.priors(product)
    return {path.name: path.read_bytes()}


def run(
    product: str,
    inputs: Inputs,
    *,
    stem: str,
    numbering: Numbering,
    uses_model: bool,
    is_shuffled: bool,
    info: Call | None,
    jobs: int,
) -> None:
    experiment = Experiment(inputs)
    plan = load_document(layout.plan(product), Plan)
    written = read_receipts(layout.example_receipts(product, jobs))
    counts = [file.examples or 0 for file in written if Path(file.path).match(f"{stem}.*.ark")]
    frames = int(map_rows(layout.catalog(product)[1])["frames"].sum(dtype=np.int64))
    files = _feature_files(experiment, plan.pipeline)
    if uses_model:
        files["tree"] = (experiment.root / experiment.tree).read_bytes()
        if experiment.phones:
            files["phones.txt"] = (experiment.root / experiment.phones).read_bytes()
    if info:
        files |= info(FinishedArchives(experiment, plan, frames, len(counts), written))
    if is_shuffled:
        files["info/egs_per_archive"] = sum(counts) // len(counts)
    files |= {"info/num_frames": frames, "info/ivector_dim": plan.ivector_dim}
    # No trainer starts without these, so they come last.
    files |= numbering.counts(len(counts), sum(counts) if is_shuffled else frames)

    retract(product)
    ours = _join_indexes(Path(product, f"{stem}.scp"), written)
    kept = {file.path for file in (*written, *ours)} | {f"{product}/{name}" for name in files}
    remove_all_but(product, kept)
    for name, value in files.items():
        ours.append(publish(Path(product, name), value if type(value) is bytes else f"{value}\n"))
    save_settings(layout.finished(product), {}, [layout.catalog(product)[0].name])
    write_receipt(layout.receipt(product, "finish"), ours)


def _feature_files(experiment: Experiment, pipeline: PipelineSpec) -> dict[str, object]:
    """What a trainer copies to its own directory, so that decoding finds the same features."""
    files = pipeline.cmvn_files()
    if pipeline.splice is not None and pipeline.lda_file is not None:
        files["final.mat"] = (experiment.root / pipeline.lda_file).read_bytes()
        files["splice_opts"] = as_flags(pipeline.splice)
    if pipeline.deltas is not None:
        files["delta_order"] = pipeline.deltas.delta_order
        files["delta_opts"] = as_flags(pipeline.deltas)
    return files


def _join_indexes(index: Path, written: list[FileRecord]) -> list[FileRecord]:
    """One `.scp` file for all archives, if each has one."""
    scripts = [Path(file.path) for file in written if Path(file.path).match(f"{index.stem}.*.scp")]
    if not scripts:
        return []
    with Sink(index) as sink:
        for script in scripts:
            sink.write(script.read_bytes())
    return [FileRecord.of(index)]
