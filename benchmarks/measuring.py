"""Running shell commands as whole processes, and measuring them."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path

_LAUNCHER = Path(__file__).with_name("launcher.py")
_SECONDS_BETWEEN_DISK_SAMPLES = 0.5


class BenchmarkError(Exception):
    """A program failed, or two outputs disagree."""


@dataclass(frozen=True)
class Program:
    """A shell command. It runs in `folder`, and writes under `output`, which starts empty."""

    command: str
    folder: Path
    output: Path | None = None
    cores: int = 1


@dataclass(frozen=True)
class Usage:
    cpu: float
    wall: float
    peak_mb: float
    """Of the largest process."""
    peak_disk_mb: float
    final_disk_mb: float

    def followed_by(self, later: "Usage") -> "Usage":
        return Usage(
            self.cpu + later.cpu,
            self.wall + later.wall,
            max(self.peak_mb, later.peak_mb),
            max(self.peak_disk_mb, self.final_disk_mb + later.peak_disk_mb),
            self.final_disk_mb + later.final_disk_mb,
        )


def measure(program: Program) -> Usage:
    if program.output is not None:
        shutil.rmtree(program.output, ignore_errors=True)
        program.output.mkdir(parents=True)
    # Otherwise this program would pay for writing the last one's output to disk.
    os.sync()
    launch = [sys.executable, "-S", str(_LAUNCHER), str(program.cores), program.command]
    peak_disk = 0.0
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(launch, cwd=program.folder, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        while process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                printed, _ = process.communicate(timeout=_SECONDS_BETWEEN_DISK_SAMPLES)
            disk = disk_mb(program.output)
            peak_disk = max(peak_disk, disk)
        if process.returncode:
            log.seek(0)
            raise BenchmarkError(f"{program.command} failed:\n{log.read()[-2000:]}")
    cpu, wall, peak = map(float, printed.split())
    return Usage(cpu, wall, peak, peak_disk, disk)


def in_turn(repeats: int, *programs: Program) -> list[Usage]:
    """The medians of each program. Taking turns spreads the machine's moods over all of them."""
    rounds = [[astuple(measure(program)) for program in programs] for _ in range(repeats)]
    return [
        Usage(*map(statistics.median, zip(*runs, strict=True)))
        for runs in zip(*rounds, strict=True)
    ]


def cpu_seconds(work: Callable[[], object]) -> float:
    """Of work in this process."""
    started = time.process_time()
    work()
    return time.process_time() - started


def shell(command: str, folder: Path) -> str:
    """Run a command without measuring it, and give all that it printed."""
    arguments = ["bash", "-e", "-o", "pipefail", "-c", command]
    done = subprocess.run(
        arguments, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        raise BenchmarkError(f"{command} failed:\n{done.stdout[-2000:]}")
    return done.stdout


def disk_mb(folder: Path | None) -> float:
    size = 0
    for parent, _, names in os.walk(folder) if folder else ():
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                size += os.stat(os.path.join(parent, name)).st_size
    return size / 2**20
