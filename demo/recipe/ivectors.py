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

EXTRACTOR = "tmp/final.ie"
UBM = "tmp/final.dubm"

_POSTERIORS = "ark:tmp/ubm_post.ark"


def extract() -> None:
    """Write `exp/ivectors`. The extractor is not kept, only its checksum."""
    train_extractor(LDA_FEATURES, LDA_FEATURES, IVECTOR_DIM)
    checksum = hashlib.md5(Path(EXTRACTOR).read_bytes(), usedforsecurity=False).hexdigest()
    write_lines(f"{IVECTORS}/final.ie.id", [checksum])
    write_lines(f"{IVECTORS}/ivector_period", [IVECTOR_PERIOD])
    run(
        f"ivector-extract-online --num-threads=1 --ivector-period={IVECTOR_PERIOD}"
        f" {EXTRACTOR} ark:{LDA_FEATURES} {_POSTERIORS} ark:-",
        "copy-feats --compress=true ark:-"
        f" ark,scp:{IVECTORS}/ivector_online.ark,{IVECTORS}/ivector_online.scp",
    )


def train_extractor(ubm_features: str, features: str, dim: int) -> None:
    """Write `UBM` and `EXTRACTOR`, from two archives of the same frames.

    `ubm_features` choose each frame's Gaussians, and the iVectors describe `features`.
    """
    run(
        f"gmm-global-init-from-feats --srand={SEED} --num-threads=1 --num-iters=20"
        f" --num-gauss={NUM_GAUSSIANS} ark:{ubm_features} {UBM}"
    )
    run(
        f"gmm-global-get-post --n=4 {UBM} ark:{ubm_features} ark:-",
        f"scale-post ark:- 0.1 {_POSTERIORS}",  # neighbouring frames are far from independent
    )
    run(
        f"gmm-global-to-fgmm {UBM} -",
        f"ivector-extractor-init --ivector-dim={dim} --use-weights=false - {EXTRACTOR}",
    )
    for _ in range(NUM_PASSES):
        run(
            f"ivector-extractor-acc-stats --num-threads=1 {EXTRACTOR} ark:{features}"
            f" {_POSTERIORS} tmp/ie.acc"
        )
        run(
            "ivector-extractor-est --num-threads=1 --gaussian-min-count=10"
            f" {EXTRACTOR} tmp/ie.acc {EXTRACTOR}"
        )
