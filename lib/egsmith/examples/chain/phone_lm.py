"""The unsmoothed phone model of the denominator graph, as `chain-est-phone-lm` estimates it.

There are no backoff arcs. A history that is not worth a state gives all its counts to the history
without its first phone, and those that lose the training data least likelihood go first.
"""

import functools
import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError, located
from egsmith.examples.chain.ngrams import BOUNDARY, History, NgramCounts
from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.fst.acceptor import Acceptor, Arc, from_arcs
from egsmith.jit.elementary import portable_log

# Kaldi's choice of states depends on these, and on its rounding of likelihoods to float32.
_STAGES = 4
_STALENESS = np.float32(0.001)
_LOSS_PER_COUNT_MOVED = 1e-15


def estimate_phone_lm(sequences: Iterable[Int32s], options: PhoneLmOptions) -> Acceptor:
    """A deterministic acceptor of phones, from sentences that are each read once."""
    counts = NgramCounts(options.ngram_order)
    for number, phones in enumerate(sequences, 1):
        with located(f"phone sequence {number}"):
            counts.add(phones)
    return phone_lm_from_counts(counts, options)


def phone_lm_from_counts(counts: NgramCounts, options: PhoneLmOptions) -> Acceptor:
    """`counts` must be of the options' order."""
    model = _Model(counts, options.no_prune_ngram_order)
    if not any(phone != BOUNDARY for state in model.states for phone in state.counts):
        raise DataError("there are no phones to estimate the phone model from")
    model.prune(options.num_extra_lm_states)
    return model.to_acceptor()


@dataclass(slots=True, eq=False)
class _State:
    """`subtotal` also has the counts that longer histories may yet give to this one."""

    history: History
    number: int
    shorter: "_State | None" = None
    counts: dict[int, int] = field(default_factory=dict)
    total: int = 0
    subtotal: int = 0
    sum_of_n_log_n: float = 0.0
    is_queued: bool = False

    def update_sums(self) -> None:
        self.total = sum(self.counts.values())
        self.sum_of_n_log_n = math.fsum(map(_n_log_n, self.counts.values()))

    def log_likelihood(self) -> np.float32:
        return np.float32(self.sum_of_n_log_n - _n_log_n(self.total))

    def loss(self) -> np.float32:
        """The log-likelihood lost by giving the counts to the shorter history."""
        shorter = self.shorter
        assert shorter is not None
        if shorter.total == 0:
            return np.float32(_LOSS_PER_COUNT_MOVED * self.total)
        terms = [shorter.sum_of_n_log_n, -_n_log_n(shorter.total + self.total)]
        for phone, count in self.counts.items():
            before = shorter.counts.get(phone, 0)
            terms += (_n_log_n(before + count), -_n_log_n(before))
        change = np.float32(math.fsum(terms)) - self.log_likelihood() - shorter.log_likelihood()
        return max(-change, np.float32(0))


class _Model:
    """States are numbered as their histories were first seen, which also settles ties."""

    def __init__(self, counts: NgramCounts, no_prune_order: int) -> None:
        self.states: list[_State] = []
        self._by_history: dict[History, _State] = {}
        self._kept_length = no_prune_order - 1
        self._queue: list[tuple[float, int]] = []
        for history, phone, count in counts:
            self._state(history).counts[phone] = count
        for state in self.states:
            state.update_sums()
            heir: _State | None = state
            while heir is not None:
                heir.subtotal += state.total
                heir = heir.shorter
        self._num_active = sum(state.total > 0 for state in self.states)

    def _state(self, history: History) -> _State:
        state = self._by_history.get(history)
        if state is None:
            state = self._by_history[history] = _State(history, len(self.states))
            self.states.append(state)
            if len(history) > self._kept_length:
                state.shorter = self._state(history[1:])
        return state

    def prune(self, num_extra_states: int) -> None:
        """Each stage begins by computing all losses anew."""
        num_kept = sum(len(state.history) == self._kept_length for state in self.states)
        at_first = self._num_active
        surplus = max(at_first - num_kept - num_extra_states, 0)
        for stage in range(1, _STAGES + 1):
            self._queue.clear()
            for state in self.states:
                state.is_queued = False
                self._offer(state)
            self._prune_to(at_first - surplus * stage // _STAGES)

    def _prune_to(self, num_states: int) -> None:
        while self._num_active > num_states and self._queue:
            queued_loss, negated_number = heapq.heappop(self._queue)
            state = self.states[-negated_number]
            loss = state.loss()
            if abs(loss - queued_loss) <= _STALENESS * (loss + queued_loss):
                self._back_off(state)
            else:
                heapq.heappush(self._queue, (float(loss), negated_number))

    def _offer(self, state: _State) -> None:
        if not state.is_queued and self._may_back_off(state):
            state.is_queued = True
            heapq.heappush(self._queue, (float(state.loss()), -state.number))

    def _may_back_off(self, state: _State) -> bool:
        """Not before all longer histories that end with this one, or are reached from it."""
        if state.shorter is None or not 0 < state.total == state.subtotal:
            return False
        longer = (self._by_history.get((*state.history, phone)) for phone in state.counts)
        return not any(other is not None and other.subtotal for other in longer)

    def _back_off(self, state: _State) -> None:
        shorter = state.shorter
        assert shorter is not None
        if shorter.total:
            self._num_active -= 1
        for phone, count in state.counts.items():
            shorter.counts[phone] = shorter.counts.get(phone, 0) + count
        shorter.update_sums()
        state.counts.clear()
        state.total = state.subtotal = 0
        self._offer(shorter)

    def to_acceptor(self) -> Acceptor:
        active = [state for state in self.states if state.total]
        numbers = {state.history: number for number, state in enumerate(active)}

        def longest_match(history: History) -> int:
            return numbers[history] if history in numbers else longest_match(history[1:])

        arcs: list[Arc] = []
        finals = {}
        for source, state in enumerate(active):
            for phone, count in sorted(state.counts.items()):
                cost = -portable_log(count / state.total)
                if phone == BOUNDARY:
                    finals[source] = cost
                else:
                    arcs.append((source, longest_match((*state.history, phone)), phone, cost))
        return from_arcs(arcs, finals, start=longest_match((BOUNDARY,)))


@functools.lru_cache(maxsize=1 << 16)
def _n_log_n(count: int) -> float:
    return count * portable_log(float(count)) if count else 0.0
