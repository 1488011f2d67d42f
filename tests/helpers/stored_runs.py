"""Runs that releases stored, and digests of what the datasets give from them.

As a script, it makes `tests/released/NAME.tar.xz` with the egsmith that it imports:

    python tests/helpers/stored_runs.py format-2
    PYTHONPATH=CHECKOUT_OF_592990a/lib python tests/helpers/stored_runs.py 592990a

So it uses only the public API. Every run is of `experiment.tar.xz`: six utterances of the demo,
with an untrained nnet2 network that is small enough to keep its preconditioner.
"""

import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np

import egsmith

RELEASED = Path(__file__).parents[1] / "released"
PLACE = Path("/tmp/egsmith-release")
"""Where the runs were made. Their files record it."""

INPUTS = {
    "data": "data/train",
    "lang": "data/lang",
    "alignments": "exp/nnet2_ali",
    "lattices": "exp/denlats",
    "model": "exp/nnet2/final.mdl",
    "transforms": "exp/tri_ali",
}
CHAIN_INPUTS = {"numerator-lattices": "exp/tri_lats", "chain-tree": "exp/chain_tree"}
CONTEXT = {"left-context": 2, "right-context": 1}
FEW = {"num-frames-diagnostic": 10, "num-train-frames-combine": 10}


def unpack(name, folder):
    with tarfile.open(RELEASED / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def write_config(name, folder, jobs):
    """With every section that the release `name` had."""
    config = {
        "output-dir": str(folder / "out"),
        "jobs": jobs,
        "inputs": {"root": str(folder / "experiment"), **INPUTS},
        "discriminative": {"criterion": "smbr", "num-archives-priors": 1},
        "frames": FEW,
        "nnet3": CONTEXT,
        "precondition": {"alpha": 0.1},
    }
    if name != "c07b0ea":
        config["inputs"] |= CHAIN_INPUTS
        config["nnet3"] = CONTEXT | {"online-cmvn": True}
        config["chain"] = CONTEXT | {"frames-per-eg": 60}
    (folder / "config.yaml").write_text(json.dumps(config))
    return folder / "config.yaml"


def minibatch_digests(output):
    """For each dataset that this egsmith has, and that the run has a section for."""
    import egsmith.torch as training

    reading = {"seed": 1, "batch_size": 4}
    datasets = {
        "FrameExamples": training.FrameExamples(output / "egs/egs.1.ark", **reading),
        "Nnet3Examples": training.Nnet3Examples(output / "nnet3_egs/egs.1.ark", **reading),
        "DiscriminativeExamples": training.DiscriminativeExamples(
            output / "degs/degs.1.ark", **reading
        ),
    }
    for part in ("train", "validation"):
        datasets[f"ShardFrames {part}"] = training.ShardFrames(output, part, **reading)
    if (output / "cegs").exists():
        datasets["ChainExamples"] = training.ChainExamples(output / "cegs/cegs.1.ark", **reading)
        for section in ("chain", "nnet3"):
            for part in ("train", "validation"):
                chunks = training.ShardChunks(output, section, part, **reading)
                datasets[f"ShardChunks {section} {part}"] = chunks
    for dataset in datasets.values():
        dataset.set_epoch(1)
    return {name: _digest(list(dataset)) for name, dataset in datasets.items()}


def feature_digests(output, root):
    """For each section, of what `RunFeatures` makes of the experiment in `root`."""
    digests = {}
    for section in ("discriminative", "frames", "nnet3", "chain"):
        features = egsmith.RunFeatures(output, section)
        transforms = None if section in ("nnet3", "chain") else INPUTS["transforms"]
        utterances = list(features.read(INPUTS["data"], root=root, transforms=transforms))
        digests[section] = _digest([utterances, features.priors])
    return digests


def _digest(value):
    return hashlib.sha256(b"".join(_contents(value))).hexdigest()[:16]


def _contents(value):
    """The bytes of every number and array. Names hold paths, and `made_for` came later."""
    if hasattr(value, "shape"):
        yield repr(tuple(value.shape)).encode() + np.asarray(value).tobytes()
    elif isinstance(value, int | float | bytes):
        yield repr(value).encode()
    elif isinstance(value, dict):
        yield from _contents([value[key] for key in sorted(value) if key != "made_for"])
    elif hasattr(value, "_asdict"):
        yield from _contents(value._asdict())
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _contents(item)
    elif hasattr(value, "__dataclass_fields__"):
        yield from _contents([getattr(value, name) for name in value.__dataclass_fields__])
    else:
        assert value is None or isinstance(value, str), type(value)


def _make(name):
    PLACE.mkdir()
    output, root = PLACE / "out", unpack("experiment", PLACE) / "experiment"
    config = write_config(name, PLACE, jobs=2)
    subprocess.run([sys.executable, "-m", "egsmith", "run", config, "--cores", "1"], check=True)
    digests = {"minibatches": minibatch_digests(output)}
    if name != "c07b0ea":
        digests["features"] = feature_digests(output, root)
    (PLACE / "digests.json").write_text(json.dumps(digests, indent=1))

    def portable(member):
        """Snakemake's own logs name this machine."""
        if "/.snakemake/" in member.name and not member.name.endswith("/egsmith.lock"):
            return None
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(RELEASED / f"{name}.tar.xz", "w:xz") as archive:
        for part in ("digests.json", "out"):
            archive.add(PLACE / part, part, filter=portable)
    shutil.rmtree(PLACE)


if __name__ == "__main__":
    _make(sys.argv[1])
