"""Kaldi's language for minibatch sizes, as in `128=64:128,256/256=32:64`."""

import re
from dataclasses import dataclass

from egsmith.errors import OptionError

_RANGE = r"[0-9]{1,9}(?::[0-9]{1,9})?"
# A zero after a comma, as in 1,024, comes of a thousands separator.
_RULE = re.compile(rf"(?:([0-9]{{1,9}})=)?({_RANGE}(?:,(?!0[0-9]){_RANGE})*)")


@dataclass(frozen=True)
class Rule:
    """The minibatch sizes, as inclusive ranges, for examples of about `example_size` rows."""

    example_size: int
    ranges: tuple[tuple[int, int], ...]

    @property
    def largest(self) -> int:
        return max(high for _, high in self.ranges)

    def largest_within(self, available: int) -> int:
        """The largest size that `available` examples can fill, or 0."""
        return max(min(high, available) if low <= available else 0 for low, high in self.ranges)


def parse_rules(text: str) -> tuple[Rule, ...]:
    parts = text.split("/")
    rules = []
    for part in parts:
        match = _RULE.fullmatch(part.strip())
        if match is None:
            raise OptionError(
                f"minibatch-size must be like 128, 16:32,64 or 128=64/256=32, not {text!r}"
            )
        if match[1] is None and len(parts) > 1:
            raise OptionError(f"minibatch-size {text!r} has several rules, so each needs SIZE=")
        ends = [item.split(":") for item in match[2].split(",")]
        ranges = tuple((int(pair[0]), int(pair[-1])) for pair in ends)
        if not all(0 < low <= high for low, high in ranges):
            raise OptionError(f"minibatch-size {text!r} has a size of 0 or a range that falls")
        rules.append(Rule(int(match[1] or 0), ranges))
    if len({rule.example_size for rule in rules}) < len(rules):
        raise OptionError(f"minibatch-size {text!r} has two rules for one size of example")
    return tuple(rules)


def nearest_rule(rules: tuple[Rule, ...], example_size: int) -> Rule:
    """Of two that are as near, the first."""
    return min(rules, key=lambda rule: abs(rule.example_size - example_size))
