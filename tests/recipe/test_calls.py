"""A call names every module that it leads to, since a job's fingerprint starts from those."""

import pytest

from egsmith.recipe.calls import call
from egsmith.recipe.product import Calls

INNER = call("inner:run", then=call("innermost:run"))


@pytest.mark.parametrize(
    "value", [INNER, [INNER], (1, INNER), {"key": [INNER]}, Calls(plan=INNER, report=INNER)]
)
def test_a_call_among_the_arguments_counts_wherever_it_is(value):
    assert call("outer:run", value=value).modules == ["inner", "innermost", "outer"]
