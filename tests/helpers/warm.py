"""Runs as forks of processes that have loaded Snakemake, the library and its kernels.

Loading those takes most of a small run. Tests of starting, importing and caching start afresh.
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
# Variables that are read by the time that a server forks.
_EARLY = ("PYTHON", "LANG", "LC_", "LD_", "GLIBC_", "NPY_", "OPENBLAS_", "OMP_", "MKL_")
_EARLY += ("NUMBA_", "EGSMITH_")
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
def _server(role, _turn):
    ours, theirs = socket.socketpair()
    with theirs:
        script = Path(__file__).with_name("warm_server.py")
        process = subprocess.Popen(
            [sys.executable, script, role, str(theirs.fileno())],
            stdout=subprocess.DEVNULL,
            env=_ENVIRONMENT,
            pass_fds=[theirs.fileno()],
        )
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


class Fork:
    """As much of `subprocess.Popen` as the tests use. A leader has its own process group.

    `descriptors` are the standard streams, and then any for the server's role.
    """

    def __init__(self, server, arguments, descriptors, *, cwd=".", env=None, is_leader=False):
        self.returncode = None
        self._channel, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(server, [b"!"], [theirs.fileno(), *descriptors])
        environment = {k: os.fspath(v) for k, v in (os.environ if env is None else env).items()}
        request = (arguments, os.path.abspath(cwd), environment, is_leader)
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


def fork_run(command, stdout, stderr, *, is_leader=False, **settings):
    """A leader starts its own job server, since its tests watch and signal its processes."""
    turn = next(_TURNS)
    with open(os.devnull) as stdin:
        files = [stdin, stdout, stderr, *([] if is_leader else [_server("jobs", turn)])]
        descriptors = [file.fileno() for file in files]
        return Fork(
            _server("runs", turn), command[2:], descriptors, is_leader=is_leader, **settings
        )


def run_forked(command, **settings):
    """As `subprocess.run` with captured output."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        status = fork_run(command, stdout, stderr, **settings).wait()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())
