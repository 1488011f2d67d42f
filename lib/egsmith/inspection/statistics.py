"""Figures over a table's values, in memory that does not grow with their number."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

Summary: TypeAlias = dict[str, Any]


@dataclass
class _Spread:
    low: float
    high: float
    total: float
    count: int


class TableStatistics:
    def __init__(self) -> None:
        self.count = 0
        self.structures: Counter[Any] = Counter()
        """How many values have each structure, for a type whose figures all follow from that."""
        self._figures: dict[str, Any] = {}

    def add(self, name: str, amount: float) -> None:
        self._figures[name] = self._figures.get(name, 0) + amount

    def classify(self, name: str, label: str, count: int = 1) -> None:
        counts = self._figures.setdefault(name, {})
        counts[label] = counts.get(label, 0) + count

    def spread(self, name: str, value: float, weight: int = 1) -> None:
        self._widen(name, value, value, value * weight, weight)

    def spread_all(self, name: str, values: NDArray[Any]) -> None:
        if values.size:
            total = float(values.sum(dtype=float))
            self._widen(name, values.min().item(), values.max().item(), total, values.size)

    def _widen(self, name: str, low: float, high: float, total: float, count: int) -> None:
        if (seen := self._figures.get(name)) is None:
            self._figures[name] = _Spread(low, high, total, count)
        else:
            seen.low = min(seen.low, low)
            seen.high = max(seen.high, high)
            seen.total += total
            seen.count += count

    def summary(self) -> Summary:
        return {
            name: {"min": value.low, "mean": value.total / value.count, "max": value.high}
            if isinstance(value, _Spread)
            else value
            for name, value in self._figures.items()
        }
