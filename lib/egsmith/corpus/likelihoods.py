"""Per-frame log-likelihoods of catalog utterances, which only forced cuts need."""

import contextlib

import numpy as np

from egsmith.arrays import Float32s
from egsmith.corpus.catalog import Catalog
from egsmith.corpus.experiment import Experiment
from egsmith.errors import located
from egsmith.io.matrices import MATRIX
from egsmith.io.random_access import RandomAccessTable
from egsmith.nnet.model import AcousticModel


class Likelihoods:
    """From the `log-likelihoods` table where it has the utterance, or else from the model."""

    def __init__(
        self, experiment: Experiment, catalog: Catalog, model: AcousticModel | None
    ) -> None:
        self._experiment = experiment
        self._catalog = catalog
        self._model = model
        self._unopened = experiment.log_likelihood_parts()
        self._tables: list[RandomAccessTable[Float32s]] = []
        self._stack = contextlib.ExitStack()

    def of(self, utterance: int) -> Float32s | None:
        key = self._catalog.key(utterance)
        for table in self._tables:
            if (scores := table.get(key)) is not None:
                return scores
        while self._unopened:
            specifier = self._unopened.pop(0).specifier
            table = RandomAccessTable(specifier, MATRIX, root=self._experiment.root)
            self._tables.append(self._stack.enter_context(table))
            if (scores := table.get(key)) is not None:
                return scores
        if self._model is None:
            return None
        network, frames = self._model.network, int(self._catalog.frames[utterance])
        rows = np.arange(-network.left_context, frames + network.right_context).clip(0, frames - 1)
        features = self._catalog.network_input(utterance, rows)
        with located(str(self._experiment.model)):
            return self._model.log_likelihoods(features)

    def close(self) -> None:
        self._stack.close()
