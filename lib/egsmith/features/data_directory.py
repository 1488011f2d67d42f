"""Any data directory, read through the feature pipeline that a run planned for its own."""

import contextlib
import logging
from collections import Counter
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Float64s
from egsmith.errors import DataError, OptionError, located
from egsmith.examples.lengths import LengthRule
from egsmith.experiment.files import Nnet2Experiment
from egsmith.experiment.reading import CheckedTable, Found
from egsmith.experiment.speakers import is_by_speaker, read_key_map
from egsmith.experiment.tables import OF_FEATURES, Table
from egsmith.features.nnet2 import check_transforms_fit
from egsmith.features.online_cmvn import accumulate
from egsmith.features.pipeline import FeatureSource
from egsmith.features.plan import Plan
from egsmith.features.planning import extractor_id
from egsmith.io.matrices import MATRIX
from egsmith.io.text import decode_text, encode_text, read_pairs

_log = logging.getLogger(__name__)


class Joined(NamedTuple):
    """An utterance with its checked value from each table that the pipeline reads."""

    key: str
    values: dict[str, Found]
    history: Float64s


class DataDirectory(FeatureSource[Joined]):
    """Unlike a run, it skips nothing: an error rate over fewer utterances would mislead.

    Making it checks all that can be told without reading an archive.
    """

    def __init__(self, experiment: Nnet2Experiment, plan: Plan, lengths: LengthRule) -> None:
        super().__init__(plan)
        self._root = experiment.root
        self._lengths = lengths
        _check_given(experiment, plan)
        if plan.ivector_dim:
            _check_extractor(experiment, plan)
        needed = {"features", *plan.tables}
        self._parts = {each: each.find(experiment) for each in OF_FEATURES if each.name in needed}
        given = {table.name for table, parts in self._parts.items() if parts}
        if "cmvn" in needed:
            experiment.file("data", "cmvn.scp")
        if (kind := plan.pipeline.transforms) and kind not in given:
            first = "trans.1" if kind == "transforms" else "raw_trans.1"
            raise DataError(f"{experiment.inputs.transforms}: has no {first}, which the run needs")
        if kind == "transforms" and plan.pipeline.lda is not None:
            lda = np.array(plan.pipeline.lda, np.float32)
            check_transforms_fit(experiment, lda, f"the run's {plan.pipeline.lda_file}")
        self._speakers = _speakers(experiment)

    def utterances(self) -> Generator[Joined, None, None]:
        """In order of their keys, in which a speaker's past counts for online CMVN."""
        remaining = Counter(self._speakers.values())
        pasts: dict[str, Float64s] = {}
        with contextlib.ExitStack() as stack:
            tables = {
                table: stack.enter_context(CheckedTable(self._root, table, parts))
                for table, parts in self._parts.items()
            }
            by_speaker = [table for table in tables if self._is_by_speaker(table, tables[table])]
            for key, speaker in self._speakers.items():
                own = (key, f"utterance {key}")
                shared = (speaker, f"speaker {speaker}, of utterance {key}")
                values = {
                    table.name: opened.require(*(shared if table in by_speaker else own))
                    for table, opened in tables.items()
                }
                self._check_shapes(key, values)
                history = pasts.pop(speaker, np.zeros((2, self.plan.stored_dim + 1)))
                yield Joined(key, values, history.copy())
                remaining[speaker] -= 1
                if self._online is not None and remaining[speaker]:
                    accumulate(history, MATRIX.decode(values["features"].data))
                    pasts[speaker] = history

    def _is_by_speaker(self, table: Table, opened: CheckedTable) -> bool:
        if not table.by_speaker:
            return False
        columns = (opened.listed(), self._speakers.keys(), self._speakers.values())
        keys, utterances, speakers = (
            np.array(list(map(encode_text, c)), np.bytes_) for c in columns
        )
        return is_by_speaker(table, np.sort(keys), utterances, speakers)

    def stored(self, table: str, utterance: Joined) -> bytes:
        return utterance.values[table].data

    def _of_speaker(self, table: str, utterance: Joined) -> Float32s:
        value = utterance.values[table]
        with located(f"{value.source}: utterance {utterance.key}"):
            return self._pipeline.prepare(table, value.data)

    def _history(self, utterance: Joined) -> Float64s:
        return utterance.history

    def _check_shapes(self, key: str, values: dict[str, Found]) -> None:
        plan = self.plan
        dims = {
            "features": plan.stored_dim,
            "ivectors": plan.ivector_dim,
            "speaker_vectors": plan.speaker_dim,
        }
        frames = values["features"].shape[0]
        for table, (source, _, (rows, columns)) in values.items():
            place = f"{source}: utterance {key}"
            if rows == 0:
                raise DataError(f"{place} is empty")
            if columns != dims.get(table, columns):
                raise DataError(f"{place} has dimension {columns}, but the run has {dims[table]}")
            period = plan.ivector_period
            if table == "ivectors" and self._lengths.refuses_ivectors(frames, rows, period):
                raise DataError(
                    f"{place} has {rows} iVectors at period {period}, but {frames} frames"
                )


def _check_given(experiment: Nnet2Experiment, plan: Plan) -> None:
    needs = {
        "transforms": ("fMLLR transforms", plan.pipeline.transforms),
        "online-ivectors": ("online iVectors", plan.ivector_dim),
        "spk-vecs": ("speaker vectors", plan.speaker_dim),
    }
    for key, (noun, is_needed) in needs.items():
        keyword, given = key.replace("-", "_"), experiment.inputs.get(key)
        if is_needed and not given:
            raise OptionError(
                f"the run's features have {noun}, so give those of {experiment.inputs.data} "
                f"as `{keyword}`"
            )
        if given and not is_needed:
            raise OptionError(f"`{keyword}` is given, but the run's features have no {noun}")


def _check_extractor(experiment: Nnet2Experiment, plan: Plan) -> None:
    path = experiment.file("online-ivectors", "ivector_period")
    if (period := experiment.number(path)) != plan.ivector_period:
        raise DataError(f"{path}: is {period}, but the run's period is {plan.ivector_period}")
    ours, theirs = plan.extractor_id, extractor_id(experiment)
    if ours and theirs and ours != theirs:
        raise DataError(
            f"{path.parent}: is from the iVector extractor {theirs}, but the run's is {ours}"
        )
    if ours != theirs:
        _log.warning(
            "%s: may be from another extractor than the run's iVectors, as only one of the two "
            "has a final.ie.id",
            path.parent,
        )


def _speakers(experiment: Nnet2Experiment) -> dict[str, str]:
    """The speaker of each utterance, in order. `feats.scp` and `utt2spk` must list the same."""
    script, utt2spk = (experiment.file("data", name) for name in ("feats.scp", "utt2spk"))
    keys, names = (map(decode_text, each.tolist()) for each in read_key_map(experiment, "utt2spk"))
    speakers = dict(zip(keys, names, strict=True))
    spoken = {key for key, _ in read_pairs(script, experiment.root)}
    if odd := spoken ^ speakers.keys():
        lacking, listing = (utt2spk, script) if min(odd) in spoken else (script, utt2spk)
        raise DataError(f"{lacking}: has no utterance {min(odd)}, which {listing} lists")
    if not speakers:
        raise DataError(f"{script}: has no utterances")
    return speakers
