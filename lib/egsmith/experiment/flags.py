"""Options as Kaldi's `*_opts` files hold them: reading such flags, and writing them."""

import contextlib
import shlex
from pathlib import Path
from typing import NamedTuple

from egsmith.errors import OptionError, located
from egsmith.io.text import read_flags
from egsmith.options import Options, OptionsT, key_name

NO_CMVN = "--norm-means=false"


class Flags(NamedTuple):
    """Command-line text such as `--norm-vars=true`, and the key or file that holds it."""

    text: str
    origin: str

    def parse(self, kind: type[OptionsT], root: Path) -> OptionsT:
        """As in Kaldi, each `--config=FILE` is read first, and a later flag replaces an earlier."""
        with located(self.origin):
            files, given = self._divided()
            flags = [flag for file in files for _, flag in read_flags(file, root)] + given
            return kind.from_mapping(dict(map(name_and_value, flags)))

    def files(self) -> list[Path]:
        """Those that a `--config` names, relative to the root. They need not exist.

        Flags that cannot be read name none: the step that needs them says why.
        """
        with contextlib.suppress(OptionError):
            return self._divided()[0]
        return []

    def _divided(self) -> tuple[list[Path], list[str]]:
        try:
            words = shlex.split(self.text, comments=True)
        except ValueError as error:
            raise OptionError(f"{self.text!r}: {error}") from None
        files, others = [], []
        for word in words:
            name, value = name_and_value(word)
            if name != "config":
                others.append(word)
            elif "=" in word and value:
                files.append(Path(value))
            else:
                raise OptionError("--config needs a file, as in --config=conf/cmvn.conf")
        return files, others


def name_and_value(flag: str) -> tuple[str, str]:
    if not flag.startswith("--"):
        raise OptionError(f"expected --flag=value, but found {flag!r}")
    name, equals, value = flag[2:].partition("=")
    return key_name(name), value.strip() if equals else "true"


def as_flags(options: Options, *, with_defaults: bool = True) -> str:
    """The inverse of `Flags.parse`."""
    flags, defaults = [], type(options)().to_mapping()
    for name, value in options.to_mapping().items():
        if value == defaults[name] and not with_defaults:
            continue
        text = ":".join(map(str, value)) if isinstance(value, list) else str(value).lower()
        flags += [f"--{name}={text}"] if text else []
    return " ".join(flags)
