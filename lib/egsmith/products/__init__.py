"""The products, each in a package. Shared code learns of them only from here.

A package has its `PRODUCT` in `product.py`, and the `FORMAT` of any examples in `format.py`, or
`FORMATS` if it has several. Its `__init__.py` lists any `COMMANDS`, which are in `commands.py`, and
any `TRAINING_COMMANDS`, which are apart in `training_commands.py` so that they start sooner.
Its `EXAMPLE_MAKERS` name the commands that make examples and that no training loop calls.
"""

import importlib
import importlib.util
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from egsmith.io.formats import Format
    from egsmith.recipe.product import AnyProduct

FOLDERS = ("prepare", "discriminative", "frames", "nnet3", "chain", "precondition", "finetune")
# A product that is being developed may lie anywhere on Python's path.
_PACKAGES = [f"{__name__}.{name}" for name in FOLDERS] + os.getenv("EGSMITH_PRODUCTS", "").split()


def commands() -> dict[str, tuple[str, str]]:
    """The module and the summary of each command."""
    return {
        name: (f"{package}.{table.lower()}", summary)
        for package in _PACKAGES
        for table in ("COMMANDS", "TRAINING_COMMANDS")
        for name, summary in getattr(importlib.import_module(package), table, {}).items()
    }


def example_makers() -> list[str]:
    modules = map(importlib.import_module, _PACKAGES)
    return [name for module in modules for name in getattr(module, "EXAMPLE_MAKERS", ())]


def known_products() -> list["AnyProduct"]:
    return [importlib.import_module(f"{package}.product").PRODUCT for package in _PACKAGES]


def formats() -> list["Format"]:
    """Those of all products. They import NumPy, which `commands` does not."""
    names = filter(importlib.util.find_spec, (f"{package}.format" for package in _PACKAGES))
    modules = map(importlib.import_module, names)
    return [each for module in modules for each in getattr(module, "FORMATS", [module.FORMAT])]
