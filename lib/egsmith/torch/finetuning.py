"""Fine-tuning a chain model with LF-MMI, from the shards of a run."""

import contextlib
import copy
import glob
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np
import torch
from torch import Tensor

from egsmith.digests import file_sha256, short_digest
from egsmith.errors import DataError, OptionError, located
from egsmith.nnet3.context import INPUT, OUTPUT
from egsmith.options import shortened
from egsmith.products.chain.options import FILES
from egsmith.products.finetune.training_plan import (
    Epoch,
    TrainingHistory,
    TrainingOptions,
    TrainingSettings,
    plan_training,
)
from egsmith.progress import news, tracked
from egsmith.randomness import derive_key
from egsmith.recipe.code_fingerprint import code_fingerprint
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.shards.stored import settings_fingerprint
from egsmith.torch.batches import ChainBatch
from egsmith.torch.chain_loss import ChainLoss, ChainParts
from egsmith.torch.checkpoints import Checkpoint
from egsmith.torch.chunks import ShardChunks
from egsmith.torch.natural_gradient.optimizer import NaturalGradient
from egsmith.torch.nnet3.layers import BatchNormLayer
from egsmith.torch.nnet3.model import Nnet3Model
from egsmith.torch.padded_batches import PaddedBatch, padded_batches

_log = logging.getLogger(__name__)

_XENT = "output-xent"
_CHUNKS_FOR_STATISTICS = 256
# An objective is a log-probability. Only outputs that the denominator clamps get it this high.
_HIGHEST_OBJECTIVE = 1.0
# Over the root of the held-out frames, this is how far their objective moves by chance.
_NOISE_OF_A_FRAME = 0.5


def check_device(name: str) -> torch.device:
    """The device of this name, such as `cuda:1`. One that cannot compute is an OptionError."""
    try:
        with warnings.catch_warnings(action="ignore"):
            device = torch.device(name)
    except RuntimeError:
        raise OptionError(
            f"device must be such as cpu, cuda or cuda:1, not {shortened(repr(name))}"
        ) from None
    try:
        torch.ones(1, device=device).item()
    except Exception as error:  # Each of PyTorch's backends has its own kind.
        cause = shortened(str(error).partition("\n")[0].partition(". ")[0], 160)
        raise OptionError(
            f"device {name} is not available to PyTorch {torch.__version__} here: {cause}"
        ) from None
    return device


def fine_tune(
    output_dir: Path,
    base: Path,
    options: TrainingOptions,
    seed: int,
    *,
    checkpoint: Path,
    tuned: Path,
    on_epoch: Callable[[Epoch, int], None] | None = None,
) -> TrainingHistory:
    """Train the model `base` on a run's chain shards, and write its best epoch to `tuned`.

    That is the last one whose objective on the held-out utterances is the highest, or as near to it
    as chance explains, since word errors go on falling once the objective is flat.

    Each epoch ends by writing `checkpoint` and calling `on_epoch` with it and the number of epochs.
    A later call continues from there if the data, the base, the options, the seed and the code are
    all the same.
    """
    device = check_device(options.device)
    with _threads(options.num_threads):
        trainer = _Trainer(output_dir, base, options, seed, device)
        settings = trainer.settings
        facts = (trainer.data_digest, file_sha256(base), options, seed)
        code = (code_fingerprint(__name__), torch.__version__)
        saved = Checkpoint(checkpoint, short_digest((facts, code)))
        if (state := saved.load()) is not None:
            trainer.load_state_dict(state)
            news.info("continuing after epoch %d of %d", trainer.epochs_done, settings.num_epochs)
        else:
            trainer.measure_base()
        divergence = None
        try:
            while trainer.epochs_done < settings.num_epochs:
                epoch = trainer.run_epoch()
                saved.save(trainer.state_dict())
                news.info("%s", _describe(epoch, settings))
                if on_epoch is not None:
                    on_epoch(epoch, settings.num_epochs)
        except _DivergenceError as error:
            divergence = f"the training diverged in epoch {trainer.epochs_done + 1}: {error}"
            if not trainer.epochs_done:
                raise DataError(f"{divergence}; lower initial-effective-lrate") from None
            _log.warning("%s; keeping epoch %d", divergence, trainer.best.number)
        trainer.save_best(tuned)
    return TrainingHistory(settings, tuple(trainer.epochs), trainer.best, divergence)


class _DivergenceError(DataError):
    """Values have grown out of bounds. Unlike damaged data, that leaves earlier epochs good."""


