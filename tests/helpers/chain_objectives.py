"""Kaldi's chain objective for an archive of examples."""

import re


def kaldi_objective(kaldi, model, denominator, examples, *, leak=1e-5, cwd=None):
    """The objective per frame of a raw network, and the number of frames.

    `examples` is an rspecifier. Kaldi allows no leak of zero.
    """
    done = kaldi(
        f"nnet3-chain-compute-prob --leaky-hmm-coefficient={leak} --l2-regularize=0 "
        f"'{model}' '{denominator}' '{examples}'",
        cwd=cwd,
    )
    pattern = r"log-probability for 'output' is (\S+) per frame, over (\S+) frames"
    objective, frames = re.search(pattern, done.stderr).groups()
    return float(objective), float(frames)


def identity_network(kaldi, path, dim):
    """Write a network whose outputs are its features, so an example can hold any outputs."""
    config = f"input-node name=input dim={dim}\noutput-node name=output input=input\n"
    kaldi(f"nnet3-init - '{path}'", input=config.encode())
    return path


def random_network(kaldi, path, feature_dim, num_pdfs, *, scale=0.1, seed=0):
    """Write one random affine layer without context, which fits any example with such features."""
    config = (
        f"input-node name=input dim={feature_dim}\n"
        f"component name=affine type=AffineComponent input-dim={feature_dim} "
        f"output-dim={num_pdfs} param-stddev={scale / feature_dim**0.5} bias-stddev=0.1\n"
        "component-node name=affine component=affine input=input\n"
        "output-node name=output input=affine\n"
    )
    kaldi(f"nnet3-init --srand={seed} - '{path}'", input=config.encode())
    return path
