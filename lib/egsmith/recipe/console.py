"""A brief console for `egsmith run`: progress and faults. Snakemake's own log keeps the rest."""

import logging
import sys
from typing import Any

BRIEF_VARIABLE = "EGSMITH_BRIEF_CONSOLE"

# How Snakemake reports a failed job, which the job's own log explains better.
_ECHOES = ("CalledProcessError", "At least one job did not", "Exiting because a job execution")


class _BriefConsole(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._bar: Any = None
        self._finished = ""

    def take_over(self) -> None:
        for handler in logging.getLogger("snakemake.logging").handlers:
            if handler.name == "DefaultStreamHandler":
                handler.filters.insert(0, self)

    def filter(self, record: logging.LogRecord) -> bool:
        event = str(getattr(record, "event", ""))
        facts = vars(record)
        if event == "job_finished":
            self._finished = record.getMessage().rpartition("Rule: ")[2].rstrip(")")
        elif event == "progress":
            self._show_progress(facts["done"], facts["total"])
        elif event == "job_error":
            cluster_note = str(facts.get("rule_msg") or "").partition("\n")[0]
            self._say(f"a job of the rule {facts.get('rule_name')} failed. {cluster_note}".strip())
        elif record.levelno >= logging.WARNING:
            return not any(echo in record.getMessage() for echo in _ECHOES)
        return False

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _show_progress(self, done: int, total: int) -> None:
        if not sys.stderr.isatty():
            self._say(f"{done} of {total} jobs done ({self._finished})")
            return
        if self._bar is None:
            from tqdm import tqdm

            layout = "{percentage:3.0f}%|{bar}| {n}/{total} jobs [{elapsed}{postfix}]"
            self._bar = tqdm(total=total, bar_format=layout, leave=False)
        self._bar.n, self._bar.total = done, total
        self._bar.set_postfix_str(self._finished)

    def _say(self, line: str) -> None:
        (print if self._bar is None else self._bar.write)(line, file=sys.stderr)


CONSOLE = _BriefConsole()
