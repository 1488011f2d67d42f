"""The four sets of AN4 lattices, against Kaldi's examples and against themselves."""

import functools
import itertools

import numpy as np
import pytest

from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.discriminative.combining import join_pieces, pack
from egsmith.examples.discriminative.example import pad_edges
from egsmith.examples.discriminative.hashing import GradientHash, UtteranceGradient
from egsmith.examples.discriminative.options import CombineOptions, SplitOptions
from egsmith.examples.discriminative.splitting import Splitter
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.options import PosteriorOptions
from egsmith.nnet2.model import read_model
from random_lattices import read_parts
from support import relative_error

DATA = {"thin": "train", "wide": "train", "long": "long", "deep": "deep"}
CRITERIA = ["smbr", "mmi", "mpfe"]


def alignments_of(name):
    return f"exp/nnet2_ali{'' if DATA[name] == 'train' else '_long'}/ali.?.gz"


def utterances(an4, an4_features, name):
    alignments = read_parts(alignments_of(name), INT_VECTOR, an4)
    lattices = read_parts(f"exp/denlats_{name}/lat.*.gz", COMPACT_LATTICE, an4)
    for key, features in read_table(f"ark:{an4_features(DATA[name])}", MATRIX):
        yield key, lattices[key], alignments[key], features


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("name", DATA)
def test_the_hash_is_kaldis_and_survives_splitting(
    kaldi, an4, an4_features, tmp_path, name, criterion
):
    transitions, _ = read_model(an4 / "exp/nnet2/final.mdl")
    scorer = Criterion(transitions, PosteriorOptions(criterion=criterion))
    options = SplitOptions(criterion=criterion, max_length=10**6)
    splitter = Splitter(transitions, options, left_context=4, right_context=4)
    whole, ours, others, together, theirs = (GradientHash.zeros(648, 40) for _ in range(5))
    pieces, rows = [], []
    everything = list(utterances(an4, an4_features, name))
    # Kaldi is slow on these, so each criterion has it split another third of them.
    third = {key for key, *_ in everything[CRITERIA.index(criterion) :: 3]}
    (tmp_path / "third").write_text("".join(f"{key}\n" for key in third))
    for key, lattice, alignment, features in everything:
        split = splitter.split(lattice, alignment)
        assert not split.statistics.undeterminized
        gradient = UtteranceGradient(split, scorer)
        gradient.add_whole(whole, features[gradient.rows])
        for piece in split.pieces:
            pieces.append(piece)
            rows.append(features[piece.rows])
            (ours if key in third else others).add_example(join_pieces([piece], rows[-1]), scorer)
    for group in pack([len(each) for each in rows], CombineOptions()):
        features = np.concatenate([rows[i] for i in group])
        together.add_example(join_pieces([pieces[i] for i in group], features), scorer)
    command = (
        f"subset-feats --include={tmp_path}/third ark:{an4_features(DATA[name])} ark:- |"
        f"nnet-get-egs-discriminative --criterion={criterion} exp/nnet2/final.mdl "
        f"ark:- 'ark:gunzip -c {alignments_of(name)} |' "
        f"'ark:gunzip -c exp/denlats_{name}/lat.?.gz |' ark:- |"
    )
    for _, example in read_table(f"ark:{command}", DISCRIMINATIVE_EXAMPLE, root=an4):
        theirs.add_example(example, scorer)
    assert (ours + others).difference(whole) < 1e-5
    assert together.difference(whole) < 1e-5
    assert ours.difference(theirs) < 5e-3
    assert criterion != "smbr" or ours.frames <= 1.01 * theirs.frames


@pytest.mark.parametrize("max_length", [1024, 100])
def test_forced_cuts_keep_the_mmi_gradient_when_the_model_rescores(an4, an4_features, max_length):
    transitions, model = read_model(an4 / "exp/nnet2/final.mdl")
    scorer = Criterion(transitions, PosteriorOptions(criterion="mmi"))
    options = SplitOptions(criterion="mmi", max_length=max_length)
    splitter = Splitter(transitions, options, left_context=4, right_context=4)
    cases = (
        (
            splitter.split(lattice, alignment, functools.partial(model.log_likelihoods, padded)),
            features,
        )
        for _, lattice, alignment, features in utterances(an4, an4_features, "deep")
        for padded in [pad_edges(features, 4, 4)]
    )
    cut = list(itertools.islice((case for case in cases if case[0].cuts), 3))
    assert len(cut) == 3
    for split, features in cut:
        assert split.statistics.longest_after_excise <= max_length
        whole = scorer.derivative(split.lattice, split.alignment, split.cuts.log_likelihoods)
        found = np.zeros((len(features), 648))
        for piece in split.pieces:
            scores = model.log_likelihoods(features[piece.rows])
            found[piece.frames] = scorer.derivative(piece.lattice, piece.alignment, scores).dense(
                648
            )
        assert relative_error(found, whole.dense(648)) < 1e-5
