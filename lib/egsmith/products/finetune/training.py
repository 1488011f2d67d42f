"""The plan of `finetune/`, and the step that trains."""

from pathlib import Path

from egsmith.errors import DataError
from egsmith.experiment.files import Experiment
from egsmith.features.plan import Plan
from egsmith.features.planning import tree_difference
from egsmith.products.chain.files import tree_and_model
from egsmith.products.chain.options import ChainInputs
from egsmith.products.finetune.options import FILES
from egsmith.products.finetune.scoring import named_sets
from egsmith.products.finetune.training_plan import Epoch, TrainingOptions
from egsmith.products.prepare import planning
from egsmith.products.prepare.options import PrepareInputs
from egsmith.progress import news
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

    history = fine_tune(
        Path(), base, options, seed, checkpoint=FILES.checkpoint, tuned=FILES.tuned, on_epoch=_tell
    )
    save_document(FILES.history, history)


def _tell(epoch: Epoch, epochs: int) -> None:
    objectives = {"training": epoch.train, "held-out": epoch.held_out}
    shown = [f"{name} {value:.3f}" for name, value in objectives.items() if value is not None]
    news.info("epoch %d of %d: objective: %s", epoch.number, epochs, ", ".join(shown))
