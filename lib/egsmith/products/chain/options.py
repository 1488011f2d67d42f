"""The section `chain` with the parts that each step takes, its keys of `inputs`, and its files."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from egsmith.errors import OptionError
from egsmith.examples.chain.options import PhoneLmOptions, SupervisionOptions
from egsmith.examples.lengths import LengthRule
from egsmith.examples.nnet3.options import (
    WHOLE_UTTERANCE,
    ChunkOptions,
    RecipeChunkOptions,
    ToleranceOptions,
)
from egsmith.experiment.inputs import LangInputs, NetworkInputs
from egsmith.features.cmvn_keys import CmvnKeys
from egsmith.options import Options, borrowed, option
from egsmith.products.nnet3.options import Nnet3
from egsmith.recipe.options import Quota, ShuffleKeys, SubsetQuotas
from egsmith.shards.layout import ProductFiles, job_file, work_file

_NO_CHAIN2 = (
    "the chain2 layout is not supported; the section `chain` writes that of "
    "steps/nnet3/chain/train.py"
)
_LESS_TOLERANCE = "as long a time for lattices at a lower frame rate: 1 for a chain model's"


@dataclass(frozen=True)
class Cutting:
    """What decides where an utterance's chunks lie."""

    chunks: ChunkOptions
    lattice_subsampling: int
    keep_short: bool
    seed: int


@dataclass(frozen=True)
class Supervising:
    """What decides a chunk's graph."""

    options: SupervisionOptions
    prune_beam: float | None
    acoustic_scale: float

    @property
    def is_constrained(self) -> bool:
        return self.options.convert_to_pdfs


