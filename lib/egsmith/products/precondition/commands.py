"""Commands that run an nnet2 network on examples, and precondition its gradient."""

import logging
import os

import click

from egsmith.errors import OptionError, located
from egsmith.examples.scoring import compute_gradient, compute_preconditioner, compute_prob
from egsmith.flags import kaldi_command
from egsmith.io.sinks import Sink
from egsmith.nnet2.model import (
    ACOUSTIC_MODEL,
    AcousticModel,
    read_acoustic_model,
    write_acoustic_model,
)
from egsmith.nnet2.options import (
    ApplyOptions,
    GradientOptions,
    MinibatchOptions,
    ModelOutputOptions,
)
from egsmith.nnet2.preconditioner import check_fits, precondition, with_inverses

_log = logging.getLogger(__name__)


@kaldi_command("nnet-compute-prob", options=MinibatchOptions)
@click.argument("model")
@click.argument("examples")
def nnet_compute_prob(options: MinibatchOptions, model: str, examples: str) -> None:
    """Print the mean log-probability that an nnet2 model gives the labels of examples.

    \b
    egsmith nnet-compute-prob final.mdl ark:valid_diagnostic.egs
    """
    score = compute_prob(_read_runnable(model), examples, options)
    # Kaldi's scripts search their logs for these words.
    _log.info(
        "Saw %d examples, average probability is %g and accuracy is %g with total weight %g",
        *(score.frames, score.log_prob, score.accuracy, score.weight),
    )
    click.echo(f"{score.log_prob:g}")


@kaldi_command("nnet-gradient", options=GradientOptions, output=ModelOutputOptions)
@click.argument("model")
@click.argument("examples")
@click.argument("gradient_out")
def nnet_gradient(
    options: GradientOptions,
    output: ModelOutputOptions,
    model: str,
    examples: str,
    gradient_out: str,
) -> None:
    """Sum the gradient of the labels' log-probability, and write it in the form of the model.

    \b
    egsmith nnet-gradient final.mdl ark:egs.1.ark final.grad
    """
    gradient = compute_gradient(_read_runnable(model), examples, options, seed=options.srand)
    write_acoustic_model(gradient_out, gradient, binary=output.binary)


@kaldi_command("nnet-get-preconditioner", options=GradientOptions, output=ModelOutputOptions)
@click.argument("model")
@click.argument("examples")
@click.argument("preconditioner_out")
def nnet_get_preconditioner(
    options: GradientOptions,
    output: ModelOutputOptions,
    model: str,
    examples: str,
    preconditioner_out: str,
) -> None:
    """Sum the gradient, and the scatters of each affine layer's inputs and output derivatives.

    \b
    egsmith nnet-get-preconditioner final.mdl ark:egs.1.ark final.precon
    """
    sums = compute_preconditioner(_read_runnable(model), examples, options, seed=options.srand)
    write_acoustic_model(preconditioner_out, sums, binary=output.binary)


@kaldi_command("nnet-precondition", options=ApplyOptions, output=ModelOutputOptions)
@click.argument("preconditioner")
@click.argument("model_in")
@click.argument("model_out")
@click.argument("preconditioner_out", required=False)
def nnet_precondition(
    options: ApplyOptions,
    output: ModelOutputOptions,
    preconditioner: str,
    model_in: str,
    model_out: str,
    preconditioner_out: str | None,
) -> None:
    """Multiply each affine layer of a gradient, on both sides, by inverse Fisher matrices.

    PRECONDITIONER_OUT saves the inverses. A later call reuses them if its --alpha and
    --renormalize are the same.

    \b
    egsmith nnet-precondition final.precon final.grad direction.mdl
    """
    if preconditioner_out and os.path.realpath(preconditioner_out) == os.path.realpath(model_out):
        raise OptionError(f"both outputs are {model_out}")
    statistics = read_acoustic_model(preconditioner)
    gradient = read_acoustic_model(model_in)
    with located(preconditioner):
        check_fits(statistics, gradient)
        if options.do_precondition:
            statistics = with_inverses(statistics, options)
    with located(model_in):
        result = precondition(statistics, gradient, options)
    with Sink(model_out) as sink:
        sink.write(ACOUSTIC_MODEL.encode(result, binary=output.binary))
        if preconditioner_out:
            # The model appears only once the second file is safely written.
            sink.finish()
            write_acoustic_model(preconditioner_out, statistics, binary=output.binary)


def _read_runnable(name: str) -> AcousticModel:
    model = read_acoustic_model(name)
    with located(name):
        model.network.check_runs()
    return model
