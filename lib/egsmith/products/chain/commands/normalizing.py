"""The command that normalizes chain examples."""

import logging
from collections import Counter
from dataclasses import dataclass, replace

import click

from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.examples.chain.drops import check_drops
from egsmith.examples.chain.example import ChainExample
from egsmith.examples.chain.normalization import Normalizer
from egsmith.examples.chain.renormalization import was_normalized
from egsmith.flags import kaldi_command
from egsmith.fst.codec import FST
from egsmith.io.codec import read_object
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table, table_name
from egsmith.options import Options, option
from egsmith.process import keep_freed_memory
from egsmith.progress import tracked

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class NormalizeOptions(Options):
    normalization_fst_scale: float = option(
        1.0, "Scale of the normalization graph's costs.", at_least=0
    )
    max_skipped: float = option(
        0.5, "Fail if a larger share of the examples is dropped.", at_least=0, at_most=1
    )


@kaldi_command("nnet3-chain-normalize-egs", options=NormalizeOptions)
@click.argument("normalization_fst")
@click.argument("examples_in")
@click.argument("examples_out")
def nnet3_chain_normalize_egs(
    options: NormalizeOptions, normalization_fst: str, examples_in: str, examples_out: str
) -> None:
    """Add the costs of the normalization graph to chain examples that were made without it.

    An example that the graph has no path for is dropped with a warning. One that is normalized
    already is an error. Constrained examples must not be merged yet.

    \b
    egsmith nnet3-chain-normalize-egs normalization.fst ark:raw.cegs ark:normalized.cegs
    """
    keep_freed_memory()
    graph = read_object(normalization_fst, FST)
    with located(normalization_fst):
        normalizer = Normalizer(graph, scale=options.normalization_fst_scale)
    name = table_name(examples_in)
    dropped: Counter[str] = Counter()
    with TableWriter(examples_out, CHAIN_EXAMPLE) as writer:
        for key, example in tracked(read_table(examples_in, CHAIN_EXAMPLE), "examples"):
            try:
                with located(f"{name}: example {key}"):
                    normalized = _normalized(example, normalizer)
            except UnusableUtteranceError as error:
                _log.warning("%s; dropping it", error)
                dropped[error.reason] += 1
            else:
                writer.write(key, normalized)
        with located(name):
            if not (writer.count or dropped):
                raise DataError("holds no examples")
            check_drops(writer.count, dropped, options.max_skipped)
    _log.info("normalized %d examples", writer.count)


def _normalized(example: ChainExample, normalizer: Normalizer) -> ChainExample:
    if len(example.outputs) != 1:
        raise DataError(f"has {len(example.outputs)} outputs, but the graph is for 1")
    (output,) = example.outputs
    if was_normalized(output.supervision, normalizer):
        raise DataError(
            "is normalized already, as are all in a finished egs directory; a second time would "
            "count the graph's costs twice"
        )
    output = replace(output, supervision=normalizer.normalized(output.supervision))
    return ChainExample(example.inputs, (output,))
