"""What a run shows in a log and on a terminal."""

import contextlib
import os
import pty
import re
import subprocess
import termios

import pytest

from egsmith import progress
from egsmith.recipe.stages import StageDisplay
from egsmith.shards import layout
from support import EGSMITH, egsmith

STAGES = ["prepared_old", "inputs", "egs", "report"]
WITHOUT_WARNINGS = {"lang": None, "lattices": None}


def job_names(jobs):
    numbered = ("prepared_old.align", "inputs.features_old", "egs.randomize", "egs.gather")
    names = [f"{step}.{job + 1}" for step in numbered for job in range(jobs)]
    return [*names, "work/egs/spilled.joined", "egs.finish", "inputs.checksum", "report"]


def screen(written):
    """The lines that a terminal has after this text. It knows only the codes that egsmith uses."""
    lines, row, column = [""], 0, 0
    for part in re.findall(r"\x1b\[\d*[A-Za-z]|[\r\n]|[^\x1b\r\n]+", written):
        if part == "\r":
            column = 0
        elif part == "\n":
            row, column = row + 1, 0
            lines += [""] * (row == len(lines))
        elif part == "\x1b[J":
            lines[row:] = [lines[row][:column]]
        elif part[0] == "\x1b":
            row -= int(re.fullmatch(r"\x1b\[(\d+)A", part)[1])
            assert row >= 0
        else:
            lines[row] = lines[row][:column] + part + lines[row][column + len(part) :]
            column += len(part)
    return lines


def on_a_terminal(*arguments, term):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 70))
    command, written = list(map(str, [*EGSMITH, *arguments])), b""
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": term}):
        os.close(theirs)
        # Linux ends a terminal's output with an error.
        with contextlib.suppress(OSError):
            while data := os.read(ours, 1 << 16):
                written += data
    os.close(ours)
    return written.decode()


@pytest.mark.parametrize("jobs", [1, 200])
def test_a_log_has_a_line_for_each_stage_whatever_the_jobs(capfd, jobs):
    display = StageDisplay(STAGES, job_names(jobs), clock=lambda: 0)
    for job in job_names(jobs):
        display.start(job)
        display.tick()
        display.end(job, has_failed=False)
    display.close()
    lines = capfd.readouterr().err.splitlines()
    assert [line.split()[2:4] for line in lines] == [[f"{name}:", "done"] for name in STAGES]
    assert lines[2] == f"egsmith: [0:00:00] egs: done ({2 * jobs + 1} jobs)"


def test_a_long_run_says_ever_more_seldom_that_it_is_alive(capfd):
    now = 0
    display = StageDisplay(STAGES, job_names(3), clock=lambda: now)
    for job in ("egs.randomize.1", "egs.randomize.2"):
        display.start(job)
    display.end("egs.randomize.1", has_failed=False)
    while (now := now + 1) < 2200:
        display.tick()
    times = ["0:00:30", "0:01:30", "0:03:30", "0:07:30", "0:15:30", "0:25:30", "0:35:30"]
    assert capfd.readouterr().err.splitlines() == [
        f"egsmith: [{time}] egs: 1 of 7 jobs done, at randomize 1/3" for time in times
    ]


def test_lines_stay_above_the_bars_and_a_retry_clears_a_failure(capfd, monkeypatch):
    monkeypatch.setattr(progress, "can_redraw", lambda: True)
    now = 0
    display = StageDisplay(STAGES, job_names(2), clock=lambda: now)
    for job in ("egs.gather.1", "egs.gather.2"):
        display.start(job)
    display.tick()
    now = 75
    display.end("egs.gather.1", has_failed=False)
    display.end("egs.gather.2", has_failed=True)
    display.say("a warning")
    display.tick()
    written = capfd.readouterr().err
    first, *rows = screen(written)
    assert (first, [row.split()[0] for row in rows]) == ("a warning", STAGES)
    assert rows[2].endswith("| 1/5 jobs 01:15 gather failed")
    display.start("egs.gather.2")
    display.tick()
    assert screen(written + capfd.readouterr().err)[3].endswith("01:15 gather 1/2")


@pytest.mark.parametrize(("columns", "lines"), [(200, 50), (60, 3), (30, 1), (5, 2)])
def test_the_bars_fit_any_terminal_and_keep_the_stage_that_runs(columns, lines):
    display = StageDisplay(STAGES, job_names(200))
    display.start("egs.gather.7")
    rows = display.rows(columns, lines)
    assert len(rows) == min(lines, len(STAGES))
    assert max(map(len, rows)) <= columns
    assert any(row.startswith("egs") for row in rows)


def test_a_log_has_the_stages_and_then_the_summary(small):
    (small.output / "report.html").unlink()
    config = small.config(WITHOUT_WARNINGS)
    dry = egsmith("run", config, "-n")
    assert (dry.stdout.decode().splitlines()[1:], dry.stderr) == (["  report: report"], "")
    stages, summary = egsmith("run", config, "-c1").stderr.split("\n\n")
    assert re.fullmatch(
        r"egsmith: running 1 job on 1 core\n(.* at report\n)*egsmith: \S+ report: done \(1 job\)",
        stages,
    )
    assert summary == (small.output / layout.SUMMARY).read_text()
    assert "localrule all:" in max(small.output.glob(".snakemake/log/*")).read_text()
    assert re.fullmatch(r"egsmith: nothing to do: .*\n", egsmith("run", config).stderr)


def test_verbose_has_snakemakes_own_account(small):
    said = egsmith("run", small.config(WITHOUT_WARNINGS), "--verbose").stderr
    assert all(words in said for words in ("Using profile", "Job stats:", "localrule report:"))


@pytest.mark.slow
def test_a_terminal_has_the_bars_and_then_the_summary(small):
    heading, row, *rest = screen(
        on_a_terminal("run", small.config(WITHOUT_WARNINGS), "-c1", term="xterm")
    )
    assert heading == "egsmith: running 1 job on 1 core"
    assert re.fullmatch(r"report \|[█#]+\| 1/1 jobs \d\d:\d\d done", row)
    assert "\n".join(rest) == "\n" + (small.output / layout.SUMMARY).read_text()


@pytest.mark.slow
def test_a_failure_is_said_once_and_a_dumb_terminal_gets_no_codes(small):
    said = on_a_terminal(
        "run", small.config(WITHOUT_WARNINGS | {"spk-vecs": "ark:exit 3 |"}), "-c1", term="dumb"
    )
    assert "\x1b" not in said
    lines = said.partition(" on 1 core")[2].splitlines()[1:]
    failure, cause = (line for line in lines if not line.startswith("egsmith: ["))
    assert re.fullmatch(r"a job of the rule \w+ failed\.", failure)
    assert ": error: " in cause
