"""Limits, aliases and tabs in YAML."""

from pathlib import Path

import pytest
import yaml

from egsmith.errors import OptionError
from egsmith.recipe.yaml_files import parse_yaml, read_yaml
from experiments import load_config
from support import PROJECT, damaged


def multiplied(first, form):
    """Ten levels, each of which holds the one below nine times."""
    text = f"&a0 {first}"
    for level in range(1, 10):
        text = f"&a{level} " + form % (text + f",*a{level - 1}" * 8)
    return text


CHAIN = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))
HUGE = "x" * 50_000
REFUSED = {
    "aliases": (f"jobs: {multiplied('[x]', '[%s]')}", "line 1: over 20,000 keys and values"),
    "merges": (f"frames: {multiplied('{a: 1}', '{<<: [%s]}')}", "over 20,000 keys and values"),
    "long aliases": (f"jobs: [&a {HUGE}{', *a' * 30}]", "over 1,048,576 characters"),
    "nesting": ("frames: " + "[" * 600 + "]" * 600, "line 1: is nested more than 32 deep"),
    "nested aliases": (CHAIN, "line 32: is nested more than 32 deep"),
    "cycle": ("frames: &a {left-context: *a}", r"the alias \*a is inside its own anchor"),
    "big file": ("#" * (1 << 20) + "\n", "has over 1,048,576 bytes"),
    "int tag": ("jobs: !!int abc", "line 1: 'abc' is no !!int"),
    "bool tag": ("jobs: !!bool abc", "'abc' is no !!bool"),
    "time tag": ("jobs: !!timestamp abc", "'abc' is no !!timestamp"),
    "map tag": ("jobs: !!map abc", "expected a mapping"),
    "value tag": ("jobs: !!bool {!!value a: b}", "expected a scalar"),
    "long tagged": ("jobs: !!int 0x" + "f" * 9000, "is no !!int"),
    "escape": (r'jobs: "\UFFFFFFFF"', "a number out of range in an escape"),
    "control": ("frames:\njobs: \1", r"line 2 has the character U\+0001"),
    "nul": (r'output-dir: "a\0"', "output-dir must be text"),
    "surrogate": (r'output-dir: "\ud800"', "output-dir must be text"),
    "list as key": ("[a]: 1", "a key must be a word"),
    "long value": (f"jobs: {HUGE}", r"jobs must be a whole number, not 'x+\.\.\.x+'"),
    "long number": ("jobs: -" + "9" * 4000, r"jobs must be at least 1, not -9+\.\.\.9+"),
    "long float": ("max-skipped: " + "9" * 4000, "max-skipped must be a number"),
    "long key": (f"? {HUGE}\n: 1", "unknown key 'x"),
    "long section": (f"frames: {HUGE}", "frames: expected keys with values, not 'x"),
    "long alias": (f"jobs: *{HUGE}", "undefined alias"),
    "long twice": (f"? {HUGE}\n? {HUGE}", "line 2: x.* is given twice"),
    "two lines twice": ('"a\\nb": 1\n"a\\nb": 2', r"a\\nb is given twice"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_is_one_short_line(case, tmp_path, monkeypatch):
    text, message = REFUSED[case]
    monkeypatch.chdir(tmp_path)
    Path("c.yaml").write_text(text)
    with pytest.raises(OptionError, match=rf"^c\.yaml: .*{message}") as caught:
        load_config(["c.yaml"])
    assert len(str(caught.value)) < 250
    assert str(caught.value).isprintable()


def test_an_endless_file_is_refused():
    with pytest.raises(OptionError, match="/dev/zero: has over 1,048,576 bytes"):
        read_yaml(Path("/dev/zero"))


def test_the_limits_are_as_stated():
    for fits, form in [(31, lambda n: "[" * n + "]" * n), (19_997, lambda n: f"[{'x,' * n}]")]:
        assert parse_yaml(f"a: {form(fits)}", "text")["a"]
        with pytest.raises(OptionError, match=r"32 deep|20,000 keys"):
            parse_yaml(f"a: {form(fits + 1)}", "text")


def test_anchors_and_merges_mean_what_they_do_in_pyyaml():
    text = """
base: &base {left: a, right: &width b}
deep: {inner: &wider {<<: *base, right: c}}
frames: {<<: [*wider, {other: *width}], left: d}
tagged: [!!str 1, !!int 2]
"""
    assert parse_yaml(text, "text") == yaml.safe_load(text)
    assert parse_yaml(text, "text")["frames"] == {"left": "d", "right": "c", "other": "b"}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('a: "x\ty"', "x\ty"),
        ("a:\t'\tx\t'\t# note", "\tx\t"),
        ('a: "x\\\ty"', "x\ty"),
        ("a:\tx \ty\t\t# note", "x \ty"),
        ("a: |\n\tx\ty\n", "x\ty\n"),
        ("a: x\t\n\ty", "x y"),
        ("a:\n\tb:\t[x\ty,\tz]\n        c: d\n  \te: f", {"b": ["x\ty", "z"], "c": "d", "e": "f"}),
        ("a:\n-\tb: c\n\td: e\n\t\n", [{"b": "c", "d": "e"}]),
    ],
)
def test_tabs_stay_in_values_and_are_space_elsewhere(text, value):
    assert parse_yaml(text, "text") == {"a": value}


def test_damaged_configs_load_or_are_refused_in_one_line(tmp_path):
    messages = []
    for mutant in damaged((PROJECT / "config/demo.yaml").read_bytes(), rounds=100):
        (tmp_path / "c.yaml").write_bytes(mutant)
        try:
            read_yaml(tmp_path / "c.yaml")
        except OptionError as error:
            messages.append(str(error))
    assert messages
    assert all(message.isprintable() for message in messages)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("line", "message"),
    [("b: \a", "line 2 has the character U.0007"), ("b:\xa01\r\nc: 2", "line 2 has a no-break")],
)
def test_a_fault_has_its_line_in_any_encoding(tmp_path, encoding, line, message):
    (tmp_path / "c.yaml").write_bytes(f"a: {'é' * 20}\r\n{line}".encode(encoding))
    with pytest.raises(OptionError, match=message):
        read_yaml(tmp_path / "c.yaml")


def test_another_encoding_is_refused_by_its_line(tmp_path):
    (tmp_path / "c.yaml").write_bytes("a: 1\nb: café\n".encode("latin-1"))
    with pytest.raises(OptionError, match="line 2 is not UTF-8 text"):
        read_yaml(tmp_path / "c.yaml")
