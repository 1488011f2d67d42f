"""Looking at the files of a trained model by their names and first bytes, which is quick."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from egsmith.errors import DataError, OptionError, located
from egsmith.io.signatures import signed_format
from egsmith.io.sources import describe
from egsmith.io.text import read_flags, read_text
from egsmith.options import OptionsT, declarations, key_name, shortened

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


def files_under(root: Path, directory: Path, above: tuple[str, ...] = ()) -> Iterator[Path]:
    """All visible files at any depth. Links are followed, unless they lead back up."""
    above = (*above, os.path.realpath(root / directory))
    for path in visible(root, directory):
        if os.path.isfile(root / path):
            yield path
        elif os.path.isdir(root / path):
            target = os.path.realpath(root / path)
            if not any(Path(seen).is_relative_to(target) for seen in above):
                yield from files_under(root, path, above)


def network_inputs(root: Path, model: Path) -> dict[str, int]:
    """The dimension of each input node of an nnet3 model. Empty for any other file."""
    head = _head(root, model, _NETWORK_HEAD_BYTES)
    nodes = re.findall(rb"\ninput-node name=(\w+) dim=(\d{1,9})\b", head)
    return {name.decode(): int(dim) for name, dim in nodes}


def config_flags(root: Path, path: Path) -> dict[str, str]:
    """The values by name in a file such as `mfcc.conf`, which has one flag on each line."""
    lines = read_flags(needed(root, path, may_be_empty=True), root)
    return dict(_name_and_value(flag) for _, flag in lines)


def command_flags(root: Path, path: Path) -> dict[str, str]:
    """The values by name in a file such as `cmvn_opts`, which is part of a command line."""
    words = re.sub("#.*", "", read_text(needed(root, path, may_be_empty=True), root)).split()
    if stray := [word for word in words if not word.startswith("--")]:
        raise OptionError(f"{path}: expected --flag=value, but found {shortened(stray[0])!r}")
    return dict(map(_name_and_value, words))


def _name_and_value(flag: str) -> tuple[str, str]:
    name, equals, value = flag[2:].partition("=")
    return key_name(name), value.strip() if equals else "true"


def picked(kind: type[OptionsT], flags: Mapping[str, str], origin: Path) -> OptionsT:
    """The options of `kind` among the flags of the file `origin`. Other flags are passed over."""
    names = {declaration.name for declaration in declarations(kind)}
    with located(str(origin)):
        return kind.from_mapping({name: flags[name] for name in flags if name in names})


def as_config(flags: Mapping[str, object]) -> bytes:
    """The inverse of `config_flags`."""
    return os.fsencode("".join(f"--{name}={value}\n" for name, value in flags.items()))
