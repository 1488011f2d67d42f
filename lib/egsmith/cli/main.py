"""The `egsmith` program. It imports a command only to run it, so that `--help` is quick."""

import difflib
import importlib
import sys

import click

from egsmith.process import run_as_program

# The module and summary of each command. Its function has its name, with `_` for `-`.
COMMANDS = {
    "run": ("recipe", "Run the recipe that a config describes."),
    "init": ("recipe", "Write a commented config for a Kaldi experiment."),
    "check": ("recipe", "List the problems in a config's inputs, and estimate its output."),
    "verify": ("recipe", "Check a finished run against its manifest."),
    "demo": ("recipe", "Run the recipe on the bundled demo corpus."),
    "inspect": ("inspection", "Summarise any archive or model, or draw one example."),
    "nnet-get-egs-discriminative": ("discriminative", "Make discriminative examples."),
    "nnet-combine-egs-discriminative": ("discriminative", "Pack short examples into longer ones."),
    "nnet-shuffle-egs-discriminative": ("discriminative", "Shuffle discriminative examples."),
    "nnet-copy-egs-discriminative": ("discriminative", "Copy discriminative examples."),
    "nnet-compare-hash-discriminative": ("discriminative", "Compare two tables' gradient hashes."),
    "nnet-randomize-frames": ("frames", "Make frame examples in random order."),
    "nnet-get-egs": ("frames", "Make nnet2 examples."),
    "nnet-copy-egs": ("frames", "Copy nnet2 examples."),
    "nnet-shuffle-egs": ("frames", "Shuffle nnet2 examples."),
    "nnet-subset-egs": ("frames", "Take a random subset of nnet2 examples."),
    "nnet3-get-egs": ("nnet3", "Make nnet3 examples."),
    "nnet3-copy-egs": ("nnet3", "Copy nnet3 examples."),
    "nnet3-shuffle-egs": ("nnet3", "Shuffle nnet3 examples."),
    "nnet3-subset-egs": ("nnet3", "Take a random subset of nnet3 examples."),
    "nnet3-merge-egs": ("nnet3", "Merge nnet3 examples into minibatches."),
    "nnet-compute-prob": ("precondition", "Score nnet2 examples with a model."),
    "nnet-gradient": ("precondition", "Compute a model's gradient on examples."),
    "nnet-get-preconditioner": ("precondition", "Accumulate the statistics for preconditioning."),
    "nnet-precondition": ("precondition", "Precondition a gradient."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if close := difflib.get_close_matches(cmd_name, COMMANDS, 1):
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]!r}?")
            return None
        module = importlib.import_module(f"egsmith.cli.{COMMANDS[cmd_name][0]}")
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
