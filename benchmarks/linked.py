"""What `egsmith link` costs a small recipe: Kaldi's `train.py` on AN4, with each set of links."""

import os
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measuring import Program, in_turn, shell
from benchmarks.originals import PROJECT
from benchmarks.scripts import kaldi_folder

_CHOICES = {"no links": None, "`link --only-egs`": "--only-egs", "`link`": ""}
_TRAIN = """\
steps/nnet3/xconfig_to_configs.py --xconfig-file network.xconfig --config-dir net/configs
steps/nnet3/chain/train.py --stage -10 --cmd run.pl --use-gpu no --egs.chunk-width 140,100,160 \
    --egs.opts '--num-utts-subset 50 --num-train-egs-combine 100' \
    --chain.lm-opts=--num-extra-lm-states=200 --chain.xent-regularize 0.1 \
    --chain.leaky-hmm-coefficient 0.1 --trainer.num-epochs 2 \
    --trainer.num-chunk-per-minibatch 32,16,8 --trainer.optimization.num-jobs-final 1 \
    --feat-dir data --tree-dir tree --lat-dir lats --dir net"""


def linked(bench: Bench) -> None:
    checkout, original = os.environ.get("KALDI_ROOT"), bench.original.root
    if not checkout or original == PROJECT / "demo":
        bench.figure("`train.py` with links", "left out: it needs AN4 and KALDI_ROOT")
        return
    root = kaldi_folder(bench, Path(checkout).resolve() / "egs/wsj/s5", "numerators")
    (root / "tree").symlink_to(original / "exp/chain_tree")
    layers = (original / "exp/chain/configs/network.xconfig").read_text()
    (root / "network.xconfig").write_text(layers.replace("exp/chain/", "net/"))
    programs = []
    for number, flag in enumerate(_CHOICES.values()):
        if flag is not None:
            shell(f"egsmith link {flag} links{number}", root)
        command = f'set -e; PATH="$PWD/links{number}:$PATH"; . ./path.sh\n{_TRAIN}'
        programs.append(Program(command, root, root / "net", cores=2))
    usages = in_turn(bench.repeats, *programs)
    for choice, usage in zip(_CHOICES, usages, strict=True):
        name = f"`train.py` from lattices to a model, {choice}: CPU / wall"
        bench.figure(name, f"{usage.cpu:.0f} / {usage.wall:.0f} s")
