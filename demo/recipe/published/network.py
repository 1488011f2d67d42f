"""The model's TDNN-F, trained with the chain objective on the GMM's lattices."""

from dataclasses import replace

from .. import chain
from ..chain import GRAPHS, LATTICES, SUBSAMPLING
from ..ivectors import IVECTOR_PERIOD
from ..lang import PHONE_SETS
from ..shell import SEED, make_dir, run, write_lines
from ..tdnnf import network_config
from . import MODEL
from .corpus import CHUNK_WIDTHS, MFCC_DIM
from .extractor import FEATURES, IVECTOR_DIM, IVECTORS

NETWORK = f"{MODEL}/am/final.mdl"
STRIDES = (1, 0, 3, 3, 3)
NUM_PASSES = 12
FIRST_RATE, LAST_RATE = 0.004, 0.0004

_RAW = "tmp/tdnnf.raw"
_EXAMPLES = "ark:tmp/cegs.ark"


def prepare() -> None:
    """Write the numerator lattices, the left-biphone tree and the denominator's graphs."""
    chain.build(replace(chain.DEMO, max_pdfs=160, extra_lm_states=200, phone_sets=PHONE_SETS))


def train() -> None:
    """Write `model/am/final.mdl`."""
    _initialize()
    _make_examples()
    for n in range(NUM_PASSES):
        rate = FIRST_RATE * (LAST_RATE / FIRST_RATE) ** (n / (NUM_PASSES - 1))
        run(
            f"nnet3-chain-copy-egs --frame-shift={n % SUBSAMPLING - 1} {_EXAMPLES} ark:-",
            # Without a buffer, this program ignores its seed.
            f"nnet3-chain-shuffle-egs --buffer-size=5000 --srand={SEED + n} ark:- ark:-",
            "nnet3-chain-merge-egs --minibatch-size=16 ark:- ark:-",
            f"nnet3-chain-train --use-gpu=no --srand={SEED + n} --xent-regularize=0.1"
            f" --leaky-hmm-coefficient=0.1 'nnet3-copy --learning-rate={rate:.6f} {_RAW} - |'"
            f" {GRAPHS}/den.fst ark:- {_RAW}",
        )
    make_dir(f"{MODEL}/am")
    # Kaldi's schedules of dropout end at zero.
    run(
        f"nnet3-copy --edits='set-dropout-proportion name=* proportion=0' {_RAW} -",
        f"nnet3-am-init {GRAPHS}/0.trans_mdl - {NETWORK}",
    )


def _initialize() -> None:
    pdfs = int(run(f"tree-info {GRAPHS}/tree").split()[1])
    lines = network_config(
        MFCC_DIM, pdfs, width=96, bottleneck=24, small=48, strides=STRIDES, ivector_dim=IVECTOR_DIM
    )
    write_lines("tmp/tdnnf.config", lines)
    run(f"nnet3-init --srand={SEED} tmp/tdnnf.config {_RAW}")


def _make_examples() -> None:
    context = 1 + sum(STRIDES) + SUBSAMPLING // 2  # the frame shifts need the last term
    subsampling = f"--frame-subsampling-factor={SUBSAMPLING}"
    run(
        f"gunzip -c {LATTICES}/lat.*.gz",
        f"lattice-align-phones --replace-output-symbols=true {LATTICES}/final.mdl ark:- ark:-",
        f"chain-get-supervision --lattice-input=true {subsampling} --left-tolerance=5"
        f" --right-tolerance=5 {GRAPHS}/tree {GRAPHS}/0.trans_mdl ark:- ark:-",
        f"nnet3-chain-get-egs --srand={SEED} {subsampling} --num-frames={CHUNK_WIDTHS}"
        f" --left-context={context} --right-context={context} --online-ivectors=scp:{IVECTORS}"
        f" --online-ivector-period={IVECTOR_PERIOD} {GRAPHS}/normalization.fst {FEATURES}"
        f" ark,s,cs:- {_EXAMPLES}",
    )
