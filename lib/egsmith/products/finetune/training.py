"""The plan of `finetune/`, and the step that trains."""

from pathlib import Path

from egsmith.errors import DataError, OptionError
from egsmith.experiment.files import Experiment
from egsmith.features.plan import Plan
from egsmith.features.planning import tree_difference
from egsmith.products.chain.files import tree_and_model
from egsmith.products.chain.options import ChainInputs
from egsmith.products.finetune.options import FILES
from egsmith.products.finetune.scoring import named_sets
from egsmith.products.finetune.training_plan import TrainingOptions
from egsmith.products.prepare import planning
from egsmith.products.prepare.options import PrepareInputs
from egsmith.shards.stored import save_document


def make_plan(
    inputs: PrepareInputs, own_tree: ChainInputs | None, test_sets: dict[str, Path]
) -> tuple[Plan, list[str]]:
    """Finds faults before the training. `own_tree` has any tree that the user gives."""
    named_sets(inputs, test_sets)
    if own_tree and (base := inputs.base()):
        experiment = Experiment(own_tree)
        theirs = (base.tree, base.model)
        if difference := tree_difference(experiment, tree_and_model(experiment), theirs):
            raise DataError(f"inputs: the chain tree is not that of base-model: {difference}")
    return planning.make_plan(inputs)


def train(base: Path, options: TrainingOptions, seed: int) -> None:
    # Planning a run imports this module, and should not wait for PyTorch.
    from egsmith.torch.finetuning import fine_tune

    history = fine_tune(Path(), base, options, seed, checkpoint=FILES.checkpoint, tuned=FILES.tuned)
    save_document(FILES.history, history)


def check_training(base: Path, options: TrainingOptions) -> list[str]:
    """For `check`: raises if it cannot start. A device that is absent may be on another node."""
    from egsmith.torch.finetuning import check_device, load_for_training

    load_for_training(base, options, seed=0)
    try:
        check_device(options.device)
    except OptionError as error:
        return [f"finetune: {error}"]
    return []
