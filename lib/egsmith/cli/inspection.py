"""The command that looks inside a file."""

import logging

import click

from egsmith import products
from egsmith.errors import OptionError
from egsmith.flags import kaldi_command
from egsmith.io.sinks import write_file
from egsmith.lattice.options import PosteriorOptions

_log = logging.getLogger(__name__)


@kaldi_command("inspect", options=PosteriorOptions)
@click.argument("file")
@click.option("--json", "wants_json", is_flag=True, help="Print JSON, with arrays in full.")
@click.option("--key", metavar="KEY", help="Show the one value that has this key.")
@click.option("--plot", metavar="OUT.png", help="Draw that value, or else the first.")
@click.option(
    "--model",
    metavar="FILE",
    help="The transition model for a derivative.  [default: final.mdl beside the archive]",
)
def inspect(
    options: PosteriorOptions,
    file: str,
    wants_json: bool,
    key: str | None,
    plot: str | None,
    model: str | None,
) -> None:
    """Say what a file is and summarise it, or show and draw one of its values.

    FILE is an archive, a script file, a model, a tree, a graph, a matrix or a table specifier.
    Commands inside a script file run only if it is given as scp:FILE.

    The flags from --criterion on set the derivative of a discriminative example, which is taken
    at the lattice's own scores. Silence phones default to info/silence.csl beside the archive.

    \b
    egsmith inspect results/degs/degs.1.ark
    egsmith inspect results/degs/degs.1.ark --plot first.png --criterion mmi
    egsmith inspect data/train/feats.scp --key utt1 --json
    """
    # These import NumPy, and the last Matplotlib, which `--help` should not wait for.
    from egsmith.inspection.files import inspect_file
    from egsmith.inspection.printing import as_json, as_lines

    if plot is not None and not plot.lower().endswith(".png"):
        raise OptionError(f"--plot needs the name of a .png file, not {plot!r}")
    if key == "":
        raise OptionError("--key is empty")
    found = inspect_file(
        file, products.formats(), key=key, first=plot is not None, model=model, options=options
    )
    if plot is not None:
        if found.drawing is None:
            raise OptionError(f"{file}: this {found.summary['kind']} has no frames to draw")
        from egsmith.report.png import to_png

        write_file(plot, to_png(found.drawing))
        _log.info("wrote %s", plot)
    click.echo(as_json(found.summary) if wants_json else "\n".join(as_lines(found.summary)))
