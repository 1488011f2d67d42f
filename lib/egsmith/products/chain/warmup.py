"""What `egsmith compile` runs to reach the kernels that the demo's recipe does not."""

from collections.abc import Callable
from pathlib import Path

import egsmith
from egsmith.examples.chain.codec import lay_out, read_records
from egsmith.examples.chain.lengths import check_lengths
from egsmith.lattice.compact import to_noncompact
from egsmith.lattice.pruning import pruned

_GMM, _CHAIN = "demo/exp/tri_lats", "demo/exp/chain"
_MODEL = f"{_CHAIN}/tree {_CHAIN}/0.trans_mdl"
_RATE = "--frame-subsampling-factor=3"


def warm_up(command: Callable[[str], None]) -> None:
    Path("sentences").write_text("one 1 2 1\n")
    command("chain-est-phone-lm ark:sentences lm")
    command(f"chain-make-den-fst {_MODEL} {_CHAIN}/phone_lm.fst den normalization")
    command("inspect den")

    lattices = f"ark:{_GMM}/lat.1.gz"
    for _, lattice in egsmith.read_table(lattices, egsmith.COMPACT_LATTICE):
        pruned(to_noncompact(lattice), beam=4.0, acoustic_scale=0.1)
        pruned(lattice, beam=4.0, acoustic_scale=0.1)
    command(f"lattice-align-phones --replace-output-symbols {_GMM}/final.mdl {lattices} ark:phones")
    Path("durations").write_text("one 1 9 ; 2 9\n")
    command(f"chain-get-supervision {_GMM}/tree {_GMM}/final.mdl ark:durations ark:triphones")

    _warm_up_examples(command, "--lm-scale=0.5", "")
    _warm_up_examples(
        command, "--convert-to-pdfs=false", f"--transition-model={_CHAIN}/0.trans_mdl"
    )
    sections = "'chain={constrained: false, lattice-lm-scale: 0.5}'"
    command("check config/demo.yaml")
    command(f"run config/demo.yaml cegs --config output-dir=unconstrained {sections}")
    _warm_up_end_to_end(command)


def _warm_up_end_to_end(command: Callable[[str], None]) -> None:
    command("run config/demo.yaml cegs --config output-dir=whole 'chain={e2e: true}'")
    Path("graphs").write_text("ada-001 \n0 1 0 1\n1 2 2 0\n2 2 1 0\n2\n\n")
    tables = "ark:demo/mfcc/raw_mfcc_train.1.ark ark:graphs"
    command(f"nnet3-chain-e2e-get-egs {_RATE} {tables} {_CHAIN}/0.trans_mdl ark:whole.cegs")


def _warm_up_examples(
    command: Callable[[str], None], supervision_flags: str, example_flags: str
) -> None:
    flags = f"--lattice-input {_RATE} {supervision_flags}"
    command(f"chain-get-supervision {flags} {_MODEL} ark:phones ark:supervisions")
    flags = f"{_RATE} --num-frames=60 --left-context=4 --max-skipped=1 {example_flags}"
    features = "ark:demo/mfcc/raw_mfcc_train.1.ark"
    command(f"nnet3-chain-get-egs {flags} {features} ark:supervisions ark:raw")
    command("nnet3-chain-normalize-egs normalization ark:raw ark:cegs")
    command("nnet3-chain-subset-egs --n=20 ark:cegs ark,t:text")
    command("nnet3-chain-shuffle-egs --buffer-size=9 ark:text ark:shuffled")
    command("nnet3-chain-copy-egs --frame-shift=2 --left-context=1 ark:shuffled ark:shifted")
    for examples in ("raw", "shifted"):
        command(f"nnet3-chain-merge-egs --minibatch-size=1:4 --compress ark:{examples} ark:merged")
    command("inspect merged")
    check_lengths(lay_out(next(read_records("ark:cegs"))))
    key, _ = next(egsmith.read_table("ark:cegs", egsmith.CHAIN_EXAMPLE))
    command(f"inspect cegs --key {key}")
