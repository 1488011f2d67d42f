"""What `egsmith compile` runs to reach the kernels that the demo's recipe does not."""

from collections.abc import Callable

_INPUTS = "demo/exp/nnet2/final.mdl ark:results/egs/train_diagnostic.egs"


def warm_up(command: Callable[[str], None]) -> None:
    command(f"nnet-compute-prob {_INPUTS}")
    command(f"nnet-gradient {_INPUTS} gradient")
    command(f"nnet-get-preconditioner {_INPUTS} preconditioner")
    command("nnet-precondition preconditioner gradient direction")
