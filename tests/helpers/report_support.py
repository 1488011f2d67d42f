"""Made-up facts of a run, of any size, and ways to call `egsmith inspect`."""

import contextlib
import io
import json

import numpy as np
import pytest

from egsmith.cli import inspection
from egsmith.errors import EgsmithError
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.products.discriminative import report as degs_report
from egsmith.products.discriminative.facts import UtteranceDrawing, Verification
from egsmith.products.precondition import report as precondition_report
from egsmith.products.precondition.update import PreconditionFacts
from egsmith.report import facts
from egsmith.report.usage import Usage


def product(name, archives=3, pdfs=50, **changes):
    listed = [facts.ArchiveFacts(f"{name}.{n}.ark", 2_000_000 + n, 100) for n in range(archives)]
    values = {
        "name": name,
        "features": "apply-cmvn | splice-feats (dimension 13 to 40)",
        "left_context": 4,
        "right_context": 3,
        "utterances": 940,
        "frames": 250_000,
        "validation_utterances": 0,
        "lost_frames": 0,
        "skipped": {"no alignment": 6, "empty lattice": 2},
        "archives": listed,
        "total_size": 6_500_000,
        "label_weights": [float(pdf * pdf) for pdf in range(pdfs)],
    }
    return facts.ProductFacts(**values | changes)


def drawing(key="utt-1", frames=100):
    rng, times = np.random.default_rng(0), np.arange(frames)
    needed = (times >= 20) & (times < 40) | (times >= 60) & (times < 70)
    kept = (times >= 20) & (times < 44) | (times >= 56) & (times < 70)
    return UtteranceDrawing(
        key=key,
        features=rng.normal(size=(frames, 13)).round(2).tolist(),
        pdfs=(times // 7).tolist(),
        depths=(1 + needed * rng.integers(1, 9, frames)).tolist(),
        derivative=(needed * rng.random(frames)).tolist(),
        needed=needed.tolist(),
        kept=kept.tolist(),
        pieces=[(20, 30), (30, 70)],
        forced_cuts=[30],
    )


def discriminative(**changes):
    values = {
        "criterion": "smbr",
        "statistics": SplitStatistics(
            940, 0, 5000, 3000, 250_000, 90_000, 150_000, 100_000, 7, 0, 700, 400, 60
        ),
        "piece_lengths": [0] * 20 + [2000] + [0] * 39 + [1000],
        "feature_rows": 121_000,
        "combine_max_length": 512,
        "verification": Verification(3.1e-3, 2.9e-3, 4e-4, 2.5e-8, 1e-5, 6e-5, 81.5, 81.25),
        "drawing": drawing(),
    }
    return degs_report.DiscriminativeFacts(**values | changes)


def run_facts(archives=3, pdfs=50, jobs=2, **changes):
    steps = ["degs.split", "egs.randomize"]
    values = {
        "output_dir": "results",
        "version": "1.2.3",
        "products": [product(name, archives, pdfs) for name in ("degs", "egs", "nnet3_egs")],
        "discriminative": discriminative(),
        "precondition": PreconditionFacts(-1.5, -1.4, 0.25, -1.125, 2.0),
        "warnings": ["degs.split.1: warning: a piece is long"],
        "warning_count": 12,
        "usage": [
            Usage(f"{step}.{job}", 3.0 + job, 2.0, 100.0 * job)
            for step in steps
            for job in range(1, jobs + 1)
        ],
    }
    values |= changes
    degs, step = values.pop("discriminative"), values.pop("precondition")
    reports = [
        degs_report.describe(each, degs)
        if each.name == "degs"
        else facts.ProductReport(each.name, "Examples", each)
        for each in values.pop("products")
    ]
    reports += [precondition_report.describe(step)] if step else []
    return facts.RunFacts(reports=reports, **values)


def inspect(*arguments):
    """What `egsmith inspect` prints, run in this process. Its errors are raised."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        inspection.inspect.main(list(map(str, arguments)), standalone_mode=False)
    return printed.getvalue()


def summary_of(*arguments):
    return json.loads(inspect(*arguments, "--json"), parse_constant=pytest.fail)


def complaint(*arguments):
    with pytest.raises(EgsmithError) as caught:
        inspect(*arguments)
    return str(caught.value)


def spread(values):
    return pytest.approx({"min": min(values), "mean": np.mean(values), "max": max(values)})


def rows_of(done, kind=int):
    """A text table that a program printed, by key."""
    lines = map(str.split, done.stdout.decode().splitlines())
    return {key: list(map(kind, values)) for key, *values in lines}
