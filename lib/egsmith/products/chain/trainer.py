"""What Kaldi's `train.py` needs for `cegs/`: the small files in it, and its own flags."""

from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ChunkOptions
from egsmith.experiment.files import RATE, Experiment
from egsmith.experiment.flags import as_flags
from egsmith.products.chain import files
from egsmith.products.chain.options import FILES, Chain, ChainInputs
from egsmith.products.nnet3.trainer import common_flags, common_info, context_flags
from egsmith.report.facts import Training
from egsmith.steps.finish import Info


def info(inputs: ChainInputs, chunks: ChunkOptions, is_online: bool) -> Info:
    experiment = Experiment(inputs)
    symbols = files.phone_symbols(experiment)
    real = files.real_transitions(experiment)
    return {
        **{path.name: path for path in FILES.graphs},
        # The trainer puts this file into its model, which must still fit the base's graph.
        **({files.TRANSITIONS: experiment.root / real} if real else {}),
        **({files.PHONES: experiment.root / symbols} if symbols else {}),
        "info/num_pdfs": lambda done: done.plan.num_pdfs,
        **common_info(experiment, chunks, is_online),
        # Even at 1, so that a run which takes these graphs can check it.
        f"info/{RATE}": chunks.frame_subsampling_factor,
    }


def shape_flags(inputs: ChainInputs, chunks: ChunkOptions, has_rival: bool) -> dict[str, object]:
    """Those for the examples' contexts and frame rate, which `train_e2e.py` has too."""
    factor = chunks.frame_subsampling_factor
    needs = files.chain_target(inputs, has_rival).needs
    rate = None if factor == Chain.frame_subsampling_factor else factor
    contexts = context_flags(chunks, needs, shift=factor // 2)
    return {**contexts, "chain.frame-subsampling-factor": rate}


def weight_flags(weights: list[float]) -> dict[str, object]:
    """It is the trainers' default, but most recipes switch it off, and with it the weights."""
    return {"chain.apply-deriv-weights": True} if set(weights) - {1} else {}


def training(
    directory: str,
    archives: int,
    inputs: ChainInputs,
    chunks: ChunkOptions,
    phone_lm: PhoneLmOptions,
    has_rival: bool,
    weights: list[float],
) -> Training | None:
    """None for whole utterances, which `train.py` does not take. `weights` are any corpora's."""
    if chunks.num_frames == WHOLE_UTTERANCE:
        return None
    factor = chunks.frame_subsampling_factor
    # From stage -6 on, it estimates the phone model and builds the graphs itself.
    experiment = Experiment(inputs)
    is_prepared = experiment.is_promised(inputs.numerator_lattices or "")
    is_of_tree = files.estimates_phone_lm(experiment) and not weights
    builds_graphs = is_of_tree and not files.real_transitions(experiment)
    flags = {
        "stage": -6 if builds_graphs else -4,
        **common_flags(directory, archives * factor, inputs),
        "tree-dir": inputs.chain_tree,
        "lat-dir": inputs.numerator_lattices,
        "trainer.input-model": inputs.network if is_prepared else None,
        "egs.chunk-width": chunks.num_frames,
        **shape_flags(inputs, chunks, has_rival),
        **weight_flags(weights),
        "chain.lm-opts": as_flags(phone_lm, with_defaults=False) or None if builds_graphs else None,
        "trainer.num-chunk-per-minibatch": "1:128",
    }
    copy = f"copy {', '.join(files.GRAPH_FILES)} from {directory} to its --dir"
    return Training("steps/nnet3/chain/train.py", flags, first="" if builds_graphs else copy)
