#!/usr/bin/env python3
"""Make the demo experiment from synthetic speech, with Kaldi, espeak-ng and sox from PATH."""

import argparse
import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

from recipe import chain, gmm, ivectors, lang, nnet, speech, tdnnf
from recipe.shell import RecipeError

HERE = Path(__file__).resolve().parent
# One program from each package that the recipe needs.
PROGRAMS = ("bash", "gzip", "espeak-ng", "sox", "fstcompile", "compute-mfcc-feats")
PRODUCTS = ("data", "mfcc", "exp")
STAGES = (
    speech.synthesize,
    speech.extract_features,
    lang.prepare,
    gmm.train,
    nnet.train,
    nnet.align,
    nnet.decode,
    ivectors.extract,
    chain.build,
    tdnnf.initialize,
)
CHAIN_STAGES = (lang.prepare, gmm.restore_features, chain.build, tdnnf.initialize)


def build(output_dir: Path, *, only_chain: bool) -> None:
    """Run every stage in a scratch directory, then replace the products in `output_dir`.

    Stages name files by relative paths only, so the `.scp` files stay valid after the move.
    What a stage writes under `tmp/` is not kept. With `only_chain`, the scratch directory starts
    as a copy of this folder's experiment.
    """
    if missing := [program for program in PROGRAMS if shutil.which(program) is None]:
        raise RecipeError(f"not on PATH: {', '.join(missing)}")
    output_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        if only_chain:
            for product in PRODUCTS:
                shutil.copytree(HERE / product, product)
        for stage in CHAIN_STAGES if only_chain else STAGES:
            print(f"{stage.__module__}.{stage.__name__}", file=sys.stderr)
            stage()
        for product in PRODUCTS:
            if (output_dir / product).exists():
                shutil.rmtree(output_dir / product)
            shutil.move(product, output_dir / product)


def main() -> None:
    """Parse the command line and build the experiment."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output-dir",
        type=Path,
        default=HERE,
        help="directory whose data/, mfcc/ and exp/ are replaced (default: this script's)",
    )
    parser.add_argument(
        "--only-chain",
        action="store_true",
        help="make only the chain system, from the features and the GMM beside this script",
    )
    arguments = parser.parse_args()
    try:
        build(arguments.output_dir.resolve(), only_chain=arguments.only_chain)
    except RecipeError as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
