"""The vocabulary, its symbol tables, the HMM topology and the graphs built from them."""

import math
from collections.abc import Iterator, Mapping, Sequence

from .shell import read_table, run, write_lines

LANG = "data/lang"
SILENCE = "sil"
SILENCE_ID = 1
# Ends every word in the decoding lexicon, so that "bee" and "beat" determinize.
WORD_END = "#1"
HMM_STATES = 3
# Each line holds the numbers of phones that share a root of the tree.
PHONE_SETS = "tmp/phone_sets"

# Rhymes and minimal pairs give the lattices rival paths; long words give them stretches with none.
_RHYMES = (
    "bat pat mat fat sat cat",
    "bad pad mad dad sad",
    "bet pet met net set vet",
    "bit pit fit sit kit",
    "beat meet neat feet seat sheet",
    "bee pea tea key fee see she",
    "fan van man pan tan can",
    "bin pin tin fin thin",
    "fine vine mine nine sign",
    "light right might night fight",
)
SIMILAR_WORDS = tuple(word for rhyme in _RHYMES for word in rhyme.split())
DISTINCT_WORDS = ("lattice", "signal", "matrix", "example", "speaker", "window", "seven", "zero")


def prepare() -> None:
    """Write `data/lang`, and under `tmp/` the lexicons, the grammar and numeric transcripts."""
    lexicon = {word: pronounce(word) for word in sorted(SIMILAR_WORDS + DISTINCT_WORDS)}
    phones = [SILENCE, *sorted({phone for phones in lexicon.values() for phone in phones})]
    write_symbols(f"{LANG}/phones.txt", [*phones, WORD_END])
    write_symbols(f"{LANG}/words.txt", list(lexicon))
    write_lines(f"{LANG}/phones/silence.csl", [SILENCE_ID])
    write_lines(f"{LANG}/topo", topology(len(phones)))
    write_lines(PHONE_SETS, range(1, len(phones) + 1))
    write_lines("tmp/disambig_ids", [len(phones) + 1])

    _compile_lexicon(lexicon, "tmp/L.fst")
    run(f"cp tmp/L.fst {LANG}/L.fst")
    write_lines(f"{LANG}/phones/optional_silence.csl", [SILENCE_ID])
    _compile_lexicon({w: [*p, WORD_END] for w, p in lexicon.items()}, "tmp/L_disambig.fst")
    compile_grammar(list(lexicon))
    number_transcripts()


def compile_grammar(words: Sequence[str]) -> None:
    """Write `tmp/G.fst`, in which the words and the end of the sentence are equally likely."""
    cost = math.log(len(words) + 1)
    write_lines("tmp/G.txt", [*(f"0 0 {word} {cost}" for word in words), f"0 {cost}"])
    run(f"fstcompile --acceptor --isymbols={LANG}/words.txt tmp/G.txt tmp/G.fst")


def number_transcripts() -> None:
    """Write `tmp/text.int`, the transcripts as word ids."""
    ids = read_table(f"{LANG}/words.txt")
    transcripts = read_table("data/train/text")
    write_lines(
        "tmp/text.int",
        (" ".join([key, *(ids[w] for w in text.split())]) for key, text in transcripts.items()),
    )


def compile_training_graphs(tree: str, model: str, archive: str) -> None:
    """Write, for each utterance, the graph of all the ways to say its transcript."""
    run(f"compile-train-graphs {tree} {model} tmp/L.fst ark:tmp/text.int ark:{archive}")


def compile_decoding_graph(tree: str, model: str, path: str) -> None:
    """Write HCLG for the uniform unigram grammar."""
    run(
        "fsttablecompose tmp/L_disambig.fst tmp/G.fst",
        "fstdeterminizestar --use-log=true",
        "fstminimizeencoded",
        "fstcomposecontext --read-disambig-syms=tmp/disambig_ids tmp/contexts",
        "fstarcsort --sort_type=ilabel > tmp/CLG.fst",
    )
    run(
        f"make-h-transducer --disambig-syms-out=tmp/disambig_tids tmp/contexts {tree} {model}",
        "fsttablecompose - tmp/CLG.fst",
        "fstdeterminizestar --use-log=true",
        "fstrmsymbols tmp/disambig_tids",
        "fstrmepslocal",
        "fstminimizeencoded",
        f"add-self-loops --self-loop-scale=0.1 {model} - {path}",
    )


def pronounce(word: str) -> list[str]:
    """Return espeak-ng's phonemes for `word`, without stress marks."""
    return [phone.lstrip("',") for phone in run(f"espeak-ng -v en-us -qx --sep=' ' {word}").split()]


def write_symbols(path: str, symbols: Sequence[str]) -> None:
    """Write a symbol table that numbers `symbols` from 1."""
    write_lines(path, (f"{symbol} {n}" for n, symbol in enumerate(["<eps>", *symbols])))


def topology(num_phones: int) -> Iterator[str]:
    """Yield one left-to-right HMM, shared by all phones."""
    yield from ("<Topology>", "<TopologyEntry>", "<ForPhones>")
    yield " ".join(str(phone) for phone in range(1, num_phones + 1))
    yield "</ForPhones>"
    for n in range(HMM_STATES):
        yield f"<State> {n} <PdfClass> {n} <Transition> {n} 0.7 <Transition> {n + 1} 0.3 </State>"
    yield from (f"<State> {HMM_STATES} </State>", "</TopologyEntry>", "</Topology>")


def _compile_lexicon(lexicon: Mapping[str, Sequence[str]], path: str) -> None:
    """Write a phones-to-words transducer with optional silence before, between and after words."""
    may_pause, word_start = 0, 1
    arcs = [f"{may_pause} {word_start} {label} <eps> {math.log(2)}" for label in ("<eps>", SILENCE)]
    num_states = 2
    for word, phones in lexicon.items():
        states = [word_start, *range(num_states, num_states + len(phones) - 1), may_pause]
        num_states += len(phones) - 1
        for n, phone in enumerate(phones):
            arcs.append(f"{states[n]} {states[n + 1]} {phone} {'<eps>' if n else word}")
    write_lines("tmp/L.txt", [*arcs, word_start])
    run(
        f"fstcompile --isymbols={LANG}/phones.txt --osymbols={LANG}/words.txt tmp/L.txt",
        "fstrmepsilon",
        f"fstarcsort --sort_type=olabel > {path}",
    )
