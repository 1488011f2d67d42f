"""The controller's side of starting jobs: their command, and the server that forks local ones."""

import atexit
import contextlib
import functools
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from egsmith.process import BLAS_THREAD_VARIABLES

_FOLDER = Path(__file__).resolve().parent
_PROGRAM = ("-P", str(_FOLDER / "__main__.py"))
# An abstract socket leaves no file behind, however the run ends.
_ADDRESS = f"egsmith-{os.urandom(16).hex()}"


def can_fork(deployment_methods: Collection[Any]) -> bool:
    """A job in a conda environment or a container needs that one's interpreter."""
    return sys.platform == "linux" and not deployment_methods


def fresh_command(python: str) -> list[str]:
    """Takes a job's log as a further argument, and its call on standard input."""
    return [python, *_PROGRAM]


def forking_command() -> list[str]:
    """The same for a job that is forked if the server runs."""
    client = [sys.executable, "-P", "-S", str(_FOLDER / "client.py"), _ADDRESS]
    return [*client, *fresh_command(sys.executable)]


@functools.cache
def start_server(directory: Path) -> None:
    """It ends with this process. Jobs get their umask, limits and process group through it."""
    # The server never unblocks these: a signal to the group is for the jobs, which it must reap.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    # Without a server, each job starts afresh.
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{_ADDRESS}")
        listener.listen(socket.SOMAXCONN)
        server = subprocess.Popen(
            [*fresh_command(sys.executable), "--serve", str(listener.fileno())],
            stdin=subprocess.PIPE,
            cwd=directory,
            env=os.environ | dict.fromkeys(BLAS_THREAD_VARIABLES, "1"),
            pass_fds=[listener.fileno()],
        )
        atexit.register(server.communicate)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
