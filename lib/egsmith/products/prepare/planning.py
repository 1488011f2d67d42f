"""The plan of `prepared/`, which checks that the parts of a base model belong together."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

from egsmith.audio.feature_options import Kind
from egsmith.audio.front_end import FrontEnd
from egsmith.audio.ivectors import IvectorExtractor
from egsmith.audio.resampling import DECODER_CUTOFF, OFFLINE_CUTOFF
from egsmith.errors import DataError, located
from egsmith.experiment.files import Experiment
from egsmith.experiment.flags import Flags
from egsmith.experiment.inputs import Inputs
from egsmith.experiment.model_files import BaseModel
from egsmith.experiment.network_needs import read_needs
from egsmith.features.online_cmvn import check_stats
from egsmith.features.plan import (
    CmvnOptions,
    OnlineCmvnOptions,
    OnlineSpec,
    PipelineSpec,
    Plan,
    WindowOptions,
)
from egsmith.hmm.transition_model import TRANSITION_MODEL
from egsmith.io.codec import read_object
from egsmith.io.matrices import DOUBLE_MATRIX
from egsmith.nnet3.context import INPUT, IVECTOR
from egsmith.products.chain.graphs import read_model
from egsmith.products.prepare.options import PrepareInputs

_NO_CMVN = PipelineSpec(CmvnOptions(norm_means=False))


class FeatureConfig(NamedTuple):
    path: Path
    kind: Kind | None
    cutoff: float
    """Kaldi's decoders resample in another way than its programs for features do."""

    @classmethod
    def of(cls, inputs: PrepareInputs) -> "FeatureConfig":
        if base := inputs.base():
            return cls(base.feature_config, base.feature_kind, DECODER_CUTOFF)
        return cls(Path(inputs.feature_config or ""), None, OFFLINE_CUTOFF)

    def read(self, root: Path) -> FrontEnd:
        return dataclasses.replace(FrontEnd.read(self.path, self.kind, root), cutoff=self.cutoff)


def front_end(inputs: PrepareInputs) -> FrontEnd:
    return FeatureConfig.of(inputs).read(Path(inputs.root))


def make_plan(inputs: PrepareInputs) -> tuple[Plan, list[str]]:
    """Its pipeline leads from the stored features to those that the base model takes."""
    root, base, dim = Path(inputs.root), inputs.base(), front_end(inputs).dim
    if base is None:
        return Plan(_NO_CMVN, [], dim, dim), []
    needs = read_needs(Experiment(Inputs(root=inputs.root)), base.model)
    if needs is None or not needs.has_transitions or needs.inputs is None:
        raise DataError(f"{base.model}: is no nnet3 model with its transitions")
    if needs.is_lattice_free is False:
        raise DataError(f"{base.model}: is a frame-level model, but base-model takes chain models")
    if (taken := needs.inputs.get(INPUT)) != dim:
        raise DataError(
            f"{base.feature_config}: gives features of dimension {dim}, but {base.model} takes "
            f"{taken}" + ("; it may need pitch, which egsmith lacks" if taken == dim + 3 else "")
        )
    pdfs = read_object(base.model, TRANSITION_MODEL, root=root).num_pdfs
    if needs.output_dim != pdfs:
        raise DataError(f"{base.model}: has {needs.output_dim} outputs for its {pdfs} pdfs")
    if base.tree:
        read_model(base.tree, base.model, root)
    ivector_dim = needs.inputs.get(IVECTOR, 0)
    period = _checked_period(base, root, dim, ivector_dim)
    return Plan(_pipeline(base, root, dim), [], dim, dim, ivector_dim, period, num_pdfs=pdfs), []


def _checked_period(base: BaseModel, root: Path, dim: int, ivector_dim: int) -> int:
    if base.extractor is None:
        if ivector_dim:
            raise DataError(
                f"{base.model}: takes iVectors, but no extractor was found with it; give its "
                "directory as base-extractor under inputs"
            )
        return 0
    extractor = IvectorExtractor.read(base.extractor, root)
    if (extractor.feature_dim, extractor.dim) != (dim, ivector_dim):
        raise DataError(
            f"{base.model}: takes features of dimension {dim} and iVectors of {ivector_dim}, but "
            f"its extractor takes {extractor.feature_dim} and gives {extractor.dim}"
        )
    return extractor.period


def _pipeline(base: BaseModel, root: Path, dim: int) -> PipelineSpec:
    if base.cmvn_stats is None:
        return _NO_CMVN
    options = Flags(base.cmvn_opts, str(base.directory)).parse(OnlineCmvnOptions, root)
    stats = read_object(base.cmvn_stats, DOUBLE_MATRIX, root=root)
    with located(str(base.cmvn_stats)):
        check_stats(stats, dim)
    text = DOUBLE_MATRIX.encode(stats, binary=False).decode()
    online = OnlineSpec(options.narrowed(WindowOptions), text)
    return PipelineSpec(options.narrowed(CmvnOptions), online=online)
