"""Refusing a DataLoader that would stack our minibatches, or drop the last of them."""

from types import FrameType
from typing import NoReturn

from torch.utils.data._utils.collate import default_collate_fn_map

from egsmith.errors import OptionError
from egsmith.torch.batches import (
    ChainBatch,
    FrameBatch,
    Nnet3Batch,
    Nnet3SequenceBatch,
    SequenceBatch,
)


def refuse_rebatching(caller: FrameType | None) -> None:
    """`caller` has asked a dataset for its iterator.

    Only the arguments of a DataLoader's fetcher tell: with `drop_last` or a `collate_fn` of its
    own, the loader may never call the default one.
    """
    if caller is not None and caller.f_locals.get("auto_collation") is True:
        _refuse()


def _refuse(*_: object, **__: object) -> NoReturn:
    raise OptionError(
        "egsmith's datasets yield whole minibatches: give the DataLoader batch_size=None, and the "
        "dataset its batch_size"
    )


# This serves where another dataset wraps ours. PyTorch's manual says to extend the table so.
default_collate_fn_map.update(
    dict.fromkeys((ChainBatch, FrameBatch, Nnet3Batch, Nnet3SequenceBatch, SequenceBatch), _refuse)
)
