import numpy as np

from egsmith.features.plan import CmvnOptions, PipelineSpec
from egsmith.features.planning import plan_features
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.matrices import MATRIX
from egsmith.randomness import derive_key, permute
from egsmith.steps.output_size import ExampleSize


def make_plan(experiment):
    return plan_features(experiment, PipelineSpec(CmvnOptions(norm_means=False)), []), []


def count(plan, selection, width: int):
    return selection, selection.utterances["frames"].astype(np.int64) // width


def size(plan, frames, width: int):
    return ExampleSize(width, width, 40 + 4 * width * plan.feature_dim, f"width {width}")


def make(job, width: int, least: float, seed: int):
    for utterance, first, end in job.utterances():
        places = permute(derive_key(seed, "windows"), job.places, np.arange(first, end))
        block, kept = _windows(job.catalog, utterance, np.arange(end - first), width, least)
        job.spill.add(block, places[kept])
        job.spill.drop(places[~kept])
        job.lost_frames += width * int((~kept).sum())


def make_diagnostic(catalog, utterance, numbers, width: int, least: float):
    return _windows(catalog, utterance, numbers, width, least)[0]


def info(done, width: int):
    return {"info/width": width}


def _windows(catalog, utterance, numbers, width, least):
    features = catalog.features(utterance)
    windows = {start: features[start : start + width] for start in numbers * width}
    kept = np.array([window[:, 0].mean() >= least for window in windows.values()])
    records = [
        make_record(f"{catalog.key(utterance)}-{start}", MATRIX.encode(windows[start]))
        for start in (numbers * width)[kept]
    ]
    return RecordBlock.join(records), kept
