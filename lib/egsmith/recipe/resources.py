"""The memory and time that each step asks a cluster for."""

from dataclasses import dataclass

_BASE_MB = 600
_BASE_MINUTES = 10


@dataclass(frozen=True)
class Cost:
    """A generous model of one job, several times what the benchmarks measure."""

    minutes_per_gb: float = 0
    """Of the input files that the step depends on, before they are shared between jobs."""
    bytes_per_utterance: float = 0
    """For steps that hold an index of their utterances."""
    fixed_mb: float = 0

    def memory_mb(self, utterances: float, attempt: int) -> int:
        return (
            round(_BASE_MB + self.fixed_mb + self.bytes_per_utterance * utterances / 1e6) * attempt
        )

    def minutes(self, input_bytes: float, attempt: int) -> int:
        return round(_BASE_MINUTES + self.minutes_per_gb * input_bytes / 1e9) * attempt


def archive_mb(examples: int, rows: int) -> float:
    """The size of an archive of compressed examples, with room for 50 dimensions and iVectors."""
    return examples * (50 * (rows + 8) + 600) / 1e6
