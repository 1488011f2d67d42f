"""How `inspect` measures and draws nnet2 examples."""

import numpy as np

from egsmith.examples.frames.example import FrameExample
from egsmith.examples.frames.records import ExampleRecords
from egsmith.inspection.measures import BAD_CONTEXT, add_window, has_valid_context
from egsmith.inspection.statistics import TableStatistics
from egsmith.inspection.value_types import ValueType
from egsmith.inspection.views import Scoring, View, label_marks, speaker_content
from egsmith.io.blocks import RecordBlock
from egsmith.products.frames.format import FORMAT
from egsmith.report.timeline import heatmap


def _measure(stats: TableStatistics, example: FrameExample) -> None:
    add_window(stats, example, len(example.labels), example.input_frames.shape[1])
    stats.spread_all("labels", example.labels.labels)


def _measure_block(stats: TableStatistics, block: RecordBlock) -> None:
    records = ExampleRecords.of(block)
    layouts = records.layouts
    frames = layouts["frames"]
    stats.add("frames", int(frames.sum()))
    stats.spread_all("length", frames)
    stats.spread_all("dimension", layouts["columns"])
    stats.spread_all("speaker_dimension", layouts["speaker_dim"])
    left = layouts["left_context"]
    right = layouts["rows"].astype(np.int64) - left - frames
    fits = (left >= 0) & (right >= 0)
    stats.spread_all("left_context", left[fits])
    stats.spread_all("right_context", right[fits])
    if not fits.all():
        stats.classify("unusable", BAD_CONTEXT, int(np.count_nonzero(~fits)))
    stats.spread_all("labels", records.labels().labels)


def _view(example: FrameExample, _: Scoring) -> View:
    features = example.features
    content = {"posteriors": example.labels, "features": features} | speaker_content(example)
    start = -example.left_context if has_valid_context(example) else 0
    labels = label_marks("Labels", "pdf", example.labels)
    return View(content, [heatmap("Features", features, start), labels])


VALUE_TYPE = ValueType(FORMAT.name, FORMAT.plural, FORMAT.codec, _measure, _view, _measure_block)
