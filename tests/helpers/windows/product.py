from dataclasses import dataclass

from egsmith.options import option
from egsmith.recipe import stages
from egsmith.recipe.calls import call
from egsmith.recipe.options import ArchiveOptions
from egsmith.recipe.product import Calls, Product, Shuffling


@dataclass(frozen=True, kw_only=True)
class Windows(ArchiveOptions):
    width: int = option(10, "Frames in a window.", at_least=1)
    least_energy: float = option(0.0, "Windows with a lower mean first feature are dropped.")


def _calls(options, config):
    steps = f"{__package__}.examples"
    shape = {"width": options.width, "least": options.least_energy}
    return Calls(
        plan=call(f"{steps}:make_plan"),
        shuffling=Shuffling(
            count=call(f"{steps}:count", width=options.width),
            size=call(f"{steps}:size", width=options.width),
            make=call(f"{steps}:make", **shape, seed=config.seed),
            make_diagnostic=call(f"{steps}:make_diagnostic", **shape),
        ),
        info=call(f"{steps}:info", width=options.width),
        report=stages.shuffled_report("wegs", "Windows of features", config),
    )


PRODUCT = Product(
    name="wegs",
    section="windows",
    options=Windows,
    calls=_calls,
    steps=(
        stages.PLAN,
        stages.SELECT,
        stages.MAKE,
        stages.GATHER,
        stages.DIAGNOSTICS,
        stages.FINISH,
    ),
    stem="wegs",
    results="info/width",
    uses_model=False,
)
