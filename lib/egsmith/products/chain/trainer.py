"""The flags with which Kaldi's `train.py` takes `cegs/` whole, and with its denominator."""

from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ChunkOptions
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.features.flags import as_flags
from egsmith.products.chain import files
from egsmith.products.chain.options import Chain
from egsmith.products.nnet3.network import find_target
from egsmith.products.nnet3.trainer import common_flags, context_flags
from egsmith.report.facts import Training


def training(
    directory: str,
    archives: int,
    inputs: Inputs,
    chunks: ChunkOptions,
    phone_lm: PhoneLmOptions,
    has_rival: bool,
) -> Training | None:
    """None for whole utterances, which `train.py` does not take."""
    if chunks.num_frames == WHOLE_UTTERANCE:
        return None
    factor = chunks.frame_subsampling_factor
    needs = find_target(inputs, for_chain=True, has_rival=has_rival).needs
    # From stage -6 on, it estimates the phone model and builds the graphs itself.
    builds_graphs = files.estimates_phone_lm(Experiment(inputs))
    flags = {
        "stage": -6 if builds_graphs else -4,
        **common_flags(directory, archives * factor, inputs),
        "tree-dir": inputs.chain_tree,
        "lat-dir": inputs.numerator_lattices,
        "egs.chunk-width": chunks.num_frames,
        **context_flags(chunks, needs, shift=factor // 2),
        "chain.frame-subsampling-factor": (
            None if factor == Chain.frame_subsampling_factor else factor
        ),
        "chain.lm-opts": as_flags(phone_lm, with_defaults=False) or None if builds_graphs else None,
        "trainer.num-chunk-per-minibatch": "1:128",
    }
    copy = f"copy {', '.join(files.GRAPH_FILES)} from {directory} to its --dir"
    return Training("steps/nnet3/chain/train.py", flags, first="" if builds_graphs else copy)
