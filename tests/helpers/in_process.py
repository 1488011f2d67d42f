"""Running `python -m egsmith` without a new process, which would import Numba again."""

import contextlib
import gc
import logging
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import warnings
from unittest import mock

import pytest

_STREAMS = (("stdin", "r"), ("stdout", "w"), ("stderr", "w"))


def run_in_process(arguments, *, input=b"", cwd=".", env=None):
    """As `subprocess.run` with captured output, but what would be a traceback is raised."""
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile()) for _ in _STREAMS]
        files[0].write(input)
        files[0].seek(0)
        with (
            contextlib.chdir(cwd),
            mock.patch.dict(os.environ, dict(os.environ if env is None else env), clear=True),
            mock.patch.object(sys, "argv", ["egsmith", *arguments]),
            _standard_streams(files),
            _fresh_interpreter(),
        ):
            status = _exit_status()
        for file in files:
            file.seek(0)
        return subprocess.CompletedProcess(arguments, status, files[1].read(), files[2].read())


def _exit_status():
    with pytest.raises(SystemExit) as ending:
        runpy.run_module("egsmith", run_name="__main__", alter_sys=True)
    # The command's handler took a Ctrl-C that was meant for the tests.
    if ending.value.code == 128 + signal.SIGINT:
        raise KeyboardInterrupt
    return ending.value.code


@contextlib.contextmanager
def _standard_streams(files):
    """The descriptors too, since `ark:-` and the shells of specifiers use them directly."""
    with contextlib.ExitStack() as stack:
        for number, (name, mode) in enumerate(_STREAMS):
            saved = os.dup(number)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, number)
            os.dup2(files[number].fileno(), number)
            errors = "backslashreplace" if name == "stderr" else "strict"
            stream = stack.enter_context(open(number, mode, 1, "utf-8", errors, closefd=False))
            stack.enter_context(mock.patch.object(sys, name, stream))
        yield


@contextlib.contextmanager
def _fresh_interpreter():
    """Warnings go to standard error, and whatever a program sets up for itself is undone."""
    log = logging.getLogger("egsmith")
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(log, handlers=[], propagate=True))
        stack.callback(log.setLevel, log.level)
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.getsignal(number))
        stack.callback(gc.set_threshold, *gc.get_threshold())
        stack.callback(gc.unfreeze)
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = _show_warning
        yield


def _show_warning(message, category, filename, lineno, file=None, line=None):
    sys.stderr.write(warnings.formatwarning(message, category, filename, lineno, line))
