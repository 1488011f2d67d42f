# The public API. `lazy_loader` reads this list at run time, and type checkers read it too.

from .errors import DataError as DataError
from .errors import EgsmithError as EgsmithError
from .errors import OptionError as OptionError
from .errors import UnusableUtteranceError as UnusableUtteranceError
from .examples.chain.codec import CHAIN_EXAMPLE as CHAIN_EXAMPLE
from .examples.chain.codec import SUPERVISION as SUPERVISION
from .examples.chain.example import ChainExample as ChainExample
from .examples.chain.example import ChainOutput as ChainOutput
from .examples.chain.example import Supervision as Supervision
from .examples.chain.extraction import ChainExampleOptions as ChainExampleOptions
from .examples.chain.extraction import extract_chain_examples as extract_chain_examples
from .examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE as DISCRIMINATIVE_EXAMPLE
from .examples.discriminative.combining import append_examples as append_examples
from .examples.discriminative.combining import combine_examples as combine_examples
from .examples.discriminative.example import DiscriminativeExample as DiscriminativeExample
from .examples.discriminative.example import (
    make_discriminative_example as make_discriminative_example,
)
from .examples.discriminative.hashing import GradientHash as GradientHash
from .examples.discriminative.options import CombineOptions as CombineOptions
from .examples.discriminative.options import SplitOptions as SplitOptions
from .examples.discriminative.splitting import split_example as split_example
from .examples.discriminative.statistics import SplitStatistics as SplitStatistics
from .examples.frames.building import build_frame_examples as build_frame_examples
from .examples.frames.example import FRAME_EXAMPLE as FRAME_EXAMPLE
from .examples.frames.example import FrameExample as FrameExample
from .examples.frames.options import FrameExampleOptions as FrameExampleOptions
from .examples.frames.options import RandomizerOptions as RandomizerOptions
from .examples.frames.randomizer import FrameRandomizer as FrameRandomizer
from .examples.nnet3.codec import NNET3_EXAMPLE as NNET3_EXAMPLE
from .examples.nnet3.example import Nnet3Example as Nnet3Example
from .examples.nnet3.example import NnetIo as NnetIo
from .examples.nnet3.extraction import extract_dense_examples as extract_dense_examples
from .examples.nnet3.extraction import extract_nnet3_examples as extract_nnet3_examples
from .examples.nnet3.merging import read_minibatches as read_minibatches
from .examples.nnet3.options import DenseExampleOptions as DenseExampleOptions
from .examples.nnet3.options import MergeOptions as MergeOptions
from .examples.nnet3.options import Nnet3ExampleOptions as Nnet3ExampleOptions
from .examples.nnet3.stacking import merge_examples as merge_examples
from .examples.nnet3_discriminative.codec import (
    NNET3_DISCRIMINATIVE_EXAMPLE as NNET3_DISCRIMINATIVE_EXAMPLE,
)
from .examples.nnet3_discriminative.example import DiscriminativeOutput as DiscriminativeOutput
from .examples.nnet3_discriminative.example import (
    DiscriminativeSupervision as DiscriminativeSupervision,
)
from .examples.nnet3_discriminative.example import (
    Nnet3DiscriminativeExample as Nnet3DiscriminativeExample,
)
from .examples.scoring import compute_gradient as compute_gradient
from .examples.scoring import compute_preconditioner as compute_preconditioner
from .examples.scoring import compute_prob as compute_prob
from .examples.scoring import update_model as update_model
from .fst.acceptor import Acceptor as Acceptor
from .fst.codec import FST as FST
from .hmm.posteriors import POSTERIORS as POSTERIORS
from .hmm.posteriors import Posteriors as Posteriors
from .hmm.transition_model import TransitionModel as TransitionModel
from .hmm.transition_model import read_transition_model as read_transition_model
from .io.blocks import RecordBlock as RecordBlock
from .io.codec import Codec as Codec
from .io.codec import read_object as read_object
from .io.codec import write_object as write_object
from .io.compression import CompressedMatrix as CompressedMatrix
from .io.compression import Compression as Compression
from .io.compression import compress as compress
from .io.matrices import DOUBLE_MATRIX as DOUBLE_MATRIX
from .io.matrices import DOUBLE_VECTOR as DOUBLE_VECTOR
from .io.matrices import INT_VECTOR as INT_VECTOR
from .io.matrices import MATRIX as MATRIX
from .io.matrices import STORED_MATRIX as STORED_MATRIX
from .io.matrices import VECTOR as VECTOR
from .io.random_access import RandomAccessTable as RandomAccessTable
from .io.sparse import SparseMatrix as SparseMatrix
from .io.table_writer import TableWriter as TableWriter
from .io.tables import read_table as read_table
from .lattice.codec import COMPACT_LATTICE as COMPACT_LATTICE
from .lattice.codec import LATTICE as LATTICE
from .lattice.compact import Lattice as Lattice
from .lattice.criteria import Criterion as Criterion
from .lattice.criteria import Derivative as Derivative
from .lattice.options import PosteriorOptions as PosteriorOptions
from .nnet2.model import AcousticModel as AcousticModel
from .nnet2.model import read_acoustic_model as read_acoustic_model
from .nnet2.model import write_acoustic_model as write_acoustic_model
from .nnet2.network import Network as Network
from .nnet2.objective import Score as Score
from .nnet2.options import ApplyOptions as ApplyOptions
from .nnet2.options import MinibatchOptions as MinibatchOptions
from .nnet2.options import PreconditionOptions as PreconditionOptions
from .nnet2.preconditioner import precondition as precondition
from .nnet2.preconditioner import sum_preconditioners as sum_preconditioners
from .nnet2.step_search import Update as Update
from .products.run_features import RunFeatures as RunFeatures
from .products.run_features import UtteranceFeatures as UtteranceFeatures
from .version import __version__ as __version__
