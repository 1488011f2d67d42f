#!/usr/bin/env python3
"""Make the demo experiment from synthetic speech, with Kaldi, espeak-ng and sox from PATH."""

import argparse
import contextlib
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from recipe import chain, gmm, ivectors, lang, nnet, speech, tdnnf
from recipe.published import corpus, extractor, graph, lexicon, network, recordings
from recipe.shell import RecipeError

HERE = Path(__file__).resolve().parent
# One program from each package that the recipe needs.
PROGRAMS = ("bash", "gzip", "espeak-ng", "sox", "fstcompile", "compute-mfcc-feats")


@dataclass(frozen=True)
class Part:
    """Stages that share a scratch directory, and the folders that are kept from it."""

    stages: tuple[Callable[[], None], ...]
    products: tuple[str, ...]
    resumes: bool = False  # whether the stages start from a copy of this folder's products


EXPERIMENT = Part(
    stages=(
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
    ),
    products=("data", "mfcc", "exp"),
)
CHAIN = Part(
    stages=(lang.prepare, gmm.restore_features, chain.build, tdnnf.initialize),
    products=EXPERIMENT.products,
    resumes=True,
)
PUBLISHED = Part(
    stages=(
        corpus.synthesize,
        corpus.extract_features,
        lexicon.prepare,
        gmm.train,
        network.prepare,
        extractor.train,
        network.train,
        graph.build,
        recordings.synthesize,
    ),
    products=("model", "recordings"),
)


def build(part: Part, output_dir: Path) -> None:
    """Run the stages of `part` in a scratch directory, then replace its products in `output_dir`.

    Stages name files by relative paths only, so the `.scp` files stay valid after the move.
    """
    if missing := [program for program in PROGRAMS if shutil.which(program) is None]:
        raise RecipeError(f"not on PATH: {', '.join(missing)}")
    output_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        if part.resumes:
            for product in part.products:
                shutil.copytree(HERE / product, product)
        for stage in part.stages:
            print(f"{stage.__module__}.{stage.__name__}", file=sys.stderr)
            stage()
        for product in part.products:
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
        help="directory in which the folders are replaced (default: this script's)",
    )
    only = parser.add_mutually_exclusive_group()
    only.add_argument(
        "--only-chain",
        dest="only",
        action="store_const",
        const=CHAIN,
        help="make only the chain system, from the features and the GMM beside this script",
    )
    only.add_argument(
        "--only-published",
        dest="only",
        action="store_const",
        const=PUBLISHED,
        help="make only model/, which is laid out as Vosk publishes one, and recordings/",
    )
    arguments = parser.parse_args()
    try:
        for part in [arguments.only] if arguments.only else [EXPERIMENT, PUBLISHED]:
            build(part, arguments.output_dir.resolve())
    except RecipeError as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
