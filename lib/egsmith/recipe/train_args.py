"""The flags of a Kaldi trainer, as a recipe has them, and the keys that a product makes of them."""

import abc
import difflib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from egsmith.errors import OptionError, located
from egsmith.options import Options, declarations, shortened
from egsmith.recipe.pasted_commands import split_commands, variables_in

_LOST_QUOTES = "if your shell took its quotes away, put the whole call in single quotes"


class TrainerScript(abc.ABC):
    """A trainer that has its examples made, with all of its flags."""

    name: str
    """That of its file."""
    defaults: Mapping[str, str]
    """The flags that shape its examples, each with the value that it has if it is left out."""
    paths: Mapping[str, str]
    """The flags that name its inputs, each with its key. The last one given for a key counts."""
    others: Collection[str]
    """The flags that no example's content depends on."""
    needs: Sequence[str]
    """The keys of `inputs` without which its examples cannot be made."""

    def meanings(self, flag: str) -> list[str]:
        """As in argparse, a flag may be cut short."""
        known = [*self.defaults, *self.paths, *self.others]
        return [flag] if flag in known else [each for each in known if each.startswith(flag)]

    def given_paths(self, flags: Mapping[str, str]) -> dict[str, str]:
        """For each key of `inputs` that `flags` name, the flag that does."""
        return {key: flag for flag, key in self.paths.items() if flags.get(flag)}

    @abc.abstractmethod
    def translate(self, call: "TrainerCall", inputs: Any) -> None:
        """Fill in the call's keys. `inputs` already has its paths."""


@dataclass
class TrainerCall:
    """One call of a trainer, and what follows from it for a config."""

    script: TrainerScript
    section: type[Options]
    """The keys of the product that makes the script's examples."""
    flags: dict[str, str] = field(default_factory=dict)
    """Those that were given, by their full names."""
    seed: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    """Of the section, by attribute."""
    origins: dict[str, str] = field(default_factory=dict)
    """The flag that each of those is from."""
    inputs: dict[str, str] = field(default_factory=dict)
    """By attribute, the keys of `inputs` beside those of the script's `paths`."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Each names something that shapes the trainer's examples, and that the keys do not express."""
    unexpanded: dict[str, list[str]] = field(default_factory=dict)
    """By flag, the variables whose values are needed."""

    def value(self, flag: str) -> str:
        """The given one, or the trainer's default. That also stands in for a variable."""
        given = self.flags.get(flag)
        return given if given is not None and self.is_literal(flag, given) else self.default(flag)

    def default(self, flag: str) -> str:
        return self.script.defaults[flag]

    def number(self, flag: str) -> int:
        try:
            return int(self.value(flag))
        except ValueError:
            found = shortened(repr(self.value(flag)))
            raise OptionError(f"{flag} must be a whole number, not {found}") from None

    def is_literal(self, flag: str, text: str) -> bool:
        """Whether `text` has no variable. Any are noted, so that one message can name them all."""
        if variables := variables_in(text):
            self.unexpanded[flag] = variables
        return not variables

    def take(self, flag: str, key: str) -> None:
        origin = flag if flag in self.flags else f"the default of {flag}"
        self.put(key, self.value(flag), origin)

    def put(self, key: str, value: object, origin: str) -> None:
        """Set a key of the section. `origin` goes into any error, and beside it in the config."""
        (declared,) = (each for each in declarations(self.section) if each.name == key)
        if declared.kind == tuple[int, ...]:
            value = str(value).split(",")  # No trainer reads a comma as a thousands separator.
        with located(origin):
            declared.check(parsed := declared.parse(value))
        self.settings[declared.attribute], self.origins[key] = parsed, origin

    def script_flags(self, flag: str) -> Iterator[tuple[str, str]]:
        """Each `--name value` in a flag's value, as Kaldi's `parse_options.sh` would read them."""
        with located(flag):
            words = (word for each in split_commands(self.flags.get(flag, "")) for word in each)
            for word in words:
                if not word.startswith("--"):
                    if self.is_literal(flag, word):
                        raise OptionError(f"expected a flag, but found {shortened(repr(word))}")
                    continue
                name, equals, value = word.partition("=")
                if (found := value if equals else next(words, None)) is None:
                    raise OptionError(f"{shortened(name)} has no value; {_LOST_QUOTES}")
                yield name.replace("_", "-"), found


def read_calls(text: str, scripts: Mapping[TrainerScript, type[Options]]) -> list[TrainerCall]:
    """`text` as a call of the script that it names, or else of those that know most of its flags.

    `scripts` has the class of each one's section.
    """
    commands = [each for each in split_commands(text) if any(map(_looks_like_flag, each))]
    if len(commands) != 1:
        raise OptionError(f"expected the flags of one call, but found {len(commands) or 'none'}")
    words = commands[0]
    start = next(number for number, word in enumerate(words) if _looks_like_flag(word))
    candidates = list(scripts)
    if named := [word for word in words[:start] if word.endswith((".py", ".sh"))]:
        candidates = [each for each in scripts if each.name == os.path.basename(named[-1])]
        words = words[words.index(named[-1]) + 1 :]
        if not candidates:
            known = ", ".join(each.name for each in scripts)
            raise OptionError(f"the flags of {shortened(named[-1])} are not read; only of {known}")
    unknown = {each: len(_unknown_flags(each, words)) for each in candidates}
    likeliest = (each for each in candidates if unknown[each] == min(unknown.values()))
    return [_read_call(TrainerCall(each, scripts[each]), words) for each in likeliest]


def _looks_like_flag(word: str) -> bool:
    return word.startswith("--") and len(word) > 2


def _is_flag(script: TrainerScript, word: str) -> bool:
    """As in argparse, a word with a space is a value, unless it starts as a known flag."""
    is_known = _looks_like_flag(word) and script.meanings(word.partition("=")[0])
    return bool(is_known) or (_looks_like_flag(word) and len(word.split()) == 1)


def _unknown_flags(script: TrainerScript, words: Sequence[str]) -> list[str]:
    flags = (word.partition("=")[0] for word in words if _is_flag(script, word))
    return [flag for flag in flags if not script.meanings(flag)]


def _read_call(call: TrainerCall, words: Sequence[str]) -> TrainerCall:
    script, left = call.script, list(reversed(words))
    while left:
        if not _is_flag(script, word := left.pop()):
            if call.is_literal(f"the flags in {shortened(word)}", word):
                found = shortened(repr(word))
                raise OptionError(f"expected a flag, but found {found}; {_LOST_QUOTES}")
            continue
        name, has_value, value = word.partition("=")
        if not has_value and left and not _is_flag(script, left[-1]):
            has_value, value = " ", left.pop()
        meanings = script.meanings(name)
        if not meanings:
            call.warnings.append(_unknown(script, name))
        elif set(meanings) <= set(script.others):
            call.flags[meanings[0]] = value.strip()
        elif meanings[1:]:
            raise OptionError(f"{name} could be {' or '.join(meanings[:3])}; spell it out")
        elif not has_value:
            raise OptionError(f"{meanings[0]} has no value; {_LOST_QUOTES}")
        else:
            call.flags[meanings[0]] = value.strip()
    return call


def _unknown(script: TrainerScript, flag: str) -> str:
    close = difflib.get_close_matches(flag, script.meanings("--"), 1, cutoff=0.8)
    hint = f"; did you mean {close[0]}?" if close else ""
    return f"{shortened(flag)} is left out, since it is no known flag of {script.name}{hint}"
