"""Chain commands beside Kaldi's programs of the same names, on one core."""

import re

from benchmarks import agreement, chain_agreement
from benchmarks.bench import Bench
from benchmarks.chain_recipes import ALIGN_PHONES, SUPERVISION_FLAGS, ChainSetup, our_chain_recipe
from benchmarks.commands import enlarged
from benchmarks.measuring import Usage, measure, shell
from egsmith.examples.chain.codec import CHAIN_EXAMPLE

_SHIFT = "nnet3-chain-copy-egs --frame-shift=1"
_SHUFFLE = "nnet3-chain-shuffle-egs --buffer-size=5000 --srand=1"
# With every size allowed, no example is left over, so both sides write the same ones.
_MERGE = "nnet3-chain-merge-egs --minibatch-size=1:64"


def deep_numerators(bench: Bench) -> None:
    """Both sides read what Kaldi's earlier stages wrote, so their chunks are the same."""
    lattices, graphs = bench.original.deepest, bench.original.graphs
    corpus = bench.corpus(lattices, 3)
    root, size = corpus.root, f"{lattices} x{corpus.times}"
    shell(f"{ALIGN_PHONES} ali/final.mdl 'ark:gunzip -c lats/lat.?.gz|' ark:phones.ark", root)
    supervising = bench.race(
        root,
        f"chain-get-supervision {SUPERVISION_FLAGS} {graphs}/tree {graphs}/0.trans_mdl "
        "ark:phones.ark ark:OUT",
    )
    outputs = bench.outputs(chain_agreement.same_supervisions)
    bench.compare(f"`chain-get-supervision`, {size}", supervising, None, outputs)
    shell(
        f"nnet3-chain-get-egs {ChainSetup().example_flags(graphs)} scp:data/feats.scp "
        f"ark,s,cs:{bench.theirs}/out ark:raw.cegs",
        root,
    )
    normalizing = bench.race(
        root, f"nnet3-chain-normalize-egs {graphs}/normalization.fst ark:raw.cegs ark:OUT"
    )
    outputs = bench.outputs(chain_agreement.same_normalized)
    bench.compare(f"`nnet3-chain-normalize-egs`, {size}", normalizing, None, outputs)
    ours, theirs = map(Usage.followed_by, supervising, normalizing)
    bench.compare(f"Supervision and normalization, {size}", (ours, theirs), 8, "as above")


def constrained_pass(bench: Bench) -> None:
    _training_pass(bench, ChainSetup())


def unconstrained_pass(bench: Bench) -> None:
    _training_pass(bench, ChainSetup(constrained=False))


def _training_pass(bench: Bench, setup: ChainSetup) -> None:
    """The pipe that `train.py` puts before the trainer."""
    root = bench.corpus("numerators", 2).root
    measure(our_chain_recipe(bench, root, setup))
    shell(f"cat {bench.ours}/cegs/cegs.*.ark >once.ark", root)
    # Each side shuffles in its own way. Without that, the graphs can be compared too.
    unshuffled = f"{_SHIFT} ark:once.ark ark:- | {_MERGE} ark:- ark:OUT"
    for pipe, output in ((_by_egsmith(unshuffled), "ours.ark"), (unshuffled, "theirs.ark")):
        shell(pipe.replace("OUT", output), root)
    # The last, smaller minibatches come in the order of Kaldi's hash table.
    agreement.same_records(root / "ours.ark", root / "theirs.ark", CHAIN_EXAMPLE)
    with enlarged(bench, root) as size:
        pipe = f"{_SHIFT} ark:large.ark ark:- | {_SHUFFLE} ark:- ark:- | {_MERGE} ark:- ark:OUT"
        usages = bench.race(root, _by_egsmith(pipe).removeprefix("egsmith "), pipe)
    outputs = f"{bench.outputs(chain_agreement.same_sequences)}; unshuffled, same minibatches"
    bench.compare(f"Shift, shuffle and merge, {setup.kind}, {size}", usages, 2, outputs)


def _by_egsmith(pipe: str) -> str:
    return re.sub("nnet3-chain-", r"egsmith \g<0>", pipe)
