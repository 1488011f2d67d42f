"""What the report says of examples with dense targets, which have no labels to count."""

import dataclasses
from collections.abc import Callable
from importlib import resources

import numpy as np

from egsmith.arrays import Float64s
from egsmith.products.nnet3.options import FILES
from egsmith.report.canvas import GREEN, Canvas
from egsmith.report.charts import chart_panel, differ
from egsmith.report.facts import ProductReport
from egsmith.report.page import render
from egsmith.report.panel import Scale, scale_for
from egsmith.shards.stored import load_arrays, map_rows


def with_targets(usual: Callable[[], ProductReport], factor: int) -> ProductReport:
    report = usual()
    facts = report.facts
    assert facts is not None
    frames = map_rows(FILES.catalog_rows)["frames"].astype(np.int64)
    training = np.delete(frames, load_arrays(FILES.holdout)["validation"])
    rows = int((-(-training // factor)).sum())
    means = np.array(facts.label_weights) / rows
    template = (resources.files(__package__) / "report.html").read_text("utf-8")
    return dataclasses.replace(
        report,
        facts=dataclasses.replace(facts, label_weights=[]),
        lines=[
            f"targets: dense, of dimension {len(means)}; "
            f"the columns have means of {means.min():.3g} to {means.max():.3g}"
        ],
        html=render(template, name=report.name, rows=rows, means=means, chart=_chart(means)),
        links={"targets": "Targets"},
    )


def _chart(means: Float64s) -> Canvas | None:
    if not differ(means):
        return None
    across = Scale(-0.5, len(means) - 0.5, whole=True)
    panel = chart_panel("Mean", "column", across, scale_for(means), width=530)
    panel.bars(means, GREEN, start=-0.5)
    return panel.canvas
