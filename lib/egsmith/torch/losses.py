"""The losses. Each is the negative of the objective that Kaldi maximises."""

import dataclasses
import math
import os
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from egsmith.arrays import Float64s, Int32s
from egsmith.errors import DataError, OptionError, located
from egsmith.lattice.compact import Lattice
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.options import PosteriorOptions
from egsmith.nnet2.model import read_model
from egsmith.nnet2.nonlinear import PROBABILITY_FLOOR
from egsmith.torch.batches import Labels, Nnet3SequenceBatch, SequenceBatch, to_host
from egsmith.torch.layers import floored
from egsmith.torch.made_for import MadeFor, transitions_checksum
from egsmith.torch.model import ModelFile, Nnet2Model, file_name
from egsmith.torch.nnet3.model import Nnet3Model
from egsmith.torch.options import Reduction, check_reduction
from egsmith.torch.untraced import untraced

_RECORDED = {"criterion", "drop_frames", "acoustic_scale", "silence_phones"}


@untraced
def cross_entropy(log_probs: Tensor, labels: Labels, *, reduction: Reduction = "sum") -> Tensor:
    """Minus the weighted log-probability of the labels. "mean" divides by their total weight.

    `log_probs` is (..., pdfs), with the leading axes of `labels`. Axes of length 1 are ignored.
    """
    check_reduction(reduction)
    pdfs, weights = labels
    given, needed = ([n for n in shape[:-1] if n != 1] for shape in (log_probs.shape, pdfs.shape))
    if given != needed:
        raise DataError(
            f"log-probabilities of shape {tuple(log_probs.shape)} do not fit labels of shape "
            f"{tuple(pdfs.shape)}: is the dataset's context the network's?"
        )
    if pdfs.numel() and (highest := int(pdfs.max())) >= log_probs.shape[-1]:
        raise DataError(f"there is a label {highest}, but only {log_probs.shape[-1]} outputs")
    pdfs, weights = pdfs.to(log_probs.device), weights.to(log_probs.device)
    chosen = log_probs.reshape(*pdfs.shape[:-1], log_probs.shape[-1]).gather(-1, pdfs)
    # Padding may point at a log-probability of minus infinity.
    loss = -(chosen.masked_fill(weights == 0, 0) * weights).sum()
    if reduction == "sum":
        return loss
    weight = weights.sum()
    return loss / weight.masked_fill(weight == 0, 1)


