"""Write the single-frame examples from which Kaldi's sequence trainer estimates priors again."""

from collections.abc import Iterator

from egsmith.examples.frames.building import block_starts, build_examples
from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.io.blocks import RecordBlock
from egsmith.io.table_writer import TableWriter
from egsmith.products.discriminative.facts import priors_size
from egsmith.products.discriminative.options import FILES, PRIORS_STEM, PriorsOptions
from egsmith.products.frames.randomize import frame_options
from egsmith.progress import tracked
from egsmith.randomness import derive_key
from egsmith.recipe.provenance.storage import ArchivePlaces
from egsmith.recipe.receipts import FileRecord, publish, write_receipt
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import sample
from egsmith.shards.layout import PLAIN
from egsmith.steps.output_size import OutputSizes


def run(options: PriorsOptions, seed: int, disks: int = 0) -> None:
    catalog = Catalog(FILES.work)
    priors_size(OutputSizes("discriminative", catalog.plan, catalog.frames), options)
    chosen = sample(len(catalog), options.num_utts_subset, derive_key(seed, "priors")).tolist()
    count = min(options.num_archives_priors, len(chosen))
    places = ArchivePlaces(FILES.name, PRIORS_STEM, PLAIN, count, disks)
    files = [publish(FILES.priors_list, "".join(f"{catalog.key(u)}\n" for u in chosen))]
    for archive, path in tracked(places.prepared(range(count)), "archives", count):
        with TableWriter(path, FRAME_EXAMPLE) as table:
            for utterance in chosen[archive::count]:
                table.write_blocks(_blocks(catalog, utterance))
        files.append(FileRecord.of(path, table.count))
    write_receipt(FILES.subsets_receipt, files)


def _blocks(catalog: Catalog, utterance: int) -> Iterator[RecordBlock]:
    """Each example repeats its context, so all of a long utterance's would take gigabytes."""
    shape = frame_options(catalog)
    features = catalog.features_with_ivectors(utterance)
    labels = catalog.labels(utterance)
    vector = catalog.speaker_vector(utterance)
    key = catalog.key(utterance)
    for starts in block_starts(features, shape):
        with catalog.blame("features", utterance):
            block = build_examples(
                features, labels, shape, keys=key, starts=starts, speaker_vector=vector
            )
        yield block
