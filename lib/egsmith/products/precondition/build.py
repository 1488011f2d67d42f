"""How a run builds `precondition/`."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from egsmith.experiment.tables import FEATURES
from egsmith.features.plan import NetworkSizes
from egsmith.nnet2.options import PreconditionOptions
from egsmith.products.frames.build import FramesBuild
from egsmith.products.frames.options import FramesInputs
from egsmith.products.frames.product import PRODUCT as FRAMES
from egsmith.products.precondition import report, update
from egsmith.products.precondition.options import FILES
from egsmith.recipe.calls import call
from egsmith.recipe.product import Build, Planner, Step
from egsmith.recipe.workload import DOUBLE_BYTES, FLOAT_BYTES, Cost, Workload
from egsmith.report.facts import ProductReport
from egsmith.steps import select


class PreconditionBuild(Build[PreconditionOptions, FramesInputs]):
    @property
    def examples(self) -> FramesBuild:
        return FramesBuild(FRAMES, self.config)

    def steps(self) -> list[Step]:
        return [
            self.examples.step(select.make_plan),
            Step("accumulate", update.accumulate, self._accumulating_cost),
            Step("update", update.update, self._updating_cost),
        ]

    def receipts(self) -> list[Path]:
        return [*self.examples.receipts(), FILES.finish_receipt]

    def sources(self) -> Mapping[str, Iterable[Path]]:
        """Its `system` is that of its examples, whose build has declared it."""
        return {}

    def planner(self) -> Planner:
        return call(update.make_plan, inputs=self.inputs, plan_examples=self.examples.planner())

    def reporter(self) -> Callable[[], ProductReport]:
        return report.gather

    def _accumulating_cost(self, job: Workload) -> Cost:
        """The scatters and their copy in the result, one more for a product, and a minibatch."""
        minutes = 100 * max(1.0, self.examples.model_bytes() / 1e6) * job.gigabytes(FEATURES)
        return Cost(self._held(job, scatters=2, models=10), minutes)

    def _updating_cost(self, job: Workload) -> Cost:
        """Three sets of scatters while they are summed, and room to invert the largest."""
        return Cost(self._held(job, scatters=3, models=16), 1000 * job.gigabytes(self.system))

    def _held(self, job: Workload, scatters: int, models: int) -> float:
        """So many of each, and a minibatch: at every layer with derivatives, and as examples."""
        model_bytes = self.examples.model_bytes()
        # A p-norm network's scatters have about 16 values for each parameter.
        usual = 16 * model_bytes // FLOAT_BYTES
        network = job.plan.network or NetworkSizes(usual, usual, 0, 0)
        window = (network.context + 1) * job.plan.input_dim
        frame = 3 * network.activations + 3 * self.examples.options.frames_per_eg * window
        minibatch = FLOAT_BYTES * self.options.minibatch_size * frame
        each_set = DOUBLE_BYTES * (network.scatters + network.largest_scatter)
        return scatters * each_set + models * model_bytes + minibatch
