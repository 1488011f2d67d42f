"""The section `discriminative`, its keys of `inputs`, and its files."""

from dataclasses import dataclass

from egsmith.examples.discriminative.options import CombineOptions, SplitOptions
from egsmith.examples.frames.options import MAX_CONTEXT, ContextOptions
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.experiment.inputs import LangInputs, Nnet2Inputs
from egsmith.features.cmvn_keys import CmvnKeys
from egsmith.lattice.options import CriterionOptions
from egsmith.options import Options, borrowed, declarations, option
from egsmith.products.chain.options import Chain
from egsmith.products.frames.options import OlderLayoutOptions
from egsmith.recipe.options import NO_QUOTA, Quota, ShuffleKeys, SubsetQuotas
from egsmith.shards.layout import ProductFiles, is_scratch, job_file, result_file, work_file

CRITERIA = {"smbr": "sMBR", "mmi": "MMI", "mpfe": "MPFE"}
PRIORS_STEM = "priors_egs"
MODEL = "final.mdl"
USUAL_HELD_OUT = 80


@dataclass(frozen=True, kw_only=True)
class SilenceOptions(Options):
    silence_phones: tuple[int, ...] | None = option(
        None, "Silence phones. Default: those in `phones/silence.csl`.", at_least=1
    )
    one_silence_class: bool = option(
        False,
        "Count any silence phone as correct where silence is aligned, in the verification and in "
        "nnet3's training. Unset, true for nnet3.",
    )


@dataclass(frozen=True, kw_only=True)
class PriorsOptions(Options):
    num_utts_subset: int = option(3000, "Utterances in `priors_egs`. 0 writes none.", at_least=0)
    num_archives_priors: int = option(10, "Number of `priors_egs` archives.", at_least=1)


@dataclass(frozen=True, kw_only=True)
class Nnet2Keys(OlderLayoutOptions, PriorsOptions, SilenceOptions, ContextOptions, SplitOptions):
    """Those that apply with an nnet2 model or a GMM."""

    samples_per_iter: int = option(400_000, "Input frames for each archive of nnet2.", at_least=1)
    combine: CombineOptions | None = option(
        CombineOptions(), "How short examples are packed into longer ones, or `false`."
    )


