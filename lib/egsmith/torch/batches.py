"""The minibatches. They are named tuples, which a DataLoader can pass on and pin."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from egsmith.arrays import Float32s, Float64s, Int32s, Int64s
from egsmith.examples.chain.example import Supervision
from egsmith.examples.nnet3_discriminative.example import DiscriminativeSupervision
from egsmith.lattice.compact import Lattice
from egsmith.torch.made_for import MadeFor

Device = torch.device | str | int


class Labels(NamedTuple):
    """Two tensors of shape (..., most labels on a frame). Padding has pdf 0 and weight 0."""

    pdfs: Tensor
    weights: Tensor

    def to(self, device: Device, non_blocking: bool = False) -> "Labels":
        return Labels._make(each.to(device, non_blocking=non_blocking) for each in self)


class FrameBatch(NamedTuple):
    """`inputs` is frames x (left context + 1 + right context) x dim; `labels` has a row a frame."""

    inputs: Tensor
    labels: Labels

    def to(self, device: Device, non_blocking: bool = False) -> "FrameBatch":
        return FrameBatch._make(each.to(device, non_blocking=non_blocking) for each in self)


class Nnet3Batch(NamedTuple):
    """Examples of one structure, by the names of their inputs and outputs.

    Dense matrices are in `features`, as examples x rows x dimension, and sparse ones in `labels`.
    `indexes` is rows x 3, for all examples alike: Kaldi's sequence n, time t and extra index x.
    """

    features: dict[str, Tensor]
    labels: dict[str, Labels]
    indexes: dict[str, Tensor]

    def to(self, device: Device, non_blocking: bool = False) -> "Nnet3Batch":
        return Nnet3Batch(
            _moved(self.features, device, non_blocking),
            {name: labels.to(device, non_blocking) for name, labels in self.labels.items()},
            _moved(self.indexes, device, non_blocking),
        )


class SequenceBatch(NamedTuple):
    """nnet2 discriminative examples, padded at the end with zeros to the longest of `lengths`.

    `inputs` is examples x (left context + frames + right context) x dimension, and `alignments`
    examples x frames of transition-ids. `lengths`, `weights`, `lattices` and `names` (archive and
    key) have one entry for each example. `made_for` has the criterion and the silence phones that
    the examples' directory records.
    """

    inputs: Tensor
    lengths: Tensor
    weights: Tensor
    alignments: Tensor
    lattices: list[Lattice]
    names: list[str]
    made_for: MadeFor

    def to(self, device: Device, non_blocking: bool = False) -> "SequenceBatch":
        """Move `inputs`. The loss uses the rest on the CPU."""
        return self._replace(inputs=self.inputs.to(device, non_blocking=non_blocking))


class ChainBatch(NamedTuple):
    """Chain examples of one shape, by the names of their inputs and outputs.

    `features` and `indexes` are as in `Nnet3Batch`. An output has `deriv_weights` of examples x
    frames, and `supervisions` whose sequences are the examples in order: a record that was merged
    has several. `names` says where each example came from.
    """

    features: dict[str, Tensor]
    supervisions: dict[str, list[Supervision]]
    deriv_weights: dict[str, Tensor]
    indexes: dict[str, Tensor]
    names: list[str]

    def to(self, device: Device, non_blocking: bool = False) -> "ChainBatch":
        """Move the tensors. The graphs stay on the CPU."""
        return self._replace(
            features=_moved(self.features, device, non_blocking),
            deriv_weights=_moved(self.deriv_weights, device, non_blocking),
            indexes=_moved(self.indexes, device, non_blocking),
        )


class Nnet3SequenceBatch(NamedTuple):
    """nnet3 discriminative examples of one shape, by the names of their inputs and outputs.

    `features` has each input as examples x rows x dimension. `indexes` has the (n, t, x) of each
    input's and each output's rows, as rows x 3, for all examples alike. An output has
    `deriv_weights` of examples x frames, and `supervisions` whose sequences are the examples in
    order: a record that was merged has several. `names` says where each example came from, and
    `made_for` what its directory records for the loss.
    """

    features: dict[str, Tensor]
    supervisions: dict[str, list[DiscriminativeSupervision]]
    deriv_weights: dict[str, Tensor]
    indexes: dict[str, Tensor]
    names: list[str]
    made_for: MadeFor

    def to(self, device: Device, non_blocking: bool = False) -> "Nnet3SequenceBatch":
        """Move `features`. The loss and an `Nnet3Model` use the rest on the CPU."""
        return self._replace(features=_moved(self.features, device, non_blocking))


def _moved(tensors: dict[str, Tensor], device: Device, non_blocking: bool) -> dict[str, Tensor]:
    return {name: tensor.to(device, non_blocking=non_blocking) for name, tensor in tensors.items()}


def to_host(tensor: Tensor) -> Float64s:
    # Some devices have no float64.
    return tensor.detach().cpu().double().numpy()


def hard_labels(pdfs: Int64s) -> Labels:
    """One label of weight 1 on each frame."""
    column = pdfs.reshape(-1, 1)
    return Labels(torch.from_numpy(column), torch.from_numpy(np.ones(column.shape, np.float32)))


def padded_labels(starts: Int64s, ends: Int64s, pdfs: Int32s, weights: Float32s) -> Labels:
    """Frame t gets the entries from `starts[t]` up to `ends[t]`. These may have any shape."""
    sizes = (ends - starts)[..., None]
    if (sizes == 1).all():
        places = starts[..., None]
        chosen, chosen_weights = pdfs[places].astype(np.int64), weights[places]
    else:
        columns = np.arange(max(1, sizes.max()))
        used = columns < sizes
        places = (starts[..., None] + columns)[used]
        chosen, chosen_weights = np.zeros(used.shape, np.int64), np.zeros(used.shape, np.float32)
        chosen[used], chosen_weights[used] = pdfs[places], weights[places]
    return Labels(torch.from_numpy(chosen), torch.from_numpy(chosen_weights))
