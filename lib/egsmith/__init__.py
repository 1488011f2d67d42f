"""Training examples for neural-network speech models, in Kaldi's formats.

The names in `__all__`, here and in `egsmith.torch`, are the public API. All else is private.
Each is imported on first use, so that `import egsmith` loads neither NumPy nor Numba.
"""

import importlib as _importlib
from typing import TYPE_CHECKING

from egsmith.version import VERSION as _VERSION

__version__ = _VERSION

__all__ = [
    "COMPACT_LATTICE",
    "DISCRIMINATIVE_EXAMPLE",
    "DOUBLE_MATRIX",
    "DOUBLE_VECTOR",
    "FRAME_EXAMPLE",
    "INT_VECTOR",
    "LATTICE",
    "MATRIX",
    "NNET3_EXAMPLE",
    "POSTERIORS",
    "STORED_MATRIX",
    "VECTOR",
    "AcousticModel",
    "ApplyOptions",
    "Codec",
    "CombineOptions",
    "CompressedMatrix",
    "Compression",
    "Criterion",
    "DataError",
    "Derivative",
    "DiscriminativeExample",
    "EgsmithError",
    "FrameExample",
    "FrameExampleOptions",
    "FrameRandomizer",
    "GradientHash",
    "Lattice",
    "MergeOptions",
    "MinibatchOptions",
    "Network",
    "Nnet3Example",
    "Nnet3ExampleOptions",
    "NnetIo",
    "OptionError",
    "PosteriorOptions",
    "Posteriors",
    "PreconditionOptions",
    "RandomAccessTable",
    "RandomizerOptions",
    "RecordBlock",
    "Score",
    "SparseMatrix",
    "SplitOptions",
    "SplitStatistics",
    "TableWriter",
    "TransitionModel",
    "UnusableUtteranceError",
    "Update",
    "__version__",
    "append_examples",
    "build_frame_examples",
    "combine_examples",
    "compress",
    "compute_gradient",
    "compute_preconditioner",
    "compute_prob",
    "extract_nnet3_examples",
    "make_discriminative_example",
    "merge_examples",
    "precondition",
    "read_acoustic_model",
    "read_minibatches",
    "read_object",
    "read_table",
    "read_transition_model",
    "split_example",
    "sum_preconditioners",
    "update_model",
    "write_acoustic_model",
    "write_object",
]

# The public names of each module.
_HOMES = {
    "errors": "DataError EgsmithError OptionError UnusableUtteranceError",
    "examples.discriminative.codec": "DISCRIMINATIVE_EXAMPLE",
    "examples.discriminative.combining": "append_examples combine_examples",
    "examples.discriminative.example": "DiscriminativeExample make_discriminative_example",
    "examples.discriminative.hashing": "GradientHash",
    "examples.discriminative.options": "CombineOptions SplitOptions",
    "examples.discriminative.splitting": "split_example",
    "examples.discriminative.statistics": "SplitStatistics",
    "examples.frames.building": "build_frame_examples",
    "examples.frames.example": "FRAME_EXAMPLE FrameExample",
    "examples.frames.options": "FrameExampleOptions RandomizerOptions",
    "examples.frames.randomizer": "FrameRandomizer",
    "examples.nnet3.codec": "NNET3_EXAMPLE",
    "examples.nnet3.example": "Nnet3Example NnetIo",
    "examples.nnet3.extraction": "extract_nnet3_examples",
    "examples.nnet3.merging": "read_minibatches",
    "examples.nnet3.options": "MergeOptions Nnet3ExampleOptions",
    "examples.nnet3.stacking": "merge_examples",
    "examples.scoring": "compute_gradient compute_preconditioner compute_prob update_model",
    "hmm.posteriors": "POSTERIORS Posteriors",
    "hmm.transition_model": "TransitionModel read_transition_model",
    "io.blocks": "RecordBlock",
    "io.codec": "Codec read_object write_object",
    "io.compression": "CompressedMatrix Compression compress",
    "io.matrices": "DOUBLE_MATRIX DOUBLE_VECTOR INT_VECTOR MATRIX STORED_MATRIX VECTOR",
    "io.random_access": "RandomAccessTable",
    "io.sparse": "SparseMatrix",
    "io.table_writer": "TableWriter",
    "io.tables": "read_table",
    "lattice.codec": "COMPACT_LATTICE LATTICE",
    "lattice.compact": "Lattice",
    "lattice.criteria": "Criterion Derivative",
    "lattice.options": "PosteriorOptions",
    "nnet.model": "AcousticModel read_acoustic_model write_acoustic_model",
    "nnet.network": "Network",
    "nnet.objective": "Score",
    "nnet.options": "ApplyOptions MinibatchOptions PreconditionOptions",
    "nnet.preconditioner": "precondition sum_preconditioners",
    "nnet.step_search": "Update",
}

