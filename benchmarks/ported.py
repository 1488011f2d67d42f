"""How many of Kaldi's chain recipes `init --train-args` takes. They are read, and none is run."""

import collections
import os
import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench
from egsmith.cli.recipe import CONFIG
from egsmith.errors import EgsmithError
from egsmith.recipe.config import load_config
from egsmith.recipe.porting import port
from egsmith.recipe.product import Defaults
from egsmith.recipe.starter import commented_config

_CALL = re.compile(
    r"^[ \t]*(?:python3? +)?(?:\./)?steps/\S*chain\S*/(train\w*\.(?:py|sh)) (?:.*\\\n)*.*", re.M
)
_ASSIGNMENT = re.compile(r"""^([ \t]*)(\w+)=("[^"]*"|'[^']*'|\$\(.*\)|`.*`|[^\s;]*)""", re.M)
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::([+-])((?:[^{}]|\{[^{}]*\})*))?\}")
_TAKEN = "taken whole"
_CAUSES = {
    "are not read": "another trainer",
    "depend on": "a value that only running the recipe gives",
    "has no value": "a directory that the recipe's caller must give",
    "also need": "a directory that the recipe's caller must give",
}


def ported(bench: Bench) -> None:
    if not (checkout := os.environ.get("KALDI_ROOT")):
        bench.figure("Kaldi's chain recipes", "left out: set KALDI_ROOT to a checkout of Kaldi")
        return
    (configs := bench.scratch / "network/configs").mkdir(parents=True, exist_ok=True)
    (configs / "vars").write_text("model_left_context=20\nmodel_right_context=10\n")
    counts = collections.Counter(
        (script, outcome(call, bench.scratch)) for _, script, call in calls(Path(checkout, "egs"))
    )
    taken = sum(count for (_, result), count in counts.items() if result == _TAKEN)
    share = f"{taken} of {counts.total()}, {taken / max(1, counts.total()):.0%}"
    bench.figure(f"Calls of a chain trainer that are {_TAKEN}", share)
    for (script, result), count in sorted(counts.items()):
        bench.figure(f"`{script}`: {result}", str(count))


def calls(folder: Path) -> Iterator[tuple[Path, str, str]]:
    """Each recipe's file, its trainer, and the call with the recipe's own defaults filled in."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {"steps", "utils"})
        for path in (Path(parent, name) for name in sorted(names) if name.endswith(".sh")):
            text = "" if path.is_symlink() else path.read_text(errors="replace")
            for call in _CALL.finditer(text):
                yield path, call[1], _expanded(call[0], _defaults(text[: call.start()]))


def outcome(call: str, scratch: Path) -> str:
    """The recipes' files do not exist, so stand-ins are given for the network and the lexicon."""
    lang = "lang" if "train_e2e.py" in call else None
    given = type(CONFIG().inputs)(root=str(scratch), network="network", lang=lang)
    try:
        inputs, product, read = port(CONFIG, call, given, (), ())
        text = commented_config(CONFIG, inputs, {product: Defaults(read.settings)}, read)
        (scratch / "ported.yaml").write_text(text)
        load_config(CONFIG, [scratch / "ported.yaml"])
    except EgsmithError as error:
        return "refused: " + next((v for k, v in _CAUSES.items() if k in str(error)), str(error))
    if read.warnings:
        named = (re.search(r"--(egs.opts --)?[\w.-]+", each) for each in read.warnings)
        return "taken, with a warning of " + ", ".join(f"`{flag[0]}`" for flag in named if flag)
    return "taken, but it has its own `--egs.dir`" if read.flags.get("--egs.dir") else _TAKEN


def _defaults(script: str) -> dict[str, str]:
    """An indented assignment is under a condition, so it counts only if it is the first."""
    values: dict[str, str] = {}
    for indent, name, text in _ASSIGNMENT.findall(script):
        if not (indent and name in values):
            values[name] = _expanded(text.strip("\"'"), values)
    return values


def _expanded(text: str, values: dict[str, str]) -> str:
    def value_of(found: re.Match[str]) -> str:
        if (value := values.get(found[1] or found[2])) is None:
            return found[0]
        other = _expanded(found[4] or "", values)
        return {"+": value and other, "-": value or other}.get(found[3], value)

    return _VARIABLE.sub(value_of, text)