class SequenceLoss(nn.Module):
    """Minus the MMI, MPFE or sMBR objective of a minibatch, summed over its weighted examples.

    `model` gives the transition model and, unless `priors` does, (pdfs,) priors above 0. The other
    keywords are Kaldi's flags: `criterion`, `acoustic_scale`, `silence_phones`, `boost`,
    `one_silence_class` and `drop_frames`. "mean" divides by the weighted number of frames.
    With `apply_deriv_weights`, the stored weights of nnet3 examples scale each frame's gradient.

    `criterion`, `drop_frames`, `acoustic_scale` and `silence_phones` default to what a minibatch
    was made for. Settings that need frames which its examples lack are refused, as are another
    scale than that of the costs at their cuts, and another tree's model.
    """

    def __init__(
        self,
        model: Nnet2Model | Nnet3Model | ModelFile,
        *,
        priors: Tensor | ArrayLike | None = None,
        reduction: Reduction = "sum",
        apply_deriv_weights: bool = True,
        **options: Any,
    ) -> None:
        super().__init__()
        check_reduction(reduction)
        if not isinstance(apply_deriv_weights, bool):
            raise OptionError(
                f"apply-deriv-weights must be True or False, not {apply_deriv_weights!r}"
            )
        self._apply_deriv_weights = apply_deriv_weights
        self._reduction = reduction
        self._is_floored = isinstance(model, Nnet3Model)
        if isinstance(model, Nnet3Model):
            if (transitions := model.transitions) is None:
                raise OptionError("a raw network has no transition model; load a .mdl file")
            # A chain model has no priors.
            own = model.priors if len(model.priors) else np.ones(transitions.num_pdfs)
            priors = own if priors is None else priors
        elif isinstance(model, Nnet2Model):
            transitions = model.transitions
            priors = model.priors if priors is None else priors
        else:
            transitions, whole = read_model(file_name(model))
            if priors is None:
                if whole is None:
                    raise OptionError(f"{os.fspath(model)}: is no nnet2 model, so give priors")
                priors = whole.priors
        self._transitions = transitions
        self._options = PosteriorOptions.from_mapping(options)
        self._given = {key.replace("-", "_") for key, value in options.items() if value is not None}
        self._criteria: dict[tuple[MadeFor, bool], Criterion] = {}
        # As a buffer, a parent's `half()` would round it, and some devices have no float64.
        self.log_priors = _checked_priors(priors, transitions.num_pdfs).log()

    @untraced
    def forward(
        self, log_probs: Tensor, batch: SequenceBatch | Nnet3SequenceBatch, *, name: str = "output"
    ) -> Tensor:
        """`log_probs` is examples x frames x pdfs. Rows past an example's length are ignored.

        `name` chooses among the outputs of nnet3 examples.
        """
        is_nnet3 = isinstance(batch, Nnet3SequenceBatch)
        with located(batch.names[0]):
            records, frame_weights = _records_of(batch, name)
        shape = (*frame_weights.shape, len(self.log_priors))
        if log_probs.shape != shape:
            raise DataError(
                f"the network's output has the shape {tuple(log_probs.shape)}, but the examples, "
                f"frames and pdfs make {shape}: is the dataset's context the network's?"
            )
        with located(batch.names[0]):
            criterion = self._criterion(batch.made_for, is_nnet3)
        precision = torch.promote_types(log_probs.dtype, torch.float32)
        if self._is_floored or is_nnet3:
            log_probs = floored(log_probs, math.log(PROBABILITY_FLOOR))
        log_likelihoods = log_probs - self.log_priors.to(precision).to(log_probs.device)
        if not self._apply_deriv_weights:
            frame_weights = np.ones_like(frame_weights)
        objective: Tensor = _Objective.apply(log_likelihoods, records, frame_weights, criterion)  # type: ignore[no-untyped-call]
        if self._reduction == "sum":
            return -objective
        return -objective / (sum(record.weight * len(record.alignment) for record in records) or 1)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[f"{prefix}log_priors"] = self.log_priors

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        """PyTorch hands this a copy, and would report the key as unexpected."""
        if (stored := state_dict.pop(f"{prefix}log_priors", None)) is not None:
            if stored.shape != self.log_priors.shape:
                raise DataError(f"there are {len(stored)} priors for {len(self.log_priors)} pdfs")
            self.log_priors = torch.from_numpy(to_host(stored).copy())
        super()._load_from_state_dict(state_dict, prefix, *others)

    def _criterion(self, made_for: MadeFor, is_nnet3: bool) -> Criterion:
        if (made_for, is_nnet3) not in self._criteria:
            if made_for.transitions not in (None, transitions_checksum(self._transitions)):
                raise DataError(
                    "was made with the final.mdl in its directory, but the loss's model has other "
                    "transition-ids; is it from another tree?"
                )
            unset = {key: getattr(made_for, key) for key in _RECORDED - self._given}
            recorded = {key: value for key, value in unset.items() if value is not None}
            options = dataclasses.replace(self._options, **recorded)
            (_check_cuts if is_nnet3 else _check_frames)(options, made_for)
            self._criteria[made_for, is_nnet3] = Criterion(self._transitions, options)
        return self._criteria[made_for, is_nnet3]


class _Record(NamedTuple):
    """One lattice of a minibatch. Its frames start at `first`, counting example after example."""

    name: str
    first: int
    lattice: Lattice
    alignment: Int32s
    weight: float


