"""Scripts that work as the two ranks of a process group."""

import gc
import multiprocessing
import os
import sys
from pathlib import Path

from torch import distributed

from support import run


def run_ranks_script(script, *arguments):
    """Run a script that calls `on_two_ranks`."""
    helpers = str(Path(__file__).parent)
    settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": helpers}
    run([sys.executable, script, *arguments], env=os.environ | settings, timeout=300)


def on_two_ranks(function, *arguments):
    """Call `function(rank, *arguments)` in two processes, and end the group that it starts."""

    def as_rank(rank):
        function(rank, *arguments)
        # A DistributedDataParallel that outlives its group can deadlock: it joins gloo's threads
        # while it holds the GIL, which they need to free their last tensors.
        gc.collect()
        distributed.destroy_process_group()

    other = multiprocessing.get_context("fork").Process(target=as_rank, args=(0,))
    other.start()
    try:
        as_rank(1)
    except BaseException:
        other.kill()
        raise
    other.join()
    sys.exit(other.exitcode)
