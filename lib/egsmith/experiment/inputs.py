"""The keys of `inputs`, which say where an experiment's files are."""

from dataclasses import dataclass
from typing import Literal

from egsmith.io.relocation import Relocation
from egsmith.options import Options, Replacements, option


@dataclass(frozen=True, kw_only=True)
class Inputs(Options):
    root: str = option(
        ".", "Where Kaldi was run. Relative paths, those inside `.scp` files too, start here."
    )
    relocate: Replacements | None = option(
        None,
        "Prefixes to replace in the paths inside `.scp` files, for an experiment that has moved: "
        "`{/home/old/s5: .}`, or in a flag `/home/old/s5=.`",
    )
    data: str | None = option(None, "Data directory, with `feats.scp`, `utt2spk` and `cmvn.scp`.")
    lang: str | None = option(None, "Language directory, with `phones/silence.csl`.")
    alignments: str | None = option(None, "Alignment directory, with `ali.N.gz` and `tree`.")
    lattices: str | None = option(None, "Denominator lattice directory, with `lat.N.gz`.")
    numerator_lattices: str | None = option(
        None, "Numerator lattice directory, with `lat.N.gz` and the `final.mdl` that made them."
    )
    chain_tree: str | None = option(
        None,
        "Directory with a chain model's `tree`, `final.mdl`, and `phone_lm.fst` or `ali.N.gz`, "
        "from which the denominator graph is built. Beside `chain-graphs`, it is only checked "
        "against that.",
    )
    chain_graphs: str | None = option(
        None,
        "Directory with `tree`, `den.fst`, `normalization.fst`, and `0.trans_mdl` or `final.mdl`, "
        "which are then taken as they are.",
    )
    model: str | None = option(None, "Model file. Default: `final.mdl` beside the alignments.")
    network: str | None = option(
        None,
        "The nnet3 network that is to train on the examples: a `.mdl` or `.raw` file, or a "
        "directory with `configs/vars`. It gives the defaults of their CMVN, context and frame "
        "rate, and a contradiction stops the run. Default: any in `model` or `chain-graphs`.",
    )
    transforms: str | None = option(
        None,
        "Directory with fMLLR transforms, `trans.N` or `raw_trans.N`. Default: the alignment "
        "directory, if it has any.",
    )
    online_ivectors: str | None = option(
        None, "Directory with `ivector_online.scp` and `ivector_period`."
    )
    spk_vecs: str | None = option(None, "Table of vectors, keyed by utterance or by speaker.")
    posteriors: str | None = option(
        None,
        "Table of pdf posteriors, or a directory of `post.N.scp` or `post.N.gz`. Frame examples "
        "take their labels from it in place of the alignments.",
    )
    targets: str | None = option(
        None,
        "Table of matrices with a row for each frame, or a directory with `targets.scp`. nnet3 "
        "examples take their outputs from it, and then need no alignments or model.",
    )
    log_likelihoods: str | None = option(
        None, "Table of per-frame log-likelihoods, for forced cuts in place of the model's."
    )
    deriv_weights: str | None = option(
        None,
        "Table of vectors with a derivative weight for each frame of a chain model's output.",
    )
    feat_type: Literal["lda", "delta", "raw"] | None = option(
        None, "The features of nnet2 examples. Default: found from the directories."
    )
    cmvn_opts: str | None = option(None, "Replaces the experiment's `cmvn_opts` file.")
    splice_opts: str | None = option(None, "Replaces the experiment's `splice_opts` file.")
    delta_opts: str | None = option(None, "Replaces the experiment's `delta_opts` file.")

    def __post_init__(self) -> None:
        super().__post_init__()
        Relocation(self.relocate)

    def get(self, key: str) -> str | None:
        """The value of a key, spelt as in a config."""
        value: str | None = getattr(self, key.replace("-", "_"))
        return value


NNET2_KEYS = ("transforms", "spk-vecs", "feat-type", "cmvn-opts", "splice-opts", "delta-opts")
"""The keys of `inputs` that shape the features of nnet2 examples."""
