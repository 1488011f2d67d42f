"""The section `discriminative`, its keys of `inputs`, and its files."""

from dataclasses import dataclass

from egsmith.examples.discriminative.options import CombineOptions, SplitOptions
from egsmith.examples.frames.options import ContextOptions
from egsmith.experiment.inputs import LangInputs, Nnet2Inputs
from egsmith.options import Options, option
from egsmith.products.frames.options import OlderLayoutOptions
from egsmith.shards.layout import ProductFiles, job_file, result_file, work_file

CRITERIA = {"smbr": "sMBR", "mmi": "MMI", "mpfe": "MPFE"}
PRIORS_STEM = "priors_egs"
MODEL = "final.mdl"


@dataclass(frozen=True, kw_only=True)
class SilenceOptions(Options):
    silence_phones: tuple[int, ...] | None = option(
        None, "Silence phones. Default: those in `phones/silence.csl`.", at_least=1
    )
    one_silence_class: bool = option(
        False, "In the verification, count any silence phone as correct where silence is aligned."
    )


@dataclass(frozen=True, kw_only=True)
class PriorsOptions(Options):
    num_utts_subset: int = option(3000, "Utterances in `priors_egs`. 0 writes none.", at_least=0)
    num_archives_priors: int = option(10, "Number of `priors_egs` archives.", at_least=1)


@dataclass(frozen=True, kw_only=True)
class Discriminative(
    OlderLayoutOptions, PriorsOptions, SilenceOptions, ContextOptions, SplitOptions
):
    samples_per_iter: int = option(400_000, "Input frames for each archive.", at_least=1)
    combine: CombineOptions | None = option(
        CombineOptions(), "How short examples are packed into longer ones, or `false`."
    )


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
