"""What a directory of discriminative examples records of the training that they are for."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from egsmith.errors import DataError, OptionError
from egsmith.hmm.transition_model import TransitionModel, read_transition_model
from egsmith.io.text import read_text
from egsmith.options import Options, option

_FILES = {
    "criterion": "criterion",
    "drop_frames": "drop_frames",
    "silence_phones": "silence.csl",
    "acoustic_scale": "acoustic_scale",
    "collapsed": "collapsed",
}


@dataclass(frozen=True, kw_only=True)
class MadeFor(Options):
    """Each is None if it is not recorded. Kaldi's directories have only the last two."""

    criterion: Literal["smbr", "mmi", "mpfe"] | None = option(None, "It chose the frames kept.")
    drop_frames: bool | None = option(None, "For MMI, so did this.")
    acoustic_scale: float | None = option(None, "That of the costs at nnet3's cuts.", at_least=0)
    collapsed: bool | None = option(None, "Whether nnet3's lattices have one id for each pdf.")
    silence_phones: tuple[int, ...] | None = option(None, "The corpus's own.", at_least=1)
    transitions: int | None = option(None, "The `transitions_checksum` of `final.mdl`.")


def transitions_checksum(transitions: TransitionModel) -> int:
    """It covers what the criteria use, and not the probabilities, which training may change."""
    return zlib.crc32(np.stack([transitions.pdfs, transitions.phones]).data)


def read_made_for(directory: Path) -> MadeFor:
    paths = {key: directory / "info" / name for key, name in _FILES.items()}
    values: dict[str, object] = {
        key: read_text(path) for key, path in paths.items() if path.is_file()
    }
    # Beside archives in any other folder, it may be anything.
    if values and (model := directory / "final.mdl").is_file():
        values["transitions"] = transitions_checksum(read_transition_model(model))
    try:
        return MadeFor.from_mapping(values)
    except OptionError as error:
        raise DataError(f"{directory / 'info'}: is damaged: {error}") from None
