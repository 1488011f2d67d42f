"""Commands for the recipe: run, demo, init, check and verify."""

import logging
import sys
from pathlib import Path

import click

from egsmith.errors import DataError, OptionError
from egsmith.experiment.inputs import SharedInputs
from egsmith.flags import kaldi_command
from egsmith.io.sinks import write_file
from egsmith.io.text import decode_text
from egsmith.products import known_products
from egsmith.recipe.config import config_class, load_config
from egsmith.recipe.product import Defaults
from egsmith.report.wording import counted

_log = logging.getLogger(__name__)

CONFIG = config_class(known_products())

_PASSES_OPTIONS_ON = {"ignore_unknown_options": True, "help_option_names": ["--help"]}


class _PassesOptionsOn(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Click takes the first `--` for itself, but Snakemake needs it to end a list of values.
        if "--" in args[1:]:
            end = args.index("--")
            args = [*args[:end], "--", *args[end:]]
        return super().parse_args(ctx, args)


@click.command(cls=_PassesOptionsOn, context_settings=_PASSES_OPTIONS_ON)
@click.argument("config", type=click.Path())
@click.argument("snakemake_options", nargs=-1, type=click.UNPROCESSED)
def run(config: str, snakemake_options: tuple[str, ...]) -> None:
    """Run the recipe that CONFIG describes.

    Snakemake's options and targets may follow, such as --cores 8, --profile slurm or -n.
    """
    from egsmith.recipe.launch import launch

    launch(CONFIG, config, snakemake_options, {})


@click.command(cls=_PassesOptionsOn, context_settings=_PASSES_OPTIONS_ON)
@click.option("--output-dir", default="results", show_default=True, help="Where the products go.")
@click.argument("snakemake_options", nargs=-1, type=click.UNPROCESSED)
def demo(output_dir: str, snakemake_options: tuple[str, ...]) -> None:
    """Build chain, discriminative and frame examples from the bundled demo corpus."""
    from egsmith.recipe.launch import WORKFLOW, launch

    overrides = {"output-dir": output_dir, "inputs": {"root": str(WORKFLOW / "demo")}}
    launch(CONFIG, WORKFLOW / "config" / "demo.yaml", snakemake_options, overrides)


def _print_reference(context: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        from egsmith.recipe.starter import reference

        write_file("-", reference(CONFIG))
        context.exit()


@kaldi_command("init", given=type(CONFIG().inputs))
@click.argument("paths", nargs=-1)
@click.option("-o", "--output", default="config.yaml", help="The file to write, or - to print it.")
@click.option(
    "--corpus",
    multiple=True,
    metavar="NAME=PATH,PATH",
    help="The data and labels of one of several corpora to mix. Give it once for each.",
)
@click.option(
    "--train-args",
    metavar="FLAGS",
    help="The flags of Kaldi's train.py or another nnet3 trainer, as a recipe has them, or - to "
    "read them from standard input. The config gives the examples that the trainer would get.",
)
@click.option(
    "--reference",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_reference,
    help="Print every section and key with its meaning and default, and write no config.",
)
def init(
    given: SharedInputs,
    paths: tuple[str, ...],
    output: str,
    corpus: tuple[str, ...],
    train_args: str | None,
) -> None:
    """Write a short config for the Kaldi directories and model in PATHS, or for a trainer's flags.

    Each path is recognised by its files. A flag settles what a path is for.
    """
    from egsmith.recipe import porting, starter
    from egsmith.recipe.run import check_inputs_are_utf8

    if output != "-" and Path(output).exists():
        raise OptionError(f"{output}: exists already; remove it, or give another name with -o")
    if train_args is None:
        inputs, call = starter.find_inputs(CONFIG, given, paths, corpus), None
        starts = starter.choose_products(CONFIG, inputs)
        for product in starts:
            inputs = product.starter().adapt(inputs, given)
        check_inputs_are_utf8(inputs)
        sections = starter.with_defaults(CONFIG, inputs, starts)
    else:
        text = decode_text(sys.stdin.buffer.read()) if train_args == "-" else train_args
        inputs, product, call = porting.port(CONFIG, text, given, paths, corpus)
        check_inputs_are_utf8(inputs)
        sections = {product: Defaults(call.settings, call.notes)}
        for warning in call.warnings:
            _log.warning("%s", warning)
    write_file(output, starter.commented_config(CONFIG, inputs, sections, call))
    for product, section in sections.items():
        for reason in section.reasons:
            click.echo(f"{product.section}: {reason}", err=True)
    if output != "-":
        click.echo(f"wrote {output}; next, `egsmith check {output}` and `egsmith run {output}`")


@click.command()
@click.argument("config", type=click.Path())
@click.option(
    "--seconds",
    default=3.0,
    show_default=True,
    help="How long to read each table. Give inf to read all of a large corpus.",
)
def check(config: str, seconds: float) -> None:
    """List the problems in the inputs of CONFIG, and estimate the archives and disk space."""
    from egsmith.steps.preflight import preflight

    faults: list[DataError] = []
    findings = preflight(load_config(CONFIG, [config], on_fault=faults.append), seconds, faults)
    lines = [*findings.notes, *(f"problem: {problem}" for problem in findings.problems)]
    write_file("-", "".join(f"{line}\n" for line in lines))
    if findings.problems:
        raise DataError(f"{config}: has {counted(len(findings.problems), 'problem')}")
    if findings.warnings:
        click.echo(
            f"nothing stops a run, but see the {counted(findings.warnings, 'warning')} above"
        )
    else:
        click.echo("no problems found")


@click.command()
@click.argument("output_dir", type=click.Path(path_type=Path))
@click.option("--inputs", is_flag=True, help="Check that the input files are unchanged too.")
def verify(output_dir: Path, inputs: bool) -> None:
    """Check the files in OUTPUT_DIR against the checksums in its manifest."""
    from egsmith.recipe.manifest import differences, read_manifest, unrecorded_inputs
    from egsmith.recipe.run import Run

    manifest = read_manifest(output_dir)
    products = [product.files for product in CONFIG.known_products]
    problems = list(differences(output_dir, manifest, products, with_inputs=inputs))
    if inputs and not problems:
        # Finding the tables again needs the files that the manifest lists.
        sources = Run(CONFIG.from_mapping(manifest.config)).sources
        if doubts := list(unrecorded_inputs(sources, manifest)):
            click.echo("\n".join(doubts))
            raise DataError(f"{output_dir}: its manifest does not cover all of its inputs")
    for problem in problems:
        click.echo(problem)
    if problems:
        raise DataError(f"{output_dir}: differs from its manifest in {len(problems)} files")
    checked = len(manifest.outputs) + (len(manifest.inputs) if inputs else 0)
    click.echo(f"{output_dir}: all {checked} files match the manifest")
