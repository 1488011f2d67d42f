import pytest
from threadpoolctl import threadpool_limits

from egsmith.examples.scoring import compute_preconditioner
from egsmith.nnet2.model import write_acoustic_model
from egsmith.nnet2.stored_only import AdditiveNoiseComponent
from networks import dense_layer, time_delay_model, with_layer, write_examples
from support import egsmith, refusal


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    examples = write_examples(folder / "egs")
    write_examples(folder / "narrow", left=2)
    write_examples(folder / "short", right=1)
    write_examples(folder / "wide", dim=4)
    (folder / "empty").touch()
    model = time_delay_model()
    last = model.network.components[4]
    dead = with_layer(model, 4, last.with_parameters(0 * last.parameters))
    files = {
        "mdl": model,
        "precon": compute_preconditioner(model, examples),
        "dead.precon": compute_preconditioner(dead, examples),
        "wider.mdl": time_delay_model(hidden=6),
        "longer.mdl": model.with_components([*model.network.components, dense_layer(4, 4)]),
        "noisy.mdl": with_layer(model, 2, AdditiveNoiseComponent(dim=5, stddev=1.0)),
    }
    for name, value in files.items():
        write_acoustic_model(folder / name, value)
    return folder


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        ("nnet-precondition dead.precon mdl", "dead.precon: layer 1: the output scatter is zero"),
        ("nnet-precondition --alpha=0 precon mdl", "alpha must be above 0, not 0"),
        ("nnet-precondition --alpha=-1 precon mdl", "alpha must be above 0, not -1"),
        ("nnet-precondition precon wider.mdl", "layer 1 is AffineComponentA (9 to 5) in the"),
        ("nnet-precondition precon longer.mdl", "has 6 layers, but the model has 7"),
        ("nnet-precondition mdl mdl", "mdl: not a preconditioner: layer 1 (AffineComponent)"),
        ("nnet-precondition --scale=1e39 precon mdl", "layer 1 (AffineComponent): the result is"),
        ("nnet-get-preconditioner mdl ark:empty", "empty: there are no examples"),
        ("nnet-get-preconditioner mdl ark:narrow", "e0: has a left context of 2, but 3 is needed"),
        ("nnet-gradient mdl ark:short", "short: example e0: has a right context of 1, but 2"),
        ("nnet-gradient mdl ark:wide", "features of dimension 4, but the network takes 3"),
        ("nnet-gradient noisy.mdl ark:egs", "noisy.mdl: layer 2 (AdditiveNoiseComponent)"),
    ],
)
def test_faults_are_named_and_leave_no_file(folder, tmp_path, command, fault):
    assert fault in refusal(*command.split(), tmp_path / "out", cwd=folder)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("second", "fault"), [("absent/cached", "written"), ("out", "both")])
def test_the_two_outputs_appear_together_or_not_at_all(folder, tmp_path, second, fault):
    outputs = tmp_path / "out", tmp_path / second
    assert fault in refusal("nnet-precondition", "precon", "mdl", *outputs, cwd=folder)
    assert not list(tmp_path.iterdir())


def test_scores_without_a_meaning_are_refused(folder):
    assert "no examples" in refusal("nnet-compute-prob", "mdl", "ark:empty", cwd=folder)
    assert "probabilities" in refusal("nnet-compute-prob", "longer.mdl", "ark:egs", cwd=folder)


def test_an4_score_is_kaldis_and_threads_change_no_byte(kaldi, an4, an4_features, tmp_path):
    model, examples = an4 / "exp/nnet2/final.mdl", f"ark:{tmp_path}/egs"
    labels = (
        f"gunzip -c {an4}/exp/nnet2_ali_long/ali.*.gz | ali-to-pdf {model} ark:- ark:- |"
        "ali-to-post ark:- ark:- |"
    )
    kaldi(
        f"nnet-get-egs --left-context=5 --right-context=4 ark:{an4_features('deep')} "
        f"'ark:{labels}' ark:- | nnet-subset-egs --n=2500 ark:- {examples}"
    )
    ours = egsmith("nnet-compute-prob", model, examples)
    theirs = kaldi(f"nnet-compute-prob {model} {examples}")
    assert float(ours.stdout) == pytest.approx(float(theirs.stdout), abs=1e-5)
    assert ours.stderr.partition("and accuracy")[2] == theirs.stderr.partition("and accuracy")[2]

    def made_with(threads):
        with threadpool_limits(threads):
            return egsmith("nnet-get-preconditioner", model, examples, "-").stdout

    assert made_with(1) == made_with(2) != b""
