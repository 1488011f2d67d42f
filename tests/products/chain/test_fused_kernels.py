"""The fused kernels give the bytes of the separate stages, and leave all faults to those."""

from itertools import pairwise

import numpy as np
import pytest

from egsmith.examples.chain.building import encode_supervisions
from egsmith.examples.chain.chunks import running_totals
from egsmith.examples.chain.example import Supervision
from egsmith.fst.codec import FST
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.codec import as_stored, read_object
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.state_times import count_frames
from egsmith.products.chain.chunk_list import plan_utterance
from egsmith.products.chain.graphs import read_model
from egsmith.products.chain.options import Chain
from egsmith.products.chain.supervising import ChunkSupervisor
from egsmith.randomness import derive_key

KINDS = [{}, {"constrained": False}, {"lattice_lm_scale": 0.5, "frames_overlap_per_eg": 30}]


class Both:
    def __init__(self, system, kind):
        options = Chain(keep_short=True, **kind)
        graphs, lattices = system.root / system.graphs, system.root / system.lattices
        self.cutting = options.cutting(0)
        self.supervisor = ChunkSupervisor(
            read_transition_model(lattices / "final.mdl"),
            read_model(graphs / "tree", graphs / "0.trans_mdl"),
            read_object(graphs / "normalization.fst", FST),
            options.supervising(),
        )
        self.lattices = list(read_table(f"ark:{lattices}/lat.1.gz", as_stored(COMPACT_LATTICE)))

    def agree(self, utterances):
        """For each name, stored lattice and length of a batch: whether the kernels took it."""
        names, lattices, lengths = map(list, zip(*utterances, strict=True))
        plans = [plan_utterance(n, f, f, self.cutting) for n, f in zip(names, lengths, strict=True)]
        batch = self.supervisor.encode_usual(names, lattices, plans, 0)
        bounds = pairwise(running_totals([len(plan) for plan in plans]))
        taken = []
        for name, stored, plan, (first, end) in zip(names, lattices, plans, bounds, strict=True):
            fused = batch.part(first, end)
            taken.append(np.diff(fused.bounds).all())
            if taken[-1]:
                graphs = self.supervisor.supervise(stored, plan, derive_key(0, name))
                assert all(isinstance(graph, Supervision) for graph in graphs)
                expected = encode_supervisions(plan, graphs)
                assert fused.data.tobytes() == expected.data.tobytes()
                assert fused.bounds.tolist() == expected.bounds.tolist()
        return taken


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("system", ["demo_chain", "an4_chain", "fsdd_chain"])
def test_real_lattices_are_taken_and_give_the_same_bytes(request, system, kind):
    both = Both(request.getfixturevalue(system), kind)
    taken = both.agree(
        (name, stored, count_frames(lattice)) for name, (lattice, stored) in both.lattices[:80]
    )
    assert np.mean(taken) > 0.9


@pytest.mark.kernels
@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_lattice_is_taken_only_if_the_stages_take_it(demo_chain, kind):
    both, rng = Both(demo_chain, kind), np.random.default_rng(0)
    taken = []
    for name, (lattice, stored) in both.lattices[:40]:
        frames = count_frames(lattice)
        batch = [(name, stored[:-1], frames), (name, stored, frames + 400)]
        for _ in range(25):
            damaged = bytearray(stored)
            damaged[rng.integers(len(stored))] = rng.choice([0, 1, 2, 127, 128, 255])
            batch.append((name, bytes(damaged), frames))
        # The others of a batch do not change what becomes of a sound lattice.
        sound = name, stored, frames
        cut_short, too_long, *others, last = both.agree([*batch, sound])
        assert not cut_short
        assert not too_long
        assert [last] == both.agree([sound])
        taken += others
    assert 0.05 < np.mean(taken) < 0.95
