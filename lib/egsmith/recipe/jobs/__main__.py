"""`python jobs/__main__.py LOG <CALL` runs one job of a rule, in the output directory.

`python jobs/__main__.py --serve DESCRIPTOR` forks one for each client of a listening socket.
"""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    # Loading the package by its place lets a rule's conda environment go without it.
    package = Path(__file__).resolve().parents[2]
    spec = importlib.util.spec_from_file_location("egsmith", package / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["egsmith"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["egsmith"])

    if sys.argv[1] == "--serve":
        from egsmith.recipe.jobs.server import serve

        serve(int(sys.argv[2]), package)
    else:
        from egsmith.recipe.jobs.dispatch import main

        main(Path(sys.argv[1]), sys.stdin.read())
