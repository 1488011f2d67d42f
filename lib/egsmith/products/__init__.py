"""The products, each in a folder. Shared code learns of them only from here.

A folder has its `PRODUCT` in `product.py`, and the `FORMAT` of any examples in `format.py`. Its
`__init__.py` lists its `COMMANDS`, which are in `commands.py`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from egsmith.io.formats import Format
    from egsmith.recipe.product import Product

FOLDERS = ("discriminative", "frames", "nnet3", "chain", "precondition")


def commands() -> dict[str, tuple[str, str]]:
    """The module and the summary of each command."""
    packages = [importlib.import_module(f"{__name__}.{folder}") for folder in FOLDERS]
    return {
        name: (f"{package.__name__}.commands", summary)
        for package in packages
        for name, summary in package.COMMANDS.items()
    }


def records() -> list["Product[Any]"]:
    return [importlib.import_module(f"{__name__}.{folder}.product").PRODUCT for folder in FOLDERS]


def formats() -> list["Format"]:
    """The format of each product that has one. They import Numba, which `commands` does not."""
    from importlib.util import find_spec

    names = (f"{__name__}.{folder}.format" for folder in FOLDERS)
    return [importlib.import_module(name).FORMAT for name in names if find_spec(name)]
