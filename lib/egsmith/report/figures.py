"""The figures that a report derives from a run's facts."""

import re
from dataclasses import dataclass

import numpy as np

from egsmith.report.facts import ProductFacts, RunFacts, Usage

CRITERIA = {"smbr": "sMBR", "mmi": "MMI", "mpfe": "MPFE"}
PRODUCTS = {
    "degs": "Discriminative examples",
    "egs": "nnet2 frame examples",
    "nnet3_egs": "nnet3 examples",
}


@dataclass(frozen=True)
class StepUsage:
    name: str
    jobs: int
    cpu_seconds: float
    longest_seconds: float
    peak_mb: float


@dataclass(frozen=True)
class LabelFigures:
    pdfs: int
    unseen: int
    commonest: int
    commonest_share: float
    perplexity: float


def count_examples(product: ProductFacts) -> int:
    return sum(archive.examples for archive in product.archives)


def archive_bytes(product: ProductFacts) -> int:
    return sum(archive.size for archive in product.archives)


def discriminative_examples(facts: RunFacts) -> int:
    return sum(count_examples(product) for product in facts.products if product.name == "degs")


def usage_by_step(usage: list[Usage]) -> list[StepUsage]:
    """The costliest step first."""
    steps: dict[str, list[Usage]] = {}
    for job in usage:
        steps.setdefault(re.sub(r"\.\d+$", "", job.job), []).append(job)
    totals = [
        StepUsage(
            name,
            len(jobs),
            sum(job.cpu_seconds for job in jobs),
            max(job.wall_seconds for job in jobs),
            max(job.peak_mb for job in jobs),
        )
        for name, jobs in steps.items()
    ]
    return sorted(totals, key=lambda step: -step.cpu_seconds)


def label_figures(product: ProductFacts) -> LabelFigures | None:
    weights = np.array(product.label_weights, np.float64)
    seen = weights[weights > 0]
    if not len(seen):
        return None
    shares = seen / seen.sum()
    perplexity = float(np.exp(-shares @ np.log(shares)))
    unseen = len(weights) - len(seen)
    return LabelFigures(len(weights), unseen, int(weights.argmax()), shares.max(), perplexity)


def length_quantile(counts_by_length: list[int], share: float) -> int:
    """The least length that `share` of the segments do not exceed."""
    return int(np.searchsorted(np.cumsum(counts_by_length), share * sum(counts_by_length)))
