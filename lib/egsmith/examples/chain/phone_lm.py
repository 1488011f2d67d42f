"""The unsmoothed phone model of the denominator graph, with the states of `chain-est-phone-lm`.

Counts. Each phone, and each sentence's end, is counted after its history: the `ngram_order` - 1
symbols before it, or all back to the sentence's start, which is a symbol too. The endings of a
history are histories that have no counts at first. Histories are ranked by where they first end
in the text, and then longest first.

Merges. A history of `no_prune_ngram_order` symbols or more may give all its counts to its heir,
which is itself without the first symbol. It is ready once all histories that are one symbol
longer, at either end, have done so. The loss is the log-likelihood of the two histories' counts
apart less that of their sum, and at least 0; the three likelihoods and the arithmetic are float32.
If the heir has no counts, the loss is 1e-15 for each count.

Choice. The goal is `num_extra_lm_states` more histories with counts than there are histories of
`no_prune_ngram_order` - 1 symbols. Each of four rounds goes a quarter of the way there, rounded
down, or until it has no bids. The histories that are ready at its beginning bid their losses, and
so does an heir that a merge leaves ready. The lowest bid, and of equal ones the last in rank, is
taken if it differs from the present loss by at most 0.001 of their sum. If not, it is made anew.

Graph. The states are the histories that have counts, by rank. A phone costs the negated logarithm
of its share of the counts, and leads to the longest ending of history and phone that is a state.
There are no backoff arcs.
"""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Float64s, Int32s, Int64s
from egsmith.errors import DataError, located
from egsmith.examples.chain.ngrams import (
    BOUNDARY,
    COUNT,
    HISTORY,
    LENGTH,
    PHONE,
    SHORTER,
    START,
    NgramCounts,
)
from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.fst.acceptor import Acceptor, checked
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.elementary import portable_log

_ROUNDS = 4
_TOLERANCE = np.float32(0.001)
_LOSS_PER_COUNT_MOVED = 1e-15


class _Tallies(NamedTuple):
    """Each row of the n-grams' `table` is an entry of its history, and may be a history itself.

    As an entry, row r has `counts[r]`. As a history, it has `entries[bounds[r] : bounds[r + 1]]`,
    by phone, and `totals[r]` counts, which is 0 once it has given them away. `sums[r]` is the sum
    of n log n over those counts, and the rounding error of that sum. It is ready when `waits[r]`
    is 0.
    """

    table: Int64s
    counts: Int64s
    entries: Int64s
    bounds: Int64s
    totals: Int64s
    sums: Float64s
    waits: Int64s


def estimate_phone_lm(sequences: Iterable[Int32s], options: PhoneLmOptions) -> Acceptor:
    """A deterministic acceptor of phones, from sentences that are each read once."""
    counts = NgramCounts(options.ngram_order)
    for number, phones in enumerate(sequences, 1):
        with located(f"phone sequence {number}"):
            counts.add(phones)
    return phone_lm_from_counts(counts, options)


def phone_lm_from_counts(counts: NgramCounts, options: PhoneLmOptions) -> Acceptor:
    """`counts` must be of the options' order."""
    table = counts.table()
    if (table[:, PHONE] == BOUNDARY).all():
        raise DataError("there are no phones to estimate the phone model from")
    tallies = _tallies(table, options.no_prune_ngram_order)
    is_shortest = table[:, LENGTH] == options.no_prune_ngram_order - 1
    goal = int(np.count_nonzero(np.diff(tallies.bounds)[is_shortest])) + options.num_extra_lm_states
    at_first = int(np.count_nonzero(tallies.totals))
    for number in range(1, _ROUNDS + 1):
        most_states = at_first - max(at_first - goal, 0) * number // _ROUNDS
        surplus = int(np.count_nonzero(tallies.totals)) - most_states
        ready = np.flatnonzero((tallies.waits == 0) & (tallies.totals > 0))
        _merge_round(tallies, ready, surplus)
    return _graph(tallies)


def _tallies(table: Int64s, least_merged_length: int) -> _Tallies:
    rows = len(table)
    entries = np.flatnonzero(table[:, LENGTH])
    entries = entries[np.lexsort((table[entries, PHONE], table[entries, HISTORY]))]
    sizes = np.bincount(table[entries, HISTORY], minlength=rows)
    bounds = np.concatenate(([0], np.cumsum(sizes)))
    may_merge = (sizes > 0) & (table[:, LENGTH] >= least_merged_length)
    waits = np.bincount(table[may_merge, SHORTER], minlength=rows)
    waits += np.bincount(table[may_merge, HISTORY], minlength=rows)
    # These wait for ever.
    waits += ~may_merge
    counts, totals, sums = table[:, COUNT].copy(), np.zeros(rows, np.int64), np.zeros((rows, 2))
    _add_up(table, totals, sums)
    return _Tallies(table, counts, entries, bounds, totals, sums, waits)