@dataclass(frozen=True, kw_only=True)
class Nnet3Keys(CmvnKeys, SilenceOptions, ContextOptions, CriterionOptions, ShuffleKeys):
    """Those that apply with an nnet3 model."""

    collapse_transition_ids: bool = borrowed(SplitOptions, "collapse_transition_ids")
    determinize: bool = borrowed(SplitOptions, "determinize")
    minimize: bool = borrowed(SplitOptions, "minimize")
    determinize_budget: int = borrowed(SplitOptions, "determinize_budget")
    test: bool = borrowed(SplitOptions, "test")
    num_utts_subset: int = borrowed(PriorsOptions, "num_utts_subset")
    frames_per_eg: tuple[int, ...] = option(
        (150,),
        "Input frames in a chunk of nnet3. In a list, the first is the usual width, and up to two "
        "chunks of an utterance take the others. -1 keeps utterances whole.",
    )
    frames_overlap_per_eg: int = borrowed(Chain, "frames_overlap_per_eg", 30)
    left_context_initial: int = borrowed(Chain, "left_context_initial")
    right_context_final: int = borrowed(Chain, "right_context_final")
    frame_subsampling_factor: int = borrowed(
        ChunkOptions, "frame_subsampling_factor", unset="the model's"
    )
    keep_short: bool = borrowed(Chain, "keep_short", True)
    close_gaps: bool = option(
        True, "Give an utterance one more chunk where its chunks would leave frames out."
    )
    max_lost: float = option(
        Chain.max_lost,
        "Fail if a larger share of the frames is lost: between chunks, or in utterances that are "
        "too short or cannot be cut.",
        at_least=0,
        at_most=1,
    )
    frames_per_iter: int = option(1_000_000, "Input frames for each archive of nnet3.", at_least=1)
    num_egs_subset: int = option(800, "Examples in each `*_diagnostic.degs`.", at_least=1)
    compress: bool = option(True, "Compress the features and iVectors of nnet3 examples.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.chunk_options()

    def chunk_options(self) -> ChunkOptions:
        """The trainer shifts frames as the chain trainer does, so chunks follow the same rules."""
        return Chain(
            frames_per_eg=self.frames_per_eg,
            frames_overlap_per_eg=self.frames_overlap_per_eg,
            left_context=self.left_context or 0,
            right_context=self.right_context or 0,
            left_context_initial=self.left_context_initial,
            right_context_final=self.right_context_final,
            frame_subsampling_factor=self.frame_subsampling_factor,
        ).chunk_options()

    def archive_quota(self) -> Quota:
        return Quota("frames-per-iter", self.frames_per_iter, counts_frames=True)

    def subset_quotas(self) -> SubsetQuotas:
        diagnostic = Quota("num-egs-subset", self.num_egs_subset, counts_frames=False)
        return SubsetQuotas(diagnostic, NO_QUOTA, NO_QUOTA)


@dataclass(frozen=True, kw_only=True)
class _SharedKeys(Options):
    """Those that mean a little more here than in the classes that they are from."""

    acoustic_scale: float = borrowed(
        CriterionOptions, "acoustic_scale", unset="1 for a chain model"
    )
    collapse_transition_ids: bool = option(
        True, "Let arcs of one pdf and frame share a transition-id. Never done for MPFE."
    )
    determinize_budget: int = option(
        SplitOptions.determinize_budget,
        "Steps for each arc, past which nnet2 leaves a lattice undeterminized, and nnet3 skips "
        "its utterance.",
        at_least=0,
    )
    left_context: int | None = option(
        None, "Frames of left context. Default: the model's.", at_least=0, at_most=MAX_CONTEXT
    )
    num_utts_subset: int = option(
        PriorsOptions.num_utts_subset,
        "For nnet2, utterances in `priors_egs`; 0 writes none. For nnet3, utterances held out for "
        f"validation: {USUAL_HELD_OUT} if unset, and at most a tenth of all.",
        at_least=0,
    )


@dataclass(frozen=True, kw_only=True)
class Discriminative(_SharedKeys, Nnet3Keys, Nnet2Keys):
    """The section. Its model decides which of its keys apply."""


def foreign_keys(*, is_nnet3: bool) -> list[str]:
    """The section's keys that apply only with a model of the other kind."""
    own = {each.name for each in declarations(Nnet3Keys if is_nnet3 else Nnet2Keys)}
    return [each.name for each in declarations(Discriminative) if each.name not in own]


@dataclass(frozen=True, kw_only=True)
class DiscriminativeInputs(Nnet2Inputs, LangInputs):
    lattices: str | None = option(None, "Denominator lattice directory, with `lat.N.gz`.")
    log_likelihoods: str | None = option(
        None, "Table of per-frame log-likelihoods, for forced cuts in place of the model's."
    )


class DiscriminativeFiles(ProductFiles):
    pieces = job_file("pieces.N.data")
    piece_list = job_file("pieces.N.npz")
    split_hashes = job_file("split_hash.N.npz")
    all_split = work_file("split.joined")
    order = job_file("order.N.npy")
    order_counts = job_file("order.N.json")
    all_shuffled = work_file("shuffled.joined")
    combine_hashes = job_file("combine_hash.N.npz")
    written_hashes = job_file("written_hash.N.npz")
    verification = work_file("verification.json")
    priors_list = result_file("priors_uttlist")

    def archives(self, numbers: str) -> list[str]:
        return [*super().archives(numbers), f"{self.name}/{PRIORS_STEM}.N.ark"]


FILES = DiscriminativeFiles("degs", stem="degs")


class Nnet3Files(ProductFiles):
    """The same directories, with an nnet3 model."""

    chunks = job_file("chunks.N.npz")
    job_skips = job_file("uncut.N.tsv")
    account = work_file("account.json")
    later_skips = work_file("uncut.tsv")
    found = job_file("found.N.npz")
    verification = work_file("verification.json")


NNET3_FILES = Nnet3Files(FILES.name, FILES.stem)


def foreign_workings(*, is_nnet3: bool) -> list[str]:
    """The files of `work/` that only a run with a model of the other kind has, with any logs."""
    own, other = (NNET3_FILES, FILES) if is_nnet3 else (FILES, NNET3_FILES)
    names = {*filter(is_scratch, other.declared())} - {*own.declared()}
    if not is_nnet3:
        names.update(map(str, (own.holdout, own.settings, own.all_spilled, own.all_gathered)))
    return [f"{name}*" for name in sorted(names)]
