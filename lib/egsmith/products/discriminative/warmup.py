"""What `egsmith compile` runs to reach the kernels that the demo's recipe does not."""

from collections.abc import Callable

import egsmith

_MODEL = "demo/exp/tri_ali/final.mdl"
_CONTEXT = "--left-context=4 --right-context=4"
_LATTICES = "ark:demo/exp/denlats/lat.1.gz"
_TABLES = f"ark:demo/mfcc/raw_mfcc_train.1.ark ark:demo/exp/nnet2_ali/ali.1.gz {_LATTICES}"


def warm_up(command: Callable[[str], None]) -> None:
    for flags in ("--determinize=false --excise=false", "--criterion=mmi --compress=false", ""):
        command(f"nnet-get-egs-discriminative {_CONTEXT} {flags} {_MODEL} {_TABLES} ark:split")
        command("nnet-combine-egs-discriminative ark:split ark:combined")
    command("nnet-shuffle-egs-discriminative ark:split ark:shuffled")
    command("nnet-shuffle-egs-discriminative --buffer-size=9 ark:split ark:shuffled")
    command("nnet-copy-egs-discriminative --random=true --const-feat-dim=2 ark:split ark:a ark,t:b")
    command("nnet-copy-egs-discriminative --keep-proportion=0.5 ark:b ark:a")
    for flags in ("--criterion=mmi --boost=0.1", "--criterion=mpfe", ""):
        command(f"nnet-compare-hash-discriminative {flags} {_MODEL} ark:split ark:split")
    # Pieces this short need forced cuts.
    command("run config/demo.yaml degs --config output-dir=cut 'discriminative={max-length: 30}'")
    command("inspect results/degs/degs.1.ark --plot example.png")
    command("inspect results/degs/degs.1.ark")
    command(f"inspect {_LATTICES}")

    _, lattice = next(egsmith.read_table(_LATTICES, egsmith.COMPACT_LATTICE))
    for codec in (egsmith.LATTICE, egsmith.COMPACT_LATTICE):
        for binary in (True, False):
            codec.decode(codec.encode(lattice, binary=binary))
