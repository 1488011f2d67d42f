"""What `train.py` and `train_e2e.py` need for `cegs/`: the small files in it, and their flags."""

import os

from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ChunkOptions
from egsmith.experiment.files import RATE, Experiment
from egsmith.experiment.flags import as_flags
from egsmith.products.chain import files
from egsmith.products.chain.options import FILES, Chain, ChainInputs
from egsmith.products.chain.supervising import EndToEndSettings
from egsmith.products.nnet3.trainer import common_flags, common_info, context_flags
from egsmith.report.facts import Training
from egsmith.shards.stored import load_settings
from egsmith.steps.finish import FinishedArchives, Info

_TREE_DIR = "tree_dir"
"""A folder of `cegs/` with all that `train_e2e.py` asks of its `--tree-dir`."""

# Kaldi's recipes halve a minibatch as the length doubles. The ranges discard no example.
_E2E_MINIBATCH_SIZES = "150=1:128/300=1:64/600=1:32/1200=1:16"


def info(inputs: ChainInputs, chunks: ChunkOptions, is_online: bool, is_e2e: bool) -> Info:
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
        **(_e2e_info(experiment) if is_e2e else {}),
    }


def _e2e_info(experiment: files.ChainExperiment) -> Info:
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
    phone_lm: PhoneLmOptions,
    has_rival: bool,
    weights: list[float],
    is_e2e: bool,
) -> Training | None:
    """None for whole utterances, which `train.py` does not take. `weights` are any corpora's."""
    if chunks.num_frames == WHOLE_UTTERANCE and not is_e2e:
        return None
    factor = chunks.frame_subsampling_factor
    common = common_flags(directory, archives * factor, inputs)
    rate = None if factor == Chain.frame_subsampling_factor else factor
    of_examples = {
        **context_flags(chunks, files.chain_target(inputs, has_rival).needs, shift=factor // 2),
        "chain.frame-subsampling-factor": rate,
        # It is the trainers' default, but most recipes switch it off, and with it the weights.
        "chain.apply-deriv-weights": True if set(weights) - {1} else None,
    }
    if is_e2e:
        # From stage -5 on, it builds the graphs from the phone model itself.
        flags = {
            "stage": -4 if inputs.chain_graphs else -5,
            **common,
            "tree-dir": os.path.join(directory, _TREE_DIR),
            **of_examples,
            "trainer.num-chunk-per-minibatch": _E2E_MINIBATCH_SIZES,
        }
        copy = f"copy {files.DENOMINATOR} from {directory} to its --dir"
        first = copy if inputs.chain_graphs else ""
        return Training("steps/nnet3/chain/e2e/train_e2e.py", flags, first=first)
    # From stage -6 on, it estimates the phone model and builds the graphs itself.
    experiment = Experiment(inputs)
    is_prepared = experiment.is_promised(inputs.numerator_lattices or "")
    is_of_tree = files.estimates_phone_lm(experiment) and not weights
    builds_graphs = is_of_tree and not files.real_transitions(experiment)
    flags = {
        "stage": -6 if builds_graphs else -4,
        **common,
        "tree-dir": inputs.chain_tree,
        "lat-dir": inputs.numerator_lattices,
        "trainer.input-model": inputs.network if is_prepared else None,
        "egs.chunk-width": chunks.num_frames,
        **of_examples,
        "chain.lm-opts": as_flags(phone_lm, with_defaults=False) or None if builds_graphs else None,
        "trainer.num-chunk-per-minibatch": "1:128",
    }
    copy = f"copy {', '.join(files.GRAPH_FILES)} from {directory} to its --dir"
    return Training("steps/nnet3/chain/train.py", flags, first="" if builds_graphs else copy)
