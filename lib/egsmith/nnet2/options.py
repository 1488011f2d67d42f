"""Options for gradients and their preconditioning."""

from dataclasses import dataclass

from egsmith.options import Options, option


@dataclass(frozen=True, kw_only=True)
class MinibatchOptions(Options):
    minibatch_size: int = option(
        1024, "Most frames that pass through the network at once.", at_least=1, at_most=1 << 20
    )


@dataclass(frozen=True, kw_only=True)
class FisherOptions(Options):
    """How a scatter becomes an inverse Fisher matrix."""

    alpha: float = option(
        0.1, "Smoothing: the share of its mean diagonal added to a scatter's diagonal.", above=0
    )
    renormalize: bool = option(
        True, "Scale each inverse by the mean diagonal of the matrix that it inverts."
    )


@dataclass(frozen=True, kw_only=True)
class PreconditionOptions(MinibatchOptions, FisherOptions):
    """The recipe's `precondition:` section."""


@dataclass(frozen=True, kw_only=True)
class GradientOptions(MinibatchOptions):
    srand: int = option(0, "Seed for dropout layers.")
    num_threads: int = option(
        1, "Accepted for Kaldi's scripts. One thread is used, so that results repeat.", at_least=0
    )


@dataclass(frozen=True, kw_only=True)
class ApplyOptions(FisherOptions):
    """What `nnet-precondition` does to a gradient, in this order."""

    do_precondition: bool = option(True, "Multiply each affine layer by its two inverses.")
    scale: float = option(1.0, "Then multiply every trainable layer by this.")
    normalize: bool = option(
        False, "Then scale each affine layer so that its rows have a mean squared length of 1."
    )


@dataclass(frozen=True, kw_only=True)
class ModelOutputOptions(Options):
    binary: bool = option(True, "Write in binary, rather than as text.")
