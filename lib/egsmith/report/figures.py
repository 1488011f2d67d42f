"""The figures that a report derives from a run's facts."""

from dataclasses import dataclass

import numpy as np

from egsmith.report.facts import ProductFacts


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


def label_figures(product: ProductFacts) -> LabelFigures | None:
    weights = np.array(product.label_weights, np.float64)
    seen = weights[weights > 0]
    if not len(seen):
        return None
    shares = seen / seen.sum()
    perplexity = float(np.exp(-shares @ np.log(shares)))
    unseen = len(weights) - len(seen)
    return LabelFigures(len(weights), unseen, int(weights.argmax()), shares.max(), perplexity)
