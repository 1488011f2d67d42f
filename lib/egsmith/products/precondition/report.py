"""What the report says of the preconditioned step."""

from importlib import resources

from egsmith.products.precondition.options import FILES
from egsmith.products.precondition.update import PreconditionFacts
from egsmith.report.facts import ProductReport, Tile
from egsmith.report.page import render
from egsmith.shards.stored import load_document


def gather() -> ProductReport:
    return describe(load_document(FILES.result, PreconditionFacts))


def describe(step: PreconditionFacts) -> ProductReport:
    return ProductReport(
        name=FILES.name,
        title="The preconditioner, and the model after one preconditioned step",
        facts=None,
        lines=[
            "final.mdl, after one step",
            f"validation log-probability: {step.before:.4f} before, {step.plain:.4f} after "
            f"a plain step, {step.preconditioned:.4f} after a preconditioned one",
        ],
        tiles=[Tile(f"{step.preconditioned - step.before:+.4f}", "gain in log-probability")],
        html=render((resources.files(__package__) / "report.html").read_text("utf-8"), step=step),
        links={"preconditioning": "Preconditioning"},
    )
