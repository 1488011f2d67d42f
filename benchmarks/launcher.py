"""Runs `launcher.py CORES COMMAND` and prints its CPU seconds, wall seconds and peak megabytes.

A child inherits its parent's peak memory, so the parent must be a program as small as this.
"""

import os
import sys
import time

if __name__ == "__main__":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-int(sys.argv[1]) :])
    started = time.perf_counter()
    command = ["bash", "-e", "-o", "pipefail", "-c", sys.argv[2]]
    child = os.posix_spawnp("bash", command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
    _, status, used = os.wait4(child, 0)
    print(used.ru_utime + used.ru_stime, time.perf_counter() - started, used.ru_maxrss / 1024)
    sys.exit(status != 0)
