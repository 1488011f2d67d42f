"""The CMVN of nnet3 and chain examples: the keys of a section, and what a model records of it."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from egsmith.errors import DataError, located
from egsmith.experiment.files import AnyExperiment
from egsmith.experiment.flags import NO_CMVN, Flags, as_flags
from egsmith.features.plan import MARKER_FILE, STATS_FILE, CmvnOptions, OnlineCmvnOptions
from egsmith.io.codec import open_reader
from egsmith.io.text import MAX_SHORT_FILE_BYTES
from egsmith.options import Options, option

# One of these lies beside a model that is packed for an online decoder: Kaldi's, or Vosk.
_DECODER_CONFIGS = ("conf/online.conf", "../conf/model.conf", "mfcc.conf")


class CmvnChoice(NamedTuple):
    """What `planning.cmvn_pipeline` makes a pipeline from."""

    flags: Flags
    is_online: bool
    stats: bytes | None = None
    """The global statistics of online CMVN, or None for the sum of `cmvn.scp`. Trainers copy their
    file about, so a step gets its bytes and not its name."""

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
        stats = None
        if self.online_cmvn and self.global_cmvn_stats:
            with located(f"{section}: global-cmvn-stats"):
                stats = _stats_in(Path(root), Path(self.global_cmvn_stats))
        return CmvnChoice(self.cmvn_flags(section), self.online_cmvn, stats)


class RecordedCmvn(NamedTuple):
    choice: CmvnChoice
    stats_file: Path
    """Where its statistics are, if it has any."""


def recorded_cmvn(experiment: AnyExperiment, directories: Iterable[Path]) -> RecordedCmvn | None:
    """That of the first of these directories, each of a model or of examples, that records any."""
    for directory in directories:
        path, marker, stats = (directory / name for name in ("cmvn_opts", MARKER_FILE, STATS_FILE))
        is_online, has_stats = experiment.has(marker), experiment.has(stats)
        is_packed = any(experiment.has(directory / name) for name in _DECODER_CONFIGS)
        if experiment.has(path):
            flags = Flags(experiment.text(path), str(path))
        elif is_online or (is_packed and has_stats):
            is_online, config = True, directory / "conf/online_cmvn.conf"
            flags = Flags(experiment.text(config), str(directory))
        elif is_packed:
            flags = Flags(NO_CMVN, str(directory))
        else:
            continue
        stored = _stats_in(experiment.root, stats) if is_online and has_stats else None
        return RecordedCmvn(CmvnChoice(flags, is_online, stored), stats)
    return None


def _stats_in(root: Path, path: Path) -> bytes:
    reader, source = open_reader(path, root)
    with contextlib.closing(source), located(str(path)):
        stored = bytes(reader.peek(MAX_SHORT_FILE_BYTES + 1))
        if len(stored) > MAX_SHORT_FILE_BYTES:
            raise DataError("is too long to be the CMVN statistics of a corpus")
    return stored
