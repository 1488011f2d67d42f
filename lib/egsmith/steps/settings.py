"""Store what a dataset needs, beside the catalog, to make a product's examples from the shards."""

from egsmith.corpus.settings import save_settings
from egsmith.recipe import layout
from egsmith.recipe.calls import Call


def run(product: str, settings: Call, names: list[str]) -> None:
    """`names` are those of the files in the product's folder that the settings belong with."""
    save_settings(layout.settings(product), settings(), names)
