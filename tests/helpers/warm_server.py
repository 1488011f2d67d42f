"""`python warm_server.py DESCRIPTOR` imports Snakemake once, and forks a program for each request.

It imports nothing of egsmith, so each run loads that as a new process does. See `warm.py`.
"""

import contextlib
import gc
import importlib
import marshal
import os
import runpy
import signal
import socket
import sys
import tempfile

# What every run imports sooner or later.
MODULES = (
    *("click", "msgspec.json", "numpy", "yaml", "zstandard"),
    *("smart_open", "snakemake.cli", "snakemake.dag", "snakemake.workflow", "yte"),
)


def serve(requests):
    gc.disable()
    for module in MODULES:
        importlib.import_module(module)
    # This loads the plugins.
    sys.modules["snakemake.cli"].get_argument_parser()
    gc.freeze()
    signal.signal(signal.SIGCHLD, reap)
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            keep(socket.socket(fileno=descriptors[0]), descriptors[1:])
        for descriptor in descriptors:
            os.close(descriptor)


def reap(*_):
    """Ignoring the signal instead would leave the runs out of the tests' CPU time."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def keep(channel, streams):
    """Be the program's parent, and tell the test of its id and then of its status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with channel.makefile("rb") as stream:
        arguments, directory, environment, is_leader = marshal.load(stream)
    if (program := os.fork()) == 0:
        if is_leader:
            os.setpgid(0, 0)
        channel.sendall(os.getpid().to_bytes(4))
        channel.close()
        become(arguments, directory, environment, streams)
    status = os.waitstatus_to_exitcode(os.waitpid(program, 0)[1])
    channel.sendall(status.to_bytes(4, signed=True))
    os._exit(0)


def become(arguments, directory, environment, streams):
    """As `python -m ARGUMENTS`."""
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    # Tests that run in the background would pass on their deafness to Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.path.insert(0, directory)
    sys.argv = arguments
    gc.enable()
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    sys.exit(0)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
