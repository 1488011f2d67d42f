"""The copy, shuffle, subset and merge commands of any format of example."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import click

from egsmith.errors import DataError
from egsmith.flags import kaldi_command
from egsmith.io.blocks import RecordBlock
from egsmith.io.formats import BlockReader, Format
from egsmith.io.options import CopyOptions, ShuffleOptions, SubsetOptions
from egsmith.io.streams import deal, resampled, shuffled, subset
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import table_name
from egsmith.options import Options
from egsmith.process import keep_freed_memory
from egsmith.progress import tracked

Blocks: TypeAlias = Iterable[RecordBlock]

NO_EXAMPLES = "gives no examples to write"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CopyCommands:
    """Makes a format's commands, each from its name and the arguments of its help's examples.

    A command that has no examples to write fails and leaves no file, but a subset of 0 fails only
    if it reads none. Its last log line is `verb` and the number of examples. A copy's ends with
    that number.
    """

    format: Format
    read: BlockReader | None = None
    """Replaces the format's own reader, and then has to report progress."""
    rekey: Callable[[Blocks], Blocks] = iter
    """Gives the records their keys, once they are in their final order."""

    def copy(
        self,
        name: str,
        *examples: str,
        edit: Callable[[Blocks, Any, str], Blocks] | None = None,
        edit_options: type[Options] = Options,
        if_none: str = NO_EXAMPLES,
    ) -> click.Command:
        """`edit` takes the resampled blocks, the values of `edit_options` and the input's name."""

        @kaldi_command(name, options=CopyOptions, edits=edit_options)
        @click.argument("examples_in")
        @click.argument("examples_out", nargs=-1, required=True)
        def command(
            options: CopyOptions, edits: Options, examples_in: str, examples_out: Sequence[str]
        ) -> None:
            keep_freed_memory()
            source = table_name(examples_in)
            copies = resampled(self._read(examples_in), options)
            blocks = edit(copies, edits, source) if edit else copies
            written = self._write(blocks, examples_out, options, f"{source}: {if_none}")
            # Kaldi's nnet2 trainers take the last word of the log as the count.
            _log.info("examples written: %d", written)

        changes = ", changing them if asked" if edit else ""
        summary = f"Copy {self.format.plural} to one table or several{changes}."
        return _with_help(command, summary, examples)

    def shuffle(self, name: str, *examples: str, verb: str = "wrote") -> click.Command:
        @kaldi_command(name, options=ShuffleOptions)
        @click.argument("examples_in")
        @click.argument("examples_out")
        def command(options: ShuffleOptions, examples_in: str, examples_out: str) -> None:
            if options.buffer_size:
                keep_freed_memory()
            blocks = shuffled(self._read(examples_in), options)
            refusal = f"{table_name(examples_in)}: {NO_EXAMPLES}"
            written = self._write(blocks, [examples_out], CopyOptions(), refusal)
            _log.info("%s %d examples", verb, written)

        return _with_help(command, f"Put {self.format.plural} in random order.", examples)

    def subset(self, name: str, *examples: str, verb: str = "wrote") -> click.Command:
        @kaldi_command(name, options=SubsetOptions)
        @click.argument("examples_in")
        @click.argument("examples_out")
        def command(options: SubsetOptions, examples_in: str, examples_out: str) -> None:
            refusal = f"{table_name(examples_in)}: {NO_EXAMPLES}"
            blocks = subset(_not_empty(self._read(examples_in), refusal), options)
            written = self._write(blocks, [examples_out], CopyOptions(), None)
            _log.info("%s %d examples", verb, written)

        summary = f"Take a random subset of {self.format.plural}, holding no others in memory."
        return _with_help(command, summary, examples)

    def merge(
        self,
        name: str,
        *examples: str,
        minibatches: Callable[[Blocks, Any, str], Iterable[RecordBlock | tuple[str, object]]],
        options: type[Options],
    ) -> click.Command:
        """`minibatches` takes what `edit` does, and gives records, or keys with their values."""

        @kaldi_command(name, options=options)
        @click.argument("examples_in")
        @click.argument("examples_out")
        def command(options: Any, examples_in: str, examples_out: str) -> None:
            keep_freed_memory()
            source, blocks = table_name(examples_in), self._read(examples_in, "blocks of examples")
            with TableWriter(examples_out, self.format.codec) as writer:
                for minibatch in minibatches(blocks, options, source):
                    if isinstance(minibatch, RecordBlock):
                        writer.write_block(minibatch)
                    else:
                        writer.write(*minibatch)
                if not writer.count:
                    size = options.minibatch_size
                    raise DataError(f"{source}: too few examples for minibatch-size {size}")

        summary = f"Merge {self.format.plural} of one structure into minibatches."
        return _with_help(command, summary, examples)

    def _read(self, specifier: str, unit: str = "blocks") -> Blocks:
        if self.read is not None:
            return self.read(specifier)
        return tracked(self.format.read_blocks(specifier), unit)

    def _write(
        self, blocks: Blocks, targets: Sequence[str], options: CopyOptions, refusal: str | None
    ) -> int:
        """Returns the number of examples. If there are none, any `refusal` is raised."""
        with contextlib.ExitStack() as stack:
            writers = [stack.enter_context(TableWriter(to, self.format.codec)) for to in targets]
            written = deal(self.rekey(blocks), writers, options)
            if refusal and not written:
                raise DataError(refusal)
        return written


def _not_empty(blocks: Blocks, refusal: str) -> Iterator[RecordBlock]:
    records = 0
    for block in blocks:
        records += len(block)
        yield block
    if not records:
        raise DataError(refusal)


def _with_help(command: click.Command, summary: str, examples: Sequence[str]) -> click.Command:
    # Click keeps the lines of a paragraph that starts with \b.
    lines = [summary, "", "\b", *(f"egsmith {command.name} {example}" for example in examples)]
    command.help = "\n".join(lines)
    return command
