"""Dense targets for the demo, and configs that have no model."""

import numpy as np

from egsmith.io.matrices import STORED_MATRIX
from egsmith.io.table_writer import TableWriter
from experiments import DEMO_CONFIG
from support import DEMO

ONLY_DATA = {key: None for key in DEMO_CONFIG["inputs"] if key not in ("root", "data")}
_LINES = (DEMO / "data/train/utt2num_frames").read_text().splitlines()
FRAMES = {key: int(frames) for key, frames in map(str.split, _LINES)}


def random_targets(dim=3, step=1, seed=0):
    """A row for every `step` frames. Column c has the mean c."""
    rng = np.random.default_rng(seed)
    return {
        key: rng.normal(np.arange(dim), size=(-(-frames // step), dim)).astype(np.float32)
        for key, frames in FRAMES.items()
    }


def write_targets(folder, targets):
    """Gives the `inputs` of a config with these targets, and with no alignments or model."""
    folder.mkdir(exist_ok=True)
    with TableWriter(f"ark,scp:{folder}/targets.ark,{folder}/targets.scp", STORED_MATRIX) as table:
        for key, matrix in targets.items():
            table.write(key, matrix)
    return ONLY_DATA | {"targets": folder / "targets.scp"}
