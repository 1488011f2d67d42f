"""What online CMVN needs beside the usual flags of CMVN. Nothing here imports Numba."""

from dataclasses import dataclass

from egsmith.corpus.options import CmvnOptions
from egsmith.options import Options, option

MARKER_FILE = "online_cmvn"
"""An empty file, by which Kaldi's scripts know to run `apply-cmvn-online`."""
STATS_FILE = "global_cmvn.stats"

_MOST_FRAMES = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class WindowOptions(Options):
    cmn_window: int = option(
        600, "Frames that the statistics cover.", at_least=1, at_most=_MOST_FRAMES
    )
    speaker_frames: int = option(
        600, "Most frames that earlier utterances stand in for.", at_least=0, at_most=_MOST_FRAMES
    )
    global_frames: int = option(
        200, "Most frames that the whole corpus stands in for.", at_least=0, at_most=_MOST_FRAMES
    )


@dataclass(frozen=True, kw_only=True)
class OnlineCmvnOptions(WindowOptions, CmvnOptions):
    """The flags of `apply-cmvn-online`."""


@dataclass(frozen=True)
class OnlineSpec:
    window: WindowOptions
    global_stats: str
    """The text of `STATS_FILE`. Decoding sees only its rounded numbers, so examples use those."""
