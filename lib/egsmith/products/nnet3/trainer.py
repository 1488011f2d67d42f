"""What Kaldi's nnet3 trainers need for a directory of examples: small files, and their flags."""

from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ChunkOptions
from egsmith.experiment.files import RATE, AnyExperiment, Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.experiment.network_needs import Needs
from egsmith.features.plan import MARKER_FILE, STATS_FILE
from egsmith.features.planning import extractor_id
from egsmith.products.nnet3.network import frame_level_target
from egsmith.products.nnet3.options import FILES, Nnet3Inputs
from egsmith.report.facts import Training
from egsmith.steps.finish import FinishedArchives, Info, tree_info

_USUAL_FINAL_JOBS = 8


def info(inputs: Nnet3Inputs, chunks: ChunkOptions, has_model: bool, is_online: bool) -> Info:
    experiment = Experiment(inputs)
    priors = {} if inputs.targets else {FILES.priors.name: FILES.priors}
    tree = tree_info(experiment) if has_model else {}
    return {**tree, **common_info(experiment, chunks, is_online), **priors}


def common_info(experiment: AnyExperiment, chunks: ChunkOptions, is_online: bool) -> Info:
    """Those that chain examples have too. `is_online` says that the CMVN is."""
    factor = chunks.frame_subsampling_factor
    files: Info = {
        "info/left_context": chunks.left_context,
        "info/right_context": chunks.right_context,
        "info/left_context_initial": chunks.left_context_initial,
        "info/right_context_final": chunks.right_context_final,
        "info/frames_per_eg": ",".join(map(str, chunks.num_frames)),
        "info/feat_dim": lambda done: done.plan.feature_dim,
        "info/final.ie.id": lambda _: extractor_id(experiment),
        # Kaldi's trainers take the absence of this file for a factor of 1.
        f"info/{RATE}": None if factor == 1 else factor,
    }
    if is_online:
        files[MARKER_FILE] = b""
        files[STATS_FILE] = _global_stats
    return files


def _global_stats(done: FinishedArchives) -> bytes | None:
    return online.global_stats.encode() if (online := done.pipeline.online) else None


def training(
    directory: str, archives: int, inputs: Nnet3Inputs, chunks: ChunkOptions, has_rival: bool
) -> Training | None:
    """None for whole utterances, which no trainer of Kaldi's takes."""
    if chunks.num_frames == WHOLE_UTTERANCE:
        return None
    needs = frame_level_target(inputs, has_rival).needs
    # `train_dnn.py` picks single frames out of chunks that are all alike.
    is_framewise = (
        len(chunks.num_frames) == chunks.frame_subsampling_factor == 1
        and max(chunks.left_context_initial, chunks.right_context_final) < 0
        and not (needs and any(needs.recurrence or ()))
    )
    # At their default stage, some skip making the network that estimates the input's transform.
    flags = {"stage": -10, **common_flags(directory, archives, inputs)}
    if is_framewise:
        flags["egs.frames-per-eg"] = chunks.num_frames
        flags["trainer.optimization.minibatch-size"] = _any_size_up_to(512)
    else:
        # Its own default of 40 frames on the left may be more than the examples have.
        flags |= {"egs.chunk-width": chunks.num_frames, "egs.chunk-left-context": 0}
        flags |= context_flags(chunks, needs, shift=0)
        flags["trainer.rnn.num-chunk-per-minibatch"] = _any_size_up_to(100)
    is_raw = bool(inputs.targets or not inputs.alignments)
    if not is_raw:
        flags |= {"ali-dir": inputs.alignments, "lang": inputs.lang}
    elif not inputs.targets:
        flags["use-dense-targets"] = False
    script = f"train_{'raw_' if is_raw else ''}{'dnn' if is_framewise else 'rnn'}.py"
    return Training(f"steps/nnet3/{script}", flags)


def _any_size_up_to(most: int) -> str:
    """To combine models, these trainers put `1:` in front, so no range may come first."""
    return f"{most},1:{most - 1}"


def common_flags(directory: str, most_jobs: int, inputs: Inputs) -> dict[str, object]:
    """The trainers refuse more jobs than they have archives to give them."""
    return {
        "egs.dir": directory,
        "feat-dir": inputs.data,
        "feat.online-ivector-dir": inputs.online_ivectors,
        "trainer.optimization.num-jobs-final": most_jobs if most_jobs < _USUAL_FINAL_JOBS else None,
    }


def context_flags(chunks: ChunkOptions, needs: Needs | None, shift: int) -> dict[str, object]:
    """The trainers count context beyond the network's own and their frame shifts."""
    if needs is None or needs.context is None:
        return {}
    left, right = (side + shift for side in needs.context)
    spare = {}
    if any(needs.recurrence or ()):
        spare["left-context"] = chunks.left_context - left
        spare["right-context"] = chunks.right_context - right
    spare["left-context-initial"] = chunks.left_context_initial - left
    spare["right-context-final"] = chunks.right_context_final - right
    return {f"egs.chunk-{name}": frames for name, frames in spare.items() if frames >= 0}
