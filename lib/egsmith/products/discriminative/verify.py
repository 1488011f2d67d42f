"""Check that the archives on disk hold the gradient of the lattices before splitting."""

import logging
import math
from pathlib import Path

from egsmith.errors import DataError, located
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.discriminative.hashing import GradientHash, hash_criterion
from egsmith.experiment.files import Experiment
from egsmith.features.planning import load_transitions
from egsmith.io.tables import read_archive
from egsmith.lattice.options import CriterionOptions
from egsmith.products.discriminative.facts import Verification, empty_hash, save_hashes, sum_hashes
from egsmith.products.discriminative.inputs import posterior_options
from egsmith.products.discriminative.options import FILES, DiscriminativeInputs, SilenceOptions
from egsmith.progress import tracked
from egsmith.recipe.provenance.recording import retract
from egsmith.recipe.receipts import read_receipts
from egsmith.shards.catalog import Catalog
from egsmith.shards.stored import save_document

_log = logging.getLogger(__name__)

LIMIT = 1e-5


def rehash(
    inputs: DiscriminativeInputs, criterion: CriterionOptions, silence: SilenceOptions, job: int
) -> None:
    retract(FILES.name)
    experiment = Experiment(inputs)
    posteriors = posterior_options(experiment, criterion, silence)
    hashed = hash_criterion(load_transitions(experiment), posteriors)
    written = empty_hash(Catalog(FILES.work))
    for file in tracked(read_receipts([FILES.archives_receipt(job)]), "archives"):
        count = 0
        for key, example in read_archive(Path(file.path), DISCRIMINATIVE_EXAMPLE):
            with located(f"{file.path}: example {key}"):
                written.add_example(example, hashed)
            count += 1
        if count != file.examples:
            raise DataError(f"{file.path}: has {count} examples, but {file.examples} were written")
    save_hashes(FILES.written_hashes(job), written=written)


def compare(jobs: int) -> None:
    files = (FILES.split_hashes, FILES.combine_hashes, FILES.written_hashes)
    hashes = sum_hashes(path for file in files for path in file.of_all(jobs))
    whole, written = hashes["whole"], hashes["written"]

    def relative(change: GradientHash) -> float:
        return (whole + change).difference(whole)

    result = Verification(
        total=written.difference(whole),
        compression=relative(hashes["compression"]),
        forced_cuts=relative(hashes["cuts"]),
        unexplained=(written - hashes["compression"] - hashes["cuts"]).difference(whole),
        limit=LIMIT,
        forced_cuts_in_training=relative(hashes["cuts_in_training"]),
        numerator_weight=written.numerator_weight,
        denominator_weight=written.denominator_weight,
    )
    account = (
        f"the gradient hash moved by {result.total:.3g}: compression accounts for "
        f"{result.compression:.3g}, forced cuts for {result.forced_cuts:.3g}, and "
        f"{result.unexplained:.3g} is left"
    )
    if not (math.isfinite(result.total) and result.unexplained <= LIMIT):
        raise DataError(f"degs: verification failed: {account}, which is over {LIMIT:g}")
    _log.info("%s", account)
    save_document(FILES.verification, result)
