"""What every benchmark is given: corpora, scratch space, and tables to print its figures in."""

import math
from collections.abc import Callable
from pathlib import Path

from benchmarks.corpus import Corpus, repeat
from benchmarks.measuring import Program, Usage, in_turn
from benchmarks.originals import Original

_COMPARISON = (
    "| Work | CPU s | Wall s | Peak MB | Ratio | Target | Outputs |\n|---|---|---|---|---|---|---|"
)
_FIGURE = "| Figure | Measured | Target |\n|---|---|---|"


class Bench:
    def __init__(
        self, original: Original, scratch: Path, *, corpora: Path, repeats: int, shrink: int
    ) -> None:
        self.original = original
        self.scratch = scratch
        self.repeats = repeats
        self.shrink = shrink
        self.ours = scratch / "ours"
        self.theirs = scratch / "theirs"
        self._corpora = corpora
        self.missed: list[str] = []
        self._header = ""

    def corpus(self, lattices: str, times: int) -> Corpus:
        """Made once for all benchmarks. With `shrink`, it has fewer than `times` copies."""
        times = math.ceil(times / self.shrink)
        root = self._corpora / f"{self.original.root.name}-{lattices}-x{times}"
        return repeat(self.original, root, lattices, times)

    def race(self, folder: Path, ours: str, theirs: str | None = None) -> tuple[Usage, Usage]:
        """Time `egsmith OURS` and `THEIRS`, by default the same. `OUT` stands for their file."""
        programs = [
            Program(command.replace("OUT", str(output / "out")), folder, output)
            for command, output in ((f"egsmith {ours}", self.ours), (theirs or ours, self.theirs))
        ]
        first, second = in_turn(self.repeats, *programs)
        return first, second

    def outputs(self, check: Callable[..., str], *arguments: object) -> str:
        """Apply an agreement check to the files of the last race."""
        return check(self.ours / "out", self.theirs / "out", *arguments)

    def heading(self, text: str) -> None:
        print(f"\n## {text}", flush=True)
        self._header = ""

    def compare(
        self,
        work: str,
        usages: tuple[Usage, Usage],
        target: float | None,
        outputs: str,
        *,
        by_wall_time: bool = False,
    ) -> None:
        """Print a row that has ours before the peer's in each cell."""
        ours, peer = usages
        ratio = peer.wall / ours.wall if by_wall_time else peer.cpu / ours.cpu
        cells = [
            f"{ours.cpu:.1f} / {peer.cpu:.1f}",
            f"{ours.wall:.1f} / {peer.wall:.1f}",
            f"{ours.peak_mb:.0f} / {peer.peak_mb:.0f}",
            f"{ratio:.2f}x" + " wall" * by_wall_time,
            self._verdict(work, f"{target:g}x", ratio >= target) if target else "",
        ]
        self._row(_COMPARISON, [work, *cells, outputs])

    def figure(self, name: str, measured: str, target: str = "", met: bool = True) -> None:
        self._row(_FIGURE, [name, measured, self._verdict(name, target, met)])

    def _verdict(self, name: str, target: str, met: bool) -> str:
        if not met:
            self.missed.append(name)
        return target if met else f"{target}, **missed**"

    def _row(self, header: str, cells: list[str]) -> None:
        if header != self._header:
            print(f"\n{header}")
            self._header = header
        print(f"| {' | '.join(cells)} |", flush=True)
