"""Scoring streams its examples."""

import weakref

from egsmith.examples.scoring import minibatches
from egsmith.nnet2.model import read_acoustic_model
from support import DEMO


def test_no_minibatch_is_kept_once_it_has_been_used(demo_output):
    network = read_acoustic_model(DEMO / "exp/nnet2/final.mdl").network
    table = f"ark:{demo_output}/egs/train_diagnostic.egs"
    inputs = [weakref.ref(batch.chunks.base) for batch in minibatches(network, table)]
    assert len(inputs) > 1
    assert all(reference() is None for reference in inputs)