def _records_of(
    batch: SequenceBatch | Nnet3SequenceBatch, name: str
) -> tuple[list[_Record], Float64s]:
    """The records of an output, and its derivative weights as examples x frames."""
    outputs = ["output"] if isinstance(batch, SequenceBatch) else list(batch.supervisions)
    if name not in outputs:
        raise OptionError(f"has no output named {name}, but only {', '.join(outputs)}")
    records = []
    if isinstance(batch, SequenceBatch):
        alignments, weights = batch.alignments.cpu().numpy(), batch.weights.tolist()
        for row, length in enumerate(batch.lengths.tolist()):
            supervision = batch.lattices[row], alignments[row, :length], weights[row]
            records.append(_Record(batch.names[row], row * alignments.shape[1], *supervision))
        return records, np.ones(alignments.shape)
    row = 0
    for each in batch.supervisions[name]:
        first = row * each.frames_per_sequence
        records.append(_Record(batch.names[row], first, each.lattice, each.alignment, each.weight))
        row += each.num_sequences
    return records, to_host(batch.deriv_weights[name])


class _Objective(torch.autograd.Function):
    """The objective of rescored lattices. Its gradient is Kaldi's posteriors, scaled."""

    @staticmethod
    def forward(
        context: Any,
        log_likelihoods: Tensor,
        records: list[_Record],
        frame_weights: Float64s,
        criterion: Criterion,
    ) -> Tensor:
        num_pdfs = log_likelihoods.shape[-1]
        scores = log_likelihoods.detach().cpu().numpy().reshape(-1, num_pdfs)
        objective = 0.0
        places, values = [], []
        for name, first, lattice, alignment, weight in records:
            with located(name):
                own_scores = scores[first : first + len(alignment)]
                found = criterion.derivative(lattice, alignment, own_scores)
            objective += weight * found.objective
            frames = first + found.frames.astype(np.int64)
            places.append(frames * num_pdfs + found.pdfs)
            scale = weight * criterion.options.acoustic_scale
            values.append(scale * found.values * frame_weights.ravel()[frames])
        context.shape = log_likelihoods.shape
        context.places, context.values = np.concatenate(places), np.concatenate(values)
        return log_likelihoods.new_tensor(objective)

    @staticmethod
    @untraced
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = upstream.new_zeros(context.shape)
        places = torch.from_numpy(context.places).to(upstream.device)
        gradient.view(-1)[places] = upstream * upstream.new_tensor(context.values)
        return gradient, None, None, None


def _check_cuts(options: PosteriorOptions, made_for: MadeFor) -> None:
    """nnet3 examples keep every frame, so those for one criterion serve the others too."""
    if options.criterion == "mpfe" and made_for.collapsed:
        raise OptionError(
            "has collapsed transition-ids, but MPFE tells apart the phones that share a pdf; make "
            "the examples again with `criterion: mpfe`"
        )
    scale = made_for.acoustic_scale
    if scale is not None and not math.isclose(scale, options.acoustic_scale, rel_tol=1e-6):
        raise OptionError(
            f"was cut at `acoustic-scale: {scale:g}`, which the costs at the cuts assume, but the "
            f"loss has {options.acoustic_scale:g}; leave that setting out of the loss, or make the "
            "examples again with it"
        )


def _check_frames(options: PosteriorOptions, made_for: MadeFor) -> None:
    """Examples that kept the frames which `drop_frames` ignores serve with it too."""
    if made_for.criterion not in (None, options.criterion):
        made, given = f"criterion: {made_for.criterion}", f"criterion: {options.criterion}"
    elif options.criterion == "mmi" and made_for.drop_frames and not options.drop_frames:
        made, given = "drop-frames: true", "drop-frames: false"
    else:
        return
    raise OptionError(
        f"was made for `{made}`, but the loss has `{given}`, which needs other frames or paths; "
        "leave that setting out of the loss, or make the examples again with it"
    )


def _checked_priors(priors: Tensor | ArrayLike, num_pdfs: int) -> Tensor:
    given = to_host(priors) if isinstance(priors, Tensor) else priors
    values = np.array(given, np.float64)
    if values.shape != (num_pdfs,):
        raise DataError(f"there are {values.size} priors for {num_pdfs} pdfs")
    if len(bad := np.flatnonzero(~(np.isfinite(values) & (values > 0)))):
        raise DataError(f"the prior of pdf {bad[0]} is {values[bad[0]]}")
    return torch.from_numpy(values)
