"""Store what a dataset needs, beside the catalog, to make a product's examples from the shards."""

from egsmith.recipe.calls import Call
from egsmith.shards import layout
from egsmith.shards.stored import save_settings


def run(product: str, settings: Call, others: list[str]) -> None:
    """`others` are the names of any files of the product's own rules that the dataset reads."""
    # The catalog's header has the checksum of its rows.
    common = (layout.plan(product), layout.catalog(product)[0], layout.holdout(product))
    save_settings(layout.settings(product), settings(), [*(path.name for path in common), *others])
