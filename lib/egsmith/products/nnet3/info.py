"""The small files that Kaldi's nnet3 trainers read in `nnet3_egs/`."""

import hashlib

from egsmith.corpus.experiment import Experiment
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.steps.finish import FinishedArchives


def info(done: FinishedArchives, chunking: ChunkOptions) -> dict[str, object]:
    files: dict[str, object] = {
        "info/left_context": chunking.left_context,
        "info/right_context": chunking.right_context,
        "info/left_context_initial": chunking.left_context_initial,
        "info/right_context_final": chunking.right_context_final,
        "info/frames_per_eg": ",".join(map(str, chunking.num_frames)),
        "info/feat_dim": done.plan.feature_dim,
        "info/final.ie.id": _extractor_id(done.experiment),
    }
    # Kaldi's trainers take the absence of this file for a factor of 1.
    if chunking.frame_subsampling_factor != 1:
        files["info/frame_subsampling_factor"] = chunking.frame_subsampling_factor
    return files


def _extractor_id(experiment: Experiment) -> str:
    """Kaldi names an iVector extractor by the MD5 sum of its file."""
    if experiment.inputs.online_ivectors is None:
        return ""
    directory = experiment.directory("online-ivectors")
    if experiment.has(directory / "final.ie.id") or not experiment.has(directory / "final.ie"):
        return experiment.text(directory / "final.ie.id")
    extractor = (experiment.root / directory / "final.ie").read_bytes()
    return hashlib.md5(extractor, usedforsecurity=False).hexdigest()
