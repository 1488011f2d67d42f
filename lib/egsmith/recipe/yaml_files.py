"""Reading YAML as people write it, leaving the meaning of each value to its option."""

import contextlib
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import yaml

from egsmith.errors import OptionError, located
from egsmith.io.sources import describe
from egsmith.options import shortened

# These hold with every alias written out, since a few lines of aliases can stand for gigabytes.
_MAX_LENGTH = 1 << 20
_MAX_VALUES = 20_000
_MAX_DEPTH = 32

_MAX_TAGGED_LENGTH = 100
_TAB_STOP = 8
_TAG = "tag:yaml.org,2002:"
_KEPT_TAGS = (f"{_TAG}null", f"{_TAG}merge")


class _TabLoader(yaml.SafeLoader):
    """Tabs indent and separate as spaces up to the next tab stop do, but stay tabs in a value.

    PyYAML finds its way with `peek` and `column`, and takes the text of values with `prefix`.
    """

    _is_in_quotes = False

    def peek(self, index: int = 0) -> str:
        character = super().peek(index)
        return " " if character == "\t" and not self._is_in_quotes else character

    def forward(self, length: int = 1) -> None:
        for character in self.prefix(length):
            super().forward()
            if character == "\t":
                self.column += -self.column % _TAB_STOP

    def scan_flow_scalar(self, style: str) -> Any:
        self._is_in_quotes = True
        token = super().scan_flow_scalar(style)
        self._is_in_quotes = False
        return token


class _Extent(NamedTuple):
    """The size of a node with its aliases written out."""

    values: int
    length: int
    depth: int


class _Loader(_TabLoader):
    """Values stay text: YAML itself would read `1:2:3` in base 60, and `010` in base 8."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    # Unlike SafeLoader's, this takes no section for a single value.
    construct_scalar = yaml.constructor.BaseConstructor.construct_scalar  # type: ignore[assignment]

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self._extents: dict[yaml.Node, _Extent] = {}
        self._values = 0
        self._length = 0
        self._depth = 0

    def check_printable(self, text: str) -> None:
        if barred := self.NON_PRINTABLE.search(text):
            line, code = text.count("\n", 0, barred.start()) + 1, ord(barred[0])
            raise OptionError(f"line {line} has the character U+{code:04X}, which YAML bars")

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            node: Any = super().compose_node(parent, index)
            if node not in self._extents:
                raise _fault(f"the alias *{event.anchor} is inside its own anchor", event)
            self._count(self._extents[node], event)
            return node
        values = self._values
        length = self._length
        self._count(_Extent(1, len(getattr(event, "value", "")), 1), event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        depth = 1 + max((self._extents[child].depth for child in _children(node)), default=0)
        self._extents[node] = _Extent(self._values - values, self._length - length, depth)
        _check_keys(node)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if not isinstance(node, yaml.ScalarNode) or node.tag == f"{_TAG}str":
            return super().construct_object(node, deep)
        # PyYAML converts values with a tag such as `!!int` unchecked, and some in quadratic time.
        if len(node.value) <= _MAX_TAGGED_LENGTH:
            with contextlib.suppress(ValueError, LookupError, AttributeError):
                return super().construct_object(node, deep)
        raise _fault(f"{node.value!r} is no {node.tag.replace(_TAG, '!!')}", node)

    def _count(self, extent: _Extent, event: yaml.Event) -> None:
        self._values += extent.values
        self._length += extent.length
        if self._depth + extent.depth > _MAX_DEPTH:
            raise _fault(f"is nested more than {_MAX_DEPTH} deep", event)
        if self._values > _MAX_VALUES:
            raise _fault(f"over {_MAX_VALUES:,} keys and values, with aliases written out", event)
        if self._length > _MAX_LENGTH:
            raise _fault(f"over {_MAX_LENGTH:,} characters, with aliases written out", event)


def read_yaml(path: Path) -> dict[str, Any]:
    """The top-level keys of a file in UTF-8 or UTF-16, which may have a BOM, CRLF or tabs."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_LENGTH + 1)
    except OSError as error:
        raise OptionError(f"{path}: cannot be read: {describe(error)}") from None
    if len(data) > _MAX_LENGTH:
        raise OptionError(f"{path}: has over {_MAX_LENGTH:,} bytes, too many for a config")
    try:
        return parse_yaml(data, str(path))
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise OptionError(f"{path}: line {line} is not UTF-8 text; save it as UTF-8") from None


def parse_yaml(text: str | bytes, name: str) -> dict[str, Any]:
    with located(shortened(name, 200)):
        document = _load(text)
        if not isinstance(document, dict):
            raise OptionError("expected keys with values, such as `inputs:`")
    return document


def _load(text: str | bytes) -> Any:
    try:
        return yaml.load(text, _Loader)
    except OptionError:
        raise
    except yaml.MarkedYAMLError as error:
        mark, problem = error.problem_mark, shortened(str(error.problem), 120)
        if mark is not None:
            problem = f"line {mark.line + 1}: {problem}{_unseen_cause(mark.buffer or '')}"
        raise OptionError(problem) from None
    except (ValueError, OverflowError):
        raise OptionError("has a number out of range in an escape or a directive") from None


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _check_keys(node: yaml.Node) -> None:
    """Comes before merging, after which a key may rightly be there twice."""
    seen = set()
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
        if not isinstance(key, yaml.ScalarNode):
            raise _fault("a key must be a word, not a list or a section", key)
        if key.value in seen:
            raise _fault(f"{key.value} is given twice", key)
        seen.add(key.value)


def _fault(problem: str, place: Any) -> OptionError:
    return OptionError(f"line {place.start_mark.line + 1}: {shortened(problem, 120)}")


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
