"""nnet3 discriminative examples: small random ones, and those that Kaldi makes of the demo."""

import functools

import numpy as np

from egsmith.examples.nnet3.example import NnetIo
from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE
from egsmith.examples.nnet3_discriminative.example import (
    DiscriminativeOutput,
    DiscriminativeSupervision,
    Nnet3DiscriminativeExample,
)
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.matrices import MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.lattice.compact import to_noncompact
from random_lattices import MODEL, random_lattice
from support import DEMO

demo_transitions = functools.cache(lambda: read_transition_model(MODEL))


def small_output(seed, name="output", *, frames=4, weight=1.0, has_weights=True):
    """Its lattice has epsilons, dead states and several final states, in random order."""
    rng = np.random.default_rng(seed)
    lattice, alignment = random_lattice(rng, demo_transitions(), frames)
    supervision = DiscriminativeSupervision(
        weight=weight,
        frames_per_sequence=frames,
        alignment=alignment,
        lattice=to_noncompact(lattice),
    )
    weights = rng.integers(256, size=frames * has_weights).astype(np.float32) * np.float32(1 / 255)
    return DiscriminativeOutput.from_supervision(name, supervision, weights, frame_stride=3)


def small_example(seed, *outputs, frames=4, **settings):
    """It has a context of 2 and 1, and a subsampling factor of 3. Its iVector tells the seed."""
    values = np.arange(6 * frames + 6, dtype=np.float32).reshape(-1, 2) + seed
    inputs = (
        NnetIo.from_features("input", values, first_time=-2),
        NnetIo.from_features("ivector", values[:1]),
    )
    outputs = outputs or (small_output(seed, frames=frames, **settings),)
    return Nnet3DiscriminativeExample(inputs, outputs)


def write_examples(path, examples):
    with TableWriter(path, NNET3_DISCRIMINATIVE_EXAMPLE) as writer:
        for number, example in enumerate(examples):
            writer.write(f"eg{number}", example)
    return path


def read_examples(path):
    return dict(read_table(f"ark:{path}", NNET3_DISCRIMINATIVE_EXAMPLE))


def get_egs_arguments(folder, factor=1, acoustic_scale=0.1):
    """All but the output of `nnet3-discriminative-get-egs`, to be run in the demo.

    The demo has no lattices at a lower rate, so each of six utterances' frames is made `factor`.
    """
    features = folder / f"features{factor}.ark"
    with TableWriter(features, MATRIX) as writer:
        for key, values in list(read_table("ark:mfcc/raw_mfcc_train.1.ark", MATRIX, root=DEMO))[:6]:
            times = np.arange(factor * len(values))
            writer.write(key, values[times // factor] / 10 + (times % factor)[:, None])
    return [
        *(f"--num-frames={60 * factor},{40 * factor}", f"--num-frames-overlap={10 * factor}"),
        *(f"--frame-subsampling-factor={factor}", f"--acoustic-scale={acoustic_scale}"),
        *("--left-context=4", "--right-context=3", f"--online-ivector-period={10 * factor}"),
        "--online-ivectors=scp:exp/ivectors/ivector_online.scp",
        *("exp/nnet2/final.mdl", f"ark:{features}"),
        *("ark:gunzip -c exp/denlats/lat.1.gz |", "ark:gunzip -c exp/nnet2_ali/ali.1.gz |"),
    ]


def kaldis_examples(kaldi, path, **settings):
    """Kaldi changes a lattice's property bits when it first reads it, so these have been copied."""
    arguments = " ".join(f"'{each}'" for each in get_egs_arguments(path.parent, **settings))
    kaldi(
        f"nnet3-discriminative-get-egs {arguments} ark:- |"
        f"nnet3-discriminative-copy-egs ark:- ark:{path}",
        cwd=DEMO,
    )
    return path
