"""How far a pass over a dataset has come, and the state in which that is saved.

A worker's minibatches follow from the dataset's arguments and the epoch. So a state holds no
buffer, but only their count, and a resumed pass skips that many.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from egsmith.errors import DataError

Batch = TypeVar("Batch")
Identity: TypeAlias = dict[str, str | int | None]
"""What decides a worker's minibatches, besides the epoch, by the names that an error gives."""

_VERSION = 1


class Progress(NamedTuple):
    """The part of a state that changes in training."""

    epoch: int
    minibatches: int
    """Those of `epoch` that this worker, or this process without workers, has yielded."""
    has_ended: bool
    next_epoch: int
    counted_from: int
    """The epoch that `set_epoch` was last given, or 0."""


@dataclass
class Pass:
    """The pass that a process reads. Its first four fields are as in `Progress`."""

    epoch: int
    counted_from: int
    minibatches: int = 0
    has_ended: bool = False
    in_worker: bool = False
    """A forked worker also has a copy of its parent's pass, which is not its own."""
    is_loaded: bool = False
    """It is from a state, and no iterator has taken it up yet."""
    is_dropped: bool = False
    """Its iterator is gone, as after a `break`."""
    is_watched: bool = False
    """Its state has been asked for."""


@dataclass
class Skip:
    """The minibatches that a resumed pass has yet to skip."""

    remaining: int = 0

    def takes(self, minibatches: int = 1) -> bool:
        """Whether so many next minibatches are all skipped. If so, the caller must yield none."""
        if minibatches > self.remaining:
            return False
        self.remaining -= minibatches
        return True


def make_state(identity: Identity, progress: Progress) -> dict[str, str | int | None]:
    state = {"version": _VERSION, **identity, **progress._asdict()}
    # A context may have been given as one of NumPy's integers, which `torch.load` refuses.
    return {
        name: int(each) if isinstance(each, np.integer) else each for name, each in state.items()
    }


def read_state(state: object, identity: Identity) -> Progress:
    """Refuses a state unless the dataset that saved it had this `identity`."""
    if not isinstance(state, Mapping) or not {"version", "dataset"} <= state.keys():
        raise DataError(
            "this is not the state of an egsmith dataset; one from a loader goes to the loader's "
            "load_state_dict"
        )
    if state["version"] != _VERSION:
        raise DataError(
            f"the state has version {state['version']!r}, but this egsmith reads version {_VERSION}"
        )
    # The other differences between two classes would only hide that one.
    names = identity if state["dataset"] == identity["dataset"] else ["dataset"]
    differences = [
        f"{name} was {state.get(name)!r} and is {identity[name]!r}"
        for name in names
        if state.get(name) != identity[name]
    ]
    if differences:
        raise DataError(
            f"the state is from a dataset with other minibatches: {'; '.join(differences)}"
        )
    for name, kind in Progress.__annotations__.items():
        if type(state.get(name)) is not kind or (name == "minibatches" and state[name] < 0):
            raise DataError(f"the state is damaged: {name} is {state.get(name)!r}")
    return Progress(*(state[name] for name in Progress._fields))


def ending_early(batches: Iterator[Batch], own: Pass) -> Iterator[Batch]:
    """The same minibatches, but `own` has ended by the time that the last one is yielded.

    torchdata keeps the state that came with a worker's last minibatch. Unless that tells of the
    end, a loader that was saved between two epochs would skip through the whole first one.
    """
    held: list[Batch] = []
    try:
        for batch in batches:
            yield from held
            held = [batch]
    except Exception:
        yield from held
        raise
    own.has_ended = True
    yield from held
