"""The processes of a run that `paused_run` started, which leads a process group of its own."""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple

_PATIENCE_SECONDS = 120


class Processes(NamedTuple):
    server: int
    client: int
    job: int


def arguments(pid):
    return Path(f"/proc/{pid}/cmdline").read_text().split("\0")


def children(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]


def processes_of(controller):
    """Those of a run that has one job at work."""
    started = children(controller.pid)
    (server,) = (pid for pid in started if "--serve" in arguments(pid))
    (client,) = set(started) - {server}
    (job,) = children(server)
    return Processes(server, client, job)


def members(controller):
    """The living processes of its group."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, group = stat.read_text().rpartition(")")[2].split()[:3]
            if int(group) == controller.pid and state != "Z":
                found.append(int(stat.parent.name))
    return found


def wait_until_all_end(controller):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while left := members(controller):
        assert time.monotonic() < deadline, [arguments(pid) for pid in left]
        time.sleep(0.02)
