"""`ChainLoss` takes the denominator graph of its examples, and no other."""

import numpy as np
import pytest
import torch

from chain_batches import batch_of
from chain_systems import ChainSystem, kaldi_chain_examples
from egsmith.errors import DataError
from egsmith.examples.chain.example import Supervision
from egsmith.fst.acceptor import from_arcs
from egsmith.fst.codec import FST
from egsmith.io.codec import read_object
from egsmith.torch import ChainExamples, ChainLoss, chain_graph_check
from support import DEMO

pytestmark = pytest.mark.kernels

GRAPHS = DEMO / "exp/chain"
GRAPH = read_object(GRAPHS / "den.fst", FST)
PDFS = int(GRAPH.labels.max())
OTHER_TREE = GRAPH._replace(labels=GRAPH.labels % PDFS + 1)
REFUSAL = "is not the denominator graph of these examples"


def apply(loss, batch):
    pdfs = batch.supervisions["output"][0].label_dim
    return loss(torch.zeros(*batch.deriv_weights["output"].shape, pdfs), batch)


@pytest.fixture(scope="module", params=["ours", "constrained", "unconstrained", "unnormalized"])
def archive(request, kaldi, demo_output, tmp_path_factory):
    """Kaldi's normalized examples are merged."""
    if request.param == "ours":
        return demo_output / "cegs/valid_diagnostic.cegs"
    path = tmp_path_factory.mktemp("graphs") / "cegs"
    kaldi_chain_examples(
        kaldi,
        ChainSystem(DEMO),
        path,
        constrained=request.param != "unconstrained",
        normalized=request.param != "unnormalized",
        lattice_filter="{ lattice-copy --include=<(head -8 data/train/utt2spk) ark:- ark:-;"
        " cat >/dev/null; }",
        example_flags="--num-frames=60",
    )
    if request.param == "unnormalized":
        return path
    return f"ark:nnet3-chain-merge-egs --minibatch-size=1:4 ark:{path} ark:- |"


def test_only_the_examples_own_graph_is_taken(archive):
    batches = list(ChainExamples(archive, batch_size=4, shuffle=False))
    for batch in batches:
        assert apply(ChainLoss(GRAPH), batch).isfinite()
    for graph in (OTHER_TREE, GRAPHS / "phone_lm.fst"):
        loss = ChainLoss(graph)
        # A script that catches the error and goes on must not come to train.
        for batch in batches:
            with pytest.raises(DataError, match=f"{REFUSAL}: .* such as .*: example "):
                apply(loss, batch)


def test_a_normalization_graph_is_refused_at_once(demo_output):
    for folder in (GRAPHS, demo_output / "cegs"):
        with pytest.raises(DataError, match=r"normalization\.fst: is a normalization graph"):
            ChainLoss(folder / "normalization.fst")


def test_each_archive_is_tried_but_only_at_first(demo_output, monkeypatch):
    first, second = (
        list(ChainExamples(demo_output / f"cegs/cegs.{n}.ark", batch_size=8)) for n in (1, 2)
    )
    loss = ChainLoss(demo_output / "cegs/den.fst")
    apply(loss, first[0])
    monkeypatch.setattr(chain_graph_check, "all_paths", lambda *_: 1 / 0)
    apply(loss, first[1])
    with pytest.raises(ZeroDivisionError):
        apply(loss, second[0])


def test_a_few_examples_that_normalizing_would_drop_do_not_condemn_the_graph():
    def example(labels):
        arcs = [(time, time + 1, label, 0.0) for time, label in enumerate(labels)]
        return Supervision((from_arcs(arcs, {3: 0.0}),), 3, 2)

    alternating = from_arcs([(0, 1, 1, np.log(2)), (1, 0, 2, 0.0)], {0: np.log(2)})
    fit, misfit = example([2, 1, 2]), example([1, 1, 1])
    for supervisions in ([misfit], [misfit] * 3, [misfit, fit] * 4):
        assert apply(ChainLoss(alternating), batch_of(supervisions)).isfinite()
    with pytest.raises(DataError, match=REFUSAL):
        apply(ChainLoss(alternating), batch_of([fit, *[misfit] * 4]))
