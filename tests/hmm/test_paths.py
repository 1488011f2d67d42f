"""Paths of the HMMs, against enumeration and against what Kaldi wrote."""

import itertools

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.hmm.paths import HmmPaths
from egsmith.hmm.topology import NO_PDF, HmmState, Topology
from egsmith.hmm.transition_model import TransitionModel, read_transition_model
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.lattice.paths import check_paths
from support import DEMO, reference_data

pytestmark = pytest.mark.kernels


def hmm(*destinations):
    """None stands before the destinations of a state that has no pdf."""
    return tuple(
        HmmState(
            *[NO_PDF if not to or to[0] is None else 0] * 2,
            tuple((t, 1) for t in to if t is not None),
        )
        for to in (*destinations, ())
    )


def model_of(entries, tuples):
    topology = Topology(entries, {phone + 1: phone for phone in range(len(entries))})
    count = sum(len(topology.state(*row[:2]).transitions) for row in tuples)
    return TransitionModel(topology, np.array(tuples, np.int32), np.zeros(count + 1, np.float32))


# A phone whose second state may be skipped, and one of a single state in two contexts.
MODEL = model_of(
    (hmm((0, 1, 2), (1, 2)), hmm((0, 1))), [(1, 0, 0, 0), (1, 1, 1, 1), (2, 0, 2, 3), (2, 0, 4, 5)]
)
HMMS = HmmPaths(MODEL)


def all_paths(frames, reordered):
    """Every path of that length, by generating each visit to a state."""
    visits, ids = [], itertools.count(1)
    for phone, state, _, _ in MODEL.tuples.tolist():
        arcs = {to: next(ids) for to, _ in MODEL.topology.state(phone, state).transitions}
        loop = arcs.pop(state)
        for to, leaving in arcs.items():
            is_last = not MODEL.topology.state(phone, to).transitions
            visits.append(
                ((phone, state) if state else None, loop, leaving, None if is_last else (phone, to))
            )

    def extend(path, place):
        if len(path) >= frames:
            yield path[:frames]
            return
        for origin, loop, leaving, destination in visits:
            for loops in range(frames - len(path) + 1) if origin == place else ():
                visit = (leaving, *[loop] * loops) if reordered else (*[loop] * loops, leaving)
                yield from extend(path + visit, destination)

    return set(extend((), None))


def passes(check, *arguments):
    try:
        check(*arguments)
    except DataError:
        return False
    return True


def test_alignments_against_enumeration():
    sequences = itertools.product(range(MODEL.num_transition_ids + 2), repeat=4)
    passed = {ids for ids in sequences if passes(HMMS.check_alignment, np.array(ids, np.int32))}
    assert passed == all_paths(4, True) | all_paths(4, False)


def test_lattices_against_enumeration():
    """Two paths that meet halfway also hold the two that change over there."""
    rng = np.random.default_rng(0)
    orders = [all_paths(5, reordered) for reordered in (True, False)]
    listed = [sorted(order) for order in orders]
    outcomes = []
    for _ in range(3000):
        pool = listed[rng.integers(2)]
        paths = [pool[i] for i in rng.integers(len(pool), size=rng.integers(2, 4))]
        cut, second = sorted(rng.integers(6, size=2))
        arcs = [(4, 1, 0, 0, 0, [9, 2]), (0, 5, 0, 0, 0, [4, 5]), (0, 3, 0, np.inf, 0, [4])]
        arcs += [(3, FINAL, 0, 0, 0, []), (2, 3, 0, 0, 0, paths[0][second:])]
        arcs += [(0, 1, 0, 0, 0, path[:cut]) for path in paths]
        arcs += [(1, 2, 0, 0, 0, path[cut:second]) for path in paths[:2]]
        held = {a[:cut] + b[cut:second] + paths[0][second:] for a in paths for b in paths[:2]}
        outcomes.append(passes(check_paths, Lattice.from_arcs(arcs), HMMS))
        assert outcomes[-1] == any(held <= order for order in orders), arcs
    assert 500 < sum(outcomes) < 2500


def test_states_without_a_pdf_take_no_frame():
    model = model_of((hmm((None, 1), (1, 2), (None, 3), (3, 4)),), [(1, 1, 0, 0), (1, 3, 1, 1)])
    check = HmmPaths(model).check_alignment
    check(np.array([1, 2, 3, 4, 2, 4], np.int32))
    with pytest.raises(DataError, match=r"frame 1 has the transition-id 2 \(phone 1, state 1\)"):
        check(np.array([2, 2], np.int32))


@pytest.mark.parametrize("name", ["demo", "an4", "fsdd"])
def test_all_that_kaldi_wrote_passes(name):
    root = DEMO if name == "demo" else reference_data(name)
    files = sorted(root.glob("exp/*/[al][la][it].*.gz"))
    assert len(files) >= 7
    for file in files:
        beside = file.with_name("final.mdl")
        hmms = HmmPaths(
            read_transition_model(beside if beside.exists() else root / "exp/nnet2/final.mdl")
        )
        if file.name.startswith("ali"):
            for _, alignment in read_table(f"ark:{file}", INT_VECTOR):
                hmms.check_alignment(alignment)
        else:
            for _, lattice in read_table(f"ark:{file}", COMPACT_LATTICE):
                check_paths(lattice, hmms)


@pytest.mark.parametrize("system", ["tri3_ali", "chain_tree"])
def test_kaldis_other_order_passes_but_not_its_phones_or_pdfs(kaldi, an4, system):
    model, tree = (an4 / "exp" / system / name for name in ("final.mdl", "tree"))
    check = HmmPaths(read_transition_model(model)).check_alignment

    def converted(program):
        pipe = f"ark:gunzip -c {model.parent}/ali.1.gz | {program} ark:- ark:- 2>/dev/null |"
        return [ids for _, ids in read_table(pipe, INT_VECTOR)]

    plain = converted(f"convert-ali --reorder=false {model} {model} {tree}")
    assert not any(map(np.array_equal, plain, converted("copy-int-vector")))
    assert all(passes(check, ids) and passes(check, ids[:-5]) for ids in plain)
    for program in ("ali-to-phones --per-frame", "ali-to-pdf"):
        assert {passes(check, ids) for ids in converted(f"{program} {model}")} == {False}
