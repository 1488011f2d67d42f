"""What the manual gave a release's users stays: commands, flags, defaults, keys, rules and bytes.

Lines may be added to the files beside this one. To change one takes an entry in the changelog.
"""

import re
from pathlib import Path

import click
import pytest

from audio_runs import TEST, audio_config
from egsmith.cli.main import COMMANDS
from egsmith.cli.main import egsmith as program
from egsmith.cli.recipe import CONFIG
from egsmith.options import declarations
from experiments import SECTIONS, digests, write_config
from manual import first_column, prose, section, spans, tables
from support import egsmith


def pinned(name):
    return Path(__file__).with_name(name).read_text().splitlines()


def command_lines():
    for name in COMMANDS:
        command = program.get_command(click.Context(program), name)
        arguments = [p for p in command.params if isinstance(p, click.Argument)]
        yield " ".join([name, *(p.name.upper() + "..." * (p.nargs < 0) for p in arguments)])
        for option in (p for p in command.params if isinstance(p, click.Option)):
            # A flag that an `Options` class declares has its default only in its help.
            shown = re.search(r"\[default: (.*)\]$", option.help or "")
            given = option.default if isinstance(option.default, str | int | float) else ""
            yield from (f"{name} {flag}={shown[1] if shown else given}" for flag in option.opts)


def key_lines(section=CONFIG, prefix=""):
    for key in declarations(section):
        if key.is_section:
            yield f"{prefix}{key.name}: {'off' if key.default is None else 'on'}"
            yield from key_lines(key.kind, f"{prefix}{key.name}.")
        elif key.entry_kind:
            yield from key_lines(key.entry_kind, f"{prefix}{key.name}.NAME.")
        else:
            yield f"{prefix}{key.name}: {key.default!r}"
            yield from (f"{prefix}{key.name} may be {choice}" for choice in key.choices)


def test_commands_keep_their_arguments_flags_and_defaults():
    assert set(pinned("commands.txt")) - set(command_lines()) == set()


def test_configs_keep_their_keys_and_defaults():
    assert set(pinned("config-keys.txt")) - set(key_lines()) == set()


def test_the_manual_shows_the_pinned_flags():
    conventions = first_column(prose("docs/commands.md").partition("## Reference")[0])
    for command, *words in map(str.split, pinned("commands.txt")):
        shown = first_column(section("docs/commands.md", command)) + conventions
        flags = {flag for span in shown for flag in span.partition("=")[0].split(", ")}
        assert {word.partition("=")[0] for word in words[:1] if word[0] == "-"} <= flags, command


@pytest.mark.slow
def test_rules_and_targets_keep_their_names(tmp_path):
    configs = [
        write_config(tmp_path, **SECTIONS),
        audio_config(tmp_path / "audio", {"data": TEST}, finetune={}),
    ]
    for flag, name in (("--list-rules", "rules.txt"), ("--list-target-rules", "targets.txt")):
        printed = b"".join(egsmith("run", config, flag).stdout for config in configs)
        listed = re.findall(r"^\w+", printed.decode(), re.MULTILINE)
        assert set(pinned(name)) - set(listed) == set()


def test_the_manual_shows_the_pinned_rules_and_targets():
    """Users name rules in `--set-resources`, by the tables of what each needs."""
    rules = set()
    for heading, rows in tables(prose("docs/clusters.md", "docs/performance.md")):
        for column, title in enumerate(heading):
            if re.match(r" (Rules?\b|If this runs out)", title):
                rules.update(span for row in rows for span in spans(row[column]))
    assert set(pinned("rules.txt")) == {rule for rule in rules if "*" not in rule}
    (row,) = re.findall(r"\| build one product.*", prose("docs/experiment.md"))
    in_commands = re.findall(r"`egsmith run CONFIG (\w+)`", prose("docs/datasets.md"))
    assert set(pinned("targets.txt")) == {*spans(row), *in_commands}


def test_the_demo_keeps_its_bytes(demo_output):
    """No network has a part in these files, so they repeat on any CPU."""
    lines = [f"{digest}  {path}" for path, digest in sorted(digests(demo_output).items())]
    assert lines == pinned("demo.sha256")
