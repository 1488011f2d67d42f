"""Reading YAML as people write it, leaving the meaning of each value to its option."""

import codecs
from pathlib import Path
from typing import Any, ClassVar

import yaml

from egsmith.errors import OptionError
from egsmith.io.sources import describe

_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


class _Loader(yaml.SafeLoader):
    """Values stay text: YAML itself would read `1:2:3` in base 60, and `010` in base 8."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value} is given twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """The top-level keys of a file, which may have a BOM, CRLF or tabs."""
    try:
        data = path.read_bytes()
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return parse_yaml(data.decode("utf-16" if is_wide else "utf-8-sig"), str(path))
    except OSError as error:
        raise OptionError(f"{path}: cannot be read: {describe(error)}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise OptionError(f"{path}: line {line} is not UTF-8 text; save it as UTF-8") from None


def parse_yaml(text: str, name: str) -> dict[str, Any]:
    try:
        document = yaml.load(text.expandtabs(), _Loader)
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise OptionError(f"{name}: {where}{error.problem}{_unseen_cause(text)}") from None
    except yaml.YAMLError as error:
        raise OptionError(f"{name}: {error}") from None
    if not isinstance(document, dict):
        raise OptionError(f"{name}: expected keys with values, such as `inputs:`")
    return document


def _unseen_cause(text: str) -> str:
    """Names white space that looks right in an editor, for YAML that does not parse."""
    lines = list(enumerate(text.splitlines(), 1))
    for number, line in lines:
        if "\N{NO-BREAK SPACE}" in line:
            return f"; line {number} has a no-break space"
    indented = {line[0]: number for number, line in reversed(lines) if line[:1].isspace()}
    if " " in indented and (number := indented.get("\t", 0)):
        return f"; line {number} is indented with a tab, but line {indented[' ']} with spaces"
    return ""
