"""The fused kernels give the bytes of the separate stages, and leave all faults to those."""

import numpy as np
import pytest

from egsmith.examples.chain.building import encode_supervisions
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

    def agree(self, name, stored, frames):
        """Whether the fused kernels took the lattice."""
        plan = plan_utterance(name, frames, frames, self.cutting)
        (fused,) = self.supervisor.encode_usual([name], [stored], [plan], 0)
        if fused is None:
            return False
        graphs = self.supervisor.supervise(stored, plan, derive_key(0, name))
        assert all(isinstance(graph, Supervision) for graph in graphs)
        expected = encode_supervisions(plan, graphs)
        assert fused.data.tobytes() == expected.data.tobytes()
        assert fused.bounds.tolist() == expected.bounds.tolist()
        return True


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("system", ["demo_chain", "an4_chain", "fsdd_chain"])
def test_real_lattices_are_taken_and_give_the_same_bytes(request, system, kind):
    both = Both(request.getfixturevalue(system), kind)
    taken = [
        both.agree(name, stored, count_frames(lattice))
        for name, (lattice, stored) in both.lattices[:80]
    ]
    assert np.mean(taken) > 0.9


@pytest.mark.kernels
@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_lattice_is_taken_only_if_the_stages_take_it(demo_chain, kind):
    both, rng = Both(demo_chain, kind), np.random.default_rng(0)
    taken = []
    for name, (lattice, stored) in both.lattices[:40]:
        frames = count_frames(lattice)
        for _ in range(25):
            damaged = bytearray(stored)
            damaged[rng.integers(len(stored))] = rng.choice([0, 1, 2, 127, 128, 255])
            taken.append(both.agree(name, bytes(damaged), frames))
        assert not both.agree(name, stored[:-1], frames)
        assert not both.agree(name, stored, frames + 400)
    assert 0.05 < np.mean(taken) < 0.95
