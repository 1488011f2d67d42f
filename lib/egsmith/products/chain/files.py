"""The small files that `cegs/` is made from, and those of its own steps. No Numba here."""

from collections.abc import Iterator
from pathlib import Path

from egsmith.errors import DataError, OptionError
from egsmith.experiment.files import RATE, Experiment, rate_files
from egsmith.experiment.tables import TABLES
from egsmith.shards import layout

NAME = "cegs"
LATTICES = "numerator_lattices"

TREE, TRANSITIONS = "tree", "0.trans_mdl"
DENOMINATOR, NORMALIZATION = "den.fst", "normalization.fst"
GRAPH_FILES = (TREE, TRANSITIONS, DENOMINATOR, NORMALIZATION)
MODEL, PHONES, PHONE_LM = "final.mdl", "phones.txt", "phone_lm.fst"

ACCOUNT = layout.whole(NAME, "account", "json")
LATER_SKIPS = layout.whole(NAME, "dropped", "tsv")
# The target `shards` has the same account, from a trial that makes no examples.
TRIAL_ACCOUNT = layout.whole(NAME, "trial_account", "json")
TRIAL_SKIPS = layout.whole(NAME, "trial_dropped", "tsv")
VERIFICATION = layout.whole(NAME, "verification", "json")


def in_work(name: str) -> Path:
    """Where the rule `graphs` leaves one of GRAPH_FILES."""
    return layout.folder(NAME) / name


def planned_chunks(job: layout.Job, *, is_trial: bool = False) -> Path:
    return layout.part(NAME, "trial_chunks" if is_trial else "chunks", job)


def job_skips(job: layout.Job, *, is_trial: bool = False) -> Path:
    return layout.part(NAME, "trial_dropped" if is_trial else "dropped", job, "tsv")


def found_chunks(job: layout.Job) -> Path:
    return layout.part(NAME, "found", job)


def tree_and_model(experiment: Experiment) -> tuple[Path, Path]:
    """Those that go into `cegs/`."""
    inputs = experiment.inputs
    if inputs.chain_graphs:
        directory = experiment.directory("chain-graphs")
        for model in filter(experiment.has, (directory / TRANSITIONS, directory / MODEL)):
            return experiment.file("chain-graphs", TREE), model
        raise DataError(f"{directory}: has neither {TRANSITIONS} nor {MODEL}, but one is needed")
    if inputs.chain_tree:
        return experiment.file("chain-tree", TREE), experiment.file("chain-tree", "final.mdl")
    raise OptionError("inputs: chain-tree or chain-graphs is needed, but neither is given")


def written_phone_lm(experiment: Experiment) -> Path | None:
    """Recipes for wake words and end-to-end models keep their own beside the tree."""
    tree = experiment.inputs.chain_tree
    return Path(tree, PHONE_LM) if tree and experiment.has(Path(tree, PHONE_LM)) else None


def estimates_phone_lm(experiment: Experiment) -> bool:
    """Whether the graphs are built from the tree's alignments."""
    return not (experiment.inputs.chain_graphs or written_phone_lm(experiment))


def model_directories(experiment: Experiment) -> list[Path]:
    """Those of the chain model, in the order in which they are believed."""
    keys = ("chain-graphs", "chain-tree")
    return [experiment.directory(key) for key in keys if experiment.inputs.get(key)]


def phone_symbols(experiment: Experiment) -> Path | None:
    paths = (directory / PHONES for directory in model_directories(experiment))
    return next(filter(experiment.has, paths), None)


def graph_inputs(experiment: Experiment) -> Iterator[Path]:
    """What the graphs are made from, beside the tree's alignments."""
    yield from tree_and_model(experiment)
    if experiment.inputs.chain_graphs:
        yield from (experiment.file("chain-graphs", name) for name in (DENOMINATOR, NORMALIZATION))
    else:
        yield experiment.directory("chain-tree") / PHONE_LM


def rewritten_by_training(experiment: Experiment) -> list[Path]:
    """`train.py` may run in the directory that the graphs are taken from."""
    directory = experiment.inputs.chain_graphs
    names = (*GRAPH_FILES, MODEL, PHONES, RATE) if directory else ()
    return [Path(directory or "", name) for name in names]


def system_files(experiment: Experiment) -> Iterator[Path]:
    """All that the plan may compare. Most need not exist."""
    yield from graph_inputs(experiment)
    yield experiment.file("numerator-lattices", "final.mdl")
    for directory in (experiment.directory("numerator-lattices"), *model_directories(experiment)):
        yield directory / PHONES
    yield experiment.directory("numerator-lattices") / RATE
    yield from rate_files(model_directories(experiment))
    if experiment.inputs.chain_tree:
        yield from (experiment.file("chain-tree", name) for name in (TREE, "final.mdl"))
        yield from (Path(part.name) for part in TABLES["tree_alignments"].find(experiment))
