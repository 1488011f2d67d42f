"""Per-frame log-likelihoods of catalog utterances, which only forced cuts need."""

import contextlib

import numpy as np

from egsmith.arrays import Float32s
from egsmith.errors import located
from egsmith.experiment.files import Experiment
from egsmith.experiment.tables import TABLES
from egsmith.io.matrices import MATRIX
from egsmith.io.random_access import RandomAccessTable
from egsmith.nnet2.model import AcousticModel
from egsmith.shards.catalog import Catalog


class LikelihoodTable:
    """The table `log-likelihoods`, whose files are opened only when they are needed."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self._parts = TABLES["log_likelihoods"].find(experiment)
        self._opened: list[RandomAccessTable[Float32s]] = []
        self._stack = contextlib.ExitStack()

    def get(self, key: str) -> Float32s | None:
        for number, part in enumerate(self._parts):
            if number == len(self._opened):
                table = RandomAccessTable(
                    part.specifier, MATRIX, root=self.experiment.root, relocate=part.relocate
                )
                self._opened.append(self._stack.enter_context(table))
            if (scores := self._opened[number].get(key)) is not None:
                return scores
        return None

    def close(self) -> None:
        self._stack.close()


def likelihoods_of(
    table: LikelihoodTable, model: AcousticModel | None, catalog: Catalog, utterance: int
) -> Float32s | None:
    """From the table where it has the utterance, or else from the model."""
    if (scores := table.get(catalog.key(utterance))) is not None or model is None:
        return scores
    network, frames = model.network, int(catalog.frames[utterance])
    rows = np.arange(-network.left_context, frames + network.right_context).clip(0, frames - 1)
    features = catalog.network_input(utterance, rows)
    with located(str(table.experiment.model)):
        return model.log_likelihoods(features)
