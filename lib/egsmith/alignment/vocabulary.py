"""A model's words, and finding them in transcripts as people type them."""

import functools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from egsmith.alignment import typography
from egsmith.errors import DataError
from egsmith.fst.transducer import READABLE_TYPES, read_output_symbols, read_transducer, read_type
from egsmith.io.reader import quoted
from egsmith.io.text import decode_text, read_lines

_NO_WORD = re.compile(r"<eps>|</?s>|#\d+|#nonterm.*|")
_USUAL_SHARE = 0.75
_DOTLESS_I = str.maketrans("Iİ", "ıi")  # noqa: RUF001


class Parsed(NamedTuple):
    words: list[int]
    """The labels of the words that are known."""
    spellings: list[str]
    """Every word: a known one as the model spells it, and any other as in `unknown`."""
    unknown: list[str]
    """Without punctuation around them, and in the letter case of most of the vocabulary."""


class Vocabulary:
    """The words that a model can say, with their labels in its graph."""

    def __init__(self, labels: Mapping[str, int]) -> None:
        """`labels` is a symbol table. Its symbols that are no words, such as `#0`, are left out."""
        self.labels = {
            word: label
            for word, label in labels.items()
            if label and not (word[:1] in "<#" and _NO_WORD.fullmatch(word))
        }
        self._found: dict[str, list[tuple[str, bool]]] = {}

    @classmethod
    def read(cls, graph: Path, grammar: Path | None, words: Path | None) -> Self:
        """From `HCLG.fst` and no grammar, or from `HCLr.fst` and `Gr.fst`.

        As in Vosk, the table is the output symbols of `HCLG.fst` or `Gr.fst`. Only if there are
        none is it the file `words`.
        """
        source = grammar or graph
        table = read_output_symbols(source)
        if table is None:
            if words is None:
                raise DataError(f"{source}: has no table of words, and there is no words.txt")
            source, table = words, read_symbol_table(words)
        vocabulary = cls(_before_grammar(table, grammar) if grammar else table)
        if not vocabulary.labels:
            raise DataError(f"{source}: has no words")
        return vocabulary

    def __len__(self) -> int:
        return len(self.labels)

    def parse(self, text: str) -> Parsed:
        """The words of a transcript. An entry that is exactly as typed always wins.

        Otherwise, punctuation is dropped, compounds are divided, and letter case and Unicode forms
        are ignored. A word is unknown if that finds no entry, or several and no reason for one.
        Digits, signs that are spoken and notes in [square] or <angle> brackets are never dropped.
        """
        parsed = Parsed([], [], [])
        for token in text.split():
            if token not in self._found:
                is_exact = token in self.labels
                self._found[token] = [(token, True)] if is_exact else list(self._words_of(token))
            for spelling, is_known in self._found[token]:
                parsed.spellings.append(spelling)
                if is_known:
                    parsed.words.append(self.labels[spelling])
                else:
                    parsed.unknown.append(spelling)
        return parsed

    def _words_of(self, token: str) -> Iterator[tuple[str, bool]]:
        """The spelling of each word in text without spaces, and whether it is known."""
        plain = typography.plain(token)
        if not (core := typography.without_punctuation(plain)):
            return
        for form in typography.trimmings(plain):
            if entry := self._entry(form):
                yield entry, True
                return
        parts = typography.divided(token)
        if len(parts) > 1:
            words = [word for part in parts for word in self._words_of(part)]
            closed = self._entry(core.replace("-", "")) if typography.is_compound(core) else None
            yield from [(closed, True)] if closed and not all(k for _, k in words) else words
            return
        for halves in typography.elisions(core):
            if all(entries := [self._entry(half) for half in halves]):
                yield from ((entry, True) for entry in entries if entry)
                return
        # In the usual case, a word that could be several entries would look like one of them.
        is_ambiguous = self._folded(core) in self._by_folded_form
        yield core if is_ambiguous else self._in_usual_case(core), False

    def _entry(self, form: str) -> str | None:
        """The one entry that a plain form can mean."""
        if form in self.labels:
            return form
        entries = self._by_folded_form.get(self._folded(form), [])
        if len(entries) > 1:
            # The first word of a sentence has a capital that is not its own.
            for meant in (form, form[:1].lower() + form[1:]):
                if same := [entry for entry in entries if typography.plain(entry) == meant]:
                    return same[0]
        return entries[0] if len(entries) == 1 else None

    def _folded(self, plain: str) -> str:
        return typography.folded(plain.translate(_DOTLESS_I) if self._has_dotless_i else plain)

    def _in_usual_case(self, word: str) -> str:
        lower, upper, capitalized = self._cases
        most = _USUAL_SHARE * (lower + upper + capitalized)
        if lower >= most:
            return (word.translate(_DOTLESS_I) if self._has_dotless_i else word).lower()
        return word.upper() if upper >= most else word

    @functools.cached_property
    def _by_folded_form(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for word in self.labels:
            index.setdefault(self._folded(typography.plain(word)), []).append(word)
        return index

    @functools.cached_property
    def _has_dotless_i(self) -> bool:
        """Whether the language is one like Turkish, in which I is not the capital of i."""
        letters = "".join(self.labels)
        return 20 * (letters.count("ı") + letters.count("İ")) > len(self.labels)  # noqa: RUF001

    @functools.cached_property
    def _cases(self) -> list[int]:
        """How many entries are in lower case, in upper case, and capitalized."""
        tests = (str.islower, str.isupper, lambda word: word.istitle() and not word.isupper())
        return [sum(map(test, self.labels)) for test in tests]


def read_symbol_table(path: Path) -> dict[str, int]:
    """The number of each symbol of a file such as `words.txt`."""
    table: dict[str, int] = {}
    for number, line in read_lines(path):
        fields = line.split()
        if len(fields) != 2 or not fields[1].isdigit() or len(fields[1]) > 9:
            raise DataError(f"{path}: line {number} is not a word and a number: {quoted(line)}")
        table.setdefault(decode_text(fields[0]), int(fields[1]))
    return table


def _before_grammar(table: dict[str, int], grammar: Path) -> dict[str, int]:
    """The labels that the words have in `HCLr.fst`, whose outputs are the grammar's inputs.

    Where Kaldi makes `Gr.fst` from a `G.fst`, it numbers only the inputs anew. An `ngram` is an
    acceptor.
    """
    if read_type(grammar) not in READABLE_TYPES:
        return table
    arcs = read_transducer(grammar)
    has_word = arcs.outputs != 0
    inputs, outputs = arcs.inputs[has_word], arcs.outputs[has_word]
    if np.array_equal(inputs, outputs):
        return table
    words, first = np.unique(outputs, return_index=True)
    inputs_of = dict(zip(words.tolist(), inputs[first].tolist(), strict=True))
    return {word: inputs_of[label] for word, label in table.items() if label in inputs_of}
