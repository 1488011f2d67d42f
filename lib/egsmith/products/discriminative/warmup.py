"""What `egsmith compile` runs to reach the kernels that the demo's recipe does not."""

from collections.abc import Callable

import egsmith
from egsmith.examples.chain.chunks import plan_chain_chunks
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE
from egsmith.examples.nnet3_discriminative.cutting import SupervisionCutter
from egsmith.examples.nnet3_discriminative.gradient import GradientCheck
from egsmith.examples.nnet3_discriminative.options import SplitterOptions
from egsmith.hmm.transition_model import read_transition_model
from egsmith.jit.buffers import as_array
from egsmith.lattice.binary import unpack_compact
from egsmith.lattice.options import PosteriorOptions

_MODEL = "demo/exp/tri_ali/final.mdl"
_CONTEXT = "--left-context=4 --right-context=4"
_LATTICES = "ark:demo/exp/denlats/lat.1.gz"
_FEATURES, _ALIGNMENTS = "ark:demo/mfcc/raw_mfcc_train.1.ark", "ark:demo/exp/nnet2_ali/ali.1.gz"
_TABLES = f"{_FEATURES} {_ALIGNMENTS} {_LATTICES}"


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
    _warm_up_nnet3(command)


def _warm_up_nnet3(command: Callable[[str], None]) -> None:
    flags = f"{_CONTEXT} --num-frames=60 --num-frames-overlap=12 --max-skipped=1"
    tables = f"{_FEATURES} {_LATTICES} {_ALIGNMENTS}"
    command(f"nnet3-discriminative-get-egs {flags} {_MODEL} {tables} ark:chunks")
    command("nnet3-discriminative-subset-egs --n=20 ark:chunks ark,t:text")
    command("nnet3-discriminative-shuffle-egs --buffer-size=9 ark:text ark:shuffled")
    command("nnet3-discriminative-shuffle-egs ark:chunks ark:shuffled")
    command("nnet3-discriminative-copy-egs --frame-shift=1 ark:shuffled ark:shifted")
    for flags in ("--compress=true", ""):
        command(
            f"nnet3-discriminative-merge-egs --minibatch-size=1:4 {flags} ark:shifted ark:merged"
        )
    command("inspect merged")
    command("inspect chunks --plot chunk.png")

    transitions = read_transition_model(_MODEL)
    key, lattice = next(egsmith.read_table(_LATTICES, egsmith.COMPACT_LATTICE))
    unpack_compact(as_array(egsmith.COMPACT_LATTICE.encode(lattice)))
    alignment = dict(egsmith.read_table(_ALIGNMENTS, egsmith.INT_VECTOR))[key]
    plan = plan_chain_chunks(len(alignment), ChunkOptions(num_frames=(60,)), 0)
    supervisions = SupervisionCutter(transitions, SplitterOptions()).cut(alignment, lattice, plan)
    check = GradientCheck(transitions, PosteriorOptions())
    check.compare(alignment, lattice, plan, supervisions)
    _, example = next(egsmith.read_table("ark:chunks", NNET3_DISCRIMINATIVE_EXAMPLE))
    check.hash_output(example.outputs[0])
