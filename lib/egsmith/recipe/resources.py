"""The memory and time that each step asks a cluster for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from egsmith.recipe.config import Frames
from egsmith.recipe.layout import Product
from egsmith.recipe.run import Run, Source

_BASE_MB = 600
_BASE_MINUTES = 10
_USUAL_CONTEXT = 16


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


class Requests:
    def __init__(self, run: Run) -> None:
        self._run = run

    def of(self, rule: str) -> dict[str, Callable[..., int]]:
        """The `resources` of a rule."""
        run = self._run
        match rule:
            case "ingest_features":
                return self._request("features", minutes_per_gb=2, bytes_per_utterance=1000)
            case "ingest_labels":
                return self._request("labels", minutes_per_gb=20, bytes_per_utterance=1000)
            case "join":
                return self._request(shared=False)
            case "checksum_inputs":
                return self._request(*run.sources, shared=False, minutes_per_gb=0.5)
            case "report":
                return self._request(shared=False, bytes_per_utterance=100)
            case "plan_degs":
                return self._request(shared=False, fixed_mb=400)
            case "ingest_lattices":
                return self._request("lattices", minutes_per_gb=20, bytes_per_utterance=1000)
            case "convert":
                return self._request(
                    "speakers", shared=False, minutes_per_gb=30, bytes_per_utterance=1500
                )
            case "split":
                return self._request(
                    "lattices",
                    "features",
                    minutes_per_gb=60,
                    bytes_per_utterance=2000,
                    fixed_mb=1400,
                )
            case "shuffle":
                return self._request("speakers", minutes_per_gb=30, bytes_per_utterance=2000)
            case "combine":
                return self._request("lattices", "features", minutes_per_gb=30, fixed_mb=400)
            case "rehash":
                return self._request("lattices", "features", minutes_per_gb=20, fixed_mb=400)
            case "verify":
                return self._request(shared=False)
            case "priors":
                return self._request(shared=False, fixed_mb=400)
            case "finish_degs":
                return self._request(shared=False)
            case "plan_egs":
                return self._request(shared=False, fixed_mb=400)
            case "select_egs":
                return self._request(
                    "speakers", shared=False, minutes_per_gb=100, bytes_per_utterance=1500
                )
            case "count_classes":
                return self._request("labels", minutes_per_gb=30)
            case "randomize":
                return self._request(
                    "features",
                    minutes_per_gb=60 * max(1, (run.config.frames or Frames()).num_epochs or 1),
                    fixed_mb=600,
                )
            case "gather_egs":
                return self._request("features", minutes_per_gb=60, fixed_mb=self.archive_mb("egs"))
            case "diagnostics_egs":
                return self._request(shared=False, bytes_per_utterance=100, fixed_mb=400)
            case "finish_egs":
                return self._request(shared=False)
            case "plan_nnet3_egs":
                return self._request(shared=False, fixed_mb=400)
            case "select_nnet3_egs":
                return self._request(
                    "speakers", shared=False, minutes_per_gb=100, bytes_per_utterance=1500
                )
            case "chunk":
                return self._request("features", minutes_per_gb=30, fixed_mb=600)
            case "gather_nnet3_egs":
                return self._request(
                    "features", minutes_per_gb=60, fixed_mb=self.archive_mb("nnet3_egs")
                )
            case "diagnostics_nnet3_egs":
                return self._request(shared=False, bytes_per_utterance=100, fixed_mb=400)
            case "finish_nnet3_egs":
                return self._request(shared=False)
            case "plan_precondition":
                return self._request(shared=False, fixed_mb=400)
            case "accumulate":
                return self._request(
                    "features",
                    minutes_per_gb=self.network_minutes_per_gb(),
                    fixed_mb=self.network_mb(),
                )
            case "update":
                return self._request(
                    "system", shared=False, minutes_per_gb=1000, fixed_mb=self.network_mb()
                )
        raise KeyError(rule)

    def archive_mb(self, product: Product) -> float:
        """A bound on one archive of frame-level examples, which its job holds in memory."""
        if product == "nnet3_egs" and (chunks := self._run.config.nnet3):
            frames = max(chunks.frames_per_eg) if chunks.frames_per_eg[0] > 0 else 1000
            rows = frames + chunks.left_context + chunks.right_context
            return archive_mb(chunks.samples_per_iter, rows * (1 if chunks.compress else 4))
        section = self._run.config.frames or Frames()
        context = (section.left_context or _USUAL_CONTEXT) + (
            section.right_context or _USUAL_CONTEXT
        )
        return archive_mb(section.samples_per_iter, section.frames_per_eg + context)

    def network_mb(self) -> float:
        """Scatters and their inverses, in double precision, dwarf the model itself."""
        return 60 * self._model_mb()

    def network_minutes_per_gb(self) -> float:
        return 100 * max(1.0, self._model_mb())

    def _model_mb(self) -> float:
        return (self._run.experiment.root / self._run.experiment.model).stat().st_size / 1e6

    def _request(
        self, *sources: Source, shared: bool = True, **cost: float
    ) -> dict[str, Callable[..., int]]:
        """Memory and time for a job that reads `sources`, or its share of them. See `Cost`."""
        model, share = Cost(**cost), self._run.config.jobs if shared else 1

        def memory(wildcards: Any, attempt: int) -> int:
            return model.memory_mb(self._run.watched("features").entries / share, attempt)

        def minutes(wildcards: Any, attempt: int) -> int:
            sizes = [
                self._run.watched(source).size / self._readers(source, share)
                for source in sources
                if source in self._run.sources
            ]
            return model.minutes(sum(sizes), attempt)

        return {"mem_mb": memory, "runtime": minutes}

    def _readers(self, source: Source, share: int) -> int:
        return (
            min(share, self._run.ingest_jobs(source)) if source in ("labels", "lattices") else share
        )
