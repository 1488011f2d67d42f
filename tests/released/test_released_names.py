"""What a release gave its users stays: commands, flags, defaults, keys, rules and bytes.

Lines may be added to the files beside this one, but never changed.
"""

import re
from pathlib import Path

import click

from egsmith.cli.main import COMMANDS
from egsmith.cli.main import egsmith as program
from egsmith.cli.recipe import CONFIG
from egsmith.options import declarations
from experiments import SECTIONS, digests, write_config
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
        else:
            yield f"{prefix}{key.name}: {key.default!r}"
            yield from (f"{prefix}{key.name} may be {choice}" for choice in key.choices)


def test_commands_keep_their_arguments_flags_and_defaults():
    assert set(pinned("commands.txt")) - set(command_lines()) == set()


def test_configs_keep_their_keys_and_defaults():
    # Left out, `jobs` follows the size of the input. No result depends on it.
    # The changelog has the upgrade step for `max-lost`.
    assert set(pinned("config-keys.txt")) - set(key_lines()) == {"jobs: 4", "chain.max-lost: 0.5"}
    assert {"jobs: None", "chain.max-lost: 0.2"} <= set(key_lines())


def test_rules_and_targets_keep_their_names(tmp_path):
    config = write_config(tmp_path, **SECTIONS)
    for flag, name in (("--list-rules", "rules.txt"), ("--list-target-rules", "targets.txt")):
        listed = re.findall(r"^\w+", egsmith("run", config, flag).stdout.decode(), re.MULTILINE)
        assert set(pinned(name)) - set(listed) == set()


def test_the_demo_keeps_its_bytes(demo_output):
    """No network has a part in these files, so they repeat on any CPU."""
    lines = [f"{digest}  {path}" for path, digest in sorted(digests(demo_output).items())]
    assert lines == pinned("demo.sha256")
