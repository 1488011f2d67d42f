"""What Kaldi's `train_e2e.py` needs for `cegs/`: the small files in it, and its own flags."""

import os

from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.experiment.files import Experiment
from egsmith.products.chain import files, trainer
from egsmith.products.chain.e2e.supervising import EndToEndSettings
from egsmith.products.chain.options import FILES, ChainInputs
from egsmith.products.nnet3.trainer import common_flags
from egsmith.report.facts import Training
from egsmith.shards.stored import load_settings
from egsmith.steps.finish import FinishedArchives, Info

_TREE_DIR = "tree_dir"
"""A folder of `cegs/` with all that the trainer asks of its `--tree-dir`."""

# Kaldi's recipes halve a minibatch as the length doubles. The ranges discard no example.
_MINIBATCH_SIZES = "150=1:128/300=1:64/600=1:32/1200=1:16"


def info(inputs: ChainInputs, chunks: ChunkOptions, is_online: bool) -> Info:
    experiment = Experiment(inputs)
    symbols = files.phone_symbols(experiment) or experiment.file("lang", files.PHONES)
    tree_dir: Info = {
        files.TREE: FILES.tree,
        files.TRANSITIONS: FILES.transitions,
        files.MODEL: FILES.transitions,
        files.PHONE_LM: FILES.phone_lm,
        files.PHONES: experiment.root / symbols,
        "num_jobs": 1,
        # The trainer asks for it, but reads it only to make examples.
        "fst.1.scp": b"",
    }
    return {
        **trainer.info(inputs, chunks, is_online),
        files.PHONES: experiment.root / symbols,
        "info/frames_per_eg": _lengths,
        **{f"{_TREE_DIR}/{name}": content for name, content in tree_dir.items()},
    }


def _lengths(_: FinishedArchives) -> str:
    return ",".join(map(str, load_settings(FILES.settings, EndToEndSettings).lengths))


def training(
    directory: str,
    archives: int,
    inputs: ChainInputs,
    chunks: ChunkOptions,
    has_rival: bool,
    weights: list[float],
) -> Training:
    # From stage -5 on, it builds the graphs from the phone model itself.
    flags = {
        "stage": -4 if inputs.chain_graphs else -5,
        **common_flags(directory, archives * chunks.frame_subsampling_factor, inputs),
        "tree-dir": os.path.join(directory, _TREE_DIR),
        **trainer.shape_flags(inputs, chunks, has_rival),
        **trainer.weight_flags(weights),
        "trainer.num-chunk-per-minibatch": _MINIBATCH_SIZES,
    }
    first = f"copy {files.DENOMINATOR} from {directory} to its --dir" if inputs.chain_graphs else ""
    return Training("steps/nnet3/chain/e2e/train_e2e.py", flags, first=first)
