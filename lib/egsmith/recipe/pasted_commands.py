"""The words of commands that were pasted from a shell script. Nothing is run or expanded."""

import re

from egsmith.errors import OptionError
from egsmith.options import shortened

# It may hold spaces and quotes, and one more of its own kind.
_EXPANSION = (
    r"\$\((?:[^()]|\([^()]*\))*\)|\$\{(?:[^{}]|\{[^{}]*\})*\}|\$\[[^\[\]]*\]|`[^`]*`|\$[\w@*]+"
)
_PART = rf"""{_EXPANSION}|'[^']*'|"(?:{_EXPANSION}|\\.|[^"\\])*+"|\\.|[^\s'"\\;&|<>]"""
_TOKEN = re.compile(
    rf"[^\S\n]+|#[^\n]*|(?P<end>\d*[<>]|[\n;&|])|(?P<word>(?:{_PART})++)|(?P<open>.)", re.DOTALL
)
# Where the lines were joined, a space follows the backslash.
_CONTINUATION = re.compile(r"\\[^\S\n]*(?:\n|\Z)|(?<!\S)\\(?=\s)")


def split_commands(text: str) -> list[list[str]]:
    """The words of each command in `text`, without their quotes. Variables stay as written.

    A line that starts with a flag continues the one before it, even without a backslash.
    """
    commands: list[list[str]] = [[]]
    for token in _TOKEN.finditer(_CONTINUATION.sub("", text.lstrip("\ufeff"))):
        if token["open"]:
            raise OptionError(f"a quote is not closed: {shortened(token.string[token.start() :])}")
        if token["end"] and commands[-1]:
            commands.append([])
        elif token["word"]:
            if token["word"].startswith("--") and commands[1:] and not commands[-1]:
                commands.pop()
            commands[-1].append(re.sub(_PART, _unquoted, token["word"], flags=re.DOTALL))
    return list(filter(None, commands))


def variables_in(word: str) -> list[str]:
    """Its `$name`, `${name}`, `$(command)` and the like, which only a shell could expand."""
    return re.findall(_EXPANSION, word)


def _unquoted(part: re.Match[str]) -> str:
    text = part[0]
    if text[0] == '"':
        return re.sub(r'\\(["\\$`])', r"\1", text[1:-1])
    return text[1:-1] if text[0] == "'" else text.removeprefix("\\")
