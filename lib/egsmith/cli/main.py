"""The `egsmith` program. It imports a command only to run it, so that `--help` is quick."""

import difflib
import importlib
import sys

import click

from egsmith import products
from egsmith.process import run_as_program

_RECIPE = "egsmith.cli.recipe"
_ALIGNMENTS = "egsmith.cli.alignments"
# The module and summary of each command. Its function has its name, with `_` for `-`.
KALDI_COMMANDS = {
    "ali-to-pdf": (_ALIGNMENTS, "Turn the transition-ids of alignments into pdfs."),
    "ali-to-post": (_ALIGNMENTS, "Turn alignments into posteriors."),
    **products.commands(),
}
COMMANDS = {
    "run": (_RECIPE, "Run the recipe that a config describes."),
    "init": (_RECIPE, "Write a commented config for a Kaldi experiment."),
    "check": (_RECIPE, "List the problems in a config's inputs, and estimate its output."),
    "verify": (_RECIPE, "Check a finished run against its manifest."),
    "demo": (_RECIPE, "Run the recipe on the bundled demo corpus."),
    "compile": ("egsmith.cli.compilation", "Compile every kernel ahead of time."),
    "inspect": ("egsmith.cli.inspection", "Summarise any archive or model, or draw one example."),
    "link": ("egsmith.cli.links", "Make programs with Kaldi's names, for the front of a PATH."),
    **KALDI_COMMANDS,
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if close := difflib.get_close_matches(cmd_name, COMMANDS, 1):
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]!r}?")
            return None
        module = importlib.import_module(COMMANDS[cmd_name][0])
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            rows = [(name, summary) for name, (_, summary) in COMMANDS.items()]
            formatter.write_dl(rows, col_max=34)


@click.group(
    "egsmith",
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="egsmith")
def egsmith() -> None:
    """Prepare training examples for neural-network speech models, in Kaldi's formats."""


def main() -> None:
    command = sys.argv[1] if sys.argv[1:] and sys.argv[1] in COMMANDS else None
    run_as_program(f"egsmith {command}" if command else "egsmith", egsmith)
