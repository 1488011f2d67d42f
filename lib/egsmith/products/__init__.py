"""The products, each in a folder. Shared code learns of them only from here.

A folder's `__init__.py` lists its `COMMANDS`, which are in `commands.py`.
"""

import importlib

FOLDERS = ("discriminative", "frames", "nnet3", "precondition")


def commands() -> dict[str, tuple[str, str]]:
    """The module and the summary of each command."""
    packages = [importlib.import_module(f"{__name__}.{folder}") for folder in FOLDERS]
    return {
        name: (f"{package.__name__}.commands", summary)
        for package in packages
        for name, summary in package.COMMANDS.items()
    }
