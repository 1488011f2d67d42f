import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.hmm.posteriors import POSTERIORS
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.tables import read_table
from egsmith.lattice.codec import LATTICE
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.expansion import expand
from egsmith.lattice.options import PosteriorOptions
from random_lattices import MODEL, brute_force, random_lattice, read_parts, tied_model
from support import DEMO, relative_error

pytestmark = pytest.mark.kernels

SETTINGS = [
    {"criterion": "mmi"},
    {"criterion": "mmi", "drop_frames": True, "acoustic_scale": 0.3},
    {"criterion": "mmi", "boost": 0.4, "silence_phones": (1,)},
    *(
        {"criterion": criterion, **silence}
        for criterion in ("smbr", "mpfe")
        for silence in (
            {"acoustic_scale": 0.2},
            {"silence_phones": (1, 3)},
            {"silence_phones": (1, 3), "one_silence_class": True},
        )
    ),
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_against_brute_force(settings):
    rng, model, options = np.random.default_rng(3), tied_model(), PosteriorOptions(**settings)
    criterion = Criterion(model, options)
    for _ in range(60):
        lattice, alignment = random_lattice(rng, model, int(rng.integers(1, 11)))
        scores = rng.normal(0, 8, (len(alignment), model.num_pdfs))
        for given, new in ((lattice, None), (expand(lattice), scores)):
            expected, objective = brute_force(lattice, alignment, model, options, new)
            found = criterion.derivative(given, alignment, new)
            np.testing.assert_allclose(found.dense(model.num_pdfs), expected, atol=1e-11)
            np.testing.assert_allclose(found.sizes(), np.abs(expected).sum(axis=1), atol=1e-10)
            assert found.objective == pytest.approx(objective, abs=1e-10)


@pytest.mark.parametrize(
    ("program", "settings"),
    [
        ("lattice-to-post", {"criterion": "mmi"}),
        ("lattice-to-smbr-post", {}),
        ("lattice-to-smbr-post --silence-phones=1", {"silence_phones": (1,)}),
        ("lattice-to-mpe-post --silence-phones=1", {"criterion": "mpfe", "silence_phones": (1,)}),
        (
            "lattice-to-mpe-post --silence-phones=1:2 --one-silence-class",
            {"criterion": "mpfe", "silence_phones": (1, 2), "one_silence_class": True},
        ),
    ],
)
def test_against_kaldi(kaldi, program, settings):
    model, is_mmi = read_transition_model(MODEL), program == "lattice-to-post"
    criterion = Criterion(model, PosteriorOptions(**settings))
    aligned = "" if is_mmi else f"{MODEL} 'ark:gunzip -c exp/nnet2_ali/ali.?.gz |'"
    command = (
        f"{program} --acoustic-scale=0.1 {aligned} 'ark:gunzip -c exp/denlats/lat.1.gz |' ark:- |"
    )
    lattices = read_parts("exp/denlats/lat.1.gz", LATTICE)
    alignments = read_parts("exp/nnet2_ali/ali.*.gz", INT_VECTOR)
    ours, theirs = [], []
    for key, posteriors in read_table(f"ark:{command}", POSTERIORS, root=DEMO):
        matrix = np.zeros((len(posteriors), model.num_pdfs))
        frames = np.arange(len(posteriors))
        cells = (np.repeat(frames, np.diff(posteriors.bounds)), model.pdfs[posteriors.labels])
        np.add.at(matrix, cells, -posteriors.weights if is_mmi else posteriors.weights)
        matrix[frames, model.pdfs[alignments[key]]] += is_mmi
        theirs.append(matrix)
        ours.append(criterion.derivative(lattices[key], alignments[key]).dense(model.num_pdfs))
    assert len(ours) == len(lattices)
    assert relative_error(np.concatenate(ours), np.concatenate(theirs)) < 1e-4


def test_rescoring_leaves_an_epsilon_arcs_acoustic_cost_as_kaldis_trainer_does():
    arcs = [(0, 1, 0, 0, 2.0, []), (0, 2, 0, 0, 7.0, [1]), (1, 2, 0, 0, 5.0, [1])]
    lattice = Lattice.from_arcs([*arcs, (2, FINAL, 0, 0, 3.0, [])])
    criterion = Criterion(tied_model(), PosteriorOptions(criterion="mmi"))
    objective = criterion.derivative(lattice, [1], np.zeros((1, 5))).objective
    assert objective == pytest.approx(-np.log(1 + np.exp(-2)))


@pytest.mark.parametrize(
    ("alignment", "scores", "message"),
    [
        ([1], None, "has 1 frames, but the lattice has 2"),
        ([1, 99999], None, "another tree"),
        ([1, 1], np.zeros((2, 4)), "2 x 4"),
        ([1, 1], np.full((2, 5), np.nan), "NaN"),
    ],
)
def test_mismatches(alignment, scores, message):
    lattice = Lattice.from_arcs([(0, FINAL, 0, 0, 0, [1, 2])])
    with pytest.raises(DataError, match=message):
        Criterion(tied_model()).derivative(lattice, alignment, scores)
