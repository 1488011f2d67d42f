"""A corpus repeated under new keys, as a Kaldi experiment and as the tables that commands take."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.measuring import shell
from benchmarks.originals import LatticeSet, Original
from egsmith.io.codec import Codec, as_stored
from egsmith.io.matrices import DOUBLE_MATRIX, INT_VECTOR, MATRIX, STORED_MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.io.text import read_mapping
from egsmith.lattice.codec import COMPACT_LATTICE

FRAMES_PER_HOUR = 360_000
INPUTS = {
    "data": "data",
    "lang": "lang",
    "alignments": "ali",
    "lattices": "lats",
    "model": "ali/final.mdl",
    "transforms": "ali",
}
"""The `inputs` of a config, for a `root` that `repeat` made."""

_MOST_PARTS = 10
_SYSTEM_FILES = ("final.mdl", "tree", "final.mat", "cmvn_opts", "splice_opts")


@dataclass(frozen=True)
class Corpus:
    """Every table is in `parts` files, split alike, as for Kaldi's jobs."""

    root: Path
    times: int
    parts: int
    frames: int

    @property
    def hours(self) -> float:
        return self.frames / FRAMES_PER_HOUR

    def feature_pipe(self, part: int | str) -> str:
        """Kaldi's commands for the network's input, ending on standard output."""
        speakers = f"--utt2spk=ark:data/utt2spk.{part}"
        return (
            f"apply-cmvn {speakers} scp:data/cmvn.scp scp:data/feats.{part}.scp ark:- | "
            "splice-feats --left-context=3 --right-context=3 ark:- ark:- | "
            "transform-feats ali/final.mat ark:- ark:- | "
            f"transform-feats {speakers} ark:ali/trans.{part} ark:- ark:-"
        )

    def with_tables(self) -> "Corpus":
        """Add feats.ark, ali.ark, post.ark and lat.ark, each one plain file."""
        if not (self.root / "post.ark").exists():
            shell(
                "rm -f feats.ark ali.ark lat.ark;"
                f"for n in $(seq {self.parts}); do {self.feature_pipe('$n')} >>feats.ark;"
                "gunzip -c ali/ali.$n.gz >>ali.ark; gunzip -c lats/lat.$n.gz >>lat.ark; done;"
                "ali-to-pdf ali/final.mdl ark:ali.ark ark:- | ali-to-post ark:- ark:post.new;"
                "mv post.new post.ark",
                self.root,
            )
        return self


def repeat(original: Original, root: Path, lattices: str, times: int) -> Corpus:
    """`lattices` names one of the original's sets. A `root` that exists is taken as it is."""
    chosen = original.lattice_sets[lattices]
    parts = min(times, _MOST_PARTS)
    count = times * original.copies
    if not root.exists():
        with tempfile.TemporaryDirectory(dir=root.parent) as folder:
            unfinished = Path(folder, root.name)
            _write_copies(original, chosen, unfinished, count, parts)
            unfinished.rename(root)
    lengths = read_mapping(original.root / chosen.data / "utt2num_frames")
    return Corpus(root, times, parts, count * sum(map(int, lengths.values())))


def _write_copies(
    original: Original, chosen: LatticeSet, root: Path, count: int, parts: int
) -> None:
    """Copy k has `rK-` before each key and speaker."""
    data, aligned, decoded = chosen
    speakers = read_mapping(original.root / data / "utt2spk")

    def load(specifier: str, codec: Codec[Any], keys: Iterable[str]) -> dict[str, bytes]:
        stored = dict(read_table(specifier, as_stored(codec), root=original.root))
        return {key: stored[key][1] for key in sorted(set(keys))}

    tables = {
        "ark,scp:data/feats.{0}.ark,data/feats.{0}.scp": load(
            f"scp:{data}/feats.scp", STORED_MATRIX, speakers
        ),
        "ark,scp:data/cmvn.{0}.ark,data/cmvn.{0}.scp": load(
            f"scp:{data}/cmvn.scp", DOUBLE_MATRIX, speakers.values()
        ),
        "ark:ali/trans.{0}": load(
            f"ark:cat {original.transforms}/trans.?|", MATRIX, speakers.values()
        ),
        "ark:ali/ali.{0}.gz": load(f"ark:gunzip -c {aligned}/ali.*.gz|", INT_VECTOR, speakers),
        "ark:lats/lat.{0}.gz": load(
            f"ark:gunzip -c {decoded}/lat.*.gz|", COMPACT_LATTICE, speakers
        ),
    }
    for name in ("data", "ali", "lats", "lang/phones"):
        (root / name).mkdir(parents=True)
    with contextlib.chdir(root):
        for part in range(1, parts + 1):
            copies = range((part - 1) * count // parts, part * count // parts)
            _write_part(part, [f"r{copy:04}-" for copy in copies], tables, speakers)
    for name in _SYSTEM_FILES:
        shutil.copyfile(original.root / "exp/nnet2" / name, root / "ali" / name)
    for name in ("phones.txt", "phones/silence.csl"):
        shutil.copyfile(original.root / "data/lang" / name, root / "lang" / name)
    shutil.copyfile(root / "lang/phones.txt", root / "ali/phones.txt")
    if (model := original.root / decoded / "final.mdl").exists():
        shutil.copyfile(model, root / "lats/final.mdl")
    shell(
        f"echo {parts} | tee ali/num_jobs >lats/num_jobs; cd data; for n in $(seq {parts}); do "
        "cat feats.$n.scp >>feats.scp; cat cmvn.$n.scp >>cmvn.scp; cat utt2spk.$n >>utt2spk; done",
        root,
    )


def _write_part(
    part: int, prefixes: list[str], tables: dict[str, dict[str, bytes]], speakers: dict[str, str]
) -> None:
    for specifier, records in tables.items():
        with TableWriter(specifier.format(part), MATRIX) as table:
            for prefix in prefixes:
                for key, encoded in records.items():
                    table.write_encoded(prefix + key, encoded)
    lines = (f"{p}{key} {p}{speakers[key]}\n" for p in prefixes for key in sorted(speakers))
    Path(f"data/utt2spk.{part}").write_text("".join(lines))
