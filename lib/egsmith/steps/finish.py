"""Complete a product's directory as Kaldi's trainers expect it, and clear out stale archives."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from egsmith.corpus.experiment import Experiment
from egsmith.corpus.options import Inputs
from egsmith.corpus.pipeline_spec import PipelineSpec, as_flags
from egsmith.corpus.plan import Plan, silence_phones
from egsmith.corpus.stored import load_document, map_rows
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.io.sinks import Sink
from egsmith.recipe import layout
from egsmith.recipe.layout import Product
from egsmith.recipe.provenance.recording import remove_all_but, retract
from egsmith.recipe.receipts import FileRecord, publish, read_receipts, write_receipt
from egsmith.steps.tallies import shuffle_tally, spill_tallies


def degs(inputs: Inputs, silence: tuple[int, ...] | None, receipts: list[str]) -> None:
    experiment, plan = Experiment(inputs), load_document(layout.plan("degs"), Plan)
    tally, written = shuffle_tally(), read_receipts(map(Path, receipts))
    phones = silence_phones(experiment) if silence is None else silence
    info = {
        "num_frames": tally.frames,
        "frames_per_archive": tally.frames // tally.archives,
        "num_archives_priors": sum("priors_egs" in file.path for file in written),
        "ivector_dim": plan.ivector_dim,
        "silence.csl": ":".join(map(str, phones)),
        "num_archives": tally.archives,
    }
    model = {"final.mdl": (experiment.root / experiment.model).read_bytes()}
    _finish("degs", model | _system_files(experiment, plan.pipeline), info, written)


def egs(inputs: Inputs, frames_per_eg: int, receipts: list[str]) -> None:
    plan = load_document(layout.plan("egs"), Plan)
    info = {
        "left_context": plan.left_context,
        "right_context": plan.right_context,
        "frames_per_eg": frames_per_eg,
        **_frame_info("egs", plan),
    }
    files = _system_files(Experiment(inputs), plan.pipeline)
    _finish("egs", files, info, read_receipts(map(Path, receipts)))


def nnet3_egs(inputs: Inputs, chunking: ChunkOptions, receipts: list[str]) -> None:
    experiment, plan = Experiment(inputs), load_document(layout.plan("nnet3_egs"), Plan)
    info = {
        "left_context": chunking.left_context,
        "right_context": chunking.right_context,
        "left_context_initial": chunking.left_context_initial,
        "right_context_final": chunking.right_context_final,
        "frames_per_eg": ",".join(map(str, chunking.num_frames)),
        "feat_dim": plan.feature_dim,
        "final.ie.id": _extractor_id(experiment),
        **_frame_info("nnet3_egs", plan),
    }
    # Kaldi's trainers take the absence of this file for a factor of 1.
    if chunking.frame_subsampling_factor != 1:
        info = {"frame_subsampling_factor": chunking.frame_subsampling_factor, **info}
    written, made = read_receipts(map(Path, receipts)), []
    if scripts := [Path(f.path) for f in written if Path(f.path).match("egs.*.scp")]:
        with Sink(index := Path("nnet3_egs/egs.scp")) as sink:
            for script in scripts:
                sink.write(script.read_bytes())
        made.append(FileRecord.of(index))
    _finish("nnet3_egs", _system_files(experiment, plan.pipeline), info, written, *made)


def _frame_info(product: Product, plan: Plan) -> dict[str, int]:
    (tally,) = spill_tallies(product, 1)
    frames = map_rows(layout.catalog(product)[1])["frames"]
    return {
        "num_frames": int(frames.sum(dtype=np.int64)),
        "egs_per_archive": tally.examples // tally.archives,
        "ivector_dim": plan.ivector_dim,
        "num_archives": tally.archives,
    }


def _system_files(experiment: Experiment, pipeline: PipelineSpec) -> dict[str, bytes]:
    """What a trainer copies to its own directory, so that decoding finds the same features."""
    copied = {"tree": experiment.tree}
    texts = {"cmvn_opts": as_flags(pipeline.cmvn, with_defaults=False)}
    if experiment.has(phones := experiment.system_directory / "phones.txt"):
        copied["phones.txt"] = phones
    if pipeline.splice is not None and pipeline.lda_file is not None:
        copied["final.mat"], texts["splice_opts"] = (
            Path(pipeline.lda_file),
            as_flags(pipeline.splice),
        )
    if pipeline.deltas is not None:
        texts |= {
            "delta_order": str(pipeline.deltas.delta_order),
            "delta_opts": as_flags(pipeline.deltas),
        }
    files = {name: (experiment.root / path).read_bytes() for name, path in copied.items()}
    return files | {name: f"{text}\n".encode() for name, text in texts.items()}


def _extractor_id(experiment: Experiment) -> str:
    """Kaldi names an iVector extractor by the MD5 sum of its file."""
    if experiment.inputs.online_ivectors is None:
        return ""
    directory = experiment.directory("online-ivectors")
    if experiment.has(directory / "final.ie.id") or not experiment.has(directory / "final.ie"):
        return experiment.text(directory / "final.ie.id")
    extractor = (experiment.root / directory / "final.ie").read_bytes()
    return hashlib.md5(extractor, usedforsecurity=False).hexdigest()


def _finish(
    product: Product,
    files: Mapping[str, bytes],
    info: Mapping[str, object],
    written: list[FileRecord],
    *made: FileRecord,
) -> None:
    """`info` ends with `num_archives`, without which no trainer starts."""
    retract(product)
    ours = [*made, *(publish(Path(product, name), data) for name, data in files.items())]
    kept = {file.path for file in (*written, *ours)} | {f"{product}/info/{name}" for name in info}
    remove_all_but(product, kept)
    ours += [publish(Path(product, "info", name), f"{value}\n") for name, value in info.items()]
    write_receipt(layout.receipt(product, "finish"), ours)
