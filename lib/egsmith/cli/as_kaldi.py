"""What the programs of `egsmith link` run: a command that ends as Kaldi's scripts expect.

Links outlive an upgrade, so `main` keeps its place and its arguments.
"""

import contextlib
import select
import signal
import sys
from typing import NoReturn

import click

from egsmith.cli.main import egsmith
from egsmith.errors import DataError, OptionError
from egsmith.process import run_as_program

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGPIPE, signal.SIGTERM)


def main(name: str, arguments: list[str]) -> NoReturn:
    try:
        # utils/summarize_warnings.pl and summarize_logs.pl count the words WARNING and ERROR.
        run_as_program(f"egsmith {name}", lambda: _run(name, arguments), capital_levels=True)
    except SystemExit as ending:
        # All is cleaned up. A shell leaves its script at Ctrl-C only if the program dies of it.
        for number in _ENDING_SIGNALS:
            if ending.code == 128 + number:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
        raise


def _run(name: str, arguments: list[str]) -> None:
    if not arguments:
        with contextlib.redirect_stdout(sys.stderr):
            _run(name, ["--help"])
        sys.exit(1)
    try:
        egsmith.main([name, *arguments], "egsmith", standalone_mode=False)
    except click.UsageError as error:
        raise OptionError(error.format_message()) from None
    except DataError as error:
        # Programs such as feat-to-dim read only what they need, which is no fault.
        if isinstance(error.__context__, BrokenPipeError) and _output_has_no_reader():
            sys.exit(128 + signal.SIGPIPE)
        raise


def _output_has_no_reader() -> bool:
    poll = select.poll()
    poll.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return bool(poll.poll(0))
