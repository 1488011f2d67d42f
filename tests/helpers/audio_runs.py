"""Configs and folders for runs that start from the demo's recordings."""

import importlib.util
import shutil

import yaml

from support import DEMO, need

MODEL, TRAIN, TEST = DEMO / "model", DEMO / "recordings/train", DEMO / "recordings/test"


def need_finetuning():
    found = all(map(importlib.util.find_spec, ("torch", "vosk")))
    need(found, "needs PyTorch and Vosk: run `make torch`")


def audio_config(folder, inputs=(), **keys):
    """A config in `folder`, for its `recordings` and the demo's model."""
    given = {"root": folder, "data": "recordings", "base-model": MODEL, **dict(inputs)}
    config = {"output-dir": str(folder / "out"), **keys}
    config["inputs"] = {key: str(value) for key, value in given.items() if value}
    folder.mkdir(exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder / "config.yaml"


def copy_recordings(folder, source=TEST):
    """Gives the audio files of the copy, in order."""
    shutil.copytree(source, folder / "recordings")
    return sorted((folder / "recordings").rglob("*.flac"))
