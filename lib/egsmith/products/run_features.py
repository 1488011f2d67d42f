"""The features that a run gave one of its products, for any other data directory."""

import contextlib
import functools
import logging
import os
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s
from egsmith.errors import DataError, OptionError
from egsmith.examples.frames.options import ContextOptions
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ChunkOptions
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.features.data_directory import DataDirectory
from egsmith.io.codec import read_object
from egsmith.io.matrices import VECTOR
from egsmith.nnet2.model import read_model
from egsmith.products import records
from egsmith.products.chain.settings import ChainSettings
from egsmith.products.nnet3.chunk import Nnet3Settings
from egsmith.shards import layout
from egsmith.shards.catalog import StoredHeader
from egsmith.shards.stored import load_document, load_settings, settings_fingerprint

_log = logging.getLogger(__name__)

Name = str | os.PathLike[str]

_NNET2_SECTIONS = ("frames", "discriminative")
"""Those whose networks take iVectors and speaker vectors as further columns of their input."""


class UtteranceFeatures(NamedTuple):
    """`inputs` is (left context + frames + right context) x input dimension.

    For nnet3 and chain, any `ivectors` have a row for every `ivector_period` frames. For the nnet2
    sections they are None, since each frame of `inputs` ends with its iVector and speaker vector.
    """

    key: str
    inputs: Float32s
    ivectors: Float32s | None


class RunFeatures:
    """The feature pipeline of one `section` of the run in `output_dir`.

    `section` may be left out if the run has only one. The contexts default to the section's. Other
    attributes: `input_dim`, `num_pdfs`, `frame_subsampling_factor`; `ivector_dim` and
    `ivector_period`, which are 0 without iVectors; and `chunk_sizes`, the numbers of frames that
    the section's datasets give in one example, which is empty if they give any.
    """

    section: str

    def __init__(
        self,
        output_dir: Name,
        section: str | None = None,
        *,
        left_context: int | None = None,
        right_context: int | None = None,
    ) -> None:
        ContextOptions(left_context=left_context, right_context=right_context)
        self._root = Path(output_dir).absolute()
        self.section, self._product = _find_product(output_dir, section)
        self._header = header = self._load_header()
        self._warn_of_older_examples()
        self._plan = plan = header.plan
        self._is_nnet2 = self.section in _NNET2_SECTIONS
        chunking = None if self._is_nnet2 else self._chunking()
        self._lengths = header.lengths
        self.left_context = plan.left_context if left_context is None else left_context
        self.right_context = plan.right_context if right_context is None else right_context
        self.input_dim = plan.input_dim if self._is_nnet2 else plan.feature_dim
        self.num_pdfs = plan.num_pdfs
        self.frame_subsampling_factor = chunking.frame_subsampling_factor if chunking else 1
        self.chunk_sizes: tuple[int, ...] = (1,) if self.section == "frames" else ()
        if chunking and chunking.num_frames != WHOLE_UTTERANCE:
            self.chunk_sizes = chunking.chunk_sizes
        self.ivector_dim = plan.ivector_dim
        self.ivector_period = plan.ivector_period

    @functools.cached_property
    def priors(self) -> Float32s | None:
        """The (pdfs,) priors of the training labels. Chain has none.

        For `discriminative` they are the nnet2 model's, if it has any, as in sequence training.
        """
        if not self._plan.has_frame_labels:
            return None
        if self._load_header() != self._header:
            raise DataError(f"{self._root}: has changed since these RunFeatures were made")
        if self.section == "discriminative" and self._plan.network is not None:
            _, model = read_model(self._existing(Path(self._product, "final.mdl")))
            if model is not None and len(model.priors):
                return np.array(model.priors, np.float32)
        return read_object(self._existing(layout.priors(self._product)), VECTOR)

    def read(
        self,
        data: Name,
        *,
        root: Name = ".",
        transforms: Name | None = None,
        online_ivectors: Name | None = None,
        spk_vecs: Name | None = None,
        relocate: Mapping[str, Name] | None = None,
    ) -> Generator[UtteranceFeatures, None, None]:
        """Yield every utterance of a data directory, in order of their keys, with edges repeated.

        The arguments are as the keys of a config's `inputs`. Give just those that the pipeline
        uses. An utterance that lacks anything is an error.
        """
        transforms, online_ivectors, spk_vecs = (
            None if name is None else os.fspath(name)
            for name in (transforms, online_ivectors, spk_vecs)
        )
        inputs = Inputs(
            root=os.path.abspath(root),
            data=os.fspath(data),
            transforms=transforms,
            online_ivectors=online_ivectors,
            spk_vecs=spk_vecs,
            relocate={os.fspath(old): os.fspath(new) for old, new in (relocate or {}).items()},
        )
        return self._utterances(DataDirectory(Experiment(inputs), self._plan, self._lengths))

    def _utterances(self, directory: DataDirectory) -> Generator[UtteranceFeatures, None, None]:
        padding = ((self.left_context, self.right_context), (0, 0))
        with contextlib.closing(directory.utterances()) as utterances:
            for utterance in utterances:
                if self._is_nnet2:
                    features, ivectors = directory.network_input(utterance), None
                else:
                    features = directory.features(utterance)
                    ivectors = directory.ivectors(utterance)
                yield UtteranceFeatures(utterance.key, np.pad(features, padding, "edge"), ivectors)

    def _load_header(self) -> StoredHeader:
        return load_document(self._root / layout.catalog(self._product)[0], StoredHeader)

    def _warn_of_older_examples(self) -> None:
        """A run for the target `shards`, or one that failed, leaves the earlier archives."""
        try:
            if (finished := self._root / layout.finished(self._product)).is_file():
                settings_fingerprint(finished)
        except DataError:
            _log.warning(
                "%s: is from an earlier run than these features and priors, so they may not fit a "
                "model that was trained on its examples",
                self._root / self._product,
            )

    def _chunking(self) -> ChunkOptions:
        path = self._root / layout.settings(self._product)
        if not path.is_file():
            raise DataError(f"{path}: is missing; {_how_to_make(self.section)}")
        settings_fingerprint(path)  # It refuses the settings of another catalog.
        if self.section == "chain":
            return load_settings(path, ChainSettings).cutting.chunks
        return load_settings(path, Nnet3Settings).chunking

    def _existing(self, name: Path) -> Path:
        if not (self._root / name).is_file():
            raise DataError(f"{self._root / name}: is missing; {_how_to_make(self.section)}")
        return self._root / name


def _how_to_make(section: str | None) -> str:
    return f"run `egsmith run CONFIG {'degs' if section == 'discriminative' else 'shards'}`"


def _find_product(output_dir: Name, section: str | None) -> tuple[str, str]:
    """The section, and the name of its product."""
    known = {product.section: product.name for product in records() if not product.made_from}
    if section is not None and section not in known:
        raise OptionError(f"section must be one of {', '.join(known)}, not {section!r}")
    if not Path(output_dir).is_dir():
        raise DataError(f"{output_dir}: there is no such directory")
    wanted = list(known) if section is None else [section]
    found = [s for s in wanted if Path(output_dir, layout.catalog(known[s])[0]).is_file()]
    if not found:
        cause = "of any section:" if section is None else f"of `{section}:`; with that,"
        raise DataError(f"{output_dir}: has no catalog {cause} {_how_to_make(section)}")
    if len(found) > 1:
        raise OptionError(f"{output_dir}: has the sections {', '.join(found)}, so name one")
    return found[0], known[found[0]]
