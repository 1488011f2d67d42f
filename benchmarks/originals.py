"""The experiment that benchmarks repeat: AN4 from the reference data, or else the demo."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import BenchmarkError

PROJECT = Path(__file__).resolve().parents[1]


class LatticeSet(NamedTuple):
    """Directories of the experiment."""

    data: str
    alignments: str
    lattices: str


@dataclass(frozen=True)
class Original:
    description: str
    root: Path
    transforms: str
    lattice_sets: dict[str, LatticeSet]
    deepest: str
    """The set with the most arcs a frame."""
    chain_graphs: str
    copies: int
    """How many make x1, which is about 42 minutes of any corpus."""

    @property
    def graphs(self) -> Path:
        return self.root / self.chain_graphs


def find() -> Original:
    named = os.environ.get("EGSMITH_REFERENCE_DATA")
    an4 = (PROJECT / (named or "../shared") / "an4").resolve()
    if an4.is_dir():
        return _an4(an4)
    if named:
        raise BenchmarkError(f"EGSMITH_REFERENCE_DATA is set, but {an4} is not a directory")
    return _DEMO


def _an4(root: Path) -> Original:
    return Original(
        description="AN4",
        root=root,
        transforms="exp/tri3_ali",
        lattice_sets={
            "thin": LatticeSet("data/train", "exp/nnet2_ali", "exp/denlats_thin"),
            "wide": LatticeSet("data/train", "exp/nnet2_ali", "exp/denlats_wide"),
            "long": LatticeSet("data/long", "exp/nnet2_ali_long", "exp/denlats_long"),
            "deep": LatticeSet("data/deep", "exp/nnet2_ali_long", "exp/denlats_deep"),
            "numerators": LatticeSet("data/train", "exp/nnet2_ali", "exp/tri3_lats"),
        },
        deepest="deep",
        chain_graphs="exp/chain_big",
        copies=1,
    )


_DEMO = Original(
    description="the demo corpus (x1 is 6 copies)",
    root=PROJECT / "demo",
    transforms="exp/tri_ali",
    lattice_sets={
        "wide": LatticeSet("data/train", "exp/nnet2_ali", "exp/denlats"),
        "numerators": LatticeSet("data/train", "exp/nnet2_ali", "exp/tri_lats"),
    },
    deepest="wide",
    chain_graphs="exp/chain",
    copies=6,
)
