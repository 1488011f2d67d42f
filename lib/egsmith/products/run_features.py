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
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Nnet2Inputs
from egsmith.features.data_directory import DataDirectory
from egsmith.products import known_products
from egsmith.recipe.product import AnyProduct, StoredProduct
from egsmith.shards.catalog import StoredHeader
from egsmith.shards.stored import load_document, settings_fingerprint

_log = logging.getLogger(__name__)

Name = str | os.PathLike[str]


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
        product, kind = _find_product(output_dir, section)
        self.section, self._files = product.section, product.files
        self._header = header = self._load_header()
        self._warn_of_older_examples()
        self._plan = plan = header.plan
        self._stored = stored = kind(self._root, product.files, plan)
        self._lengths = header.lengths
        self.left_context = plan.left_context if left_context is None else left_context
        self.right_context = plan.right_context if right_context is None else right_context
        self.input_dim = plan.input_dim if stored.appends_vectors else plan.feature_dim
        self.num_pdfs = plan.num_pdfs
        self.frame_subsampling_factor = stored.frame_subsampling_factor
        self.chunk_sizes = stored.chunk_sizes
        self.ivector_dim = plan.ivector_dim
        self.ivector_period = plan.ivector_period

    @functools.cached_property
    def priors(self) -> Float32s | None:
        """The (pdfs,) priors of the training labels. Chain has none.

        For `discriminative` they are the model's, if it has any, as in sequence training. They are
        None for an nnet3 model without any.
        """
        if not self._plan.has_frame_labels:
            return None
        if self._load_header() != self._header:
            raise DataError(f"{self._root}: has changed since these RunFeatures were made")
        return self._stored.priors()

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
        inputs = Nnet2Inputs(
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
                if self._stored.appends_vectors:
                    features, ivectors = directory.network_input(utterance), None
                else:
                    features = directory.features(utterance)
                    ivectors = directory.ivectors(utterance)
                yield UtteranceFeatures(utterance.key, np.pad(features, padding, "edge"), ivectors)

    def _load_header(self) -> StoredHeader:
        return load_document(self._root / self._files.catalog_header, StoredHeader)

    def _warn_of_older_examples(self) -> None:
        """A run for the target `shards`, or one that failed, leaves the earlier archives."""
        try:
            if (finished := self._root / self._files.finished).is_file():
                settings_fingerprint(finished)
        except DataError:
            _log.warning(
                "%s: is from an earlier run than these features and priors, so they may not fit a "
                "model that was trained on its examples",
                self._root / self._files.name,
            )


def _find_product(output_dir: Name, section: str | None) -> tuple[AnyProduct, type[StoredProduct]]:
    known = {each.section: (each, kind) for each in known_products() if (kind := each.stored())}
    if section is not None and section not in known:
        raise OptionError(f"section must be one of {', '.join(known)}, not {section!r}")
    if not Path(output_dir).is_dir():
        raise DataError(f"{output_dir}: there is no such directory")
    wanted = list(known) if section is None else [section]
    found = [s for s in wanted if Path(output_dir, known[s][0].files.catalog_header).is_file()]
    if not found:
        cause = "of any section:" if section is None else f"of `{section}:`; with that,"
        target = (StoredProduct if section is None else known[section][1]).target
        raise DataError(f"{output_dir}: has no catalog {cause} run `egsmith run CONFIG {target}`")
    if len(found) > 1:
        raise OptionError(f"{output_dir}: has the sections {', '.join(found)}, so name one")
    return known[found[0]]
