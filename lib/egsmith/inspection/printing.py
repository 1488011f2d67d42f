"""A summary as JSON, or as lines for a terminal."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from egsmith.hmm.posteriors import Posteriors
from egsmith.inspection.statistics import Summary
from egsmith.report.wording import printable

_MOST_RUNS = 60
_LINE_WIDTH = 80


@dataclass(frozen=True)
class Listing:
    """A list in a summary that has its own layout for a terminal."""

    items: list[Any]
    lines: Callable[[list[Any]], Iterable[str]]


def as_json(summary: Summary) -> str:
    """Arrays are whole, and NaN and the infinities are null."""
    return json.dumps(_plain(summary))


def as_lines(summary: Summary) -> list[str]:
    rows = [(name.replace("_", " "), value_lines(value, name)) for name, value in summary.items()]
    width = max(len(name) for name, _ in rows) + 2
    return [
        printable(f"{'' if number else name:<{width}}{line}".rstrip())
        for name, lines in rows
        for number, line in enumerate(lines)
    ]


def _plain(value: Any) -> Any:
    match value:
        case dict():
            return {name: _plain(item) for name, item in value.items()}
        case list() | tuple():
            return list(map(_plain, value))
        case Listing():
            return _plain(value.items)
        case np.ndarray():
            return value.tolist() if np.isfinite(value).all() else _plain(value.tolist())
        case Posteriors():
            return _plain(value.to_lists())
        case float() if not math.isfinite(value):
            return None
    return value


def value_lines(value: Any, name: str = "") -> list[str]:
    match value:
        case Listing():
            return list(value.lines(value.items))
        case list() if name == "outputs":
            return [", ".join(value)]
        case list():
            return [f"{number:<2} {_layer_line(layer)}" for number, layer in enumerate(value)]
        case {"min": low, "mean": mean, "max": high}:
            span = f"{_number(low)} to {_number(high)}"
            with_mean = span if name == "labels" else f"{span}, mean {_number(mean)}"
            return [_number(low) if low == high else with_mean]
        case dict() if name == "inputs":
            return [", ".join(f"{label} (dimension {dim})" for label, dim in value.items())]
        case dict():
            return [", ".join(f"{label} ({count:,})" for label, count in value.items())]
        case Posteriors():
            frames = (",".join(f"{k}:{w:.3g}" for k, w in f) or "-" for f in value.to_lists())
            return _runs(list(frames))
        case np.ndarray() if value.ndim == 1:
            return _runs([f"{x:.3g}" if isinstance(x, float) else str(x) for x in value.tolist()])
        case np.ndarray():
            form: Any = {"float_kind": "{:9.4g}".format}
            text = np.array2string(value, 200, threshold=48, formatter=form)
            return text.splitlines()
        case bool():
            return ["yes" if value else "no"]
        case int() | float():
            return [_number(value)]
    return [str(value)]


def _layer_line(layer: Summary) -> str:
    parts = [layer["name"], layer.get("type")]
    if "input" in layer:
        parts.append(f"{layer['input']} to {layer['output']}")
    if layer.get("parameters"):
        parts.append(f"{layer['parameters']:,} parameters")
    return ", ".join(filter(None, parts))


def _number(value: float) -> str:
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}"


def _runs(words: list[str]) -> list[str]:
    """`7*3` is three sevens. A long list loses its middle."""
    counts = [(word, len(list(run))) for word, run in groupby(words)]
    runs = [word if count == 1 else f"{word}*{count}" for word, count in counts]
    if len(runs) > _MOST_RUNS:
        runs = [*runs[: _MOST_RUNS - 10], "...", *runs[-9:]]
    lines = [""]
    for run in runs or ["none"]:
        if lines[-1] and len(lines[-1]) + len(run) > _LINE_WIDTH:
            lines.append("")
        lines[-1] += f"{run} "
    return lines
