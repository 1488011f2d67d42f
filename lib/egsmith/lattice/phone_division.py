"""The search that divides the paths of a lattice at the ends of their phones.

A node is a state of the lattice, with the transition-ids and words that a path has read on its way
there and not yet written. It writes a phone as soon as the next one has begun. Otherwise it reads
each arc of its state, by an epsilon arc that has that arc's costs. Equal nodes are one, as in
Kaldi, which decides the paths that are left once the epsilons are removed.
"""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bools, Float64s, Int32s, Int64s
from egsmith.jit import inline_borrowing_kernel, inline_kernel, kernel
from egsmith.jit.growing import ABSENT, KEY, VALUE, new_table, slot_of
from egsmith.lattice.compact import ACOUSTIC, FINAL, GRAPH, LENGTH, SOURCE, TARGET, WORD
from egsmith.lattice.state_times import (
    DEAD,
    FIRST_ARC,
    FIRST_ID,
    FRAMES_LEFT,
    NEXT_ARC,
    TimedLattice,
)
from egsmith.randomness import random_bits

# Outcomes.
WHOLE, ENDS_INSIDE_PHONE, PHONE_CHANGES, NO_ROOM = range(4)

# Columns of a node. It holds the ids `pool[_FIRST:_END]`, and at most two words. Those before
# `_SCANNED` are of one phone, which `_HAS_ENDED` if they include its last transition. The last
# three columns follow from the others.
_STATE, _WORD, _NEXT_WORD, _FIRST, _END, _HASH, _SCANNED, _HAS_ENDED, _COLUMNS = range(9)
_KEY_BITS = (1 << 62) - 1


class PhoneRules(NamedTuple):
    """For each transition-id: its phone, and whether it ends it or may trail after the end."""

    phones: Int32s
    ends: Bools
    trails: Bools


class Division(NamedTuple):
    """A lattice that starts at state 0, with its arcs in any order."""

    outcome: int
    num_states: int
    arcs: Int32s
    costs: Float64s
    ids: Int32s


@inline_kernel
def _hash(transition_id: int, frames_left: int) -> int:
    """A string's hash is the exclusive or of these, so it can change at both ends."""
    return int(np.int64(random_bits(transition_id, frames_left)))


@inline_borrowing_kernel
def _scan(nodes: Int64s, node: int, pool: Int32s, rules: PhoneRules) -> bool:
    """Move `_SCANNED` on to the next phone, if any. False if one begins before this has ended."""
    at, has_ended = nodes[node, _SCANNED], nodes[node, _HAS_ENDED] != 0
    while at < nodes[node, _END] and (rules.trails[pool[at]] or not has_ended):
        if rules.phones[pool[at]] != rules.phones[pool[nodes[node, _FIRST]]]:
            return False
        has_ended |= rules.ends[pool[at]]
        at += 1
    nodes[node, _SCANNED], nodes[node, _HAS_ENDED] = at, has_ended
    return True


@inline_borrowing_kernel
def _are_equal(nodes: Int64s, one: int, other: int, pool: Int32s) -> bool:
    length = nodes[one, _END] - nodes[one, _FIRST]
    equal = length == nodes[other, _END] - nodes[other, _FIRST]
    for column in range(_FIRST):
        equal &= nodes[one, column] == nodes[other, column]
    for i in range(length if equal else 0):
        equal &= pool[nodes[one, _FIRST] + i] == pool[nodes[other, _FIRST] + i]
    return bool(equal)


@inline_borrowing_kernel
def _earliest_equal(nodes: Int64s, node: int, pool: Int32s, table: Int64s) -> int:
    """An earlier node that equals `node`, or else `node`, which is then entered in `table`."""
    key = nodes[node, _HASH]
    for column in range(_FIRST):
        key = _hash(key, nodes[node, column])
    while True:
        key = (key + 1) & _KEY_BITS
        slot = slot_of(table, key)
        if table[slot, VALUE] == ABSENT:
            table[slot, KEY], table[slot, VALUE] = key, node
            return node
        if _are_equal(nodes, table[slot, VALUE], node, pool):
            return int(table[slot, VALUE])


@inline_borrowing_kernel
def _read(nodes: Int64s, node: int, pool: Int32s, used: int, string: Int32s, left: int) -> int:
    """Add `string`, which begins `left` frames before the end. Returns how much of `pool` is used.

    Ids at the end of the pool grow in place, so a path of one-frame arcs takes linear time.
    """
    if nodes[node, _END] != used:
        shift = used - nodes[node, _FIRST]
        for at in range(nodes[node, _FIRST], nodes[node, _END]):
            pool[at + shift] = pool[at]
        nodes[node, _FIRST] += shift
        nodes[node, _SCANNED] += shift
        used = nodes[node, _END] + shift
    for i in range(len(string)):
        pool[used + i] = string[i]
        nodes[node, _HASH] ^= _hash(string[i], left - i)
    nodes[node, _END] = used + len(string)
    return used + len(string)


