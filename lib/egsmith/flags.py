"""Commands with Kaldi's conventions, whose flags come from `Options` classes."""

import logging
from collections.abc import Callable
from typing import Any

import click

from egsmith.errors import OptionError, located
from egsmith.io.text import read_flags
from egsmith.options import Declaration, Options, Replacements, declarations

_METAVARS = {bool: "BOOL", int: "INT", float: "FLOAT", str: "TEXT", Replacements: "OLD=NEW"}
# Every Kaldi program takes these.
_STANDARD_FLAGS = (
    click.Option(["--verbose"], type=int, default=0, hidden=True),
    click.Option(["--print-args"], hidden=True, expose_value=False),
)


class KaldiCommand(click.Command):
    """Takes `--flag=value`, a bare `--flag` for true, `_` for `-`, and `--config=FILE`."""

    switches = frozenset({"--print-args"})

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        from_files: list[str] = []
        given: list[str] = []
        for argument in map(self._normalize, args[:end]):
            if argument.startswith("--config="):
                from_files += self._read_flags(argument.partition("=")[2])
            else:
                given.append(argument)
        return super().parse_args(ctx, from_files + given + args[end:])

    def _normalize(self, argument: str) -> str:
        if not argument.startswith("--"):
            return argument
        name, equals, value = argument.partition("=")
        if len(name.split()) > 1:
            return argument  # It is a flag's value, and holds the flags of another program.
        name = name.lower().replace("_", "-")
        if name not in self.switches or value:
            return name + equals + value
        if equals:
            # Most often a shell variable that is not set.
            raise OptionError(f"{name}= has no value; give true or false")
        return f"{name}=true"

    def _read_flags(self, name: str) -> list[str]:
        if not name:
            raise OptionError("--config= has no value; give a file of flags")
        flags = []
        for number, text in read_flags(name):
            with located(f"{name}: line {number}"):
                flag = self._normalize(text)
            # A flag with no value would take the next line for one.
            if "=" not in flag:
                raise OptionError(f"{name}: line {number} is not of the form --flag=value")
            flags.append(flag)
        return flags


def kaldi_command(
    name: str, **groups: type[Options]
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of a function. Each group's options reach it under the group's keyword.

    @kaldi_command("nnet-shuffle-egs", options=ShuffleOptions)
    @click.argument("examples_in")
    @click.argument("examples_out")
    def nnet_shuffle_egs(options: ShuffleOptions, examples_in: str, examples_out: str) -> None:
    """

    def decorate(function: Callable[..., None]) -> click.Command:
        command = click.command(name, cls=KaldiCommand)(function)
        flags = {k: [d for d in declarations(g) if not d.entry_kind] for k, g in groups.items()}
        declared = {d.attribute: d for group in flags.values() for d in group}
        command.params += map(_flag, declared.values())
        command.params += _STANDARD_FLAGS
        command.switches |= {f"--{d.name}" for d in declared.values() if d.kind is bool}

        def call(verbose: int, **values: Any) -> None:
            if verbose:
                level = logging.DEBUG if verbose > 0 else logging.WARNING
                logging.getLogger("egsmith").setLevel(level)
            given = {key: d.parse(values.pop(key)) for key, d in declared.items()}
            for keyword, group in groups.items():
                values[keyword] = group(**{d.attribute: given[d.attribute] for d in flags[keyword]})
            function(**values)

        command.callback = call
        return command

    return decorate


def _flag(declaration: Declaration) -> click.Option:
    choices = "|".join(map(str, declaration.choices))
    default = declaration.default
    shown = str(default).lower() if isinstance(default, bool) else str(default)
    if isinstance(default, tuple):
        shown = ",".join(map(str, default))
    note = "" if default in (None, "", ()) else f"  [default: {shown}]"
    return click.Option(
        [f"--{declaration.name}", declaration.attribute],
        metavar=choices or _METAVARS.get(declaration.kind, "INT:INT..."),
        help=declaration.help + note,
    )
