"""The bytes that a job's arrays take, worked out from the real dimensions of a run.

Snakemake asks again once a job's inputs exist, and the files read here are then current. Before
that, as in a dry run, an earlier run's files or usual dimensions stand in for them.
"""

import contextlib
import functools
from dataclasses import dataclass, field
from pathlib import Path

from egsmith.corpus.sizes import CorpusSizes, NetworkSizes
from egsmith.corpus.stored import load_document
from egsmith.errors import DataError
from egsmith.nnet.options import PreconditionOptions
from egsmith.recipe import layout
from egsmith.recipe.config import Discriminative, Frames, Nnet3
from egsmith.recipe.layout import Product
from egsmith.recipe.run import Run, Source
from egsmith.recipe.tracking import Stamp, stamp

_FLOAT = 4
_DOUBLE = 8
# Tokens, headers and the places of a record, in an archive and in the arrays that index it.
_RECORD_BYTES = 500
_LABEL_BYTES = 32
# A lattice has an arc for each frame once it is expanded, and several copies are held.
_BYTES_PER_PACKED_LATTICE_BYTE = 400
_BYTES_PER_PACKED_POSTERIOR_BYTE = 40
_DRAWS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class _Plan:
    """The part of a `Plan` that matters here. Importing that class would load Numba."""

    stored_dim: int = 40
    feature_dim: int = 40
    ivector_dim: int = 100
    speaker_dim: int = 0
    left_context: int = 16
    right_context: int = 16
    num_pdfs: int = 0
    network: NetworkSizes | None = None

    @property
    def input_dim(self) -> int:
        return self.feature_dim + self.ivector_dim + self.speaker_dim


@dataclass(frozen=True)
class _Catalog:
    plan: _Plan = _Plan()
    sizes: CorpusSizes = field(default_factory=CorpusSizes)


@dataclass(frozen=True)
class _SpillTally:
    examples: int
    archives: int