@inline_borrowing_kernel
def _write(nodes: Int64s, node: int, pool: Int32s, string: Int32s, left: int) -> None:
    """Take a word, and the ids that fill `string`, from a node `left` frames before the end."""
    first = nodes[node, _FIRST]
    left += nodes[node, _END] - first
    for i in range(len(string)):
        string[i] = pool[first + i]
        nodes[node, _HASH] ^= _hash(string[i], left - i)
    if len(string):
        nodes[node, _FIRST] = nodes[node, _SCANNED]
        nodes[node, _HAS_ENDED] = 0
    nodes[node, _WORD], nodes[node, _NEXT_WORD] = nodes[node, _NEXT_WORD], 0


@kernel
def divide(
    lattice: TimedLattice, rules: PhoneRules, keep_words: bool, room: int, id_room: int
) -> Division:
    """Arcs of one phone or of no frames. They have words, or else their phones.

    There is room for `room` arcs, and for `id_room` transition-ids.
    """
    arcs, costs, ids, order, states, links, _, _ = lattice
    new_arcs, new_costs = np.zeros((room, 4), np.int32), np.zeros((room, 2), np.float64)
    new_ids = np.empty(id_room, np.int32)
    pool = np.empty(id_room, np.int32)
    nodes = np.empty((room + 1, _COLUMNS), np.int64)
    stack = np.zeros(room + 1, np.int32)
    table = new_table(room + 1)
    for column in range(_COLUMNS):
        nodes[0, column] = 0
    nodes[0, _STATE] = order[-1]
    outcome = WHOLE
    num_nodes = depth = 1
    row = written = used = 0
    while depth and outcome < PHONE_CHANGES:
        depth -= 1
        node = stack[depth]
        if not _scan(nodes, node, pool, rules):
            outcome = PHONE_CHANGES
            break
        state = nodes[node, _STATE]
        left = states[state, FRAMES_LEFT]
        held = nodes[node, _END] - nodes[node, _FIRST]
        length = nodes[node, _SCANNED] - nodes[node, _FIRST]
        if length == held and nodes[node, _NEXT_WORD]:
            # Words that come faster than phones get arcs of their own.
            length = 0
        elif length == held and state == FINAL and held and not nodes[node, _HAS_ENDED]:
            outcome = ENDS_INSIDE_PHONE
        writes = length < held or nodes[node, _NEXT_WORD] != 0 or state == FINAL
        following = 0 if writes else states[state, FIRST_ARC]
        while following >= 0:
            arc = following
            following = -1 if writes else links[arc, NEXT_ARC]
            if not writes and states[arcs[arc, TARGET], FRAMES_LEFT] == DEAD:
                continue
            needed = written + length if writes else used + held + arcs[arc, LENGTH]
            if row == room or needed > id_room:
                outcome = NO_ROOM
                break
            for column in range(_COLUMNS):
                nodes[num_nodes, column] = nodes[node, column]
            now_used = used
            if writes:
                _write(nodes, num_nodes, pool, new_ids[written : written + length], left)
                phone = rules.phones[new_ids[written]] if length else 0
                new_arcs[row, WORD] = nodes[node, _WORD] if keep_words else phone
                new_arcs[row, LENGTH] = length
                written += length
            else:
                string = ids[links[arc, FIRST_ID] : links[arc, FIRST_ID] + arcs[arc, LENGTH]]
                now_used = _read(nodes, num_nodes, pool, used, string, left)
                nodes[num_nodes, _STATE] = arcs[arc, TARGET]
                if keep_words and arcs[arc, TARGET] != FINAL:
                    nodes[num_nodes, _NEXT_WORD if nodes[node, _WORD] else _WORD] = arcs[arc, WORD]
                new_costs[row, GRAPH] = costs[arc, GRAPH]
                new_costs[row, ACOUSTIC] = costs[arc, ACOUSTIC]
            is_done = state == FINAL and held == 0 and nodes[node, _WORD] == 0
            target = FINAL if is_done else _earliest_equal(nodes, num_nodes, pool, table)
            if target == num_nodes:
                stack[depth] = target
                depth += 1
                num_nodes += 1
                used = now_used
            new_arcs[row, SOURCE], new_arcs[row, TARGET] = node, target
            row += 1
    return Division(outcome, num_nodes, new_arcs[:row], new_costs[:row], new_ids[:written])
