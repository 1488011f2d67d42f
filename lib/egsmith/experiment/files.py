"""Finding the files of a Kaldi experiment. Nothing here reads an archive."""

import contextlib
import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

from egsmith.digests import file_md5
from egsmith.errors import DataError, OptionError
from egsmith.experiment.inputs import Inputs, ModelInputs, Nnet2Inputs
from egsmith.io.specifiers import is_specifier, parse_specifier
from egsmith.io.text import read_text

InputsT = TypeVar("InputsT", bound=Inputs, covariant=True)

RATE = "frame_subsampling_factor"

_SYSTEM_FILES = (
    *("final.mdl", "tree", "phones.txt", "final.mat"),
    *("cmvn_opts", "splice_opts", "delta_opts", "delta_order"),
)


@dataclass(frozen=True)
class TablePart:
    """One archive or script file. Only a specifier that the user wrote may name a command."""

    name: str
    is_script: bool
    from_specifier: bool = False
    permissive: bool = False
    relocate: dict[str, str] | None = None
    """The prefixes to replace in the paths of a script file."""

    @property
    def location(self) -> str | Path:
        return self.name if self.from_specifier else Path(self.name)

    @property
    def specifier(self) -> str:
        name = self.name if self.from_specifier else os.path.join(".", self.name)
        return f"{'scp' if self.is_script else 'ark'}{',p' if self.permissive else ''}:{name}"


def rate_files(directories: Iterable[Path]) -> list[Path]:
    """Where a subsampling factor may stand. A directory of examples has it in `info/`."""
    return [directory / folder / RATE for directory in directories for folder in ("", "info")]


