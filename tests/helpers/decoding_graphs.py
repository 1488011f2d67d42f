"""Small decoding graphs, made by Kaldi's programs as its scripts make them, and their paths."""

import math
from collections import defaultdict

import numpy as np

from egsmith.alignment.vocabulary import Vocabulary
from egsmith.alignment.word_graph import WordGraph
from egsmith.fst.transducer import Transducer, read_transducer
from egsmith.hmm.transition_model import TRANSITION_MODEL
from trees import RandomSystem

# OpenFst loads its rarer types from here.
WITH_ALL_TYPES = 'export LD_LIBRARY_PATH="$(dirname "$(command -v fstconvert)")/../lib/fst"; '

SILENCE = 1
# Two words sound alike, some begin others, one has two pronunciations, and one has none.
LEXICON = {
    "a": [(2,)],
    "be": [(2, 4), (4, 4, 2)],
    "bee": [(2, 4)],
    "cab": [(2, 4, 2)],
    "dad": [(4, 2, 2, 4)],
    "mute": [],
}
SPOKEN = [word for word in LEXICON if LEXICON[word]]
_WORDS = {word: label for label, word in enumerate(["<eps>", *LEXICON, "#0"])}
_BACKOFF, _AFTER_SILENCE = 5, 8
_ENDINGS = {("a", (2,)): (6,), ("be", (2, 4)): (6,), ("bee", (2, 4)): (7,)}

# Topology, context, whether self-loops are reordered, and their scale.
SYSTEMS = {
    "biphones": ("chain", (2, 1), True, 1.0),
    "triphones, not reordered": ("chain", (3, 1), False, 0.1),
    "two states": ("no self-loop", (3, 1), True, 1.0),
}


class DecodingSystem:
    """A random tree, with `HCLr.fst` and `Gr.fst`, and with an `HCLG.fst` of a backoff bigram."""

    def __init__(self, kaldi, folder, topology, context, reorder, loop_scale):
        self.folder, self.reorder = folder, reorder
        self.random = RandomSystem(1, topology, context)
        self.transitions = self.random.model
        for name, text in {
            "tree": self.random.text,
            "words.txt": "".join(f"{word} {label}\n" for word, label in _WORDS.items()),
            "disambig.int": "5\n6\n7\n8\n",
            "L.txt": _lexicon(),
            "G.txt": _bigram(),
        }.items():
            (folder / name).write_text(text)
        (folder / "final.mdl").write_bytes(TRANSITION_MODEL.encode(self.transitions))

        def with_hmms(name):
            return (
                f"fstcomposecontext --context-size={context[0]} --central-position={context[1]} "
                f"--read-disambig-syms=disambig.int labels | fstarcsort > C{name}.fst; "
                f"make-h-transducer --disambig-syms-out={name}.int labels tree final.mdl H.fst; "
                f"fsttablecompose H.fst C{name}.fst | fstdeterminizestar"
            )

        loops = f"add-self-loops --self-loop-scale={loop_scale} --reorder={str(reorder).lower()}"
        kaldi(
            f"set -e; {WITH_ALL_TYPES} fstcompile L.txt | fstarcsort --sort_type=olabel > L.fst; "
            f"fstcompile G.txt G.fst; fstdeterminizestar L.fst | {with_hmms('L')} |"
            f"{loops} --disambig-syms=L.int final.mdl | fstarcsort --sort_type=olabel |"
            "fstconvert --fst_type=olabel_lookahead --save_relabel_opairs=relabel > HCLr.fst; "
            "fstrelabel --relabel_ipairs=relabel G.fst | fstconvert --fst_type=const > Gr.fst; "
            f"fsttablecompose L.fst G.fst | fstdeterminizestar | {with_hmms('LG')} |"
            f"fstrmsymbols LG.int | fstrmepslocal | fstminimizeencoded | {loops} final.mdl |"
            "fstconvert --fst_type=const > HCLG.fst",
            cwd=folder,
        )
        self.graphs = {kind: DecodingGraph(kaldi, self, kind) for kind in ("HCLr", "HCLG")}


