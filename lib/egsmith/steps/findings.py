"""The problems, warnings and notes that `check` collects, each of them once."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping

from egsmith.errors import EgsmithError
from egsmith.recipe.product import Fit

_WARNING = "warning: "


class Findings(logging.Handler):
    """What `check` prints. As a handler, it counts the warnings that readers print themselves."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.problems: list[str] = []
        self.notes: list[str] = []
        """The warnings are among these, in the order in which they came."""
        self._logged = 0

    def emit(self, record: logging.LogRecord) -> None:
        self._logged += 1

    @property
    def warnings(self) -> int:
        return self._logged + sum(note.startswith(_WARNING) for note in self.notes)

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except EgsmithError as error:
            self.report(str(error))

    def report(self, problem: str, count: int = 1) -> None:
        """Add a problem that `count` entries have, unless it is known."""
        more = f" (and {count - 1} more like it)" if count > 1 else ""
        for number, known in enumerate(self.problems):
            if known == problem:
                self.problems[number] += more
            if known == problem or known.startswith(f"{problem} (and "):
                return
        self.problems.append(problem + more)

    def warn(self, *warnings: str) -> None:
        for note in (_WARNING + warning for warning in warnings):
            if note not in self.notes:
                self.notes.append(note)

    def add(self, product: str, fit: Fit) -> None:
        self.notes += [f"{product}: {note}" for note in fit.notes]
        self.warn(*fit.warnings)
        for problem in fit.problems:
            self.report(problem)

    def add_corpora(self, found: Mapping[str, "Findings"]) -> None:
        """A line names its corpus, unless it is of a fault that several corpora all have."""
        faults = (
            {*each.problems, *(note for note in each.notes if note.startswith(_WARNING))}
            for each in found.values()
        )
        common = set.intersection(*faults) if len(found) > 1 else set()

        def named(line: str, corpus: str) -> str:
            if line in common:
                return line
            return re.sub(f"^({_WARNING})?", rf"\1corpus {corpus}: ", line)

        for corpus, each in found.items():
            for note in (named(note, corpus) for note in each.notes):
                self.notes += [] if note in self.notes else [note]
            for problem in (named(problem, corpus) for problem in each.problems):
                if not any(known.endswith(f": {problem}") for known in self.problems):
                    self.report(problem)
