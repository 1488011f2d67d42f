"""Made-up experiments of any dimensions, for what AN4 is too small to show."""

import contextlib
import math
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.corpus import Corpus
from benchmarks.measuring import shell
from egsmith.arrays import Int32s, Int64s
from egsmith.hmm.topology import read_topology
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.compression import compress
from egsmith.io.matrices import DOUBLE_MATRIX, INT_VECTOR, STORED_MATRIX, StoredMatrix
from egsmith.io.reader import Reader
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import FINAL, Arc, Lattice
from egsmith.nnet2 import affine, nonlinear, routing
from egsmith.nnet2.component import Component
from egsmith.nnet2.model import AcousticModel, write_acoustic_model
from egsmith.nnet2.network import Network

_TOPOLOGY = b"""<Topology> <TopologyEntry> <ForPhones> 1 2 </ForPhones>
<State> 0 <PdfClass> 0 <Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State>
</TopologyEntry> </Topology> """
_PHONE_FRAMES = 10
IVECTOR_PERIOD = 10
_PNORM_GROUP = 10
# Of every 200 phones, the last 120 have no point where paths meet, and so force a cut.
_PHONES_IN_A_CYCLE = 200
_PHONES_APART = 120


@dataclass(frozen=True)
class MadeUp:
    """Random features and labels, and a p-norm network with three hidden layers."""

    utterances: int
    frames: int
    """In each utterance."""
    dim: int = 40
    ivector_dim: int = 0
    context: int = 4
    """The network's, on each side."""
    hidden: int = 100
    pdfs: int = 200

    def write(self, root: Path) -> dict[str, str]:
        """Gives the `inputs` of a config."""
        for name in ("data", "ali", "lats", "ivectors", "lang/phones"):
            (root / name).mkdir(parents=True)
        rng = np.random.default_rng(0)
        keys = [f"u{number:06}" for number in range(self.utterances)]
        texts = {
            "data/utt2spk": "".join(f"{key} {key}\n" for key in keys),
            "lang/phones/silence.csl": "1\n",
            "ali/tree": "a tree is only copied\n",
            "ivectors/ivector_period": f"{IVECTOR_PERIOD}\n",
        }
        with contextlib.chdir(root):
            for name, text in texts.items():
                Path(name).write_text(text)
            write_acoustic_model("ali/final.mdl", self._model(rng))
            _write_matrices("data/feats", keys, (self.frames, self.dim), rng)
            if self.ivector_dim:
                shape = (self.frames // IVECTOR_PERIOD, self.ivector_dim)
                _write_matrices("ivectors/ivector_online", keys, shape, rng)
            self._write_labels(keys, rng)
            self._write_cmvn(keys, rng)
        inputs = {"data": "data", "lang": "lang", "alignments": "ali", "lattices": "lats"}
        ivectors = {"online-ivectors": "ivectors"} if self.ivector_dim else {}
        return {"root": str(root), **inputs, **ivectors}

    def _write_labels(self, keys: list[str], rng: np.random.Generator) -> None:
        with (
            TableWriter("ark:ali/ali.1.gz", INT_VECTOR) as alignments,
            TableWriter("ark:lats/lat.1.gz", COMPACT_LATTICE) as lattices,
        ):
            for key in keys:
                pdfs = rng.integers(self.pdfs, size=self.frames // _PHONE_FRAMES)
                aligned = _phones(pdfs)
                alignments.write(key, aligned.ravel())
                lattices.write(key, _lattice(aligned, _phones((pdfs + 1) % self.pdfs)))

    def _write_cmvn(self, keys: list[str], rng: np.random.Generator) -> None:
        with TableWriter("ark,scp:data/cmvn.ark,data/cmvn.scp", DOUBLE_MATRIX) as table:
            for key in keys:
                statistics = rng.normal(size=(2, self.dim + 1))
                statistics[0, -1] = self.frames
                table.write(key, statistics)

    def _model(self, rng: np.random.Generator) -> AcousticModel:
        def dense(inputs: int, outputs: int) -> Component:
            linear = rng.normal(0, inputs**-0.5, (outputs, inputs)).astype(np.float32)
            bias = np.zeros(outputs, np.float32)
            return affine.AffineComponent(learning_rate=0.01, linear=linear, bias=bias)

        offsets = np.arange(-self.context, self.context + 1, dtype=np.int32)
        inputs = self.dim + self.ivector_dim
        layers: list[Component] = [
            routing.SpliceComponent(dim=inputs, context=offsets, const_dim=self.ivector_dim)
        ]
        pooled = self.hidden // _PNORM_GROUP
        for _ in range(3):
            layers.append(dense(layers[-1].output_dim, self.hidden))
            layers.append(routing.PnormComponent(inputs=self.hidden, outputs=pooled, p=2.0))
            layers.append(_without_sums(nonlinear.NormalizeComponent, pooled))
        layers += [dense(pooled, self.pdfs), _without_sums(nonlinear.SoftmaxComponent, self.pdfs)]
        states = [(1 + (pdf > 0), 0, pdf, pdf) for pdf in range(self.pdfs)]
        transitions = TransitionModel(
            read_topology(Reader(_TOPOLOGY, binary=False)),
            np.array(states, np.int32),
            np.zeros(2 * self.pdfs + 1, np.float32),
        )
        priors = np.full(self.pdfs, 1 / self.pdfs, np.float32)
        return AcousticModel(transitions, Network(tuple(layers)), priors)


def write_features_like(corpus: Corpus, name: str, *, dim: int, ivector_dim: int) -> None:
    """Add a data directory that has the corpus's utterances, and is one of iVectors too.

    An utterance has one iVector throughout, so a chunk's is the same wherever it is drawn.
    """
    finished = corpus.root / name / "finished"
    if finished.exists():
        return
    rng = np.random.default_rng(0)
    with contextlib.chdir(corpus.root):
        shutil.rmtree(name, ignore_errors=True)
        Path(name).mkdir()
        Path(name, "ivector_period").write_text(f"{IVECTOR_PERIOD}\n")
        with _indexed(f"{name}/ivector_online") as ivectors:
            for part in range(1, corpus.parts + 1):
                with _indexed(f"{name}/feats.{part}") as features:
                    for key, stored in read_table(f"scp:data/feats.{part}.scp", STORED_MATRIX):
                        values = rng.standard_normal((len(stored), dim), np.float32)
                        features.write(key, compress(values))
                        ivector = rng.standard_normal(ivector_dim, np.float32)
                        rows = math.ceil(len(stored) / IVECTOR_PERIOD)
                        ivectors.write(key, compress(np.tile(ivector, (rows, 1))))
    speakers = "awk '{all[$2] = all[$2] FS $1} END {for (s in all) print s all[s]}'"
    shell(
        f"cp data/utt2spk {name}; for n in $(seq {corpus.parts}); do "
        f"{speakers} data/utt2spk.$n | LC_ALL=C sort | compute-cmvn-stats --spk2utt=ark:- "
        f"scp:{name}/feats.$n.scp ark,scp:{name}/cmvn.$n.ark,{name}/cmvn.$n.scp; "
        f"for table in feats cmvn; do cat {name}/$table.$n.scp >>{name}/$table.scp; done; done",
        corpus.root,
    )
    finished.touch()


def _indexed(stem: str) -> TableWriter[StoredMatrix]:
    return TableWriter(f"ark,scp:{stem}.ark,{stem}.scp", STORED_MATRIX)


def _without_sums(kind: type[nonlinear.Nonlinearity], dim: int) -> Component:
    empty = np.zeros(0, np.float32)
    return kind(dim=dim, value_sum=empty, deriv_sum=empty, count=0.0)


def _write_matrices(
    stem: str, keys: list[str], shape: tuple[int, int], rng: np.random.Generator
) -> None:
    with _indexed(stem) as table:
        for key in keys:
            table.write(key, compress(rng.standard_normal(shape, np.float32)))


def _phones(pdfs: Int64s) -> Int32s:
    """A row of transition-ids for each phone: its way out and then, as Kaldi has it, its loops."""
    ids = np.repeat(2 * pdfs[:, None] + 1, _PHONE_FRAMES, axis=1).astype(np.int32)
    ids[:, 0] += 1
    return ids


def _lattice(aligned: Int32s, rivals: Int32s) -> Lattice:
    """State 2n is before phone n of the alignment, and 2n + 1 before its rival if paths differ."""
    arcs: list[Arc] = []
    count = len(aligned)

    def is_apart(phone: int) -> bool:
        return phone < count and phone % _PHONES_IN_A_CYCLE > _PHONES_IN_A_CYCLE - _PHONES_APART

    for phone, (own, rival) in enumerate(zip(aligned.tolist(), rivals.tolist(), strict=True)):
        arcs.append((2 * phone, 2 * phone + 2, 0, 0.0, 0.0, own))
        if is_apart(phone) or is_apart(phone + 1) or phone % 4 == 0:
            source = 2 * phone + is_apart(phone)
            arcs.append((source, 2 * phone + 2 + is_apart(phone + 1), 0, 0.01, 0.0, rival))
    return Lattice.from_arcs([*arcs, (2 * count, FINAL, 0, 0.0, 0.0, [])])
