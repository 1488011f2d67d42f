"""Accumulate a gradient and its scatters over `egs`, precondition it, and take the best step."""

from pathlib import Path

from egsmith.examples.scoring import compute_preconditioner, update_model
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.io.spill import Archives
from egsmith.nnet2.model import ACOUSTIC_MODEL, write_acoustic_model
from egsmith.nnet2.options import MinibatchOptions, PreconditionOptions
from egsmith.nnet2.preconditioner import sum_preconditioners
from egsmith.products.precondition.facts import PreconditionFacts
from egsmith.products.precondition.planning import load_nnet2_model
from egsmith.randomness import derive_key
from egsmith.recipe.numbering import Numbering
from egsmith.recipe.provenance.recording import retract
from egsmith.recipe.receipts import SpillCounts, publish, write_receipt
from egsmith.shards import layout
from egsmith.shards.stored import load_document, save_document

# Archives are summed in groups that do not depend on `jobs`, so neither does the rounding.
_MOST_GROUPS = 256


def accumulate(
    inputs: Inputs, options: MinibatchOptions, numbering: Numbering, seed: int, jobs: int, job: int
) -> None:
    model = load_nnet2_model(Experiment(inputs))
    groups = _groups()
    folder = layout.part("precondition", "sums", job, "d")
    folder.mkdir(exist_ok=True)
    for group in groups.share(job, jobs):
        numbers = range(groups.start(group), groups.start(group + 1))
        tables = [f"ark:egs/{numbering.name('egs', number)}" for number in numbers]
        part = compute_preconditioner(model, tables, options, seed=derive_key(seed, "group", group))
        write_acoustic_model(folder / str(group), part)
        del part  # Or its scatters would stay beside the next group's.


def update(inputs: Inputs, options: PreconditionOptions, jobs: int) -> None:
    retract("precondition")
    model = load_nnet2_model(Experiment(inputs))
    groups = _groups()
    preconditioner = sum_preconditioners(
        layout.part("precondition", "sums", job, "d") / str(group)
        for job in range(1, jobs + 1)
        for group in groups.share(job, jobs)
    )
    result = update_model(model, preconditioner, "ark:egs/valid_diagnostic.egs", options)
    plain, best = result.plain, result.preconditioned
    facts = PreconditionFacts(
        result.log_prob_before, plain.log_prob, plain.size, best.log_prob, best.size
    )
    save_document(layout.whole("precondition", "result", "json"), facts)
    table = (
        f"step\tsize\tlog-probability\nnone\t0\t{facts.before:.6f}\n"
        f"plain\t{plain.size:g}\t{plain.log_prob:.6f}\n"
        f"preconditioned\t{best.size:g}\t{best.log_prob:.6f}\n"
    )
    files = [
        publish(Path("precondition/preconditioner.mdl"), ACOUSTIC_MODEL.encode(preconditioner)),
        publish(Path("precondition/validation.tsv"), table),
        publish(Path("precondition/final.mdl"), ACOUSTIC_MODEL.encode(result.model)),
    ]
    write_receipt(layout.receipt("precondition", "finish"), files)


def _groups() -> Archives:
    archives = load_document(layout.counts("egs", 1), SpillCounts).archives
    return Archives(archives, min(archives, _MOST_GROUPS))
