"""Runs for `ShardChunks`, made in this process, and its minibatches taken apart."""

from chain_runs import chain_config, make_archives
from chain_systems import ChainSystem
from experiments import (
    catalog_of,
    gather_archives,
    make_diagnostics,
    make_examples,
    store_settings,
    write_config,
)
from support import DEMO

CHAIN = {"left-context": 7, "right-context": 5, "compress": False, "num-egs-diagnostic": 1000}
NNET3 = {"left-context": 3, "right-context": 2, "compress": False, "num-frames-diagnostic": 10**5}
IVECTORS = {"online-ivectors": "exp/ivectors"}


def chain_run(folder, section=(), inputs=(), root=DEMO, **keys):
    """With archives, to compare with."""
    config = chain_config(folder, ChainSystem(root), inputs, CHAIN | dict(section), **keys)
    return make_archives(config)


def nnet3_run(folder, section=(), inputs=()):
    config = write_config(folder, inputs, nnet3=NNET3 | dict(section))
    catalog_of(config, "nnet3_egs", holding_out=True)
    make_examples(config, "nnet3_egs")
    gather_archives(config, "nnet3_egs")
    make_diagnostics(config, "nnet3_egs")
    return store_settings(config, "nnet3_egs")


def keys_of(batch):
    return [name.rpartition(": example ")[2] for name in batch.names]


def chain_chunks(batches):
    """By key: the inputs by name, the supervision, the weights and the indexes by name."""
    chunks = {}
    for batch in batches:
        indexes = {name: rows.tolist() for name, rows in batch.indexes.items()}
        for n, key in enumerate(keys_of(batch)):
            assert key not in chunks
            inputs = {name: values[n].numpy() for name, values in batch.features.items()}
            weights = batch.deriv_weights["output"][n].numpy()
            chunks[key] = inputs, batch.supervisions["output"][n], weights, indexes
    return chunks
