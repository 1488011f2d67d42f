"""Comparing the stored chunks of some utterances with their features and their whole lattices."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Int64s
from egsmith.errors import DataError, located
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE
from egsmith.examples.nnet3_discriminative.example import DiscriminativeOutput
from egsmith.examples.nnet3_discriminative.gradient import ChunkHash, GradientCheck, GradientSums
from egsmith.features.plan import Plan
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.options import PosteriorOptions
from egsmith.products.discriminative.inputs import lattices
from egsmith.products.discriminative.nnet3.chunk import Making
from egsmith.progress import tracked
from egsmith.shards.catalog import Catalog


@dataclass(frozen=True, kw_only=True)
class Gradients:
    """What the sample shows. Its frames are counted after subsampling."""

    utterances: int
    frames: int
    lumped_frames: int
    """Of lattices whose acoustic costs are not on their own frames."""
    largest_error: float
    """In nats, of a posterior."""
    movement: float
    """|the chunks' gradient - the whole lattices'| / |the whole lattices'|."""


def check_sample(
    catalog: Catalog,
    utterances: Int64s,
    records: Mapping[str, bytes],
    making: Making,
    options: PosteriorOptions,
) -> Gradients:
    """`records` has each chunk of these utterances by its key, as it was read from an archive."""
    check, sums = GradientCheck(making.cutter().transitions, options), GradientSums()
    for utterance in tracked(utterances.tolist(), "utterances"):
        name = catalog.key(utterance)
        plan = making.placing.plan(name, catalog.frames.item(utterance))
        outputs = _outputs(name, plan, records, catalog.plan)
        lattice = COMPACT_LATTICE.decode(catalog.stored(lattices.name, utterance))
        with located(f"utterance {name}"):
            supervisions = [output.supervision for output in outputs]
            found = check.compare(catalog.alignment(utterance), lattice, plan, supervisions)
            if not found.hash.matches(sum(map(check.hash_output, outputs), ChunkHash())):
                raise DataError("its chunks' derivative weights do not share its frames out")
        sums += found
    return Gradients(
        utterances=len(utterances),
        frames=sums.frames,
        lumped_frames=sums.lumped_frames,
        largest_error=sums.largest_error,
        movement=sums.movement,
    )


def _outputs(
    name: str, plan: ChunkPlan, records: Mapping[str, bytes], corpus: Plan
) -> list[DiscriminativeOutput]:
    """That of each chunk, once its names, times and dimensions are found to be the plan's."""
    outputs, factor = [], plan.frame_subsampling_factor
    for start, size, left, right, _ in plan.chunks.tolist():
        with located(f"example {name}-{start}"):
            example = NNET3_DISCRIMINATIVE_EXAMPLE.decode(records[f"{name}-{start}"])
            wanted = [("input", -left, size + right - 1, corpus.feature_dim)]
            wanted += [("ivector", 0, 0, corpus.ivector_dim)] if corpus.ivector_dim else []
            found = [
                (io.name, *io.indexes[[0, -1], 1].tolist(), io.to_dense().shape[1])
                for io in example.inputs
            ]
            if found != wanted:
                raise DataError(f"has the inputs, times and dimensions {found}, not {wanted}")
            output, times = example.outputs[0], np.arange(0, size, factor)
            if output.supervision.weight != 1 or not np.array_equal(output.indexes[:, 1], times):
                raise DataError(f"does not supervise {len(times)} frames from 0 with the weight 1")
        outputs.append(output)
    return outputs
