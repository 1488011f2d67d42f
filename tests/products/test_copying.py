"""Scripts rely on the ways in which the products' copy, shuffle and subset commands differ."""

import logging
import shutil
from pathlib import Path

import pytest

from egsmith.cli.main import egsmith
from egsmith.errors import DataError

NONE = "gives no examples to write"
COPIED = "examples written: {}"


@pytest.mark.parametrize(
    ("command", "archive", "last_line", "if_empty"),
    [
        ("nnet-copy-egs", "egs/egs.1.ark", COPIED, NONE),
        ("nnet-shuffle-egs", "egs/egs.1.ark", "wrote {} examples", NONE),
        ("nnet-subset-egs", "egs/egs.1.ark", "wrote {} examples", NONE),
        ("nnet-subset-egs --n=0", "egs/egs.1.ark", "wrote {} examples", NONE),
        ("nnet-copy-egs-discriminative", "degs/degs.1.ark", COPIED, NONE),
        ("nnet-shuffle-egs-discriminative", "degs/degs.1.ark", "wrote {} examples", NONE),
        ("nnet3-copy-egs", "nnet3_egs/egs.1.ark", COPIED, "holds no examples"),
        ("nnet3-shuffle-egs", "nnet3_egs/egs.1.ark", "shuffled {} examples", "holds no examples"),
        ("nnet3-subset-egs --n=0", "nnet3_egs/egs.1.ark", "kept {} examples", "holds no examples"),
    ],
)
def test_the_last_log_line_and_empty_input(
    demo_output, tmp_path, monkeypatch, caplog, command, archive, last_line, if_empty
):
    def call():
        egsmith.main([*command.split(), "ark:in", "ark,scp:out,index"], standalone_mode=False)
        return len(Path("index").read_text().splitlines())

    monkeypatch.chdir(tmp_path)
    shutil.copy(demo_output / archive, "in")
    with caplog.at_level(logging.INFO, "egsmith"):
        count = call()
    assert caplog.messages[-1] == last_line.format(count)
    Path("in").write_bytes(b"")
    with pytest.raises(DataError, match=f"^in: {if_empty}$"):
        call()
