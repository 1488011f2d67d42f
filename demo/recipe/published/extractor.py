"""The model's iVector extractor, and the online iVectors of its training speech."""

from ..gmm import SPLICE_OPTS, TRI_ALI
from ..ivectors import IVECTOR_PERIOD, train_extractor
from ..shell import copy_files, read_table, run, write_lines
from ..speech import DATA
from . import MODEL

FOLDER = f"{MODEL}/ivector"
IVECTOR_DIM = 10
IVECTORS = "tmp/ivectors.scp"
FEATURES = f"scp:{DATA}/feats.scp"
# Vosk's own limit on the count of frames.
EXTRACTION_OPTS = (
    f"--splice-config={FOLDER}/splice.conf --cmvn-config={FOLDER}/online_cmvn.conf"
    f" --lda-matrix={FOLDER}/final.mat --global-cmvn-stats={FOLDER}/global_cmvn.stats"
    f" --diag-ubm={FOLDER}/final.dubm --ivector-extractor={FOLDER}/final.ie"
    f" --ivector-period={IVECTOR_PERIOD} --max-count=100"
)


def train() -> None:
    """Write `model/ivector`, with the GMM's LDA matrix, and leave the iVectors under `tmp/`."""
    copy_files(TRI_ALI, FOLDER, "final.mat")
    write_lines(f"{FOLDER}/splice.conf", SPLICE_OPTS.split())
    write_lines(f"{FOLDER}/online_cmvn.conf", ["# Online CMVN has its default settings."])
    run(f"matrix-sum --binary=false scp:{DATA}/cmvn.scp {FOLDER}/global_cmvn.stats")

    splice = f"splice-feats {SPLICE_OPTS} ark:- ark:-"
    project = f"transform-feats {FOLDER}/final.mat ark:-"
    normalize = f"apply-cmvn-online {FOLDER}/global_cmvn.stats {FEATURES} ark:-"
    run(normalize, splice, f"{project} ark:tmp/normalized.ark")
    run(f"copy-feats {FEATURES} ark:-", splice, f"{project} ark:tmp/unnormalized.ark")
    train_extractor("tmp/normalized.ark", "tmp/unnormalized.ark", IVECTOR_DIM)
    copy_files("tmp", FOLDER, "final.dubm", "final.ie")

    # Each utterance is its own speaker, as it is to a new recogniser.
    write_lines("tmp/utt2utt", (f"{key} {key}" for key in read_table(f"{DATA}/utt2spk")))
    run(
        f"ivector-extract-online2 {EXTRACTION_OPTS} ark:tmp/utt2utt {FEATURES}"
        f" ark,scp:tmp/ivectors.ark,{IVECTORS}"
    )
