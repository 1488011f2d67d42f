"""The nnet2 p-norm network, its alignments and its denominator lattices."""

from .gmm import ALIGN_OPTS, ALIGNMENTS, FEATURE_DIM, FMLLR_FEATURES, TRI_ALI
from .lang import LANG, compile_decoding_graph, compile_training_graphs
from .shell import SEED, copy_files, run, write_lines
from .speech import select_features, split_speakers

NNET = "exp/nnet2"
NNET_ALI = "exp/nnet2_ali"
DENLATS = "exp/denlats"
MODEL = f"{NNET}/final.mdl"
TREE = f"{NNET}/tree"
ALIGN_JOBS = 2
LATTICE_JOBS = 3

CONTEXT = 4
PNORM_INPUT_DIM = 200
PNORM_OUTPUT_DIM = 40
LEARNING_RATES = (0.008, 0.004, 0.002, 0.001)  # one for each epoch
DECODE_OPTS = "--acoustic-scale=0.1 --beam=15 --lattice-beam=7.5"

_FEATURE_FILES = ("tree", "final.mat", "splice_opts", "cmvn_opts")


def train() -> None:
    """Train on the GMM's alignments by cross-entropy, and write `exp/nnet2`."""
    copy_files(TRI_ALI, NNET, *_FEATURE_FILES)
    num_pdfs = int(run(f"tree-info {TREE}", "awk '$1 == \"num-pdfs\" { print $2 }'"))
    write_lines("tmp/nnet.config", _components(num_pdfs))
    run(
        f"nnet-init --srand={SEED} tmp/nnet.config -",
        f"nnet-am-init {TREE} {LANG}/topo - {MODEL}",
    )
    run(f"nnet-train-transitions --set-priors=true {MODEL} ark:{ALIGNMENTS} {MODEL}")
    run(
        f"ali-to-pdf {MODEL} ark:{ALIGNMENTS} ark:-",
        "ali-to-post ark:- ark:-",
        f"nnet-get-egs --left-context={CONTEXT} --right-context={CONTEXT}"
        f" ark:{FMLLR_FEATURES} ark:- ark:tmp/egs.ark",
    )
    for epoch, rate in enumerate(LEARNING_RATES):
        run(f"nnet-am-copy --learning-rate={rate} {MODEL} {MODEL}")
        run(
            f"nnet-shuffle-egs --srand={SEED + epoch} ark:tmp/egs.ark ark:-",
            f"nnet-train-simple --srand={SEED} --minibatch-size=128 {MODEL} ark:- {MODEL}",
        )


def align() -> None:
    """Write the network's own alignments to `exp/nnet2_ali`."""
    copy_files(NNET, NNET_ALI, "final.mdl", *_FEATURE_FILES)
    write_lines(f"{NNET_ALI}/num_jobs", [ALIGN_JOBS])
    compile_training_graphs(TREE, MODEL, "tmp/graphs.ark")
    for job, spk2utt in split_speakers(ALIGN_JOBS).items():
        features = select_features(FMLLR_FEATURES, spk2utt)
        run(
            f"nnet-align-compiled --use-gpu=no {ALIGN_OPTS} {MODEL} ark:tmp/graphs.ark {features}"
            " ark:-",
            f"gzip -9n > {NNET_ALI}/ali.{job}.gz",
        )


def decode() -> None:
    """Write denominator lattices to `exp/denlats`."""
    write_lines(f"{DENLATS}/num_jobs", [LATTICE_JOBS])
    compile_decoding_graph(TREE, MODEL, "tmp/HCLG.fst")
    for job, spk2utt in split_speakers(LATTICE_JOBS).items():
        features = select_features(FMLLR_FEATURES, spk2utt)
        run(
            f"nnet-latgen-faster {DECODE_OPTS} {MODEL} tmp/HCLG.fst {features} ark:-",
            f"gzip -9n > {DENLATS}/lat.{job}.gz",
        )


def _components(num_pdfs: int) -> list[str]:
    spliced_dim = FEATURE_DIM * (2 * CONTEXT + 1)
    return [
        f"SpliceComponent input-dim={FEATURE_DIM} left-context={CONTEXT} right-context={CONTEXT}",
        *_hidden_layer(spliced_dim),
        *_hidden_layer(PNORM_OUTPUT_DIM),
        _affine(PNORM_OUTPUT_DIM, num_pdfs, stddev=0),
        f"SoftmaxComponent dim={num_pdfs}",
    ]


def _hidden_layer(input_dim: int) -> list[str]:
    return [
        _affine(input_dim, PNORM_INPUT_DIM, stddev=input_dim**-0.5),
        f"PnormComponent input-dim={PNORM_INPUT_DIM} output-dim={PNORM_OUTPUT_DIM} p=2",
        f"NormalizeComponent dim={PNORM_OUTPUT_DIM}",
    ]


def _affine(input_dim: int, output_dim: int, *, stddev: float) -> str:
    return (
        f"AffineComponentPreconditionedOnline input-dim={input_dim} output-dim={output_dim}"
        f" param-stddev={stddev:.4f} bias-stddev={stddev:.4f}"
        " rank-in=8 rank-out=8 max-change-per-sample=0.075"
    )
