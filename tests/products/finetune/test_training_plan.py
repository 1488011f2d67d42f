"""The settings that follow from the amount of data."""

import pytest

from egsmith.errors import OptionError
from egsmith.products.finetune.training_plan import TrainingOptions, plan_training


def test_more_data_gets_fewer_epochs_and_larger_minibatches():
    minutes = (0.1, 12, 45, 120, 600, 6000)
    plans = [
        plan_training(TrainingOptions(device="cuda"), int(6000 * m), has_xent=True) for m in minutes
    ]
    assert [plan.num_epochs for plan in plans] == [15, 15, 12, 9, 6, 3]
    assert [plan.minibatch_size for plan in plans] == [16, 16, 16, 16, 32, 64]
    assert plans[-1].initial_effective_lrate == plans[0].initial_effective_lrate / 2
    assert plan_training(TrainingOptions(), 10**8, has_xent=True).minibatch_size == 16


def test_given_values_hold_and_the_rate_falls_between_them():
    given = {"num-epochs": 4, "initial-effective-lrate": "1e-2", "final-effective-lrate": 1e-4}
    plan = plan_training(TrainingOptions.from_mapping(given), 10**8, has_xent=True)
    assert [plan.rate(done) for done in (0, 2, 4)] == pytest.approx([1e-2, 1e-3, 1e-4])


def test_layers_are_listed_with_spaces_or_commas():
    assert TrainingOptions(freeze=" a, b[2-5] c*").frozen_layers == ["a", "b[2-5]", "c*"]


@pytest.mark.parametrize("given", [{"minibatch-size": 1}, {"leaky-hmm-coefficient": 1}])
def test_values_that_cannot_train_are_refused_with_the_config(given):
    with pytest.raises(OptionError, match=next(iter(given))):
        TrainingOptions.from_mapping(given)
