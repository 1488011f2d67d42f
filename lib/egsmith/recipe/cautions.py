"""Warnings that depend on the config alone. Nothing here imports Numba."""

from egsmith.recipe.config import Config
from egsmith.recipe.shell_words import hides_files

_NNET2 = ("discriminative", "frames")
_USERS = {
    "lang": ("discriminative",),
    "lattices": ("discriminative",),
    "log-likelihoods": ("discriminative",),
    "posteriors": ("frames", "nnet3"),
    "transforms": _NNET2,
    "spk-vecs": _NNET2,
    "feat-type": _NNET2,
    "cmvn-opts": _NNET2,
    "splice-opts": _NNET2,
    "delta-opts": _NNET2,
}
"""The sections that read a key of `inputs`, for the keys that not all of them read."""


def config_cautions(config: Config) -> list[str]:
    """A line for each key of `inputs` that is given, but that no product uses or no run tracks."""
    given = config.inputs.to_mapping()
    cautions = []
    for key, sections in _USERS.items():
        if given[key] is None or any(getattr(config, section) for section in sections):
            continue
        caution = f"inputs: {key} is not used without a section {' or '.join(sections)}"
        if key == "cmvn-opts":
            caution += "; nnet3 has a cmvn-opts of its own"
        cautions.append(caution)
    discriminative = config.discriminative
    if given["lang"] and discriminative and discriminative.silence_phones is not None:
        cautions.append("inputs: lang is not used, since silence-phones is given")
    for key in ("posteriors", "spk-vecs", "log-likelihoods"):
        if (table := str(given[key])).rstrip().endswith("|") and hides_files(table):
            cautions.append(
                f"inputs: {key}: not every file that its command reads can be watched; after "
                "changing one, run with --forceall"
            )
    return cautions
