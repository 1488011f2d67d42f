"""What a program leaves when a signal stops it."""

import signal
import sys

import pytest

from support import run

STOPPED_EARLY = """
import signal
from egsmith.io.sinks import Sink, write_file
from egsmith.process import run_as_program

def work():
    write_file("whole", "text")
    sink = Sink("unfinished")
    signal.raise_signal(signal.SIGTERM)

run_as_program("test", work)
"""


@pytest.mark.slow
def test_a_file_that_no_context_holds_yet_is_removed(tmp_path):
    done = run([sys.executable, "-c", STOPPED_EARLY], cwd=tmp_path, check=False)
    assert done.returncode == 128 + signal.SIGTERM
    assert [path.name for path in tmp_path.iterdir()] == ["whole"]
