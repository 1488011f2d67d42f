"""The section `discriminative`."""

from dataclasses import dataclass

from egsmith.examples.discriminative.options import CombineOptions, SplitOptions
from egsmith.examples.frames.options import ContextOptions
from egsmith.options import Options, option
from egsmith.products.frames.options import OlderLayoutOptions

CRITERIA = {"smbr": "sMBR", "mmi": "MMI", "mpfe": "MPFE"}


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
