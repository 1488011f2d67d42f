"""Which steps lead from stored features to a network's input."""

from dataclasses import dataclass
from typing import Literal

from msgspec import UNSET, UnsetType

from egsmith.corpus.online_spec import MARKER_FILE, STATS_FILE, OnlineSpec
from egsmith.corpus.options import CmvnOptions, DeltaOptions, SpliceOptions
from egsmith.errors import DataError
from egsmith.options import Options


@dataclass(frozen=True)
class PipelineSpec:
    """The steps, in order: CMVN, raw fMLLR, deltas or splicing with LDA, and fMLLR."""

    cmvn: CmvnOptions
    deltas: DeltaOptions | None = None
    splice: SpliceOptions | None = None
    lda: list[list[float]] | None = None
    lda_file: str | None = None
    transforms: Literal["transforms", "raw_transforms"] | None = None
    online: OnlineSpec | UnsetType = UNSET
    """If set, the CMVN is online. Unset, it is not stored, so older plans keep their checksums."""

    @property
    def needs_histories(self) -> bool:
        """Whether an utterance's features depend on its speaker's earlier ones."""
        return self.online is not UNSET and self.cmvn.norm_means

    @property
    def tables(self) -> list[str]:
        """The speaker tables that it reads."""
        cmvn = ["cmvn"] if self.cmvn.norm_means and self.online is UNSET else []
        return cmvn + ([self.transforms] if self.transforms else [])

    def output_dim(self, stored_dim: int) -> int:
        if max(self.cmvn.skip_dims, default=-1) >= stored_dim:
            raise DataError(f"skip-dims {self.cmvn.skip_dims} exceed the dimension {stored_dim}")
        if self.lda is None or self.splice is None:
            return stored_dim * (1 + (self.deltas.delta_order if self.deltas else 0))
        spliced = stored_dim * (self.splice.left_context + 1 + self.splice.right_context)
        if len(self.lda[0]) not in (spliced, spliced + 1):
            raise DataError(
                f"{self.lda_file}: has {len(self.lda[0])} columns, but features of dimension "
                f"{stored_dim} give {spliced} when spliced with {as_flags(self.splice)}; for other "
                "features than it was made for, set `feat-type: raw` under inputs"
            )
        return len(self.lda)

    def describe(self) -> str:
        """The pipeline as the Kaldi programs that would compute it."""
        program = "apply-cmvn" if self.online is UNSET else "apply-cmvn-online"
        stages = [f"{program} {self._cmvn_flags(with_defaults=True)}"]
        if self.transforms == "raw_transforms":
            stages.append("transform-feats raw_trans.N")
        if self.deltas:
            stages.append(f"add-deltas {as_flags(self.deltas)}")
        if self.splice:
            stages += [f"splice-feats {as_flags(self.splice)}", f"transform-feats {self.lda_file}"]
        if self.transforms == "transforms":
            stages.append("transform-feats trans.N")
        return " | ".join(stages)

    def cmvn_files(self) -> dict[str, object]:
        """Those that tell a trainer, and then decoding, of the CMVN."""
        files: dict[str, object] = {"cmvn_opts": self._cmvn_flags(with_defaults=False)}
        if self.online is not UNSET:
            files |= {MARKER_FILE: b"", STATS_FILE: self.online.global_stats.encode()}
        return files

    def _cmvn_flags(self, *, with_defaults: bool) -> str:
        groups = [self.cmvn] if self.online is UNSET else [self.cmvn, self.online.window]
        return " ".join(as_flags(group, with_defaults=with_defaults) for group in groups).strip()


def as_flags(options: Options, *, with_defaults: bool = True) -> str:
    """The inverse of `Flags.parse`."""
    flags, defaults = [], type(options)().to_mapping()
    for name, value in options.to_mapping().items():
        if value == defaults[name] and not with_defaults:
            continue
        text = ":".join(map(str, value)) if isinstance(value, list) else str(value).lower()
        flags += [f"--{name}={text}"] if text else []
    return " ".join(flags)