@kernel
def _add_up(table: Int64s, totals: Int64s, sums: Float64s) -> None:
    for row in range(len(table)):
        history, count = table[row, HISTORY], table[row, COUNT]
        totals[history] += count
        sums[history, 0], sums[history, 1] = _plus(
            sums[history, 0], sums[history, 1], _n_log_n(count)
        )


@kernel
def _merge_round(tallies: _Tallies, ready: Int64s, surplus: int) -> None:
    """Merge until `surplus` fewer histories have counts."""
    table, counts, entries, bounds, totals, sums, waits = tallies
    bids = [(_trial(tallies, history)[0], -history) for history in ready]
    heapq.heapify(bids)
    while surplus > 0 and len(bids):
        bid, negated_history = heapq.heappop(bids)
        history = -negated_history
        loss, joint_sum, joint_error = _trial(tallies, history)
        if abs(loss - bid) > _TOLERANCE * (loss + bid):
            heapq.heappush(bids, (loss, -history))
            continue
        heir = table[history, SHORTER]
        for place in range(bounds[history], bounds[history + 1]):
            counts[table[entries[place], SHORTER]] += counts[entries[place]]
        surplus -= totals[heir] > 0
        totals[heir] += totals[history]
        totals[history] = 0
        sums[heir, 0], sums[heir, 1] = joint_sum, joint_error
        waits[table[history, HISTORY]] -= 1
        waits[heir] -= 1
        if waits[heir] == 0:
            heapq.heappush(bids, (_trial(tallies, heir)[0], -heir))


@kernel
def _trial(tallies: _Tallies, history: int) -> tuple[np.float32, float, float]:
    """The loss of merging a history that is ready, and the `sums` that its heir would have."""
    table, counts, entries, bounds, totals, sums, _ = tallies
    heir = table[history, SHORTER]
    if totals[heir] == 0:
        loss = np.float32(_LOSS_PER_COUNT_MOVED * totals[history])
        return loss, sums[history, 0], sums[history, 1]
    joint, error = sums[heir, 0], sums[heir, 1]
    for place in range(bounds[history], bounds[history + 1]):
        entry = entries[place]
        held = counts[table[entry, SHORTER]]
        joint, error = _plus(joint, error, -_n_log_n(held))
        joint, error = _plus(joint, error, _n_log_n(held + counts[entry]))
    gain = _log_likelihood(joint, error, totals[history] + totals[heir])
    gain -= _log_likelihood(sums[history, 0], sums[history, 1], totals[history])
    gain -= _log_likelihood(sums[heir, 0], sums[heir, 1], totals[heir])
    return (-gain if gain < 0 else np.float32(0)), joint, error


@inline_kernel
def _plus(value: float, error: float, term: float) -> tuple[float, float]:
    """Add without losing what is rounded off, so that equal counts tie however they came about."""
    rounded = value + term
    taken = rounded - value
    return rounded, error + ((value - (rounded - taken)) + (term - taken))


@inline_kernel
def _log_likelihood(value: float, error: float, total: int) -> np.float32:
    return np.float32(value + error - _n_log_n(total))


@inline_kernel
def _n_log_n(count: int) -> float:
    return count * portable_log(float(count)) if count > 1 else 0.0


def _graph(tallies: _Tallies) -> Acceptor:
    table, totals = tallies.table, tallies.totals
    is_state = totals > 0
    numbers = np.cumsum(is_state) - 1
    entries = tallies.entries
    entries = entries[is_state[table[entries, HISTORY]] & (tallies.counts[entries] > 0)]
    histories, phones = table[entries, HISTORY], table[entries, PHONE]
    costs = _costs(tallies.counts[entries] / totals[histories])
    sources, is_arc = numbers[histories], phones != BOUNDARY

    finals = np.full(numbers[-1] + 1, np.inf, np.float32)
    finals[sources[~is_arc]] = costs[~is_arc]
    bounds = np.searchsorted(sources[is_arc], np.arange(len(finals) + 1))
    endings = np.append(START, entries[is_arc])
    while (too_long := ~is_state[endings]).any():
        endings[too_long] = table[endings[too_long], SHORTER]
    start, targets = numbers[endings[0]], numbers[endings[1:]]
    return checked(Acceptor(start, bounds, phones[is_arc], targets, costs[is_arc], finals))


@kernel
def _costs(shares: Float64s) -> Float32s:
    costs = np.empty(len(shares), np.float32)
    for i in range(len(shares)):
        costs[i] = -portable_log(shares[i])
    return costs
