"""What `egsmith compile` runs to reach the kernels that the demo's recipe does not."""

from collections.abc import Callable
from pathlib import Path

import egsmith

TABLES = "ark:demo/mfcc/raw_mfcc_train.1.ark ark:posteriors"
# The demo's own features are LDA with fMLLR, and its frames are drawn evenly.
_OTHER_CONFIG = """
output-dir: delta
inputs:
  root: demo
  data: data/train
  alignments: exp/nnet2_ali
  feat-type: delta
  online-ivectors: exp/ivectors
frames: {frequency-power: 0.5, num-epochs: 0.1, left-context: 2, right-context: 2}
"""


def write_posteriors() -> None:
    transitions = egsmith.read_transition_model("demo/exp/nnet2/final.mdl")
    with egsmith.TableWriter("ark:posteriors", egsmith.POSTERIORS) as table:
        for key, ids in egsmith.read_table("ark:demo/exp/nnet2_ali/ali.1.gz", egsmith.INT_VECTOR):
            table.write(key, egsmith.Posteriors.from_labels(transitions.to_pdfs(ids)))


def warm_up(command: Callable[[str], None]) -> None:
    write_posteriors()
    context = "--left-context=4 --right-context=4"
    for flags in ("--frequency-power=0.5", "--local-balance=false", ""):
        command(f"nnet-randomize-frames --num-epochs=1.5 {context} {flags} {TABLES} ark:egs")
    for flags in ("--const-feat-dim=2", "--num-frames=8"):
        command(f"nnet-get-egs {context} {flags} {TABLES} ark:egs")
    command("nnet-shuffle-egs ark:egs ark:shuffled")
    command("nnet-shuffle-egs --buffer-size=9 ark:egs ark:shuffled")
    command("nnet-subset-egs --n=20 ark:egs ark,t:text")
    command("nnet-copy-egs --random=true --keep-proportion=0.5 ark:text ark:a ark:b")
    for frame in ("random", "1"):
        command(f"nnet-copy-egs --frame={frame} --left-context=1 ark:egs ark:a")
    command("inspect egs")
    command("inspect posteriors")

    Path("delta.yaml").write_text(_OTHER_CONFIG)
    command("run delta.yaml egs")
