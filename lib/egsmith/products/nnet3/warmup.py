"""What `egsmith compile` runs to reach the kernels that the demo's recipe does not."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

import egsmith
from egsmith.features.online_cmvn import OnlineCmvn, accumulate
from egsmith.features.plan import CmvnOptions, OnlineSpec, WindowOptions
from egsmith.products.frames.warmup import TABLES, write_posteriors

_IVECTORS = "--online-ivectors=ark:demo/exp/ivectors/ivector_online.ark --online-ivector-period=10"


def warm_up(command: Callable[[str], None]) -> None:
    write_posteriors()
    shape = "--num-pdfs=160 --num-frames=8 --left-context=4 --right-context=4"
    features = TABLES.split()[0]
    for flags in ("--compress=false", _IVECTORS):
        command(f"nnet3-get-egs {shape} {flags} {TABLES} ark:egs")
        command("nnet3-merge-egs --minibatch-size=1:64 ark:egs ark:merged")
    command(f"nnet3-get-egs-dense-targets --num-frames=8 {_IVECTORS} {features} {features} ark:a")
    command("nnet3-merge-egs --minibatch-size=1:64 --compress=true ark:egs ark:merged")
    command("nnet3-shuffle-egs ark:egs ark:shuffled")
    command("nnet3-shuffle-egs --buffer-size=9 ark:egs ark:shuffled")
    command("nnet3-subset-egs --n=20 ark:egs ark,t:text")
    command("nnet3-copy-egs --random=true --keep-proportion=0.5 ark:text ark:a ark:b")
    examples = dict(egsmith.read_table("ark:egs", egsmith.NNET3_EXAMPLE))
    Path("weights").write_text("".join(f"{key} 0.5\n" for key in examples))
    for flags in ("--frame=random --left-context=1", "--frame-shift=1", "--weights=ark:weights"):
        command(f"nnet3-copy-egs {flags} ark:egs ark:a")
    command("inspect egs")

    egsmith.merge_examples(list(examples.values())[:2])["output"].to_dense()
    list(egsmith.read_minibatches("ark:egs", egsmith.MergeOptions(minibatch_size="1:64")))
    _normalize_online()


def _normalize_online() -> None:
    features, history = np.ones((2, 1), np.float32), np.zeros((2, 2))
    accumulate(history, features)
    spec = OnlineSpec(WindowOptions(), "[ 1 1\n 1 0 ]")
    OnlineCmvn(CmvnOptions(), spec, 1).apply(features, history)
