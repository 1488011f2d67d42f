"""`python -m egsmith` and `python -m snakemake` as forks of a process that has loaded Snakemake.

Loading it takes a second, which is most of a dry run and half of a small run.
"""

import atexit
import contextlib
import functools
import itertools
import marshal
import os
import signal
import socket
import subprocess
import sys
import tempfile
from multiprocessing import connection
from pathlib import Path

_PROGRAMS = [[sys.executable, "-m", name] for name in ("egsmith", "snakemake")]
# Variables that are read by the time that the server forks.
_EARLY = ("PYTHON", "LANG", "LC_", "LD_", "GLIBC_", "NPY_", "OPENBLAS_", "OMP_", "MKL_")
_ENVIRONMENT = dict(os.environ)
# A rerun gets another seed for its hashes than the run before it, as a new process would.
_TURNS = itertools.cycle(range(2))


def can_fork(command, env=None, cwd=None, **others):
    """Whether a fork would be like `subprocess.Popen(command, ...)`."""
    early = _early(os.environ if env is None else env)
    return command[:3] in _PROGRAMS and not others and early == _early(_ENVIRONMENT)


def _early(environment):
    return {name: value for name, value in environment.items() if name.startswith(_EARLY)}


@functools.cache
def _server(_turn):
    ours, theirs = socket.socketpair()
    with theirs:
        script = Path(__file__).with_name("warm_server.py")
        process = subprocess.Popen(
            [sys.executable, "-P", script, str(theirs.fileno())],
            stdout=subprocess.DEVNULL,
            env=_ENVIRONMENT,
            pass_fds=[theirs.fileno()],
        )
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


class Fork:
    """As much of `subprocess.Popen` as the tests use. A leader has its own process group."""

    def __init__(self, command, stdout, stderr, *, cwd=".", env=None, is_leader=False):
        self.returncode = None
        self._channel, theirs = socket.socketpair()
        with theirs, open(os.devnull) as stdin:
            descriptors = [file.fileno() for file in (theirs, stdin, stdout, stderr)]
            socket.send_fds(_server(next(_TURNS)), [b"!"], descriptors)
        environment = {k: os.fspath(v) for k, v in (os.environ if env is None else env).items()}
        request = (command[2:], os.path.abspath(cwd), environment, is_leader)
        self._channel.sendall(marshal.dumps(request))
        self.pid = self._receive()

    def _receive(self):
        data = self._channel.recv(4, socket.MSG_WAITALL)
        assert len(data) == 4, "warm_server.py has failed"
        return int.from_bytes(data, signed=True)

    def poll(self):
        if self.returncode is None and connection.wait([self._channel], 0):
            self.wait()
        return self.returncode

    def wait(self):
        if self.returncode is None:
            self.returncode = self._receive()
            self._channel.close()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_forked(command, **settings):
    """As `subprocess.run` with captured output."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        status = Fork(command, stdout, stderr, **settings).wait()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())
