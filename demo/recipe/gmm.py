"""GMM training: monophones from a flat start, then triphones on LDA and fMLLR features."""

from .lang import LANG, PHONE_SETS, SILENCE_ID, compile_training_graphs
from .shell import copy_files, make_dir, read_lines, run, write_lines
from .speech import DATA, select_features, split_speakers

TRI_ALI = "exp/tri_ali"
NUM_JOBS = 2
FEATURE_DIM = 20
SPLICE_OPTS = "--left-context=3 --right-context=3"
MAX_PDFS = 160
ALIGN_OPTS = "--acoustic-scale=0.1 --self-loop-scale=0.1 --beam=20 --retry-beam=200"

LDA_FEATURES = "tmp/lda.ark"
FMLLR_FEATURES = "tmp/fmllr.ark"
ALIGNMENTS = "tmp/ali.ark"

_DELTA_FEATURES = "tmp/deltas.ark"
_MODEL = "tmp/gmm.mdl"
_TREE = "tmp/tree"
_GRAPHS = "tmp/graphs.ark"
_UTT2SPK = f"--utt2spk=ark:{DATA}/utt2spk"
_NORMALIZE = f"apply-cmvn {_UTT2SPK} scp:{DATA}/cmvn.scp scp:{DATA}/feats.scp ark:-"
_POSTERIORS = f"ali-to-post ark:{ALIGNMENTS} ark:-"


def train() -> None:
    """Write `exp/tri_ali`, and leave the network's features and targets under `tmp/`."""
    make_dir(TRI_ALI)
    _start_monophones()
    _refine(_DELTA_FEATURES, passes=20, gaussians=300)
    _estimate_lda()
    _start_triphones()
    _refine(LDA_FEATURES, passes=8, gaussians=400)
    _estimate_fmllr()
    _refine(FMLLR_FEATURES, passes=4, gaussians=400)

    run(f"gmm-copy {_MODEL} {TRI_ALI}/final.mdl")
    copy_files("tmp", TRI_ALI, "tree")
    write_lines(f"{TRI_ALI}/num_jobs", [NUM_JOBS])
    write_lines(f"{TRI_ALI}/splice_opts", [SPLICE_OPTS])
    write_lines(f"{TRI_ALI}/cmvn_opts", [""])
    for job, spk2utt in split_speakers(NUM_JOBS).items():
        features = select_features(FMLLR_FEATURES, spk2utt)
        run(
            f"gmm-align-compiled {ALIGN_OPTS} {_MODEL} ark:{_GRAPHS} {features} ark:-",
            f"gzip -9n > {TRI_ALI}/ali.{job}.gz",
        )


def restore_features() -> None:
    """Compute the GMM's input again, from a finished `exp/tri_ali`."""
    run(
        _NORMALIZE,
        f"splice-feats {SPLICE_OPTS} ark:- ark:-",
        f"transform-feats {TRI_ALI}/final.mat ark:- ark:-",
        f"transform-feats {_UTT2SPK} 'ark:cat {TRI_ALI}/trans.* |' ark:- ark:{FMLLR_FEATURES}",
    )


def _start_monophones() -> None:
    features = f"ark:{_DELTA_FEATURES}"
    run(_NORMALIZE, f"add-deltas ark:- {features}")
    dim = int(run(f"feat-to-dim {features} -"))
    run(
        f"gmm-init-mono --shared-phones={PHONE_SETS} --train-feats={features}"
        f" {LANG}/topo {dim} {_MODEL} {_TREE}"
    )
    compile_training_graphs(_TREE, _MODEL, _GRAPHS)
    run(f"align-equal-compiled ark:{_GRAPHS} {features} ark:{ALIGNMENTS}")


def _refine(features: str, *, passes: int, gaussians: int) -> None:
    """Re-estimate and realign in turn, reaching `gaussians` halfway through."""
    for n in range(1, passes + 1):
        target = min(gaussians, 2 * gaussians * n // passes)
        run(f"gmm-acc-stats-ali {_MODEL} ark:{features} ark:{ALIGNMENTS} tmp/gmm.acc")
        run(f"gmm-est --mix-up={target} {_MODEL} tmp/gmm.acc {_MODEL}")
        run(
            f"gmm-align-compiled {ALIGN_OPTS} {_MODEL} ark:{_GRAPHS} ark:{features}"
            f" ark:{ALIGNMENTS}"
        )


def _estimate_lda() -> None:
    run(_NORMALIZE, f"splice-feats {SPLICE_OPTS} ark:- ark:tmp/spliced.ark")
    run(
        _POSTERIORS,
        f"weight-silence-post 0 {SILENCE_ID} {_MODEL} ark:- ark:-",
        f"acc-lda {_MODEL} ark:tmp/spliced.ark ark:- tmp/lda.acc",
    )
    run(f"est-lda --dim={FEATURE_DIM} {TRI_ALI}/final.mat tmp/lda.acc")
    run(f"transform-feats {TRI_ALI}/final.mat ark:tmp/spliced.ark ark:{LDA_FEATURES}")


def _start_triphones() -> None:
    """Replace the monophone tree, model, alignments and graphs."""
    copy_files("tmp", "tmp/mono", "gmm.mdl", "ali.ark")
    run(
        f"acc-tree-stats --ci-phones={SILENCE_ID} {_MODEL} ark:{LDA_FEATURES} ark:{ALIGNMENTS}"
        " tmp/tree.acc"
    )
    run(f"cluster-phones tmp/tree.acc {PHONE_SETS} tmp/questions.txt")
    run(f"compile-questions {LANG}/topo tmp/questions.txt tmp/questions")
    write_lines("tmp/roots", (f"not-shared split {phones}" for phones in read_lines(PHONE_SETS)))
    run(
        f"build-tree --max-leaves={MAX_PDFS} --thresh=50 --cluster-thresh=0"
        f" tmp/tree.acc tmp/roots tmp/questions {LANG}/topo {_TREE}"
    )
    run(f"gmm-init-model {_TREE} tmp/tree.acc {LANG}/topo {_MODEL}")
    run(f"convert-ali tmp/mono/gmm.mdl {_MODEL} {_TREE} ark:tmp/mono/ali.ark ark:{ALIGNMENTS}")
    compile_training_graphs(_TREE, _MODEL, _GRAPHS)


def _estimate_fmllr() -> None:
    run(f"ali-to-post ark:{ALIGNMENTS} ark:tmp/post.ark")
    for job, spk2utt in split_speakers(NUM_JOBS).items():
        run(
            f"gmm-est-fmllr --spk2utt=ark:{spk2utt} {_MODEL} ark:{LDA_FEATURES} ark:tmp/post.ark"
            f" ark:{TRI_ALI}/trans.{job}"
        )
    run(
        f"cat {TRI_ALI}/trans.*",
        f"transform-feats {_UTT2SPK} ark:- ark:{LDA_FEATURES} ark:{FMLLR_FEATURES}",
    )
