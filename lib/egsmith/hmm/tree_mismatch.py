"""Comparing the pdfs that a tree can give each HMM state with those that a model lists."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from egsmith.hmm.topology import NO_PDF, HmmState
from egsmith.hmm.transition_model import TransitionModel
from egsmith.hmm.tree_nodes import CONSTANT, NULL, PDF_CLASS, SPLIT, TABLE, Node

_Pdfs: TypeAlias = tuple[int, int]
"""A state's forward pdf and self-loop pdf."""
_Contexts: TypeAlias = tuple[int, ...]
"""For each position of the window, a bit for each phone that may stand there."""

_ROOT = 0


def find_mismatch(
    nodes: Sequence[Node], context_width: int, central_position: int, transitions: TransitionModel
) -> str:
    """The first difference in words, or nothing."""
    topology = transitions.topology
    phones = sorted(topology.entry_of_phone)
    if unknown := _phones_asked(nodes, central_position).difference(phones, [0]):
        return (
            f"the tree has the phone {min(unknown)}, which is not among the model's "
            f"{len(phones)}, from {phones[0]} to {phones[-1]}"
        )
    listed: dict[tuple[int, int], set[_Pdfs]] = {}
    for phone, index, forward, self_loop in transitions.tuples.tolist():
        listed.setdefault((phone, index), set()).add((forward, self_loop))
    search = _Search(nodes, phones, context_width, central_position)
    for phone in phones:
        for index, state in enumerate(topology.entries[topology.entry_of_phone[phone]]):
            if state.forward_pdf_class == NO_PDF:
                continue
            if fault := _compare(search, phone, state, listed.get((phone, index), set())):
                return f"for state {index} of phone {phone}, {fault}"
    return ""


def _phones_asked(nodes: Sequence[Node], position: int) -> set[int]:
    phones: set[int] = set()
    for kind, key, children, values in nodes:
        if kind == SPLIT and key == position:
            phones.update(values)
        elif kind == TABLE and key == position:
            phones.update(phone for phone, child in enumerate(children) if child != NULL)
    return phones


def _compare(search: "_Search", phone: int, state: HmmState, listed: set[_Pdfs]) -> str:
    given = set()
    for pdfs in search.pairs(phone, state):
        if pdfs not in listed:
            return f"the tree gives {_named({pdfs})}, but the model has {_named(listed)}"
        given.add(pdfs)
    if not given:
        return f"the tree gives no pdf, but the model has {_named(listed)}"
    if given == listed:
        return ""
    # Kaldi also lists leaves that no window reaches, because their questions contradict.
    forwards = search.all_pdfs(phone, state.forward_pdf_class)
    self_loops = search.all_pdfs(phone, state.self_loop_pdf_class)
    if extra := {pdfs for pdfs in listed if pdfs[0] not in forwards or pdfs[1] not in self_loops}:
        return f"the model has {_named(extra)}, but the tree gives {_named(given)}"
    return ""


def _named(pairs: set[_Pdfs]) -> str:
    if not pairs:
        return "none"
    forward, self_loop = min(pairs)
    first = f"pdf {forward}" if forward == self_loop else f"pdfs ({forward}, {self_loop})"
    return first if len(pairs) == 1 else f"{first} and {len(pairs) - 1} more"


class _Search:
    """Descends with sets of phones, since the windows themselves are too many to try."""

    def __init__(
        self, nodes: Sequence[Node], phones: list[int], context_width: int, central_position: int
    ) -> None:
        self._nodes = nodes
        self._phones = [0, *phones]
        self._bits = {phone: 1 << rank for rank, phone in enumerate(self._phones)}
        self._context_width = context_width
        self._central_position = central_position
        self._questions = [
            sum(self._bits.get(phone, 0) for phone in set(node.values)) if node.values else 0
            for node in nodes
        ]

    def pairs(self, phone: int, state: HmmState) -> Iterator[_Pdfs]:
        """The pdfs that some window gives to a state."""
        windows = self._windows(phone)
        for forward, contexts, fork in self._leaves(_ROOT, state.forward_pdf_class, windows):
            if fork == NULL or state.forward_pdf_class == state.self_loop_pdf_class:
                yield forward, forward
                continue
            for self_loop, _, _ in self._leaves(fork, state.self_loop_pdf_class, contexts):
                yield forward, self_loop

    def all_pdfs(self, phone: int, pdf_class: int) -> set[int]:
        """The pdfs that a phone has if each question about its context can go either way."""
        leaves = self._leaves(_ROOT, pdf_class, self._windows(phone), narrows=False)
        return {pdf for pdf, _, _ in leaves}

    def _windows(self, phone: int) -> _Contexts:
        any_phone = (1 << len(self._phones)) - 1
        return _with((any_phone,) * self._context_width, self._central_position, self._bits[phone])

    def _leaves(
        self, top: int, pdf_class: int, contexts: _Contexts, *, narrows: bool = True
    ) -> Iterator[tuple[int, _Contexts, int]]:
        """Each pdf, with the windows that reach it and the first node that asked for the class."""
        nodes, questions = self._nodes, self._questions
        pending = [(top, contexts, NULL)]
        while pending:
            number, contexts, fork = pending.pop()
            while number != NULL:
                kind, key, children, values = nodes[number]
                if kind == CONSTANT:
                    if key != NO_PDF:
                        yield key, contexts, fork
                    break
                if key == PDF_CLASS:
                    fork = number if fork == NULL else fork
                    if kind == SPLIT:
                        number = children[pdf_class not in values]
                    else:
                        number = children[pdf_class] if 0 <= pdf_class < len(children) else NULL
                elif not narrows and key != self._central_position:
                    pending += [(child, contexts, fork) for child in children]
                    break
                elif kind == TABLE:
                    pending += [
                        (children[phone], _with(contexts, key, self._bits[phone]), fork)
                        for phone in self._members(contexts[key])
                        if phone < len(children)
                    ]
                    break
                else:
                    yes = contexts[key] & questions[number]
                    if yes and yes != contexts[key]:
                        others = _with(contexts, key, contexts[key] ^ yes)
                        pending.append((children[1], others, fork))
                        contexts = _with(contexts, key, yes)
                    number = children[not yes]

    def _members(self, bits: int) -> Iterator[int]:
        while bits:
            rank = bits.bit_length() - 1
            yield self._phones[rank]
            bits ^= 1 << rank


def _with(contexts: _Contexts, position: int, bits: int) -> _Contexts:
    return (*contexts[:position], bits, *contexts[position + 1 :])
