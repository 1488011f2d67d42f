"""The model's lexicon: the demo's words, in phones that are marked by their place in the word."""

import math
from collections.abc import Sequence

from .. import lang
from ..lang import LANG, SILENCE
from ..shell import copy_files, run, write_lines
from . import MODEL

WORDS = tuple(sorted(lang.SIMILAR_WORDS + lang.DISTINCT_WORDS))
# In espeak-ng's phonemes, with its mark of stress.
SECOND_PRONUNCIATIONS = {
    "example": "I g z 'aa m p @L",
    "lattice": "l 'a d I s",
    "seven": "s 'E v I n",
    "zero": "z 'i: r oU",
}
# Kaldi's symbols for a grammar's back-off, and for the end of an optional silence.
BACKOFF, SILENCE_END = "#0", "#1"
DISAMBIGUATED_LEXICON = "tmp/L_disambig.fst"
DISAMBIGUATION_IDS = "tmp/disambig_ids"

_PLACES = {"_B": "begin", "_E": "end", "_I": "internal", "_S": "singleton"}
SILENCE_IDS = range(1, len(_PLACES) + 2)

_Entry = tuple[str, Sequence[str]]


def prepare() -> None:
    """Write `data/lang`, the lexicons and the grammar, and the model's tables of phones."""
    entries = [(word, lang.pronounce(word)) for word in WORDS]
    entries += [(w, said.replace("'", "").split()) for w, said in SECOND_PRONUNCIATIONS.items()]
    _write_phones(sorted({phone for _, phones in entries for phone in phones}))
    lang.write_symbols(f"{LANG}/words.txt", [*WORDS, BACKOFF])
    marked = [(word, _mark_places(phones)) for word, phones in entries]
    _compile(marked, "tmp/L.fst", disambiguate=False)
    _compile(marked, DISAMBIGUATED_LEXICON, disambiguate=True)
    lang.compile_grammar(WORDS)
    lang.number_transcripts()


def _write_phones(spoken: Sequence[str]) -> None:
    sets = [[phone + place for place in _PLACES] for phone in (SILENCE, *spoken)]
    sets[0].insert(0, SILENCE)
    phones = [phone for members in sets for phone in members]
    ids = {phone: n for n, phone in enumerate(phones, 1)}
    lang.write_symbols(f"{LANG}/phones.txt", [*phones, BACKOFF, SILENCE_END])
    write_lines(f"{LANG}/topo", lang.topology(len(phones)))
    write_lines(lang.PHONE_SETS, (" ".join(str(ids[p]) for p in members) for members in sets))
    write_lines(DISAMBIGUATION_IDS, [len(phones) + 1, len(phones) + 2])
    copy_files(LANG, f"{MODEL}/graph", "phones.txt")
    write_lines(
        f"{MODEL}/graph/phones/word_boundary.int",
        (f"{n} {_PLACES.get(phone[-2:], 'nonword')}" for phone, n in ids.items()),
    )


def _mark_places(phones: Sequence[str]) -> list[str]:
    first, *inner, last = phones
    return [f"{first}_B", *(f"{phone}_I" for phone in inner), f"{last}_E"]


def _compile(entries: Sequence[_Entry], path: str, *, disambiguate: bool) -> None:
    """Write a phones-to-words transducer with optional silence before, between and after words."""
    start, word_start, before_silence, after_silence = range(4)
    half = math.log(2)
    arcs = [f"{start} {state} <eps> <eps> {half}" for state in (word_start, before_silence)]
    if disambiguate:
        arcs += [
            f"{before_silence} {after_silence} {SILENCE} <eps>",
            f"{after_silence} {word_start} {SILENCE_END} <eps>",
            f"{word_start} {word_start} {BACKOFF} {BACKOFF}",
        ]
    else:
        arcs.append(f"{before_silence} {word_start} {SILENCE} <eps>")
    newest = after_silence
    for word, phones in entries:
        state = word_start
        for n, phone in enumerate(phones[:-1]):
            newest += 1
            arcs.append(f"{state} {newest} {phone} {'<eps>' if n else word}")
            state = newest
        arcs += [f"{state} {end} {phones[-1]} <eps> {half}" for end in (word_start, before_silence)]
    write_lines("tmp/L.txt", [*arcs, word_start])
    run(
        f"fstcompile --isymbols={LANG}/phones.txt --osymbols={LANG}/words.txt tmp/L.txt",
        f"fstarcsort --sort_type=olabel > {path}",
    )
