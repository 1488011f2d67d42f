"""An nnet2 `.mdl` file: the transition model, the network and the priors."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from egsmith.arrays import Float32s, Floats
from egsmith.errors import DataError
from egsmith.hmm.transition_model import TransitionModel, read_transitions, write_transitions
from egsmith.io.codec import Codec, read_object, write_object
from egsmith.io.components import VECTOR
from egsmith.io.reader import Reader, quoted
from egsmith.io.writer import Writer
from egsmith.nnet2.component import Component
from egsmith.nnet2.network import Network, read_network, repeatable_arithmetic, write_network
from egsmith.nnet2.nonlinear import PROBABILITY_FLOOR

_BATCH_FRAMES = 512


@dataclass(frozen=True, eq=False)
class AcousticModel:
    """A model, a gradient or a preconditioner. `priors` is (pdfs,), or empty."""

    transitions: TransitionModel
    network: Network
    priors: Float32s

    def with_components(self, components: Iterable[Component]) -> "AcousticModel":
        return dataclasses.replace(self, network=Network(tuple(components)))

    def check_scores(self) -> None:
        """Refuse a model that cannot give `log_likelihoods`."""
        self.network.check_runs()
        outputs, pdfs = self.network.output_dim, self.transitions.num_pdfs
        if outputs != pdfs:
            raise DataError(f"the network has {outputs} outputs, but there are {pdfs} pdfs")
        if len(self.priors) != pdfs:
            raise DataError(f"the model has {len(self.priors)} priors for {pdfs} pdfs")
        if len(bad := np.flatnonzero(~(np.isfinite(self.priors) & (self.priors > 0)))):
            raise DataError(f"the prior of pdf {bad[0]} is {self.priors[bad[0]]}")

    def log_likelihoods(self, features: Floats) -> Float32s:
        """The (frames, pdfs) matrix of log(posterior / prior), with posteriors floored at 1e-20.

        `features` has the shape (left_context + frames + right_context, input_dim). The model
        needs an output and a prior above 0 for each pdf.
        """
        self.check_scores()
        network = self.network
        context = network.left_context + network.right_context
        features = np.asarray(features, np.float32)
        if features.ndim != 2 or features.shape[1] != network.input_dim:
            raise DataError(
                f"the model takes features of dimension {network.input_dim}, "
                f"not an array of shape {features.shape}"
            )
        if len(features) < context:
            raise DataError(f"{len(features)} frames are fewer than the context of {context}")
        scores = np.empty((len(features) - context, network.output_dim), np.float32)
        with repeatable_arithmetic():
            log_priors = np.log(self.priors)
            for start in range(0, len(scores), _BATCH_FRAMES):
                y = network.forward(features[None, start : start + _BATCH_FRAMES + context])
                logs = y if network.gives_logs else np.log(np.maximum(y, PROBABILITY_FLOOR))
                if not np.isfinite(logs).all():
                    raise DataError("the network's output is NaN or infinite")
                np.subtract(logs, log_priors, out=scores[start : start + _BATCH_FRAMES])
        return scores


def _read_any(reader: Reader) -> tuple[TransitionModel, AcousticModel | None]:
    transitions = read_transitions(reader)
    if not reader.accept("<Nnet>"):
        return transitions, None
    return transitions, AcousticModel(transitions, read_network(reader), VECTOR.read(reader))


def _read(reader: Reader) -> AcousticModel:
    _, model = _read_any(reader)
    if model is None:
        raise DataError(f"is not an nnet2 model: <Nnet> is expected, not {quoted(reader.word())}")
    return model


def _write(writer: Writer, model: AcousticModel) -> None:
    write_transitions(writer, model.transitions)
    write_network(writer, model.network)
    VECTOR.write(writer, model.priors)


ACOUSTIC_MODEL = Codec(_read, _write)
_ANY_MODEL = Codec(_read_any, lambda writer, models: write_transitions(writer, models[0]))


def read_acoustic_model(name: str | Path) -> AcousticModel:
    """Read an nnet2 model, gradient or preconditioner, binary or text."""
    return read_object(name, ACOUSTIC_MODEL)


def write_acoustic_model(name: str | Path, model: AcousticModel, *, binary: bool = True) -> None:
    """Write an nnet2 model, gradient or preconditioner."""
    write_object(name, ACOUSTIC_MODEL, model, binary=binary)


def read_model(name: str | Path) -> tuple[TransitionModel, AcousticModel | None]:
    """The transition model of any model file, and the whole model if it is of nnet2's kind."""
    return read_object(name, _ANY_MODEL)
