"""The marker `slow`, which keeps a test out of `make test-fast`."""

import sys

import pytest

# A test that uses one of these gets the marker by itself.
SLOW_FIXTURES = {
    "an4",
    "an4_chain",
    "browser",
    "demo_output",
    "finetuned",
    "fsdd_chain",
    "kaldi",
    "small_original",
}

running = []
"""The test that is running, from the set-up of its fixtures on."""


def require_marker(command):
    """Fail a test that is about to start Python, unless it is marked."""
    if sys.executable in str(command) and not all(t.get_closest_marker("slow") for t in running):
        pytest.fail("this test starts another Python, so give it @pytest.mark.slow")
