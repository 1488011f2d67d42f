"""Warnings that depend on the config alone. Nothing here imports Numba."""

from egsmith.corpus.tables import TABLES
from egsmith.recipe.config import Config
from egsmith.recipe.shell_words import hides_files


def config_cautions(config: Config) -> list[str]:
    """A line for each key of `inputs` that is given, but that no product uses or no run tracks."""
    cautions = []
    for key, value in config.inputs.to_mapping().items():
        readers = config.readers(key)
        if value is None or not readers or not set(readers).isdisjoint(config.products):
            continue
        sections = " or ".join(product.section for product in readers)
        caution = f"inputs: {key} is not used without a section {sections}"
        for product in config.products:
            if key in config.section(product).to_mapping():
                caution += f"; {product.section} has a {key} of its own"
        cautions.append(caution)
    for product in config.products:
        cautions += product.review(config.section(product), config)
    for key in dict.fromkeys(table.key for table in TABLES.values()):
        if (table := str(config.inputs.get(key))).rstrip().endswith("|") and hides_files(table):
            cautions.append(
                f"inputs: {key}: not every file that its command reads can be watched; after "
                "changing one, run with --forceall"
            )
    return cautions