class _Trainer:
    """Each epoch depends only on its number and on `state_dict`."""

    def __init__(
        self,
        output_dir: Path,
        base: Path,
        options: TrainingOptions,
        seed: int,
        device: torch.device,
    ) -> None:
        self._device, self._seed = device, seed
        self._model = model = load_for_training(base, options, seed).to(device)
        has_xent = _XENT in model.network.outputs
        # This one only finds what is wrong with the run, since the data decides the batch size.
        with located(str(base)):
            _check_fit(model, ShardChunks(output_dir, "chain"))
        held_out = Holdout.load(output_dir / FILES.holdout).validation
        with Catalog(output_dir / FILES.work) as catalog:
            frames = int(catalog.frames.sum() - catalog.frames[held_out].sum())
            stored = (settings_fingerprint(output_dir / FILES.settings), catalog.fingerprint())
        self.data_digest = short_digest((stored, held_out.tolist()))
        self.settings = settings = plan_training(options, frames, has_xent=has_xent)

        size = settings.minibatch_size
        self._chunks = ShardChunks(output_dir, "chain", batch_size=size, seed=seed)
        self._held_out: list[PaddedBatch] = []
        if len(held_out):
            chunks = ShardChunks(output_dir, "chain", "validation", batch_size=size, shuffle=False)
            self._held_out = list(self._batches(chunks))
        self._outputs = [OUTPUT, _XENT] if settings.xent_regularize else [OUTPUT]
        self._loss = ChainLoss(
            self._chunks.den_graph,
            leaky_hmm_coefficient=settings.leaky_hmm_coefficient,
            xent_regularize=settings.xent_regularize,
        )
        self._optimizer = NaturalGradient(model, lr=settings.initial_effective_lrate, seed=seed)
        for group in self._optimizer.param_groups:
            # A layer that was held still in the base's last training learns too, unless frozen.
            group["learning_rate_factor"] = group["learning_rate_factor"] or 1.0
        self.epochs: list[Epoch] = []
        self._best_state: dict[str, Tensor] = {}

    @property
    def epochs_done(self) -> int:
        return len(self.epochs) - 1

    @property
    def best(self) -> Epoch:
        trained = self.epochs[1:]
        parts = (part for batch in self._held_out for part in batch.parts)
        frames = sum(part.deriv_weights[OUTPUT].numel() for part in parts)
        highest = max(epoch.held_out or 0 for epoch in trained)
        least = highest - _NOISE_OF_A_FRAME / max(frames, 1) ** 0.5
        return next(epoch for epoch in reversed(trained) if (epoch.held_out or 0) >= least)

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self._model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "best": self._best_state,
            "epochs": msgspec.to_builtins(self.epochs),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._best_state = state["best"]
        self.epochs = msgspec.convert(state["epochs"], list[Epoch])

    def measure_base(self) -> None:
        self.epochs = [Epoch(0, None, self._held_out_objective(), 0.0)]

    def run_epoch(self) -> Epoch:
        done = self.epochs_done
        self._chunks.set_epoch(done)
        chunks = self._chunks.left_out().total_examples
        steps = max(chunks // self.settings.minibatch_size, 1)
        terms: list[ChainParts] = []
        sample: list[PaddedBatch] = []
        seen = 0
        random = np.random.default_rng(derive_key(self._seed, "feature offsets", done))
        for batch in tracked(self._batches(self._chunks), "minibatches", steps):
            if seen < _CHUNKS_FOR_STATISTICS:
                sample.append(batch)
            moved = _with_offsets(batch, self.settings.feature_offsets, random)
            with _as_divergence():
                terms += self._step(moved, self.settings.rate(done + seen / chunks))
            seen += batch.size
        if not terms:
            raise DataError(f"{self._chunks.den_graph.parent}: has no chunks to train on")
        self._recompute_batch_norm(sample)
        with _as_divergence():
            held_out = self._held_out_objective()
        epoch = Epoch(done + 1, _mean_objective(terms), held_out, self.settings.rate(done))
        if max(epoch.train or 0, held_out or 0) > _HIGHEST_OBJECTIVE:
            raise _DivergenceError("the network's outputs have grown out of range")
        self.epochs.append(epoch)
        if self.best is epoch:
            self._best_state = copy.deepcopy(self._model.state_dict())
        return epoch

    def save_best(self, path: Path) -> None:
        self._model.load_state_dict(self._best_state)
        self._model.save(path)

    def _batches(self, chunks: ShardChunks) -> Iterator[PaddedBatch]:
        return padded_batches(cast(Iterable[ChainBatch], chunks), self.settings.minibatch_size)

    def _step(self, batch: PaddedBatch, rate: float) -> list[ChainParts]:
        self._model.train()
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        self._optimizer.zero_grad()
        loss, terms = self._loss_of(batch)
        loss.backward()  # type: ignore[no-untyped-call]
        self._optimizer.step()
        return terms

    def _recompute_batch_norm(self, sample: list[PaddedBatch]) -> None:
        """The running statistics are those of the last few minibatches, which are the odd ones."""
        with self._model.recomputing_batch_norm():
            for batch in sample:
                self._forward(batch)

    @torch.no_grad()
    def _held_out_objective(self) -> float | None:
        self._model.eval()
        terms = [term for batch in self._held_out for term in self._loss_of(batch)[1]]
        return _mean_objective(terms) if terms else None

    def _forward(self, batch: PaddedBatch) -> list[Tensor]:
        features = {name: each.to(self._device) for name, each in batch.features.items()}
        output, *xent = self._model(features, indexes=batch.indexes, outputs=self._outputs)
        # A chain model seldom has priors, but if it does, the decoder divides by them.
        priors = self._model.priors
        return [output - priors.log() if len(priors) else output, *xent]

    def _loss_of(self, batch: PaddedBatch) -> tuple[Tensor, list[ChainParts]]:
        losses, terms = [], []
        outputs = map(batch.unpadded, self._forward(batch))
        for part, output, *xent in zip(batch.parts, *outputs, strict=True):
            losses.append(self._loss(output, part, *xent))
            assert self._loss.parts is not None
            terms.append(self._loss.parts)
        return torch.stack(losses).sum(), terms


def load_for_training(base: Path, options: TrainingOptions, seed: int) -> Nnet3Model:
    """With the layers frozen that are to stay. Raises if the model or `freeze` cannot work."""
    model = Nnet3Model.load(base, seed=seed)
    # A model that was stored in test mode starts with some layers frozen.
    model.unfreeze("*")
    if options.frozen_layers:
        with located("freeze"):
            model.freeze(*options.frozen_layers)
        if not any(each.requires_grad for each in model.parameters()):
            raise OptionError(f"freeze: {shortened(options.freeze)} leaves no layer to train")
    if kept := _batch_norms_of_inputs(model):
        model.freeze(*map(glob.escape, kept))
    return model


def _batch_norms_of_inputs(model: Nnet3Model) -> set[str]:
    """Those with statistics that no learning layer feeds, which therefore need no new ones.

    The statistics of a few speakers would magnify whatever those speakers happen to share, and
    so put any other speaker far out of range.
    """
    network = model.network
    layers = {
        name: model.layer(node.component) for name, node in network.nodes.items() if node.component
    }
    learning = {name for name, layer in layers.items() if layer.trained and not layer.is_frozen}
    fed = {layer for name, layer in layers.items() if network.ancestors([name]) & learning}
    return {
        layer.name
        for layer in layers.values()
        if isinstance(layer, BatchNormLayer) and layer.component.count and layer not in fed
    }


def _with_offsets(batch: PaddedBatch, scale: float, random: np.random.Generator) -> PaddedBatch:
    """Add a random vector to all frames of each chunk, as another gain or microphone would.

    The vectors have `scale` times the spread of the chunks' own means, in the same directions, so
    this suits any kind of features.
    """
    rows = batch.features[INPUT]
    means = rows.mean(dim=1)
    weights = torch.from_numpy(random.standard_normal((batch.size, batch.size), np.float32))
    offsets = weights @ (means - means.mean(dim=0)) * (scale / batch.size**0.5)
    return batch._replace(features=batch.features | {INPUT: rows + offsets[:, None]})


def _check_fit(model: Nnet3Model, chunks: ShardChunks) -> None:
    for what, needed, found in (
        ("feature dimension", model.input_dim, chunks.input_dim),
        ("iVector dimension", model.ivector_dim, chunks.ivector_dim),
        ("number of pdfs", model.output_dim, chunks.num_pdfs),
    ):
        if needed != found:
            raise DataError(f"its {what} is {needed}, but that of the chunks is {found}")


def _mean_objective(terms: list[ChainParts]) -> float:
    return sum(t.lf_mmi * t.frames for t in terms) / (sum(t.frames for t in terms) or 1)


def _describe(epoch: Epoch, settings: TrainingSettings) -> str:
    line = f"epoch {epoch.number} of {settings.num_epochs}: objective {epoch.train:.4f}"
    return line if epoch.held_out is None else f"{line}, held out {epoch.held_out:.4f}"


@contextlib.contextmanager
def _as_divergence() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise _DivergenceError(str(error)) from None


@contextlib.contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
