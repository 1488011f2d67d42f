"""Forks a run's local jobs from one process, so that they import Numba and the library once.

The controller calls `start_server`, and the new process `serve`.
Each job has a client, which Snakemake started and takes for the job:

    the server sends   one byte if it takes the job, and at the end the job's exit status
    the client sends   its request, and then a byte for each SIGINT or SIGTERM that it gets

A job is killed if its client or this process goes. Standard input lists the kernels that the jobs
will call, and ends when the controller does.
Nothing of egsmith is imported at the top, since the library's files must be stamped first.
"""

import atexit
import contextlib
import ctypes
import functools
import gc
import importlib
import json
import logging
import marshal
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

_PR_SET_PDEATHSIG = 1
_CONTROLLER = 0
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
def start_server(directory: Path) -> subprocess.Popen[bytes] | None:
    """It ends with this process. Jobs get their umask, limits and process group through it."""
    from egsmith.process import BLAS_THREAD_VARIABLES

    # The server never unblocks these: a signal to the group is for the jobs, which it must reap.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    # Without a server, each job starts afresh.
    server = None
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
    return server


def share_kernels(server: subprocess.Popen[bytes], signatures: Collection[str]) -> None:
    """Have the server load these compiled kernels, which each job would otherwise do."""
    assert server.stdin is not None
    with contextlib.suppress(BrokenPipeError):
        os.write(server.stdin.fileno(), "".join(f"{each}\n" for each in signatures).encode())


class _Request(NamedTuple):
    log: str
    call: str
    directory: bytes
    environment: dict[bytes, bytes]
    outputs: list[int]
    """The client's standard output and standard error."""


def serve(descriptor: int, library: Path) -> NoReturn:
    gc.disable()
    server = _Server(socket.socket(fileno=descriptor), library)
    # A job that meets the same fault will tell of it in its log.
    logging.getLogger("egsmith").addHandler(logging.NullHandler())
    with contextlib.suppress(Exception):
        from egsmith.jit import preload

        preload()
        # Loading any kernel that makes an array would import these in each job.
        for module in ("numba.np.arrayobj", "numba.cpython.numbers"):
            importlib.import_module(module)
    server.run()
    os._exit(0)


class _Server:
    def __init__(self, listener: socket.socket, library: Path) -> None:
        self._listener = listener
        self._stamps = {path: _stamp(path) for path in map(str, library.rglob("*.py"))}
        self._clients: dict[int, socket.socket] = {}
        self._kernels = b""
        self._endings, self._alarm = socket.socketpair()
        self._alarm.setblocking(False)
        signal.set_wakeup_fd(self._alarm.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._poll = select.poll()
        for source in (_CONTROLLER, listener, self._endings):
            self._poll.register(source, select.POLLIN)

    def run(self) -> None:
        while self._is_listening() or self._clients:
            ready = dict(self._poll.poll())
            for job, client in self._clients.items():
                if client.fileno() in ready:
                    self._hear(job, client)
            if self._endings.fileno() in ready:
                self._endings.recv(4096)
                self._reap()
            if _CONTROLLER in ready and (listed := os.read(_CONTROLLER, 1 << 20)):
                self._kernels += listed
            elif _CONTROLLER in ready:
                self._poll.unregister(_CONTROLLER)
                self._stop_listening()
                for job in self._clients:
                    os.kill(job, signal.SIGTERM)
            if self._listener.fileno() in ready:
                self._accept()

    def _is_listening(self) -> bool:
        return self._listener.fileno() >= 0

    def _stop_listening(self) -> None:
        if self._is_listening():
            self._poll.unregister(self._listener)
            self._listener.close()

    def _hear(self, job: int, client: socket.socket) -> None:
        with contextlib.suppress(ConnectionError):
            if client.recv(4096):
                os.kill(job, signal.SIGUSR1)
                return
        os.kill(job, signal.SIGKILL)
        self._dismiss(client)

    def _reap(self) -> None:
        for job in list(self._clients):
            ended, status = os.waitpid(job, os.WNOHANG)
            if ended:
                client = self._clients.pop(job)
                code = os.waitstatus_to_exitcode(status)
                with contextlib.suppress(OSError):
                    client.send(bytes([code if code >= 0 else 128 - code]))
                self._dismiss(client)

    def _dismiss(self, client: socket.socket) -> None:
        if client.fileno() >= 0:
            self._poll.unregister(client)
            client.close()

    def _accept(self) -> None:
        from egsmith.recipe.jobs import dispatch
        from egsmith.recipe.jobs.client import is_same_user

        if any(_stamp(path) != stamp for path, stamp in self._stamps.items()):
            # What is loaded here is out of date, so further jobs start afresh.
            self._stop_listening()
            return
        client, _ = self._listener.accept()
        if not is_same_user(client) or (request := _receive(client)) is None:
            client.close()
            return
        with contextlib.suppress(Exception):
            dispatch.preload(tuple(json.loads(request.call)["step"]["modules"]), self._kernels)
        self._poll.register(client, select.POLLIN)
        server = os.getpid()
        # A collection in the job would otherwise copy every page that holds an object.
        gc.freeze()
        job = os.fork()
        self._clients[job] = client
        if job == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for held in (self._listener, self._endings, self._alarm, *self._clients.values()):
                held.close()
            _become_job(request, server)
        for descriptor in request.outputs:
            os.close(descriptor)


def _stamp(path: str) -> tuple[int, int, int] | None:
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return None


def _receive(client: socket.socket) -> _Request | None:
    """None if the client was killed first."""
    outputs: list[int] = []
    try:
        client.send(b"!")
        size, outputs, _, _ = socket.recv_fds(client, 8, 2)
        fields = marshal.loads(client.recv(int.from_bytes(size), socket.MSG_WAITALL))
    except (ConnectionError, EOFError):
        for descriptor in outputs:
            os.close(descriptor)
        return None
    return _Request._make([*fields, outputs])


def _become_job(request: _Request, server: int) -> NoReturn:
    from egsmith.process import was_stopped
    from egsmith.recipe.jobs.dispatch import main

    def stop_once(*_: object) -> None:
        # A signal to the whole group comes both directly and through the client.
        if not was_stopped():
            signal.raise_signal(signal.SIGTERM)

    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != server:
        os._exit(1)
    for target, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *request.outputs]):
        os.dup2(descriptor, target)
        os.close(descriptor)
    os.chdir(request.directory)
    os.environb.clear()
    os.environb.update(request.environment)
    tempfile.tempdir = None
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR1, stop_once)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGTERM])
    gc.enable()
    try:
        main(Path(request.log), request.call, server)
    except SystemExit as end:
        # Taking the interpreter apart would cost more than a small job does.
        sys.stdout.flush()
        os._exit(end.code if isinstance(end.code, int) else 1)
