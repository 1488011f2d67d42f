"""The files of a trained model: which there are, and how they make a directory that Vosk loads.

Each is checked by its name and first bytes, which is quick.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from egsmith.errors import DataError, OptionError, located
from egsmith.experiment.flags import NO_CMVN, name_and_value
from egsmith.io.signatures import signed_format
from egsmith.io.sources import describe
from egsmith.io.text import read_flags, read_text
from egsmith.options import OptionsT, declarations, shortened

FeatureKind: TypeAlias = Literal["mfcc", "fbank"]
Layout: TypeAlias = Literal["vosk", "flat-vosk", "kaldi-online", "kaldi"]

DEFAULT_CMVN = "--norm-means=true"
_VOSK_SEARCH = {"max-active": 7000, "beam": 13.0, "lattice-beam": 6.0}
"""What Vosk uses for a model that has no `model.conf`."""
_OFFLINE_FLAGS = {"channel", "min-duration", "output-format", "subtract-mean"}
_OFFLINE_FLAGS |= {"utt2spk", "vtln-map", "vtln-warp", "write-utt2dur"}
"""`compute-mfcc-feats` takes these, but Vosk stops at them."""

_SIGNATURE_BYTES = 512
_NETWORK_HEAD_BYTES = 1 << 22
"""A network's nodes follow the transition model, which is far smaller than this."""
_CONTENTS = {
    ".mdl": "an acoustic model",
    ".fst": "an OpenFst FST",
    ".ie": "an iVector extractor",
    ".dubm": "a single diagonal GMM",
    ".txt": "a symbol table",
    ".carpa": "a compiled ARPA language model",
    "tree": "a decision tree",
}
"""How `signed_format` starts to name a sound file, by the file's ending or else its name."""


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
                paths = _files_under(root, self.directory)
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
            return {**copies, **{k: _as_config(v) for k, v in self._vosk_configs(root).items()}}

    def _vosk_configs(self, root: Path) -> dict[str, Mapping[str, object]]:
        flags = config_flags(root, self.feature_config)
        features = {name: flags[name] for name in flags if name not in _OFFLINE_FLAGS}
        # Without these, Vosk stops at audio of another rate.
        features |= {"allow-upsample": "true", "allow-downsample": "true"}
        configs: dict[str, Mapping[str, object]] = {
            f"conf/{self.feature_kind}.conf": features,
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


def _head(root: Path, path: Path, count: int) -> bytes:
    full = root / path
    if not os.path.isfile(full):
        if os.path.exists(full):
            raise DataError(f"{path} is not a file")
        if os.path.islink(full):
            raise DataError(f"{path} is a link to {os.readlink(full)}, which does not exist")
        raise DataError(f"{path} is needed, but does not exist")
    try:
        with full.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {describe(error)}") from None


def needed(root: Path, path: Path, *, may_be_empty: bool = False) -> Path:
    """`path`, once it is known to be a file that holds nothing foreign, such as a web page."""
    head = _head(root, path, _SIGNATURE_BYTES)
    if not (head or may_be_empty):
        raise DataError(f"{path} is empty")
    found = signed_format(head)
    if found and found.startswith("a Git LFS pointer"):
        raise DataError(f"{path} is {found}; run `git lfs pull`, or download the model's zip")
    sound = (_CONTENTS.get(path.suffix or path.name, "a file of options"), "a file of options")
    if found and not found.startswith(sound):
        raise DataError(f"{path} is {found}")
    return path


def optional(root: Path, *paths: Path) -> Path | None:
    """The first of `paths` that is there, which must then be as `needed` asks."""
    return next((needed(root, path) for path in paths if os.path.lexists(root / path)), None)


def matching(root: Path, directory: Path, *patterns: str) -> list[Path]:
    """What the patterns match in a directory, in order. Links to one place count once."""
    found: dict[str, Path] = {}
    for pattern in patterns:
        for path in sorted((root / directory).glob(pattern)):
            found.setdefault(os.path.realpath(path), directory / path.relative_to(root / directory))
    return list(found.values())


def visible(root: Path, directory: Path) -> list[Path]:
    """The entries of a directory, without hidden ones and those that a Mac adds to a zip."""
    try:
        names = sorted(os.listdir(root / directory))
    except OSError as error:
        raise DataError(f"{directory} cannot be read: {describe(error)}") from None
    return [directory / name for name in names if not name.startswith((".", "__MACOSX"))]


def _files_under(root: Path, directory: Path, above: tuple[str, ...] = ()) -> Iterator[Path]:
    """All visible files at any depth. Links are followed, unless they lead back up."""
    above = (*above, os.path.realpath(root / directory))
    for path in visible(root, directory):
        if os.path.isfile(root / path):
            yield path
        elif os.path.isdir(root / path):
            target = os.path.realpath(root / path)
            if not any(Path(seen).is_relative_to(target) for seen in above):
                yield from _files_under(root, path, above)


def network_inputs(root: Path, model: Path) -> dict[str, int]:
    """The dimension of each input node of an nnet3 model. Empty for any other file."""
    head = _head(root, model, _NETWORK_HEAD_BYTES)
    nodes = re.findall(rb"\ninput-node name=(\w+) dim=(\d{1,9})\b", head)
    return {name.decode(): int(dim) for name, dim in nodes}


def config_flags(root: Path, path: Path) -> dict[str, str]:
    """The values by name in a file such as `mfcc.conf`, which has one flag on each line."""
    lines = read_flags(needed(root, path, may_be_empty=True), root)
    return dict(name_and_value(flag) for _, flag in lines)


def command_flags(root: Path, path: Path) -> dict[str, str]:
    """The values by name in a file such as `cmvn_opts`, which is part of a command line."""
    words = re.sub("#.*", "", read_text(needed(root, path, may_be_empty=True), root)).split()
    if stray := [word for word in words if not word.startswith("--")]:
        raise OptionError(f"{path}: expected --flag=value, but found {shortened(stray[0])!r}")
    return dict(map(name_and_value, words))


def picked(kind: type[OptionsT], flags: Mapping[str, str], origin: Path) -> OptionsT:
    """The options of `kind` among the flags of the file `origin`. Other flags are passed over."""
    names = {declaration.name for declaration in declarations(kind)}
    with located(str(origin)):
        return kind.from_mapping({name: flags[name] for name in flags if name in names})


def _as_config(flags: Mapping[str, object]) -> bytes:
    """The inverse of `config_flags`."""
    return os.fsencode("".join(f"--{name}={value}\n" for name, value in flags.items()))
