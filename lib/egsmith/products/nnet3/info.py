"""The small files that Kaldi's nnet3 trainers read in `nnet3_egs/`."""

from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.features.planning import extractor_id
from egsmith.steps.finish import FinishedArchives, priors_file


def info(done: FinishedArchives, chunking: ChunkOptions) -> dict[str, object]:
    files: dict[str, object] = {
        "info/left_context": chunking.left_context,
        "info/right_context": chunking.right_context,
        "info/left_context_initial": chunking.left_context_initial,
        "info/right_context_final": chunking.right_context_final,
        "info/frames_per_eg": ",".join(map(str, chunking.num_frames)),
        "info/feat_dim": done.plan.feature_dim,
        "info/final.ie.id": extractor_id(done.experiment),
    }
    # Kaldi's trainers take the absence of this file for a factor of 1.
    if chunking.frame_subsampling_factor != 1:
        files["info/frame_subsampling_factor"] = chunking.frame_subsampling_factor
    if done.plan.has_frame_labels:
        files |= priors_file("nnet3_egs")
    return files
