from dataclasses import dataclass

from egsmith.examples.chain.chunks import supervised_ranges
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.experiment.tables import SHARED
from egsmith.options import option
from egsmith.products.nnet3.dataset import StoredChunks
from egsmith.randomness import derive_key
from egsmith.recipe.calls import call
from egsmith.recipe.options import ArchiveOptions
from egsmith.recipe.product import Product
from egsmith.shards.layout import ProductFiles
from egsmith.steps.build import ShuffledBuild, Shuffling
from egsmith.steps.report import shuffled_report
from windows import examples


@dataclass(frozen=True, kw_only=True)
class Windows(ArchiveOptions):
    width: int = option(10, "Frames in a window.", at_least=1)
    least_energy: float = option(0.0, "Windows with a lower mean first feature are dropped.")


class WindowsProduct(Product):
    section = "windows"
    options = Windows
    inputs = examples.WindowsInputs
    files = ProductFiles("wegs", stem="wegs")

    def build(self, config):
        return WindowsBuild(self, config)

    def stored(self):
        return StoredWindows


class WindowsBuild(ShuffledBuild):
    tables = (*SHARED, examples.gains)

    def labels(self):
        return [examples.gains]

    def planner(self):
        return call(examples.make_plan, inputs=self.inputs)

    def shuffling(self):
        width, least = self.options.width, self.options.least_energy
        return Shuffling(
            count=call(examples.count, width=width),
            size=call(examples.size, width=width),
            make=call(examples.make, width=width, least=least, seed=self.config.seed),
            make_diagnostic=call(examples.make_diagnostic, width=width, least=least),
            settings=call(examples.WindowsSettings, width=width),
        )

    def info(self):
        return call(examples.info, width=self.options.width)

    def reporter(self):
        return call(shuffled_report, files=self.files, title="Windows of features", jobs=self.jobs)


class StoredWindows(StoredChunks):
    """A chunk's target is its own features, times the gain."""

    def __init__(self, root, files, plan):
        super().__init__(root, files, plan)
        self.cut_by(ChunkOptions(num_frames=(self.load_settings(examples.WindowsSettings).width,)))

    def key(self, utterance):
        return derive_key(0, utterance)

    def reader(self, catalog):
        def read(utterance, plan):
            targets = examples.amplified(catalog, utterance)
            return [targets[first : first + size] for first, size in supervised_ranges(plan)], []

        return read


PRODUCT = WindowsProduct()
