"""Finding the files that a shell command reads, without running it.

Any program could open any file. So a command is seen through only if all its programs are known to
read just the files that their arguments name, and all its words are plain.
"""

import functools
import glob
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

_QUOTED = re.compile("'([^']*)'|\"([^\"]*)\"")
_WORD = r"""(?:'[^']*'|"[^"]*"|[^\s'"|;&<>()])+"""
_TOKEN = re.compile(rf"{_WORD}|[|;&(\n]")
_REDIRECTED_OUTPUT = re.compile(rf"(?:(?<!\S)\d|&)?>+&?\s*{_WORD}")
_DECORATION = re.compile(r"^(--[\w-]+=)?([a-z,]+:)?|:\d+(\[.*\])?$")
_SCRIPT_SPECIFIER = re.compile(r"(^|[=,])scp[,:]")
_BRACES = re.compile(r"\{[^{}]*\}")
_PATTERN_SIGN = re.compile(r"[*?\[{]")
_STREAMS = frozenset({"-", "/dev/stdin", "/dev/stdout", "/dev/null"})
_OBSCURE = {
    "has a variable, a substitution or a backslash": re.compile(r"[$`\\]"),
    "takes flags from a file, which may name others": re.compile(r"config="),
    "has grep read patterns from a file": re.compile(r"grep\b[^|]*\s-\w*f"),
}

_LINE_FILTERS = frozenset({"cat", "grep", "egrep", "fgrep", "head", "tail", "sort", "uniq"})
"""These print lines of their files unchanged, so a script file's entries stay what they are."""
_TOOLS = _LINE_FILTERS | {"tee", "cut", "tr", "paste", "sph2pipe", "sox", "flac", "zstd", "zstdcat"}
_TOOLS |= {"gunzip", "gzip", "zcat", "bunzip2", "bzip2", "bzcat", "xz", "xzcat"}
_KALDI_PROGRAM = re.compile(
    r"(ali|append|apply|compose|compute|convert|copy|extract|feat|gmm|ivector|lattice|logprob|"
    r"matrix|nnet|nnet3|post|process|scale|sum|vector|wav|weight)-[a-z0-9-]+|"
    r"[a-z-]+-(feats|deltas|post)"
)


@dataclass
class CommandFiles:
    files: set[str] = field(default_factory=set)
    """Those that it names, with patterns expanded."""
    scripts: set[str] = field(default_factory=set)
    """Those of them that seem to be script files."""
    unseen: str = ""
    """Why it may read others, such as `runs cd`. Empty if it cannot."""


def command_files(root: Path, command: str, *, prints_script: bool = False) -> CommandFiles:
    """`prints_script` says that the command's output is itself a script file."""
    found = CommandFiles()
    causes = [cause for cause, sign in _OBSCURE.items() if sign.search(command)]
    causes += _gather(root, command, prints_script, found)
    if not found.files:
        causes.append("names no file")
    found.unseen = causes[0] if causes else ""
    return found


def _gather(root: Path, command: str, prints_script: bool, found: CommandFiles) -> Iterator[str]:
    """Add the command's files to `found`, and yield each reason why there may be more."""
    is_program = True
    for token in _TOKEN.findall(_REDIRECTED_OUTPUT.sub(" ", command)):
        if token in "|;&(\n":
            is_program = True
            continue
        word = _QUOTED.sub(lambda quoted: quoted[1] or quoted[2] or "", token)
        name = os.path.expanduser(_DECORATION.sub("", word))
        is_script = bool(_SCRIPT_SPECIFIER.search(word))
        if word != token and word.rstrip().endswith("|"):
            # Kaldi's programs take commands in their own specifiers.
            yield from _gather(root, name, is_script, found)
            continue
        is_pattern = _PATTERN_SIGN.search(_DECORATION.sub("", _QUOTED.sub("", token)))
        # Whatever braces would list, a star matches too.
        paths = glob.glob(_BRACES.sub("*", name), root_dir=root) if is_pattern else [name]
        files = {path for path in paths if path not in _STREAMS and os.path.isfile(root / path)}
        found.files |= files
        found.scripts |= {path for path in files if is_script or path.endswith(".scp")}
        if is_program:
            if not (word in _LINE_FILTERS if prints_script else _is_known(root, word)):
                yield f"runs {word}"
        elif (is_script and name in _STREAMS) or (prints_script and files - found.scripts):
            yield f"takes a script file's lines from {name}"
        else:
            for path in sorted(set(paths) - files - _STREAMS):
                if "/" in path or (path and os.path.exists(root / path)):
                    yield f"names {path}, which is no plain file"
        is_program = False


@functools.cache
def _is_known(root: Path, program: str) -> bool:
    """A script of the user's may have a name like those of Kaldi's programs."""
    name = os.path.basename(program)
    if name in _TOOLS:
        return name == program or os.path.dirname(program) in ("/bin", "/usr/bin")
    if not _KALDI_PROGRAM.fullmatch(name):
        return False
    path = shutil.which(program if name == program else root / program)
    if path is None or not os.access(path, os.R_OK):
        # Results stay current in a shell that lacks Kaldi's PATH, where they could not be remade.
        return name == program
    with open(path, "rb") as file:
        start = file.read(200)
    return start.startswith(b"\x7fELF") or b"egsmith link" in start
