"""Small random lattices, and their criteria by enumerating every path."""

import functools
import math

import numpy as np

from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.tables import read_table
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.lattice.frames import to_compact
from support import DEMO

MODEL = DEMO / "exp/nnet2/final.mdl"


@functools.cache
def tied_model():
    """The demo's transition model with pdfs shared between phones, silence among them."""
    model = read_transition_model(MODEL)
    model.pdfs %= 5
    model.num_pdfs = 5
    return model


def few_ids(model):
    """Transition-ids of three phones: few enough that paths often share them."""
    return np.concatenate(
        [np.flatnonzero(model.phones == phone)[[0, 1, -1]] for phone in (1, 2, 3)]
    )


def random_lattice(rng, model, frames, *, widest=3):
    """A lattice and an alignment. It has strings, parallel and epsilon arcs, several final states,
    dead and unreachable states, frames where all paths agree, and states in random order."""
    choices = few_ids(model)
    alignment = rng.choice(choices, frames).astype(np.int32)
    agreed = np.repeat(rng.random(frames) < 0.55, rng.integers(1, 6, frames))[:frames]
    consensus = np.where(rng.random(frames) < 0.9, alignment, rng.choice(choices, frames))

    def arc(source, target, start, end):
        rivals = rng.choice(choices, end - start)
        ids = np.where(agreed[start:end], consensus[start:end], rivals).tolist()
        word = 0 if target == FINAL else int(rng.integers(3))
        return source, target, word, rng.uniform(0, 2), rng.uniform(-15, 15), ids

    times = [0, *np.flatnonzero(rng.random(frames) < 0.4)[1:].tolist()]
    times += [frames] if rng.random() < 0.7 else []
    layers, count = [], 0
    for time in times:
        width = int(rng.integers(1, widest + 1))
        layers.append((time, range(count, count + width)))
        count += width
    arcs = [arc(0, state, 0, 0) for state in layers[0][1][1:]]
    for index, (time, states) in enumerate(layers):
        for state in states:
            if state + 1 in states and rng.random() < 0.3:
                arcs += [arc(state, state + 1, time, time) for _ in range(rng.integers(1, 3))]
            if index + 1 == len(layers):
                arcs.append(arc(state, FINAL, time, frames))
            else:
                later, targets = layers[index + 1]
                for _ in range(1 + (rng.random() < 0.4)):
                    arcs.append(arc(state, int(rng.choice(targets)), time, later))
    arcs.append(arc(int(rng.integers(count)), count, 0, frames // 2))
    names = dict(enumerate(rng.permutation(count + 1).tolist())) | {FINAL: FINAL}
    renamed = [(names[source], names[target], *rest) for source, target, *rest in arcs]
    return Lattice.from_arcs(renamed, start=names[0]), alignment


def exponential_lattice(depth):
    """Two tracks of the same strings, at costs that tell all prefixes, and all suffixes, apart."""
    arcs = [(0, 1, 0, 0.0, 0.0, []), (0, 2, 0, 0.0, 0.0, [])]
    rng = np.random.default_rng(0)
    for state in range(1, 2 * depth + 1):
        arcs += [(state, state + 2, 0, rng.uniform(0, 9), 0.0, [label]) for label in (1, 40)]
    arcs += [(2 * depth + side, FINAL, 0, 0.0, 0.0, []) for side in (1, 2)]
    return Lattice.from_arcs(arcs)


def paths(lattice):
    """The transition-ids, graph cost and acoustic cost of each complete path."""
    if not isinstance(lattice, Lattice):
        lattice = to_compact(lattice)
    leaving = {}
    for arc in lattice.to_arcs():
        leaving.setdefault(arc[0], []).append(arc)

    @functools.cache
    def onwards(state):
        if state == FINAL:
            return [((), 0.0, 0.0)]
        return [
            ((*ids, *rest), graph + more_graph, acoustic + more_acoustic)
            for _, target, _, graph, acoustic, ids in leaving.get(state, [])
            for rest, more_graph, more_acoustic in onwards(target)
        ]

    return onwards(lattice.start)


def weights_by_labels(lattice, scale):
    totals = {}
    for ids, graph, acoustic in paths(lattice):
        totals[ids] = totals.get(ids, 0.0) + math.exp(-graph - scale * acoustic)
    return totals


def brute_force(lattice, alignment, model, options, log_likelihoods=None):
    """The (frames, pdfs) derivative and the objective."""
    ids, graph, acoustic = map(np.array, zip(*paths(lattice), strict=True))
    frames, pdfs, aligned = np.arange(len(alignment)), model.pdfs[ids], model.pdfs[alignment]
    numerator = 0.0
    if log_likelihoods is not None:
        acoustic = -log_likelihoods[frames, pdfs].sum(axis=1)
        numerator = options.acoustic_scale * log_likelihoods[frames, aligned].sum()
    silent = np.isin(model.phones[ids], options.silence_phones)
    same_phone = model.phones[ids] == model.phones[alignment]
    weights = np.exp(-graph - options.acoustic_scale * acoustic)
    derivative = np.zeros((len(alignment), model.num_pdfs))
    if options.criterion == "mmi":
        weights *= np.exp(options.boost * (~same_phone & ~silent).sum(axis=1))
        np.add.at(derivative, (frames, pdfs), -(weights / weights.sum())[:, None])
        derivative[frames, aligned] += 1
        if options.drop_frames:
            derivative[~(pdfs == aligned).any(axis=0)] = 0
        return derivative, numerator - math.log(weights.sum())
    right = same_phone if options.criterion == "mpfe" else pdfs == aligned
    if options.one_silence_class:
        right = right | (silent & np.isin(model.phones[alignment], options.silence_phones))
    else:
        right = right & ~silent
    posteriors, accuracies = weights / weights.sum(), right.sum(axis=1)
    expected = posteriors @ accuracies
    np.add.at(derivative, (frames, pdfs), (posteriors * (accuracies - expected))[:, None])
    return derivative, expected


def read_parts(pattern, codec, root=DEMO):
    """All the records of archives such as `exp/denlats/lat.*.gz`."""
    parts = sorted(root.glob(pattern))
    return {key: value for part in parts for key, value in read_table(f"ark:{part}", codec)}
