"""Options shared by the commands that move examples of any kind."""

from dataclasses import dataclass

from egsmith.options import Options, option


@dataclass(frozen=True, kw_only=True)
class SeedOptions(Options):
    srand: int = option(0, "Seed for every random choice.")


@dataclass(frozen=True, kw_only=True)
class ShuffleOptions(SeedOptions):
    buffer_size: int = option(
        0, "Hold only this many examples, and shuffle partly. 0 holds them all.", at_least=0
    )


@dataclass(frozen=True, kw_only=True)
class SubsetOptions(SeedOptions):
    n: int = option(1000, "Number of examples to keep.", at_least=0)
    randomize_order: bool = option(True, "Shuffle those kept. If false, they keep their order.")


@dataclass(frozen=True, kw_only=True)
class CopyOptions(SeedOptions):
    random: bool = option(False, "Send each example to a random output, not to each in turn.")
    keep_proportion: float = option(
        1.0, "Expected copies of each example: below 1 drops some, above 1 repeats.", at_least=0
    )
