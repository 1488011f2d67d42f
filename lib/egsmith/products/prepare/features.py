"""The steps from recordings to features and iVectors."""

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s
from egsmith.audio.front_end import FrontEnd
from egsmith.audio.ivectors import IvectorExtractor
from egsmith.audio.recordings import Utterance, list_utterances, shares
from egsmith.audio.samples import Samples, read_samples
from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.experiment.model_files import ExtractorFiles
from egsmith.features.online_cmvn import accumulate
from egsmith.io.matrices import DOUBLE_MATRIX, MATRIX
from egsmith.io.specifiers import Specifier
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_archive
from egsmith.products.prepare.options import PreparedFiles
from egsmith.products.prepare.planning import FeatureConfig
from egsmith.progress import tracked
from egsmith.randomness import derive_key
from egsmith.recipe.provenance.recording import retract
from egsmith.recipe.receipts import FileRecord, write_receipt
from egsmith.shards.skips import Skip
from egsmith.shards.stored import load_document, save_document

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Share:
    """One job's utterances. They have no text, so that a corrected one leaves the features."""

    utterances: list[Utterance]


class Computed(NamedTuple):
    key: str
    speaker: str
    frames: int
    seconds: float
    rate: int
    """Of its recording."""


@dataclass(frozen=True)
class Features:
    """What one job has made of its share."""

    utterances: list[Computed]
    skips: list[Skip]
    archive: FileRecord


def utterances_of(inputs: Inputs) -> list[Utterance]:
    data = Experiment(inputs).directory("data")
    return list_utterances(Path(inputs.root), data, inputs.relocate)


def share_of(files: PreparedFiles, job: int) -> list[Utterance]:
    return load_document(files.recordings(job), Share).utterances


def list_recordings(files: PreparedFiles, inputs: Inputs, jobs: int) -> None:
    utterances = [dataclasses.replace(each, text=None) for each in utterances_of(inputs)]
    _log.info("%d utterances", len(utterances))
    for job, share in enumerate(shares(utterances, jobs), 1):
        save_document(files.recordings(job), Share(share))


def compute_features(
    files: PreparedFiles,
    root: Path,
    config: FeatureConfig,
    channel: int | None,
    seed: int,
    job: int,
) -> None:
    front, share = config.read(root), share_of(files, job)
    computed, skips = [], []
    with (
        _archive(files.feature_archive(job), files.feature_script(job)) as archive,
        TableWriter(files.statistics(job), DOUBLE_MATRIX) as statistics,
    ):
        read = read_samples(root, share, channel)
        for utterance, samples in tracked(read, "utterances", len(share)):
            try:
                features, each = features_of(utterance, samples, front, seed)
            except UnusableUtteranceError as error:
                skips.append(Skip(utterance.key, error.reason, str(error)))
                continue
            accumulate(sums := np.zeros((2, front.dim + 1)), features)
            archive.write(utterance.key, features)
            statistics.write(utterance.key, sums)
            computed.append(each)
    record = FileRecord.of(files.feature_archive(job))
    save_document(files.features(job), Features(computed, skips, record))


def features_of(
    utterance: Utterance, samples: Samples | DataError, front: FrontEnd, seed: int
) -> tuple[Float32s, Computed]:
    if isinstance(samples, DataError):
        raise samples
    with located(f"utterance {utterance.key}"):
        features = front.compute(samples, derive_key(seed, "dither", utterance.key))
    seconds = len(samples.values) / samples.rate
    return features, Computed(
        utterance.key, utterance.speaker, len(features), seconds, samples.rate
    )


def extract_ivectors(files: PreparedFiles, root: Path, model: ExtractorFiles, job: int) -> None:
    """Each utterance starts anew, as it does for a decoder that is given one file."""
    extractor, path = IvectorExtractor.read(model, root), files.ivector_archive(job)
    with _archive(path, files.ivector_script(job)) as archive:
        features = read_archive(files.feature_archive(job), MATRIX)
        for key, matrix in tracked(features, "utterances"):
            archive.write(key, extractor.extract(matrix))
    write_receipt(files.ivector_receipt(job), [FileRecord.of(path)])


def start_writing(path: Path) -> None:
    """Make room for a file of `prepared/`, and mark the run as unfinished."""
    retract(path.parts[0])
    path.parent.mkdir(exist_ok=True)


def _archive(path: Path, script: Path) -> TableWriter[Float32s]:
    start_writing(path)
    return TableWriter(Specifier(archive=str(path), script=str(script)), MATRIX)
