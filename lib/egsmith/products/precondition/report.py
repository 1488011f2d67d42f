"""What the report says of the preconditioned step."""

from importlib import resources

from egsmith.products.precondition.facts import PreconditionFacts
from egsmith.report.facts import ProductReport, Tile
from egsmith.report.page import render
from egsmith.shards import layout
from egsmith.shards.stored import load_document


def gather() -> ProductReport:
    result = layout.whole("precondition", "result", "json")
    return describe(load_document(result, PreconditionFacts))


def describe(step: PreconditionFacts) -> ProductReport:
    return ProductReport(
        name="precondition",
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
