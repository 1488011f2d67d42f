"""The product `egs/`. Its own rules are in `rules/frames.smk`."""

import dataclasses
import logging
from collections.abc import Sequence

from egsmith.errors import DataError
from egsmith.experiment import tables
from egsmith.experiment.files import Experiment
from egsmith.products.frames.options import FILES, Frames, FramesInputs
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Build, Product, Starter, StoredProduct

_log = logging.getLogger(__name__)


class FramesProduct(Product[Frames, FramesInputs]):
    section = "frames"
    options = Frames
    inputs = FramesInputs
    files = FILES

    def build(self, config: RunOptions) -> Build[Frames, FramesInputs]:
        from egsmith.products.frames.build import FramesBuild

        return FramesBuild(self, config)

    def starter(self) -> Starter[FramesInputs]:
        return _FramesStarter()

    def stored(self) -> type[StoredProduct]:
        return _StoredFrames


class _FramesStarter(Starter[FramesInputs]):
    def main_keys(self, options: Frames) -> Sequence[str]:
        return ["left-context", "right-context", "frames-per-eg", "samples-per-iter"]

    def adapt(self, found: FramesInputs, given: FramesInputs) -> FramesInputs:
        """Kaldi's nnet2 trainers add no deltas, so transforms that need them go unless flagged."""
        from egsmith.features.nnet2 import feature_type

        is_asked = given.feat_type or given.delta_opts is not None or given.transforms
        if is_asked or not (found.alignments and found.transforms):
            return found
        experiment = Experiment(found)
        try:
            if feature_type(experiment) != "delta" or tables.raw_transforms.find(experiment):
                return found
        except DataError:
            return found  # `check` says what is wrong with the directories.
        _log.warning(
            "%s: is left out, since its transforms need deltas, which Kaldi's nnet2 trainers do "
            "not add; --transforms keeps it",
            found.transforms,
        )
        return dataclasses.replace(found, transforms=None)


class _StoredFrames(StoredProduct):
    appends_vectors = True
    chunk_sizes = (1,)


PRODUCT = FramesProduct()
