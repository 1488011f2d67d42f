"""`python warm_server.py ROLE DESCRIPTOR` loads once, and forks a process for each request.

With the role `runs` that is `python -m egsmith` or `python -m snakemake`, and with `jobs` it is the
job server of one of those. See `warm.py`.
"""

import contextlib
import gc
import importlib
import marshal
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import types

from warm import Fork

# What every run imports sooner or later.
MODULES = ("click", "smart_open", "snakemake.cli", "snakemake.dag", "snakemake.workflow", "yte")


def load_library():
    """Not the module of the job server, which draws its address as it loads."""
    from egsmith.recipe.code_fingerprint import LIBRARY, present_fingerprint

    patterns = ("steps/*.py", "products/**/build.py", "products/*/product.py")
    paths = (path for pattern in patterns for path in sorted(LIBRARY.glob(pattern)))
    modules = [".".join(path.relative_to(LIBRARY.parent).with_suffix("").parts) for path in paths]
    for module in modules:
        importlib.import_module(module)
    present_fingerprint(modules)
    assert "egsmith.recipe.jobs.server" not in sys.modules


def load_for_runs():
    for module in MODULES:
        importlib.import_module(module)
    # This loads the plugins.
    sys.modules["snakemake.cli"].get_argument_parser()
    load_library()


def load_for_jobs():
    from egsmith import jit
    from egsmith.jit.cache import load_cached
    from egsmith.recipe.compiling import all_parts

    jit.preload()
    load_library()
    importlib.import_module("jinja2")
    load_cached(signature for part in all_parts() for signature in part)


def be_run(arguments, jobs=None):
    """As `python -m ARGUMENTS`. `jobs` is the socket of the warm server with that role."""
    # Tests that run in the background would pass on their deafness to Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.path[0] = os.getcwd()
    sys.argv = arguments
    if jobs is not None:
        from egsmith.recipe.jobs import server

        JobServer.source = socket.socket(fileno=jobs)
        server.subprocess = types.SimpleNamespace(Popen=JobServer, PIPE=subprocess.PIPE)
    gc.enable()
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    sys.exit(0)


class JobServer(Fork):
    """Takes the place of the new Python that a run would start."""

    def __init__(self, command, *, stdin, cwd, env, pass_fds):
        theirs, ours = os.pipe()
        super().__init__(self.source, command, [theirs, 1, 2, *pass_fds], cwd=cwd, env=env)
        os.close(theirs)
        self.stdin = os.fdopen(ours, "wb")

    def communicate(self):
        self.stdin.close()
        self.wait()


def be_job_server(_arguments, listener):
    from egsmith.recipe.code_fingerprint import LIBRARY
    from egsmith.recipe.jobs.server import serve

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    serve(listener, LIBRARY)


def serve(requests, load, program):
    gc.disable()
    load()
    gc.freeze()
    signal.signal(signal.SIGCHLD, reap)
    while descriptors := socket.recv_fds(requests, 1, 5)[1]:
        if os.fork() == 0:
            requests.close()
            keep(socket.socket(fileno=descriptors[0]), descriptors[1:], program)
        for descriptor in descriptors:
            os.close(descriptor)


def reap(*_):
    """Ignoring the signal instead would leave the runs out of the tests' CPU time."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def keep(channel, descriptors, program):
    """Be the program's parent, and tell the test of its id and then of its status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with channel.makefile("rb") as stream:
        arguments, directory, environment, is_leader = marshal.load(stream)
    if (child := os.fork()) == 0:
        if is_leader:
            os.setpgid(0, 0)
        channel.sendall(os.getpid().to_bytes(4))
        channel.close()
        for number, descriptor in enumerate(descriptors[:3]):
            os.dup2(descriptor, number)
            os.close(descriptor)
        os.chdir(directory)
        os.environ.clear()
        os.environ.update(environment)
        tempfile.tempdir = None
        program(arguments, *descriptors[3:])
    for descriptor in descriptors:
        os.close(descriptor)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    channel.sendall(status.to_bytes(4, signed=True))
    os._exit(0)


if __name__ == "__main__":
    roles = {"runs": (load_for_runs, be_run), "jobs": (load_for_jobs, be_job_server)}
    serve(socket.socket(fileno=int(sys.argv[2])), *roles[sys.argv[1]])
