"""Dense targets reach a network as `features["output"]`, from archives and from shards alike."""

from collections import Counter

import numpy as np
import pytest

from chunk_runs import IVECTORS, nnet3_run
from dense_targets import random_targets, write_targets
from egsmith.torch import Nnet3Examples, ShardChunks


def examples(batches):
    found = Counter()
    for batch in batches:
        assert not batch.labels
        indexes = [(name, rows.numpy().tobytes()) for name, rows in batch.indexes.items()]
        for parts in zip(*batch.features.values(), strict=True):
            found[*indexes, *batch.features, *(part.numpy().tobytes() for part in parts)] += 1
    return found


@pytest.mark.parametrize("step", [1, 3])
def test_shards_give_the_archives_examples_and_then_cut_anew(tmp_path, step):
    targets = {key: rows[:-1] for key, rows in random_targets(dim=4, step=step).items()}
    section = {"frames-per-eg": "30,18", "frame-subsampling-factor": 3, "num-frames-overlap": 6}
    output = nnet3_run(tmp_path, section, write_targets(tmp_path, targets) | IVECTORS)
    chunks = ShardChunks(output, equal_batches=True)
    first = examples(chunks)
    assert first == examples(Nnet3Examples(output / "nnet3_egs/egs.1.ark"))
    assert chunks.num_pdfs == 4

    chunks.set_epoch(1)
    assert examples(chunks) != first
    known = {row.tobytes() for rows in targets.values() for row in (*rows[:: 3 // step], rows[-1])}
    rows = np.concatenate([batch.features["output"].flatten(0, 1) for batch in chunks])
    assert {row.tobytes() for row in rows} <= known
