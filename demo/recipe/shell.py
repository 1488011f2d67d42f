"""Running programs, and reading and writing the small text files that they exchange."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

SEED = 0

# Kaldi sorts bytewise, and BLAS rounds differently for each thread count.
ENVIRONMENT = {
    "LC_ALL": "C",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}


class RecipeError(Exception):
    """A program is missing or has failed."""


def run(*commands: str) -> str:
    """Run `commands` as one pipeline and return what it prints. Its log shows only on failure."""
    pipeline = " | ".join(commands)
    result = subprocess.run(
        ["bash", "-o", "pipefail", "-c", pipeline],
        env=os.environ | ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        raise RecipeError(f"exit status {result.returncode} from: {pipeline}\n{result.stderr}")
    return result.stdout


def make_dir(path: str) -> None:
    """Make a directory and its parents."""
    Path(path).mkdir(parents=True, exist_ok=True)


def write_lines(path: str, lines: Iterable[object]) -> None:
    """Write one item a line, making the directory if need be."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="ascii")


def read_lines(path: str) -> list[str]:
    """Return the lines of a file, without their ends."""
    return Path(path).read_text(encoding="ascii").splitlines()


def read_table(path: str) -> dict[str, str]:
    """Map the first field of each line to the rest of it."""
    return {key: rest for key, _, rest in (line.partition(" ") for line in read_lines(path))}


def copy_files(source: str, destination: str, *names: str) -> None:
    """Copy the named files from one directory to another."""
    make_dir(destination)
    for name in names:
        shutil.copyfile(Path(source, name), Path(destination, name))
