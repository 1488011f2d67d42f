"""What the manual shows of each public class and function. Only code spans count, in these places:

- anywhere, one that starts with the name: `Name(a, *, b)`, `Name.member`, `Name.member(a)`;
- the other cells of a table's row that starts with the name;
- the first column of a table that is headed "Argument of `Name`", "Member of `Name`" or the like.
"""

import re
from collections import defaultdict

from support import PROJECT

FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)

_NAME = re.compile(r"([\w.]+)(?:\((.*)\))?")
# How the manual words special methods.
_SPECIAL = {
    r"`\w+\[\w+\]`": "__getitem__",
    r"`\w+ in \w+`": "__contains__",
    r"`len\(\w+\)`": "__len__",
    r"`\+`": "__add__",
    r"\ba context\b": "__enter__",
    r"\biterate\b": "__iter__",
}


def prose(*pages):
    return "\n".join(FENCED.sub("", (PROJECT / page).read_text(encoding="utf-8")) for page in pages)


def spans(text):
    return re.findall(r"`([^`]+)`", text)


def tables(text):
    """The cells of each table's heading, and those of its rows."""
    for table in re.findall(r"(?:^\|.*\|$\n?)+", text, re.MULTILINE):
        heading, _, *rows = (re.split(r"(?<!\\)\|", line)[1:-1] for line in table.splitlines())
        yield heading, rows


def section(page, title):
    """The text under the heading `title`, which is set as code."""
    text = (PROJECT / page).read_text(encoding="utf-8")
    (found,) = re.findall(rf"^### `{title}`\n(.*?)(?=^#|\Z)", text, re.DOTALL | re.MULTILINE)
    return found


def first_column(text):
    return [span for _, rows in tables(text) for row in rows for span in spans(row[0])]


class Shown:
    """`parameters` are by `Name` or `Name.member`, and `members` by `Name`.

    `groups` has the names that a heading such as "Keyword of every dataset" stands for.
    """

    def __init__(self, text, names, groups=()):
        self.names = set()
        self.parameters, self.members = {}, defaultdict(set)
        self._public, self._groups = set(names), dict(groups)
        for span in spans(text):
            self._note(span)
        for heading, rows in tables(text):
            if about := re.fullmatch(r" (\w+) of (.*) ", heading[0]):
                self._read_first_column(*about.groups(), rows)
            else:
                self._read_rows(heading, rows)

    def _note(self, span):
        if not (match := _NAME.fullmatch(" ".join(span.split()))):
            return
        name, _, member = match[1].partition(".")
        if name in self._public:
            self.names.add(name)
            if member:
                self.members[name].add(member)
            if match[2] is not None:
                listed = (part.partition("=")[0].strip(" *") for part in match[2].split(","))
                self.parameters.setdefault(match[1], set()).update(set(listed) - {"", "..."})

    def _read_first_column(self, kind, subject, rows):
        for owner in self._groups.get(subject) or spans(subject):
            for span in (span for row in rows for span in spans(row[0])):
                self._note(
                    f"{owner}({span})" if kind in ("Argument", "Keyword") else f"{owner}.{span}"
                )

    def _read_rows(self, heading, rows):
        owners = []
        for first, *others in rows:
            # A row with an empty first cell goes on from the one above.
            if first.strip():
                owners = [span.partition("(")[0] for span in spans(first)]
            # Beside a column of fields, the next only describes them.
            rest = others[0] if heading[1] == " Field " else "|".join(others)
            special = [name for words, name in _SPECIAL.items() if re.search(words, rest)]
            for owner in owners:
                for span in (*spans(rest), *special):
                    self._note(f"{owner}.{span}")