class DecodingGraph:
    def __init__(self, kaldi, system, kind):
        self.system, self.transitions, self._kaldi = system, system.transitions, kaldi
        self.path = system.folder / f"{kind}.fst"
        grammar = system.folder / "Gr.fst" if kind == "HCLr" else None
        self.vocabulary = Vocabulary.read(self.path, grammar, system.folder / "words.txt")
        self.disambiguation = [*map(int, (system.folder / "L.int").read_text().split())]
        self.disambiguation = self.disambiguation if grammar else []
        self.transducer = read_transducer(self.path)
        self.words = self.extract(self.vocabulary.labels.values())

    def extract(self, words):
        return WordGraph.extract(self.transducer, self.disambiguation, self.transitions, words)

    def labels(self, text):
        return np.array([self.vocabulary.labels[word] for word in text.split()], np.int32)

    def composed(self, text):
        """The bytes of the transcript's graph, by OpenFst."""
        labels = self.labels(text).tolist()
        lines = [f"{i} {i + 1} {label} {label}\n" for i, label in enumerate(labels)]
        pairs = "".join(f"{label} 0\n" for label in self.disambiguation)
        (self.system.folder / "pairs").write_text(pairs)
        return self._kaldi(
            f"{WITH_ALL_TYPES} fstcompile | fstcompose <(fstconvert --fst_type=vector "
            f"{self.path.name}) - | fstrelabel --relabel_ipairs=pairs",
            input="".join([*lines, f"{len(labels)}\n"]).encode(),
            cwd=self.system.folder,
        ).stdout

    def paths(self, text, frames):
        """The least cost of each way to say the text in that many frames, by OpenFst."""
        path = self.system.folder / "composed.fst"
        path.write_bytes(self.composed(text))
        graph = read_transducer(path)
        return costs_of_paths(graph, graph.inputs, frames)


def costs_of_paths(graph, labels, frames):
    """The least cost of each sequence of that many labels, in a graph without epsilon cycles."""
    bounds, finals = graph.bounds.tolist(), graph.finals.tolist()
    arcs = list(zip(labels.tolist(), graph.targets.tolist(), graph.costs.tolist(), strict=True))
    found = defaultdict(lambda: math.inf)
    pending = [(graph.start, (), 0.0)]
    while pending:
        state, ids, cost = pending.pop()
        if len(ids) == frames and finals[state] < math.inf:
            found[ids] = min(found[ids], cost + finals[state])
        pending += [
            (target, (*ids, label) if label else ids, cost + more)
            for label, target, more in arcs[bounds[state] : bounds[state + 1]]
            if len(ids) < frames or not label
        ]
    return dict(found)


def transducer(arcs, finals):
    """From (source, target, input, output, cost) in order of source, and the final states."""
    table = np.array([arc[:4] for arc in arcs], np.int32)
    final_costs = np.full(table[:, :2].max() + 1, np.inf, np.float32)
    final_costs[finals] = 0
    bounds = np.searchsorted(table[:, 0], np.arange(len(final_costs) + 1))
    costs = np.array([arc[4] for arc in arcs], np.float32)
    return Transducer(0, bounds, table[:, 2], table[:, 3], table[:, 1], costs, final_costs)


def _lexicon():
    """State 1 is between words, and state 2 is before an optional silence."""
    backoff = f"1 1 {_BACKOFF} {_WORDS['#0']}"
    lines = ["0 1 0 0 0.5", "0 2 0 0 0.9", f"2 3 {SILENCE} 0", f"3 1 {_AFTER_SILENCE} 0", backoff]
    free = 4
    for word, pronunciations in LEXICON.items():
        for phones in pronunciations:
            state, output = 1, _WORDS[word]
            for phone in (*phones, *_ENDINGS.get((word, phones), ())):
                lines.append(f"{state} {free} {phone} {output}")
                state, output, free = free, 0, free + 1
            lines += [f"{state} 1 0 0 0.5", f"{state} 2 0 0 0.9"]
    return "\n".join([*lines, "1\n"])


def _bigram():
    """State 0 is the unigrams. States 1 and 2 follow `a` and `be`, and have a few bigrams."""
    after = {"a": 1, "be": 2}
    bigrams = [(0, word, 1.5 + rank / 8) for rank, word in enumerate(SPOKEN)]
    bigrams += [(1, "be", 0.5), (1, "a", 3.0), (2, "cab", 0.75)]
    lines = [f"{s} {after.get(w, 0)} {_WORDS[w]} {_WORDS[w]} {cost}" for s, w, cost in bigrams]
    lines += [f"{state} 0 {_WORDS['#0']} 0 0.625" for state in after.values()]
    return "\n".join([*lines, "0 2.0\n"])