if TYPE_CHECKING:
    from egsmith.errors import DataError, EgsmithError, OptionError, UnusableUtteranceError
    from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
    from egsmith.examples.discriminative.combining import append_examples, combine_examples
    from egsmith.examples.discriminative.example import (
        DiscriminativeExample,
        make_discriminative_example,
    )
    from egsmith.examples.discriminative.hashing import GradientHash
    from egsmith.examples.discriminative.options import CombineOptions, SplitOptions
    from egsmith.examples.discriminative.splitting import split_example
    from egsmith.examples.discriminative.statistics import SplitStatistics
    from egsmith.examples.frames.building import build_frame_examples
    from egsmith.examples.frames.example import FRAME_EXAMPLE, FrameExample
    from egsmith.examples.frames.options import FrameExampleOptions, RandomizerOptions
    from egsmith.examples.frames.randomizer import FrameRandomizer
    from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
    from egsmith.examples.nnet3.example import Nnet3Example, NnetIo
    from egsmith.examples.nnet3.extraction import extract_nnet3_examples
    from egsmith.examples.nnet3.merging import read_minibatches
    from egsmith.examples.nnet3.options import MergeOptions, Nnet3ExampleOptions
    from egsmith.examples.nnet3.stacking import merge_examples
    from egsmith.examples.scoring import (
        compute_gradient,
        compute_preconditioner,
        compute_prob,
        update_model,
    )
    from egsmith.hmm.posteriors import POSTERIORS, Posteriors
    from egsmith.hmm.transition_model import TransitionModel, read_transition_model
    from egsmith.io.blocks import RecordBlock
    from egsmith.io.codec import Codec, read_object, write_object
    from egsmith.io.compression import CompressedMatrix, Compression, compress
    from egsmith.io.matrices import (
        DOUBLE_MATRIX,
        DOUBLE_VECTOR,
        INT_VECTOR,
        MATRIX,
        STORED_MATRIX,
        VECTOR,
    )
    from egsmith.io.random_access import RandomAccessTable
    from egsmith.io.sparse import SparseMatrix
    from egsmith.io.table_writer import TableWriter
    from egsmith.io.tables import read_table
    from egsmith.lattice.codec import COMPACT_LATTICE, LATTICE
    from egsmith.lattice.compact import Lattice
    from egsmith.lattice.criteria import Criterion, Derivative
    from egsmith.lattice.options import PosteriorOptions
    from egsmith.nnet.model import AcousticModel, read_acoustic_model, write_acoustic_model
    from egsmith.nnet.network import Network
    from egsmith.nnet.objective import Score
    from egsmith.nnet.options import ApplyOptions, MinibatchOptions, PreconditionOptions
    from egsmith.nnet.preconditioner import precondition, sum_preconditioners
    from egsmith.nnet.step_search import Update
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name):
        for home, names in _HOMES.items():
            if name in names.split():
                module = _importlib.import_module(f"egsmith.{home}")
                globals()[name] = getattr(module, name)
                return globals()[name]
        raise AttributeError(f"module 'egsmith' has no attribute {name!r}")

    def __dir__():
        return list(__all__)
