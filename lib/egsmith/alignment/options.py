"""The options of aligning transcripts with their audio."""

from dataclasses import dataclass

from egsmith.options import Options, option


@dataclass(frozen=True, kw_only=True)
class AlignOptions(Options):
    """How transcripts are aligned. Beams are in a chain model's log-likelihoods, unscaled."""

    beam: float = option(
        100.0, "Beam of the search in a long utterance. A short one is searched in full.", above=0
    )
    retry_beam: float = option(
        400.0, "Beam of a second search, if the first does not reach the last word.", above=0
    )
    lattice_beam: float = option(
        20.0,
        "Other pronunciations and silences are kept if they cost at most this much more.",
        at_least=0,
    )
    max_misfit: float = option(
        4.0,
        "Skip an utterance whose transcript fits its audio worse than those of similar "
        "recordings, by this many standard deviations. 0 skips none.",
        at_least=0,
    )