class Experiment(Generic[InputsT]):
    """The directories that `inputs` names. Paths are kept as written, relative to `root`.

    Files that the inputs have as `promised` count as present, so that a run can be planned.
    """

    def __init__(self, inputs: InputsT) -> None:
        self.inputs = inputs
        self.root = Path(inputs.root)
        self._promised = inputs.promised or {}

    def has(self, path: Path) -> bool:
        return str(path) in self._promised or (self.root / path).exists()

    def is_promised(self, directory: str) -> bool:
        """Whether it is one that the run itself makes."""
        return any(os.path.dirname(name) == directory for name in self._promised)

    def directory(self, key: str) -> Path:
        """The directory under a key of `inputs`, which must be given and exist."""
        value = self.inputs.get(key)
        if value is None:
            raise OptionError(f"inputs: {key} is needed, but not given")
        if not (self.is_promised(value) or (self.root / value).is_dir()):
            raise DataError(f"inputs: {key}: {value} is not a directory in {self.root}")
        return Path(value)

    def file(self, key: str, name: str) -> Path:
        path = self.directory(key) / name
        if not self.has(path):
            raise DataError(f"{path}: is needed, but does not exist")
        return path

    def script(self, key: str, name: str) -> TablePart:
        """A script file that must be in the directory under a key."""
        return self._part(str(self.file(key, name)), True)

    def parts(self, key: str, stem: str) -> list[TablePart]:
        """The numbered files that the directory under a key must have, if the key is given."""
        if not self.inputs.get(key):
            return []
        return self.numbered(self.directory(key), stem, needed=True)

    def _part(
        self, name: str, is_script: bool, from_specifier: bool = False, permissive: bool = False
    ) -> TablePart:
        relocate = self.inputs.relocate if is_script else None
        return TablePart(name, is_script, from_specifier, permissive, relocate)

    def text(self, path: Path) -> str:
        """A short text file. One that is absent reads as empty."""
        return self._read(path) if self.has(path) else ""

    def _read(self, path: Path) -> str:
        return self._promised.get(str(path)) or read_text(path, self.root)

    def number(self, path: Path, least: int = 1) -> int:
        text = self._read(path)
        if not (text.isascii() and text.isdigit() and int(text) >= least):
            kind = "positive whole number" if least else "whole number"
            raise DataError(f"{path}: expected a {kind}, but found {text[:40]!r}")
        return int(text)

    @property
    def model(self: "ModelExperiment") -> Path:
        if self.inputs.model is None and self.inputs.alignments is None:
            raise OptionError("inputs: give alignments, or else a model to go with the posteriors")
        if self.inputs.model is None:
            return self.file("alignments", "final.mdl")
        path = Path(self.inputs.model)
        path = path / "final.mdl" if (self.root / path).is_dir() else path
        if not self.has(path):
            is_untrained = self.has(path.parent / "configs/vars")
            hint = f"; give {path.parent} as `network`" if is_untrained else ""
            raise DataError(f"inputs: model: {path} does not exist in {self.root}{hint}")
        if path.suffix == ".raw" and self._starts_like_a_network(path):
            raise DataError(f"inputs: model: {path} has no transition model; give it as `network`")
        return path

    def _starts_like_a_network(self, path: Path) -> bool:
        with contextlib.suppress(OSError), (self.root / path).open("rb") as file:
            return b"<Nnet3>" in file.read(16)
        return False

    @property
    def system_directory(self: "ModelExperiment") -> Path:
        """Where `tree`, `final.mat` and the `*_opts` files are: as in Kaldi, by the alignments."""
        return self.directory("alignments") if self.inputs.alignments else self.model.parent

    @property
    def tree(self: "ModelExperiment") -> Path:
        for directory in (self.system_directory, self.model.parent):
            if self.has(directory / "tree"):
                return directory / "tree"
        raise DataError(f"{self.system_directory / 'tree'}: is needed, but does not exist")

    @property
    def phones(self: "ModelExperiment") -> Path | None:
        path = self.system_directory / "phones.txt"
        return path if self.has(path) else None

    def system_files(self: "ModelExperiment") -> list[Path]:
        """The model, and all that may be read beside it. Most need not exist."""
        names = ("tree", "delta_order", "cmvn_opts", "final.mat")
        beside_model = [self.model.parent / name for name in names]
        files = [self.model, self.tree, *beside_model]
        return files + [self.system_directory / name for name in _SYSTEM_FILES]

    def ivector_files(self) -> list[Path]:
        """Those that describe any online iVectors. Only the first must exist."""
        if not self.inputs.online_ivectors:
            return []
        period = self.file("online-ivectors", "ivector_period")
        return [period, period.with_name("final.ie.id"), period.with_name("final.ie")]

    def extractor_id(self, directory: Path) -> str:
        """Empty if there is no extractor."""
        if self.has(directory / "final.ie.id") or not self.has(directory / "final.ie"):
            return self.text(directory / "final.ie.id")
        return file_md5(self.root / directory / "final.ie")

    @property
    def transform_directory(self: "Nnet2Experiment") -> Path | None:
        if self.inputs.transforms is not None:
            return self.directory("transforms")
        return self.directory("alignments") if self.inputs.alignments else None

    def named_table(self, key: str, stem: str) -> list[TablePart]:
        """A table that a key gives as a specifier, a file, or a directory of numbered files."""
        if not (value := self.inputs.get(key)):
            return []
        if is_specifier(value):
            parsed = parse_specifier(value)
            name = parsed.script or parsed.archive or "-"
            if name == "-":
                raise OptionError(f"inputs: {key}: a recipe cannot read standard input")
            return [self._part(name, parsed.script is not None, True, parsed.permissive)]
        if (self.root / value).is_dir():
            return self.numbered(Path(value), stem, needed=True)
        if not self.has(Path(value)):
            raise DataError(f"inputs: {key}: {value} does not exist in {self.root}")
        return [self._part(value, value.endswith(".scp"))]

    def numbered(self, directory: Path, stem: str, *, needed: bool = False) -> list[TablePart]:
        """`stem.1.gz` to `stem.N.gz`, or with another ending, where N is in `num_jobs`.

        With a `stem.0.gz`, they start there, and end at N - 1 unless there is an N too.
        """
        if str(directory / f"{stem}.N.gz") in self._promised:
            jobs = range(1, self.number(directory / "num_jobs") + 1)
            return [self._part(str(directory / f"{stem}.{job}.gz"), False) for job in jobs]
        pattern = re.compile(rf"{stem}\.(0|[1-9]\d*)(\.scp|\.gz|\.ark|\.ark\.gz|)")
        names = glob.glob(f"{stem}.*", root_dir=self.root / directory)
        matches = [match for name in names if (match := pattern.fullmatch(name))]
        if not matches:
            if needed:
                raise DataError(f"{directory / stem}.1.gz: is needed, but does not exist")
            return []
        endings = {match[2] for match in matches}
        ending = next(e for e in (".scp", ".gz", ".ark.gz", ".ark", "") if e in endings)
        numbers = {int(match[1]) for match in matches if match[2] == ending}
        first = 0 if 0 in numbers else 1
        last = max(int(match[1]) for match in matches)
        count = last + 1 - first
        if self.has(directory / "num_jobs"):
            count = self.number(directory / "num_jobs")
            last = count if count in numbers else first + count - 1
            if beyond := [match[0] for match in matches if int(match[1]) > last]:
                raise DataError(
                    f"{directory / min(beyond)}: is beyond the {count} of {directory / 'num_jobs'}"
                    "; correct that number, or remove the files that an earlier run has left"
                )
        parts = []
        for job in range(first, last + 1):
            path = directory / f"{stem}.{job}{ending}"
            if not self.has(path):
                raise DataError(f"{path}: does not exist, but {directory} has {count} jobs")
            parts.append(self._part(str(path), ending == ".scp"))
        return parts


AnyExperiment: TypeAlias = Experiment[Inputs]
ModelExperiment: TypeAlias = Experiment[ModelInputs]
Nnet2Experiment: TypeAlias = Experiment[Nnet2Inputs]
