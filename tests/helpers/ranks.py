"""Scripts that work as the two ranks of a process group."""

import multiprocessing
import os
import sys
from pathlib import Path

from support import run


def run_ranks_script(script, *arguments):
    """Run a script that calls `on_two_ranks`."""
    helpers = str(Path(__file__).parent)
    settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": helpers}
    run([sys.executable, script, *arguments], env=os.environ | settings, timeout=300)


def on_two_ranks(function, *arguments):
    other = multiprocessing.get_context("fork").Process(target=function, args=(0, *arguments))
    other.start()
    try:
        function(1, *arguments)
    except BaseException:
        other.kill()
        raise
    other.join()
    sys.exit(other.exitcode)
