"""Online iVectors from a tiny extractor."""

import hashlib
from pathlib import Path

from .gmm import LDA_FEATURES
from .shell import SEED, run, write_lines

IVECTORS = "exp/ivectors"
IVECTOR_DIM = 5
IVECTOR_PERIOD = 10
NUM_GAUSSIANS = 16
NUM_PASSES = 5

_EXTRACTOR = "tmp/final.ie"
_INPUTS = f"{_EXTRACTOR} ark:{LDA_FEATURES} ark:tmp/ubm_post.ark"


def extract() -> None:
    """Write `exp/ivectors`. The extractor is not kept, only its checksum."""
    _train_extractor()
    checksum = hashlib.md5(Path(_EXTRACTOR).read_bytes(), usedforsecurity=False).hexdigest()
    write_lines(f"{IVECTORS}/final.ie.id", [checksum])
    write_lines(f"{IVECTORS}/ivector_period", [IVECTOR_PERIOD])
    run(
        f"ivector-extract-online --num-threads=1 --ivector-period={IVECTOR_PERIOD} {_INPUTS} ark:-",
        "copy-feats --compress=true ark:-"
        f" ark,scp:{IVECTORS}/ivector_online.ark,{IVECTORS}/ivector_online.scp",
    )


def _train_extractor() -> None:
    run(
        f"gmm-global-init-from-feats --srand={SEED} --num-threads=1 --num-iters=20"
        f" --num-gauss={NUM_GAUSSIANS} ark:{LDA_FEATURES} tmp/ubm"
    )
    run(
        f"gmm-global-get-post --n=4 tmp/ubm ark:{LDA_FEATURES} ark:-",
        "scale-post ark:- 0.1 ark:tmp/ubm_post.ark",  # neighbouring frames are far from independent
    )
    run(
        "gmm-global-to-fgmm tmp/ubm -",
        f"ivector-extractor-init --ivector-dim={IVECTOR_DIM} --use-weights=false - {_EXTRACTOR}",
    )
    for _ in range(NUM_PASSES):
        run(f"ivector-extractor-acc-stats --num-threads=1 {_INPUTS} tmp/ie.acc")
        run(
            "ivector-extractor-est --num-threads=1 --gaussian-min-count=10"
            f" {_EXTRACTOR} tmp/ie.acc {_EXTRACTOR}"
        )
