"""The CMVN of nnet3 and chain examples: the keys of a section, and what a model records of it.

Nothing here imports Numba.
"""

import contextlib
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from egsmith.corpus.experiment import Experiment
from egsmith.corpus.feature_flags import Flags
from egsmith.corpus.online_spec import MARKER_FILE, STATS_FILE, OnlineCmvnOptions
from egsmith.corpus.options import CmvnOptions
from egsmith.corpus.pipeline_spec import as_flags
from egsmith.options import Options, option

NO_CMVN = "--norm-means=false"

# One of these lies beside a model that is packed for an online decoder: Kaldi's, or Vosk.
_DECODER_CONFIGS = ("conf/online.conf", "../conf/model.conf", "mfcc.conf")


class CmvnChoice(NamedTuple):
    """What `planning.cmvn_pipeline` makes a pipeline from."""

    flags: Flags
    is_online: bool
    stats: str | None = None
    """The file with the global statistics of online CMVN. None for the sum of `cmvn.scp`."""
    stats_checksum: str = ""
    """Trainers copy that file anew, so a step depends on its bytes and not on its times."""

    def describe(self, root: Path) -> str:
        """As Kaldi's command. Two choices that give the same features have the same words."""
        options = self.flags.parse(OnlineCmvnOptions, root)
        if not options.norm_means:
            return "no CMVN"
        if self.is_online:
            return f"`apply-cmvn-online {as_flags(options)}`"
        return f"`apply-cmvn {as_flags(options.narrowed(CmvnOptions))}`"


@dataclass(frozen=True, kw_only=True)
class CmvnKeys(Options):
    cmvn_opts: str = option(
        "",
        "Flags of `apply-cmvn`, or of `apply-cmvn-online`: the only step of these features. Unset, "
        "the network's; or else none with `online-ivectors`, and mean normalization without.",
    )
    online_cmvn: bool = option(
        False,
        "Normalize each frame by what came before it, as `apply-cmvn-online` does. Unset, as the "
        "network was trained.",
    )
    global_cmvn_stats: str | None = option(
        None,
        "File with the statistics that online CMVN starts from. Default: the network's "
        "`global_cmvn.stats`, or else the sum of `cmvn.scp`.",
    )

    def cmvn_flags(self, section: str) -> Flags:
        return Flags(self.cmvn_opts, f"{section}: cmvn-opts")

    def cmvn_choice(self, section: str, root: str) -> CmvnChoice:
        stats, checksum = self.global_cmvn_stats if self.online_cmvn else None, ""
        if stats:
            with contextlib.suppress(OSError):  # The plan says what is wrong with the file.
                checksum = hashlib.sha256(Path(root, stats).read_bytes()).hexdigest()
        return CmvnChoice(self.cmvn_flags(section), self.online_cmvn, stats, checksum)

    def cmvn_results(self) -> list[str]:
        """The files that the product's directory gains, beside `cmvn_opts`."""
        return [MARKER_FILE, STATS_FILE] if self.online_cmvn else []


def recorded_cmvn(experiment: Experiment, directories: Iterable[Path]) -> CmvnChoice | None:
    """That of the first of these directories, each of a model or of examples, that records any."""
    for directory in directories:
        path, marker, stats = (directory / name for name in ("cmvn_opts", MARKER_FILE, STATS_FILE))
        stats_name = str(stats) if experiment.has(stats) else None
        if experiment.has(path):
            flags = Flags(experiment.text(path), str(path))
            return CmvnChoice(flags, experiment.has(marker), stats_name)
        is_packed = any(experiment.has(directory / name) for name in _DECODER_CONFIGS)
        if experiment.has(marker) or (is_packed and stats_name):
            config = directory / "conf/online_cmvn.conf"
            origin = config if experiment.has(config) else stats if stats_name else marker
            return CmvnChoice(Flags(experiment.text(config), str(origin)), True, stats_name)
        if is_packed:
            return CmvnChoice(Flags(NO_CMVN, str(directory)), False)
    return None
