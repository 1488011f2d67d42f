from dataclasses import dataclass

import numpy as np

from egsmith.errors import DataError
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.experiment.tables import Table, ValueKind
from egsmith.features.plan import CmvnOptions, PipelineSpec
from egsmith.features.planning import plan_features
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.codec import Codec
from egsmith.io.matrices import MATRIX
from egsmith.options import option
from egsmith.randomness import derive_key, permute
from egsmith.steps.output_size import ExampleSize

NUMBER = Codec(lambda reader: reader.int32(), lambda writer, value: writer.int32(value))


@dataclass(frozen=True, kw_only=True)
class WindowsInputs(Inputs):
    gains: str | None = option(None, "Table with a whole number for each utterance.")


@dataclass(frozen=True)
class WindowsSettings:
    width: int


def _measure_gain(gain):
    if gain < 1:
        raise DataError(f"has the gain {gain}")
    return 1, 0


@Table("gains", "gain", ValueKind(NUMBER, _measure_gain), group="gains")
def gains(experiment):
    return experiment.named_table("gains", "gains")


def make_plan(inputs: WindowsInputs):
    pipeline = PipelineSpec(CmvnOptions(norm_means=False))
    return plan_features(Experiment(inputs), pipeline, [gains]), []


def count(plan, selection, width: int):
    return selection.with_counts(lambda key, frames, labels: frames // width)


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


def info(width: int):
    return {"info/width": width}


def amplified(catalog, utterance):
    return catalog.features(utterance) * NUMBER.decode(catalog.stored(gains.name, utterance))


def _windows(catalog, utterance, numbers, width, least):
    features = amplified(catalog, utterance)
    windows = {start: features[start : start + width] for start in numbers * width}
    kept = np.array([window[:, 0].mean() >= least for window in windows.values()])
    records = [
        make_record(f"{catalog.key(utterance)}-{start}", MATRIX.encode(windows[start]))
        for start in (numbers * width)[kept]
    ]
    return RecordBlock.join(records), kept
