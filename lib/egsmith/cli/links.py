"""`egsmith link`: a shell script under each of Kaldi's names, which starts this installation."""

import hashlib
import logging
import os
import shlex
import sys
from pathlib import Path

import click

from egsmith import products
from egsmith.cli.main import KALDI_COMMANDS
from egsmith.errors import DataError, OptionError
from egsmith.io.sinks import write_file

_log = logging.getLogger(__name__)

# Kaldi's recipes set PYTHONPATH for other Pythons, and start in folders of any content. So -E and
# -P leave both out, while the commands inside specifiers still get the whole environment.
_SCRIPT = """\
#!/bin/sh
# Kaldi's {name}, by egsmith. `egsmith link` replaces this file unless it was edited.
python={python}
if [ ! -x "$python" ]; then
    printf '%s: ERROR: %s is gone; run `egsmith link` again\\n' "$0" "$python" >&2
    exit 127
fi
exec "$python" {flags} -c {start} "$0" {name} "$@"
"""
_START = """\
import sys
sys.path[:0] = {search_path}
try:
    from egsmith.cli.as_kaldi import main
except ImportError as error:
    sys.exit(f"{{sys.argv[1]}}: ERROR: {{sys.executable}}: {{error}}; run `egsmith link` again")
main(sys.argv[2], sys.argv[3:])"""
_SEAL = b"# sha256: "
# Kaldi's own programs are not read in full to find that they are not ours.
_LARGEST_LINK_BYTES = 1 << 18


@click.command()
@click.argument("directory", metavar="DIR")
@click.option(
    "--only-egs",
    is_flag=True,
    help="Link only the programs that make examples, and remove any other links from DIR. "
    "The training loop then keeps Kaldi's programs, which start sooner.",
)
def link(directory: str, only_egs: bool) -> None:
    """Make a program in DIR for each of Kaldi's names, for the front of a PATH.

    Prints the line that puts DIR there, which belongs at the end of a recipe's path.sh. If another
    file has one of the names, nothing is written. Run it again after moving or upgrading egsmith.

    \b
    egsmith link --only-egs ~/egsmith-bin
    """
    folder = _path_entry(directory)
    names = products.example_makers() if only_egs else list(KALDI_COMMANDS)
    scripts = {folder / name: _script(name) for name in names}
    existing = {path: _read_link(path) for path in scripts if os.path.lexists(path)}
    if foreign := [path for path, script in existing.items() if script is None]:
        others = f", like {len(foreign) - 1} more there" if foreign[1:] else ""
        raise DataError(
            f"{foreign[0]}: is not as `egsmith link` wrote it{others}, so nothing was written; "
            "give a directory of its own"
        )
    folder.mkdir(parents=True, exist_ok=True)
    changed = [path for path, script in scripts.items() if existing.get(path) != script]
    for path in changed:
        write_file(path, scripts[path])
    for path in scripts:
        _make_executable(path)
    left_out = (folder / name for name in KALDI_COMMANDS if name not in names)
    removed = list(filter(_read_link, left_out))
    for path in removed:
        path.unlink()
    updated = len(existing.keys() & changed)
    _log.info(
        "%s has %d programs: %d new, %d updated%s",
        *(folder, len(scripts), len(changed) - updated, updated),
        f", {len(removed)} removed" if removed else "",
    )
    # The path.sh that this is appended to may lack its last newline.
    click.echo(os.fsencode(f'\nexport PATH={shlex.quote(str(folder))}:"$PATH"'))


def _path_entry(directory: str) -> Path:
    if not directory:
        # Most often a shell variable that is not set.
        raise OptionError("DIR is empty; give a directory")
    folder = Path(directory).absolute()
    if ".." in folder.parts:
        folder = Path(os.path.realpath(folder))
    if os.pathsep in str(folder):
        raise OptionError(f"{folder}: a PATH cannot hold a directory with {os.pathsep!r} in it")
    if os.path.lexists(folder) and not folder.is_dir():
        raise OptionError(f"{folder}: is not a directory")
    return folder


def _script(name: str) -> bytes:
    # egsmith, or what it needs, may have been found through today's PYTHONPATH.
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    start = _START.format(search_path=ascii([os.path.abspath(entry) for entry in entries]))
    text = _SCRIPT.format(
        name=name,
        # Not resolved, since a virtual environment's Python is a link to one outside it.
        python=shlex.quote(sys.executable),
        flags="-E -P -s" if sys.flags.no_user_site else "-E -P",
        start=shlex.quote(start),
    )
    return _sealed(os.fsencode(text))


def _sealed(body: bytes) -> bytes:
    """A last line holds the checksum of the rest, by which any installation knows a link."""
    return body + _SEAL + hashlib.sha256(body).hexdigest().encode() + b"\n"


def _read_link(path: Path) -> bytes | None:
    """The script, or None if egsmith did not write it or it has been edited."""
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        script = file.read(_LARGEST_LINK_BYTES)
    return script if script == _sealed(script.rpartition(_SEAL)[0]) else None


def _make_executable(path: Path) -> None:
    """For all who may read it. Otherwise a shell would pass on to Kaldi's program in silence."""
    mode = path.stat().st_mode
    if (wanted := mode | (mode & 0o444) >> 2) != mode:
        path.chmod(wanted)
    if not os.access(path, os.X_OK):
        raise DataError(f"{path}: its file system runs no programs; give another directory")
