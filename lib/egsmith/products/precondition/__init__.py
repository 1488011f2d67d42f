"""`precondition/`: a model after one preconditioned step."""

COMMANDS = {
    "nnet-compute-prob": "Score nnet2 examples with a model.",
    "nnet-gradient": "Compute a model's gradient on examples.",
    "nnet-get-preconditioner": "Accumulate the statistics for preconditioning.",
    "nnet-precondition": "Precondition a gradient.",
}
