"""Commands for the recipe: run, demo, init, check and verify."""

from pathlib import Path

import click

from egsmith.errors import DataError
from egsmith.recipe.config import load_config
from egsmith.recipe.launch import WORKFLOW, launch
from egsmith.recipe.manifest import differences, read_manifest

_PASSES_OPTIONS_ON = {"ignore_unknown_options": True, "help_option_names": ["--help"]}


@click.command(context_settings=_PASSES_OPTIONS_ON)
@click.argument("config", type=click.Path())
@click.argument("snakemake_options", nargs=-1, type=click.UNPROCESSED)
def run(config: str, snakemake_options: tuple[str, ...]) -> None:
    """Run the recipe that CONFIG describes.

    Any Snakemake option or target may follow, such as --cores 8, --profile slurm or -n.
    """
    launch(load_config([config]), snakemake_options)


@click.command(context_settings=_PASSES_OPTIONS_ON)
@click.option("--output-dir", default="results", show_default=True, help="Where the products go.")
@click.argument("snakemake_options", nargs=-1, type=click.UNPROCESSED)
def demo(output_dir: str, snakemake_options: tuple[str, ...]) -> None:
    """Build every product from the bundled demo corpus."""
    overrides = {"output-dir": output_dir, "inputs": {"root": str(WORKFLOW / "demo")}}
    launch(load_config([WORKFLOW / "config" / "demo.yaml"], overrides), snakemake_options)


@click.command()
@click.argument("output_dir", type=click.Path(path_type=Path))
@click.option("--inputs", is_flag=True, help="Check that the input files are unchanged too.")
def verify(output_dir: Path, inputs: bool) -> None:
    """Check the files in OUTPUT_DIR against the checksums in its manifest."""
    manifest = read_manifest(output_dir)
    problems = list(differences(output_dir, manifest, with_inputs=inputs))
    for problem in problems:
        click.echo(problem)
    if problems:
        raise DataError(f"{output_dir}: differs from its manifest in {len(problems)} files")
    checked = len(manifest.outputs) + (len(manifest.inputs) if inputs else 0)
    click.echo(f"{output_dir}: all {checked} files match the manifest")
