"""A command that the tests run in their own process does what it does as a program."""

import gc
import logging
import os
import signal
import sys

import pytest

from support import DEMO, egsmith, egsmith_process


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["inspect", "-"], 0),
        (["inspect", "ark:echo a note >&2; cat |"], 0),
        (["init", "data/train", "exp/nnet2_ali", "-o", "-"], 0),
        (["nnet-copy-egs", "ark:$WHERE |", "ark:-"], 1),
        (["nnet3-getegs"], 2),
    ],
    ids=["streams", "shell", "directory", "environment", "usage"],
)
def test_the_status_and_output_are_those_of_a_process(arguments, status):
    settings = {"input": b"a [ 1 2 ]\n", "cwd": DEMO, "env": os.environ | {"WHERE": "cat nowhere"}}
    ours = egsmith(*arguments, check=False, **settings)
    real = egsmith_process(*arguments, check=False, **settings)
    assert (ours.returncode, ours.stdout, ours.stderr) == (status, real.stdout, real.stderr)
    assert real.returncode == status


def test_the_process_is_left_as_it_was():
    def state():
        log = logging.getLogger("egsmith")
        return [
            (os.getcwd(), dict(os.environ), list(sys.argv)),
            (sys.stdin, sys.stdout, sys.stderr, [os.fstat(number).st_ino for number in range(3)]),
            (list(log.handlers), log.level, log.propagate),
            (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)),
            (gc.get_threshold(), gc.get_freeze_count()),
        ]

    before = state()
    assert egsmith("verify", "nothing", check=False, cwd=DEMO, env={"A": "b"}).returncode == 1
    assert state() == before
