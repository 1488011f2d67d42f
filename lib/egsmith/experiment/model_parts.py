"""The parts of a trained model, and how they make a directory that Vosk loads."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from egsmith.errors import DataError, located
from egsmith.experiment.model_files import as_config, config_flags, files_under, optional

FeatureKind: TypeAlias = Literal["mfcc", "fbank"]
Layout: TypeAlias = Literal["vosk", "flat-vosk", "kaldi-online", "kaldi"]

NO_CMVN = "--norm-means=false"
DEFAULT_CMVN = "--norm-means=true"
_VOSK_SEARCH = {"max-active": 7000, "beam": 13.0, "lattice-beam": 6.0}
"""What Vosk uses for a model that has no `model.conf`."""


@dataclass(frozen=True)
class ExtractorFiles:
    """An iVector extractor. The defaults are the settings of Vosk, which no model can change."""

    extractor: Path
    """`final.ie`."""
    ubm: Path
    """`final.dubm`."""
    lda: Path
    """`final.mat`."""
    cmvn_stats: Path
    """`global_cmvn.stats`."""
    cmvn_config: Path
    """`online_cmvn.conf`."""
    left_context: int
    right_context: int
    online_cmvn_iextractor: bool = False
    """Whether the extractor takes normalized features. The UBM always does."""
    period: int = 10
    num_gselect: int = 5
    min_post: float = 0.025
    posterior_scale: float = 0.1
    max_count: float = 100.0

    @property
    def paths(self) -> list[Path]:
        return [self.extractor, self.ubm, self.lda, self.cmvn_stats, self.cmvn_config]


@dataclass(frozen=True)
class BaseModel:
    """A chain model with all that decoding needs. Paths start in the root, or are absolute."""

    layout: Layout
    directory: Path
    model: Path
    graph: Path
    """`HCLG.fst` if there is one, and otherwise `HCLr.fst`."""
    grammar: Path | None
    """`Gr.fst`, if the graph is `HCLr.fst`."""
    disambiguation: Path | None
    """`disambig_tid.int`, if the graph is `HCLr.fst`."""
    words: Path | None
    phones: Path | None
    tree: Path | None
    denominator: Path | None
    feature_config: Path
    feature_kind: FeatureKind
    cmvn_stats: Path | None
    """The global statistics for online CMVN of the network's input, if it has that."""
    cmvn_opts: str
    """Flags for `apply-cmvn-online`, which name no file."""
    frame_subsampling_factor: int
    acoustic_scale: float
    silence_phones: tuple[int, ...]
    extractor: ExtractorFiles | None

    @property
    def model_name(self) -> str:
        """The name of `final.mdl` among the files of `packed`."""
        return "final.mdl" if self.layout == "flat-vosk" else "am/final.mdl"

    def packed(self, root: Path) -> dict[str, Path | bytes]:
        """The files of a directory that Vosk loads, by name: `root / path` to copy, or bytes.

        Raises DataError for a Kaldi model whose features Vosk would compute differently.
        """
        with located("inputs: base-model"):
            if self.layout in ("vosk", "flat-vosk"):
                paths = files_under(root, self.directory)
                return {path.relative_to(self.directory).as_posix(): root / path for path in paths}
            self._refuse_what_vosk_lacks(root)
            files = {
                self.model_name: self.model,
                "am/tree": self.tree,
                "am/den.fst": self.denominator,
                "am/global_cmvn.stats": self.cmvn_stats,
                f"graph/{'HCLr' if self.grammar else 'HCLG'}.fst": self.graph,
                "graph/Gr.fst": self.grammar,
                "graph/disambig_tid.int": self.disambiguation,
                "graph/words.txt": self.words,
                "graph/phones.txt": self.phones,
                "graph/phones/word_boundary.int": optional(
                    root, self.graph.parent / "phones/word_boundary.int"
                ),
            }
            if extractor := self.extractor:
                files["ivector/final.ie"] = extractor.extractor
                files["ivector/final.dubm"] = extractor.ubm
                files["ivector/final.mat"] = extractor.lda
                files["ivector/global_cmvn.stats"] = extractor.cmvn_stats
            copies = {name: root / path for name, path in files.items() if path}
            return {**copies, **{k: as_config(v) for k, v in self._vosk_configs(root).items()}}

    def _vosk_configs(self, root: Path) -> dict[str, Mapping[str, object]]:
        # Without these, Vosk stops at audio of another rate.
        resampling = {"allow-upsample": "true", "allow-downsample": "true"}
        configs: dict[str, Mapping[str, object]] = {
            f"conf/{self.feature_kind}.conf": config_flags(root, self.feature_config) | resampling,
            "conf/model.conf": {
                **_VOSK_SEARCH,
                "acoustic-scale": self.acoustic_scale,
                "frame-subsampling-factor": self.frame_subsampling_factor,
                # Vosk needs at least one, and `prepare_lang.sh` numbers them first.
                "endpoint.silence-phones": ":".join(map(str, self.silence_phones or (1,))),
            },
        }
        if extractor := self.extractor:
            configs["ivector/online_cmvn.conf"] = config_flags(root, extractor.cmvn_config)
            configs["ivector/splice.conf"] = {
                "left-context": extractor.left_context,
                "right-context": extractor.right_context,
            }
        return configs

    def _refuse_what_vosk_lacks(self, root: Path) -> None:
        advice = "; write `chain:` in place of `finetune:`, and train and decode with Kaldi"
        if self.cmvn_opts not in (NO_CMVN, DEFAULT_CMVN):
            raise DataError(
                f"{self.directory} has online CMVN with {self.cmvn_opts}, but Vosk applies it "
                f"only with its defaults{advice}"
            )
        if self.extractor and self.extractor.online_cmvn_iextractor:
            raise DataError(
                f"{self.extractor.extractor} takes features after online CMVN "
                f"(online_cmvn_iextractor), which Vosk cannot give it{advice}"
            )