class Memory:
    """Each method gives the bytes of one thing that some jobs hold."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._degs = run.config.discriminative or Discriminative()
        self._frames = run.config.frames or Frames()
        self._nnet3 = run.config.nnet3 or Nnet3()
        self._minibatch = (run.config.precondition or PreconditionOptions()).minibatch_size

    def model_bytes(self) -> int:
        """0 for a missing model, which the first step reports."""
        path = self._run.experiment.root / self._run.experiment.model
        return path.stat().st_size if path.is_file() else 0

    def model(self) -> float:
        """The model while it is read or copied."""
        return 4 * self.model_bytes()

    def entry(self, source: Source) -> float:
        """One value of an input table. Before ingestion, only their mean size is known."""
        mean = self._run.watched(source).size / max(1, self._run.watched("features").entries)
        return mean * (8 if source == "features" else 100)

    def catalog(self, product: Product) -> float:
        """Its mapped list, and a few numbers for each utterance."""
        sizes = self._catalog(product).sizes
        return sizes.utterances * (sizes.key_bytes + 28 * len(sizes.largest) + 64)

    def utterance(self, product: Product) -> float:
        """The longest one's values as stored, at each stage of the pipeline, and its labels."""
        catalog = self._catalog(product)
        plan, largest = catalog.plan, catalog.sizes.largest
        stored = 3 * (largest.get("features", 0) + largest.get("ivectors", 0))
        labels = _BYTES_PER_PACKED_POSTERIOR_BYTE * largest.get("posteriors", 0)
        frame = _FLOAT * 3 * (plan.stored_dim + plan.input_dim) + 4 * _LABEL_BYTES
        return stored + labels + catalog.sizes.longest * frame

    def lattice(self) -> float:
        sizes = self._catalog("degs").sizes
        arcs = _BYTES_PER_PACKED_LATTICE_BYTE * sizes.largest.get("lattices", 0)
        return arcs + 500 * sizes.longest

    def unsplit_example(self) -> float:
        """A whole utterance, where pieces need not be short."""
        can_cut = self._catalog("degs").plan.network is not None
        if can_cut and self._degs.max_length <= Discriminative().max_length:
            return 0
        return self.lattice() + self.utterance("degs")

    def likelihoods(self) -> float:
        """A forced cut takes them for every frame and pdf. Reading a table copies them."""
        catalog = self._catalog("degs")
        scores = _FLOAT * catalog.sizes.longest * catalog.plan.num_pdfs
        if self._run.config.inputs.log_likelihoods:
            return 5 * scores
        return 0 if catalog.plan.network is None else scores

    def hashes(self) -> float:
        plan = self._catalog("degs").plan
        return 24 * _DOUBLE * plan.num_pdfs * plan.input_dim

    def pieces_of_job(self) -> float:
        """The lists of them, at one piece for every 10 frames."""
        return 25 * self._catalog("degs").sizes.frames / self._run.config.jobs

    def pieces_of_archive(self) -> float:
        return 80 * min(self._degs.samples_per_iter, self._catalog("degs").sizes.frames)

    def drawn_examples(self) -> float:
        """A block of nnet2 examples: compressed, assembled and spilled, beside the last block."""
        step = self._frames.frames_per_eg
        count = min(_DRAWS_AT_ONCE, -(-self._catalog("egs").sizes.longest // step))
        return 4 * count * self._nnet2_example(step)

    def chunks(self) -> float:
        """All nnet3 examples of an utterance: built and spilled, beside the last one's."""
        longest = self._catalog("nnet3_egs").sizes.longest
        usual = self._usual_chunk()
        count = longest // max(1, usual - self._nnet3.num_frames_overlap) + 2
        return 3 * count * self._nnet3_example(usual)

    def subsets(self, product: Product) -> float:
        """The largest of the diagnostic and combination sets, as made and as shuffled."""
        options = self._frames if product == "egs" else self._nnet3
        combined = max(options.num_train_frames_combine, options.num_valid_frames_combine)
        wanted = max(options.num_frames_diagnostic, combined)
        frames = min(wanted, self._catalog(product).sizes.frames)
        if product == "egs":
            return 4 * frames * self._nnet2_example(1)
        usual = self._usual_chunk()
        step = max(1, usual - self._nnet3.num_frames_overlap)
        return 2 * (frames // step + 1) * self._nnet3_example(usual)

    def archive(self, product: Product) -> float:
        """One archive of frame-level examples. Shuffling gives each about the mean size."""
        if product == "egs":
            count = self._frames.samples_per_iter
            each = self._nnet2_example(self._frames.frames_per_eg)
        else:
            count = self._nnet3.samples_per_iter
            each = self._nnet3_example(self._usual_chunk())
        folder = self._run.output_dir
        with contextlib.suppress(OSError, DataError):
            version = stamp(folder / layout.part(product, "tally", 1, "json"))
            return 1.1 * _mean_archive(folder, product, self._run.config.jobs, version) + 8 * each
        return count * each

    def accumulation(self) -> float:
        """The scatters and their copy in the result, one more for a product, and a minibatch."""
        network = self._network()
        scatters = _DOUBLE * (2 * network.scatters + 2 * network.largest_scatter)
        return scatters + 10 * self.model_bytes() + self._activations()

    def update(self) -> float:
        """Three sets of scatters while they are summed, and room to invert the largest."""
        network = self._network()
        scatters = _DOUBLE * (3 * network.scatters + 3 * network.largest_scatter)
        return scatters + 16 * self.model_bytes() + self._activations()

    def _activations(self) -> float:
        """A minibatch at every layer, with derivatives, and the decoded examples that it is of."""
        network = self._network()
        window = (network.context + 1) * self._catalog("egs").plan.input_dim
        frame = 3 * network.activations + 3 * self._frames.frames_per_eg * window
        return _FLOAT * self._minibatch * frame

    def _network(self) -> NetworkSizes:
        # A p-norm network's scatters have about 16 values for each parameter.
        scatters = 16 * self.model_bytes() // _FLOAT
        return self._catalog("egs").plan.network or NetworkSizes(scatters, scatters, 0, 0)

    def _nnet2_example(self, frames: int) -> int:
        catalog = self._catalog("egs")
        plan = catalog.plan
        frames = min(frames, catalog.sizes.longest or frames)
        matrix = plan.feature_dim * (plan.left_context + frames + plan.right_context + 8)
        vectors = _FLOAT * (plan.ivector_dim + plan.speaker_dim)
        return matrix + vectors + _LABEL_BYTES * frames + _RECORD_BYTES

    def _nnet3_example(self, frames: int) -> int:
        options, plan = self._nnet3, self._catalog("nnet3_egs").plan
        rows = options.left_context + frames + options.right_context
        column = rows + 8 if options.compress else _FLOAT * rows
        inputs = plan.feature_dim * column + rows + _FLOAT * plan.ivector_dim
        return inputs + _LABEL_BYTES * frames + _RECORD_BYTES

    def _usual_chunk(self) -> int:
        """In frames. Where utterances stay whole, it is the longest."""
        first = self._nnet3.frames_per_eg[0]
        return first if first > 0 else self._catalog("nnet3_egs").sizes.longest or 1000

    def _catalog(self, product: Product) -> _Catalog:
        path = self._run.output_dir / layout.catalog(product)[0]
        try:
            return _read_catalog(path, stamp(path))
        except (OSError, DataError):
            return _Catalog()


# Every job of a rule asks. A `version` makes these look again once a job has replaced its file.
@functools.lru_cache(maxsize=8)
def _read_catalog(path: Path, version: Stamp | None) -> _Catalog:
    return load_document(path, _Catalog)


@functools.lru_cache(maxsize=4)
def _mean_archive(folder: Path, product: Product, jobs: int, version: Stamp | None) -> float:
    """Its share of the spills, and 100 bytes a record for sorting them."""
    tally = load_document(folder / layout.part(product, "tally", 1, "json"), _SpillTally)
    spills = (folder / layout.part(product, "spill", job + 1, "data") for job in range(jobs))
    return (sum(spill.stat().st_size for spill in spills) + 100 * tally.examples) / tally.archives