@dataclass(frozen=True, kw_only=True)
class _ChunkKeys(Options):
    e2e: bool = option(
        False,
        "Make end-to-end examples: whole utterances, supervised by `text` and the lexicon of "
        "`lang`, with no lattices or alignments.",
    )
    num_lengths: int = option(
        30,
        "With `e2e`, the most lengths that utterances are padded to. More need less padding, but "
        "fill fewer minibatches.",
        at_least=1,
        at_most=1000,
    )
    frames_per_eg: tuple[int, ...] = option(
        (150, 110, 100),
        "Input frames in a chunk, as in `train.py --egs.chunk-width`. The first is the usual "
        "width, and up to two chunks of an utterance take the others. -1 keeps utterances whole.",
    )
    frames_overlap_per_eg: int = borrowed(RecipeChunkOptions, "num_frames_overlap")
    left_context: int = borrowed(Nnet3, "left_context")
    right_context: int = borrowed(Nnet3, "right_context")
    left_context_initial: int = borrowed(RecipeChunkOptions, "left_context_initial")
    right_context_final: int = borrowed(RecipeChunkOptions, "right_context_final")
    frame_subsampling_factor: int = borrowed(Nnet3, "frame_subsampling_factor", 3)
    keep_short: bool = option(
        False, "Give an utterance that is shorter than every width a chunk of its own length."
    )
    max_lost: float = option(
        0.2,
        "Fail if a larger share of the frames is lost: in utterances that are too short or get no "
        "supervision, between chunks, or in chunks that are dropped.",
        at_least=0,
        at_most=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.chunk_options()
        width, factor = min(self.frames_per_eg), self.frame_subsampling_factor
        if not self.e2e and self.frames_per_eg != WHOLE_UTTERANCE and width <= factor:
            raise OptionError(
                f"frames-per-eg has the width {width}, but each must be above "
                f"frame-subsampling-factor, which is {factor}"
            )

    def chunk_options(self) -> ChunkOptions:
        try:
            return RecipeChunkOptions(
                frames_per_eg=WHOLE_UTTERANCE if self.e2e else self.frames_per_eg,
                num_frames_overlap=0 if self.e2e else self.frames_overlap_per_eg,
                left_context=self.left_context,
                right_context=self.right_context,
                left_context_initial=self.left_context_initial,
                right_context_final=self.right_context_final,
                frame_subsampling_factor=self.frame_subsampling_factor,
            ).chunk_options()
        except OptionError as error:
            raise OptionError(in_own_keys(str(error))) from None


@dataclass(frozen=True, kw_only=True)
class _SupervisionKeys(_ChunkKeys):
    alignment_subsampling_factor: int = option(
        3,
        "Frames of the numerator lattices for each supervised one. Unset, it follows their "
        "directory: 1 for a chain model's lattices.",
        at_least=1,
        at_most=100_000,
    )
    left_tolerance: int = borrowed(SupervisionOptions, "left_tolerance", unset=_LESS_TOLERANCE)
    right_tolerance: int = borrowed(SupervisionOptions, "right_tolerance", unset=_LESS_TOLERANCE)
    constrained: bool = option(True, "Keep the phones' times inside a chunk, not only at its ends.")
    lattice_lm_scale: float = option(
        0.0,
        "Scale of the lattices' graph costs, below 1. The normalization graph's costs are scaled "
        "by 1 minus this.",
        at_least=0,
    )
    lattice_prune_beam: float | None = option(
        None, "Prune the lattices to this beam first. 0 keeps the best path.", at_least=0
    )
    acwt: float = option(0.1, "Acoustic scale for pruning.", at_least=0, at_most=1e6)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lattice_lm_scale >= 1:
            raise OptionError(f"lattice-lm-scale must be below 1, not {self.lattice_lm_scale:g}")
        if not self.e2e:
            self.supervising()

    def supervising(self) -> Supervising:
        options = SupervisionOptions(
            left_tolerance=self.left_tolerance,
            right_tolerance=self.right_tolerance,
            frame_subsampling_factor=self.alignment_subsampling_factor,
            lm_scale=self.lattice_lm_scale,
            convert_to_pdfs=self.constrained,
        )
        return Supervising(options, self.lattice_prune_beam, self.acwt)


@dataclass(frozen=True, kw_only=True)
class Chain(CmvnKeys, PhoneLmOptions, _SupervisionKeys, ShuffleKeys):
    refusals: ClassVar = dict.fromkeys(("chain2", "layout"), _NO_CHAIN2)

    num_extra_lm_states: int = borrowed(PhoneLmOptions, "num_extra_lm_states", 2000)
    frames_per_iter: int = option(400_000, "Input frames for each archive.", at_least=1)
    num_utts_subset: int = borrowed(Nnet3, "num_utts_subset")
    num_egs_diagnostic: int = option(400, "Examples in each `*_diagnostic.cegs`.", at_least=1)
    num_train_egs_combine: int = option(1000, "Training examples in `combine.cegs`.", at_least=0)
    num_valid_egs_combine: int = option(0, "Validation examples in `combine.cegs`.", at_least=0)
    compress: bool = option(True, "Compress the features and iVectors.")
    generate_egs_scp: bool = option(
        False, "Write an `.scp` index for each archive, and `cegs.scp`."
    )

    @staticmethod
    def lattice_keys() -> list[str]:
        """Those that mean nothing to end-to-end examples."""
        supervising = _SupervisionKeys().to_mapping().keys() - _ChunkKeys().to_mapping().keys()
        return ["frames-per-eg", "frames-overlap-per-eg", "keep-short", *supervising]

    def keys_for_lattices(self) -> list[str]:
        """Those that are set, but mean nothing to end-to-end examples."""
        given, usual, keys = self.to_mapping(), Chain().to_mapping(), self.lattice_keys()
        return [key for key in given if key in keys and given[key] != usual[key]]

    def cutting(self, seed: int) -> Cutting:
        chunks = self.chunk_options()
        if self.e2e:
            return Cutting(chunks, self.frame_subsampling_factor, False, seed)
        return Cutting(chunks, self.alignment_subsampling_factor, self.keep_short, seed)

    def length_rule(self) -> LengthRule:
        """With the tolerances of `nnet3-chain-get-egs`."""
        return LengthRule(
            subsampling=self.frame_subsampling_factor,
            tolerance=1,
            ivector_tolerance=ToleranceOptions().length_tolerance,
            allows_full_rate=False,
            lattice_subsampling=self.alignment_subsampling_factor,
            origin=f"frame-subsampling-factor {self.frame_subsampling_factor} and "
            f"alignment-subsampling-factor {self.alignment_subsampling_factor}",
        )

    def archive_quota(self) -> Quota:
        return Quota("frames-per-iter", self.frames_per_iter, counts_frames=True)

    def subset_quotas(self) -> SubsetQuotas:
        return SubsetQuotas(
            Quota("num-egs-diagnostic", self.num_egs_diagnostic, counts_frames=False),
            Quota("num-train-egs-combine", self.num_train_egs_combine, counts_frames=False),
            Quota("num-valid-egs-combine", self.num_valid_egs_combine, counts_frames=False),
        )


@dataclass(frozen=True, kw_only=True)
class ChainInputs(NetworkInputs, LangInputs):
    numerator_lattices: str | None = option(
        None, "Numerator lattice directory, with `lat.N.gz` and the `final.mdl` that made them."
    )
    chain_tree: str | None = option(
        None,
        "Directory with a chain model's `tree`, `final.mdl`, and `phone_lm.fst` or `ali.N.gz`, "
        "from which the denominator graph is built. With `e2e`, `tree` and `0.mdl` are enough. "
        "Beside `chain-graphs`, it is only checked against that.",
    )
    chain_graphs: str | None = option(
        None,
        "Directory with `tree`, `den.fst`, `normalization.fst`, and `0.trans_mdl` or `final.mdl`, "
        "which are then taken as they are.",
    )
    deriv_weights: str | None = option(
        None,
        "Table of vectors with a derivative weight for each frame of a chain model's output.",
    )

    @property
    def suit_only_e2e(self) -> bool:
        """Whether they have a tree and a lexicon, but no lattices."""
        has_tree = self.chain_tree or self.chain_graphs
        return bool(has_tree and self.lang and not self.numerator_lattices)


class ChainFiles(ProductFiles):
    tree = work_file("tree")
    transitions = work_file("0.trans_mdl")
    denominator = work_file("den.fst")
    normalization = work_file("normalization.fst")
    # Only end-to-end examples have these three.
    phone_lm = work_file("phone_lm.fst")
    lexicon = work_file("lexicon.npz")
    word_counts = work_file("words.json")
    chunks = job_file("chunks.N.npz")
    subset_examples = job_file("subset_examples.N.data")
    job_skips = job_file("dropped.N.tsv")
    account = work_file("account.json")
    later_skips = work_file("dropped.tsv")
    # The target `shards` has the same account, from a trial that makes no examples.
    trial_chunks = job_file("trial_chunks.N.npz")
    trial_job_skips = job_file("trial_dropped.N.tsv")
    trial_account = work_file("trial_account.json")
    trial_skips = work_file("trial_dropped.tsv")
    found = job_file("found.N.npz")
    verification = work_file("verification.json")

    @property
    def graphs(self) -> list[Path]:
        return [self.tree, self.transitions, self.denominator, self.normalization]


FILES = ChainFiles("cegs", stem="cegs")


def in_own_keys(message: str) -> str:
    """Kaldi's script for chain examples has another name for the overlap than its programs."""
    return message.replace("num-frames-overlap", "frames-overlap-per-eg")
