"""Finding the files that a shell command names, without running it."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

_WORD = r"""(?:'[^']*'|"[^"]*"|[^\s'"|;<>()])+"""
_REDIRECTED_OUTPUT = re.compile(rf">\s*{_WORD}")
_QUOTED = re.compile("'([^']*)'|\"([^\"]*)\"")
_DECORATION = re.compile(r"^(--[\w-]+=)?([a-z,]+:)?|:\d+(\[.*\])?$")
_SCRIPT = re.compile(r"(^|[=,])scp[,:]|\.scp$")
_BRACES = re.compile(r"\{[^{}]*\}")
_PATTERN_SIGN = re.compile(r"[*?\[{]")
_UNKNOWABLE = re.compile(r"[$`]|\b(cd|xargs|(ba)?sh -c)\s")


def named_files(root: Path, command: str) -> Iterator[tuple[str, bool]]:
    """Each file, and whether it seems to be a script file. Patterns are expanded."""
    for quoted in re.findall(_WORD, _REDIRECTED_OUTPUT.sub(" ", command)):
        word = _QUOTED.sub(lambda found: found[1] or found[2] or "", quoted)
        name = os.path.expanduser(_DECORATION.sub("", word))
        is_pattern = _PATTERN_SIGN.search(_DECORATION.sub("", _QUOTED.sub("", quoted)))
        # Whatever braces would list, a star matches too.
        for found in glob.glob(_BRACES.sub("*", name), root_dir=root) if is_pattern else [name]:
            if os.path.isfile(root / found):
                yield found, bool(_SCRIPT.search(word))
        if word != quoted and word.rstrip().endswith("|"):
            # Kaldi's programs take commands in their own specifiers.
            yield from named_files(root, name)


def hides_files(command: str) -> bool:
    """Whether only running the command would tell which files it reads."""
    return bool(_UNKNOWABLE.search(command))
