"""The memory and time that each step asks a cluster for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from egsmith.recipe.config import Frames
from egsmith.recipe.layout import Product
from egsmith.recipe.memory import Memory
from egsmith.recipe.run import Run, Source

# Python with Numba, a compilation, and the Snakemake that starts a job on a cluster.
_BASE_MB = 600
_BASE_MINUTES = 10


@dataclass(frozen=True)
class Cost:
    """A generous model of one job."""

    sources: tuple[Source, ...] = ()
    """The input files that its time depends on."""
    shared: bool = True
    """Whether the step's jobs share the corpus out."""
    minutes_per_gb: float = 0
    """Of `sources`, before they are shared between jobs."""
    bytes_per_utterance: float = 0
    """For steps that hold an index of their utterances."""
    fixed_mb: float = 0
    """For buffers that have a limit of their own."""

    def memory_mb(self, utterances: float, held_bytes: float, attempt: int) -> int:
        growing = self.bytes_per_utterance * utterances + held_bytes
        return round(_BASE_MB + self.fixed_mb + growing / 1e6) * attempt

    def minutes(self, input_bytes: float, attempt: int) -> int:
        return round(_BASE_MINUTES + self.minutes_per_gb * input_bytes / 1e9) * attempt


class Requests:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._memory = Memory(run)

    def of(self, rule: str) -> dict[str, Callable[..., int]]:
        """The `resources` of a rule."""
        cost = self._cost(rule)
        share = self._run.config.jobs if cost.shared else 1

        def memory(wildcards: Any, attempt: int) -> int:
            utterances = self._run.watched("features").entries / share
            return cost.memory_mb(utterances, sum(self._held(rule)), attempt)

        def minutes(wildcards: Any, attempt: int) -> int:
            sizes = [
                self._run.watched(source).size / self._readers(source, share)
                for source in cost.sources
                if source in self._run.sources
            ]
            return cost.minutes(sum(sizes), attempt)

        return {"mem_mb": memory, "runtime": minutes}

    def _cost(self, rule: str) -> Cost:
        run = self._run
        both: tuple[Source, ...] = ("lattices", "features")
        match rule:
            case "join" | "verify" | "finish_degs" | "finish_egs" | "finish_nnet3_egs":
                return Cost(shared=False)
            case "plan_degs" | "plan_egs" | "plan_nnet3_egs" | "plan_precondition" | "priors":
                return Cost(shared=False, fixed_mb=400)
            case "ingest_features":
                return Cost(("features",), minutes_per_gb=2, bytes_per_utterance=1000)
            case "ingest_labels":
                return Cost(("labels",), minutes_per_gb=20, bytes_per_utterance=1000)
            case "ingest_lattices":
                return Cost(("lattices",), minutes_per_gb=20, bytes_per_utterance=1000)
            case "checksum_inputs":
                return Cost(tuple(run.sources), shared=False, minutes_per_gb=0.5)
            case "report":
                return Cost(shared=False, bytes_per_utterance=100)
            case "convert":
                return Cost(
                    ("speakers",), shared=False, minutes_per_gb=30, bytes_per_utterance=1500
                )
            case "split":
                return Cost(both, minutes_per_gb=60, bytes_per_utterance=2000, fixed_mb=1400)
            case "shuffle":
                return Cost(("speakers",), minutes_per_gb=30, bytes_per_utterance=2000)
            case "combine":
                return Cost(both, minutes_per_gb=30, fixed_mb=400)
            case "rehash":
                return Cost(both, minutes_per_gb=20, fixed_mb=400)
            case "select_egs" | "select_nnet3_egs":
                return Cost(
                    ("speakers",), shared=False, minutes_per_gb=100, bytes_per_utterance=1500
                )
            case "count_classes":
                return Cost(("labels",), minutes_per_gb=30)
            case "randomize":
                epochs = max(1, (run.config.frames or Frames()).num_epochs or 1)
                return Cost(("features",), minutes_per_gb=60 * epochs, fixed_mb=600)
            case "chunk":
                return Cost(("features",), minutes_per_gb=30, fixed_mb=600)
            case "gather_egs" | "gather_nnet3_egs":
                return Cost(("features",), minutes_per_gb=60)
            case "diagnostics_egs" | "diagnostics_nnet3_egs":
                return Cost(shared=False, bytes_per_utterance=100, fixed_mb=400)
            case "accumulate":
                model_mb = self._memory.model_bytes() / 1e6
                return Cost(("features",), minutes_per_gb=100 * max(1.0, model_mb))
            case "update":
                return Cost(("system",), shared=False, minutes_per_gb=1000)
        raise KeyError(rule)

    def _held(self, rule: str) -> list[float]:
        """The bytes of each thing that a job holds, and that grows with the run's dimensions."""
        memory = self._memory

        def reading(product: Product) -> list[float]:
            return [memory.catalog(product), memory.utterance(product)]

        match rule:
            case "plan_degs" | "plan_egs" | "plan_nnet3_egs" | "plan_precondition":
                return [2 * memory.model(), memory.entry("features")]
            case "finish_degs" | "finish_egs" | "finish_nnet3_egs":
                return [memory.model()]
            case "ingest_features":
                return [memory.entry("features")]
            case "ingest_labels":
                return [memory.entry("labels")]
            case "ingest_lattices":
                return [memory.entry("lattices")]
            case "split":
                cutting = [memory.lattice(), memory.model(), memory.likelihoods()]
                return [*reading("degs"), *cutting, memory.hashes(), memory.pieces_of_job()]
            case "shuffle":
                return [memory.pieces_of_job()]
            case "combine":
                pieces = [memory.pieces_of_archive(), memory.unsplit_example()]
                return [memory.catalog("degs"), *pieces, memory.hashes()]
            case "rehash":
                return [memory.unsplit_example(), memory.hashes()]
            case "verify":
                return [memory.hashes()]
            case "priors":
                return reading("degs")
            case "count_classes":
                return reading("egs")
            case "randomize":
                return [*reading("egs"), memory.drawn_examples()]
            case "chunk":
                return [*reading("nnet3_egs"), memory.chunks()]
            case "gather_egs":
                return [memory.archive("egs")]
            case "gather_nnet3_egs":
                return [memory.archive("nnet3_egs")]
            case "diagnostics_egs":
                return [*reading("egs"), memory.subsets("egs")]
            case "diagnostics_nnet3_egs":
                return [*reading("nnet3_egs"), memory.chunks(), memory.subsets("nnet3_egs")]
            case "accumulate":
                return [memory.accumulation()]
            case "update":
                return [memory.update()]
        return []

    def _readers(self, source: Source, share: int) -> int:
        return (
            min(share, self._run.ingest_jobs(source)) if source in ("labels", "lattices") else share
        )
