"""The product `precondition/`. Its own rules are in `rules/precondition.smk`."""

from egsmith.errors import OptionError
from egsmith.nnet2.options import PreconditionOptions
from egsmith.products.frames.options import FramesInputs
from egsmith.products.frames.product import PRODUCT as FRAMES
from egsmith.products.precondition.options import FILES
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Build, Product


class PreconditionProduct(Product[PreconditionOptions, FramesInputs]):
    section = "precondition"
    options = PreconditionOptions
    inputs = FramesInputs
    files = FILES
    made_from = FRAMES

    def review(self, config: RunOptions) -> list[str]:
        if FRAMES.options_in(config).num_utts_subset == 0:
            raise OptionError("precondition needs validation examples, but num-utts-subset is 0")
        return []

    def build(self, config: RunOptions) -> Build[PreconditionOptions, FramesInputs]:
        from egsmith.products.precondition.build import PreconditionBuild

        return PreconditionBuild(self, config)


PRODUCT = PreconditionProduct()
