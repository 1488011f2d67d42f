"""A bound on the work, and so on the memory, of operations whose result can be huge.

A budget is an array that holds the steps that are left. Kernels spend them before they allocate.
Once it is negative, they return the empty graph, so a series of them is checked once, at its end.
"""

import numpy as np

from egsmith.arrays import Int64s
from egsmith.jit import inline_borrowing_kernel

# A step is about an arc. A state takes this much more memory, with its place in a hash table.
STEPS_PER_STATE = 4


def new_budget(steps: int) -> Int64s:
    return np.array([steps], np.int64)


def is_exceeded(budget: Int64s) -> bool:
    return bool(budget[0] < 0)


@inline_borrowing_kernel
def spend(budget: Int64s, steps: int) -> bool:
    """Whether the budget had that many steps."""
    budget[0] -= steps
    return bool(budget[0] >= 0)
