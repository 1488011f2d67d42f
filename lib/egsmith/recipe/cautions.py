"""Warnings that depend on the config alone. Nothing here imports Numba."""

from egsmith.recipe.config import INPUT_USERS, Config
from egsmith.recipe.shell_words import hides_files


def config_cautions(config: Config) -> list[str]:
    """A line for each key of `inputs` that is given, but that no product uses or no run tracks."""
    given = config.inputs.to_mapping()
    cautions = []
    for key, sections in INPUT_USERS.items():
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
