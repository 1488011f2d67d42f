"""Flags with no value, against Kaldi's programs."""

from dataclasses import dataclass

import pytest

from egsmith.errors import OptionError
from egsmith.flags import kaldi_command
from egsmith.options import Options, option


@dataclass(frozen=True, kw_only=True)
class Flags(Options):
    """Some of those of nnet3-get-egs and nnet3-copy-egs."""

    compress: bool = option(False, "")
    left_context: int = option(0, "")
    keep_proportion: float = option(1.0, "")
    online_ivectors: str = option("default", "")


@pytest.fixture(params=["command line", "file"])
def spelled(request, tmp_path):
    def arguments(*flags):
        (tmp_path / "flags").write_text("".join(f"{flag}  # why\n" for flag in flags))
        return [f"--config={tmp_path}/flags"] if request.param == "file" else list(flags)

    return arguments


def parse(arguments):
    found = []
    command = kaldi_command("test", options=Flags)(lambda options: found.append(options))
    command.main(arguments, standalone_mode=False)
    return found[0]


@pytest.mark.parametrize(
    ("flag", "program", "message"),
    [
        ("--compress=", "nnet3-get-egs", "--compress= has no value; give true or false"),
        ("--print_args=", "nnet3-get-egs", "--print-args= has no value"),
        ("--left-context=", "nnet3-get-egs", "left-context must be a whole number, not ''"),
        ("--keep-proportion=", "nnet3-copy-egs", "keep-proportion must be a number, not ''"),
    ],
)
def test_an_empty_value_is_refused_as_in_kaldi(spelled, kaldi, flag, program, message):
    arguments = spelled(flag)
    with pytest.raises(OptionError, match=message):
        parse(arguments)
    assert "Invalid" in kaldi(f"{program} {arguments[0]}", check=False).stderr


def test_a_bare_switch_is_true_and_text_may_be_empty(spelled, kaldi):
    arguments = spelled("--compress", "--online-ivectors=")
    assert parse(arguments) == Flags(compress=True, online_ivectors="")
    said = kaldi(f"nnet3-get-egs {' '.join(arguments)}", check=False).stderr
    assert "Usage" in said
    assert "ERROR" not in said


def test_a_count_takes_no_thousands_separator(spelled):
    assert parse(spelled("--keep-proportion=2.000")).keep_proportion == 2
    with pytest.raises(OptionError, match=r"left-context: 2\.000 may have a thousands separator"):
        parse(spelled("--left-context=2.000"))


def test_a_later_value_does_not_excuse_an_empty_switch(spelled):
    with pytest.raises(OptionError, match="--compress= has no value"):
        parse([*spelled("--compress="), "--compress=true"])


def test_a_bare_flag_in_a_file_does_not_take_the_next_line(tmp_path):
    (tmp_path / "flags").write_text("--online-ivectors\n--compress\n")
    with pytest.raises(OptionError, match="flags: line 1 is not of the form --flag=value"):
        parse([f"--config={tmp_path}/flags"])


def test_a_file_of_flags_needs_a_name():
    with pytest.raises(OptionError, match="--config= has no value"):
        parse(["--config="])
