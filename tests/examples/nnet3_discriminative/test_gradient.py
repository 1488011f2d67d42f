"""The check must pass on sound chunks and fail on planted faults, and its figures must be right."""

import dataclasses
import functools

import numpy as np
import pytest

from discriminative_chunks import plan_of, random_plan, with_frame_costs
from egsmith.errors import DataError
from egsmith.examples.nnet3.chunk_labels import shared_weights
from egsmith.examples.nnet3_discriminative.building import build_examples
from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE as CODEC
from egsmith.examples.nnet3_discriminative.cutting import SupervisionCutter
from egsmith.examples.nnet3_discriminative.gradient import ChunkHash, GradientCheck, GradientSums
from egsmith.examples.nnet3_discriminative.options import SplitterOptions
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.matrices import INT_VECTOR
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import ACOUSTIC, FINAL, GRAPH, SOURCE, TARGET, Lattice
from egsmith.lattice.options import PosteriorOptions
from random_lattices import MODEL, brute_force, random_lattice, read_parts, tied_model

pytestmark = pytest.mark.kernels

START, SIZE = 45, 50


@pytest.mark.parametrize("has_scores", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        PosteriorOptions(silence_phones=(1,), acoustic_scale=0.2),
        PosteriorOptions(criterion="mpfe"),
        PosteriorOptions(criterion="mmi", drop_frames=True),
    ],
    ids=lambda options: options.criterion,
)
def test_the_movement_is_that_of_brute_force(options, has_scores):
    rng, model = np.random.default_rng(0), tied_model()
    cutter = SupervisionCutter(model, SplitterOptions(acoustic_scale=options.acoustic_scale))
    check, total = GradientCheck(model, options), GradientSums()
    for _ in range(25):
        lattice, alignment = random_lattice(rng, model, int(rng.integers(3, 11)))
        plan = random_plan(rng, len(alignment))
        scores = rng.normal(0, 5, (len(alignment), model.num_pdfs)) if has_scores else None
        chunks = cutter.cut(alignment, lattice, plan)
        sums = check.compare(alignment, lattice, plan, chunks, scores)
        whole, _ = brute_force(lattice, alignment, model, options, scores)
        weights, gap = np.floor(255 * shared_weights(plan) + 0.5) / 255, -whole
        for (start, size, *_), chunk in zip(plan.chunks, chunks, strict=True):
            span = slice(start, start + size)
            own = scores[span] if has_scores else None
            part, _ = brute_force(chunk.lattice, chunk.alignment, model, options, own)
            gap[span] += weights[span, None] * part
        expected = [np.square(each).sum() for each in (whole, gap[weights > 0], gap[weights == 0])]
        found = [sums.whole_squares, sums.moved_squares, sums.lost_squares]
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-8)
        total += sums
    assert total.largest_error < 0.002
    assert min(total.moved_squares, total.lost_squares) > 0.01


@functools.cache
def demo():
    """The model, and alignments and lattices of some utterances."""
    alignments = read_parts("exp/nnet2_ali/ali.1.gz", INT_VECTOR)
    lattices = read_parts("exp/denlats/lat.1.gz", COMPACT_LATTICE)
    utterances = [(alignments[key], lattice) for key, lattice in lattices.items()]
    return read_transition_model(MODEL), utterances[:20]


def cut(alignment, lattice, start=START, **options):
    """Three chunks that overlap, and cover the utterance."""
    frames = len(alignment)
    plan = plan_of(frames, (0, 60), (start, SIZE), (80, frames - 80))
    cutter = SupervisionCutter(demo()[0], SplitterOptions(**options))
    return plan, list(cutter.cut(alignment, lattice, plan))


def test_only_merging_and_lumped_costs_move_the_gradient_of_mmi():
    model, utterances = demo()
    rng, check = np.random.default_rng(0), GradientCheck(model, PosteriorOptions(criterion="mmi"))
    exact = merged = lumped = GradientSums()
    for alignment, compact in utterances:
        scores = rng.normal(0, 1, (len(alignment), model.num_pdfs)).astype(np.float32)
        lattice = with_frame_costs(compact, scores, model)
        exact += check.compare(alignment, lattice, *cut(alignment, lattice, determinize=False))
        merged += check.compare(alignment, lattice, *cut(alignment, lattice))
        rescored = check.compare(alignment, lattice, *cut(alignment, lattice), scores)
        assert rescored.movement == pytest.approx(
            check.compare(alignment, lattice, *cut(alignment, lattice)).movement, abs=1e-4
        )
        lumped += check.compare(alignment, compact, *cut(alignment, compact))
    # A weight of 1/2 is stored as 128/255.
    assert exact.movement < 1 / 255 < merged.movement
    assert (merged.lumped_frames, lumped.lumped_frames) == (0, lumped.frames)


def with_arcs(chunk, arcs):
    return dataclasses.replace(chunk, lattice=Lattice.from_arcs(arcs))


def shifted(chunk, alignment, lattice):
    return dataclasses.replace(chunk, lattice=cut(alignment, lattice, START + 1)[1][1].lattice)


def at_another_scale(chunk, alignment, lattice):
    return cut(alignment, lattice, acoustic_scale=0.101)[1][1]


def with_another_alignment(chunk, alignment, lattice):
    return dataclasses.replace(chunk, alignment=alignment[START + 1 : START + 1 + SIZE])


def without_forward_scores(chunk, alignment, lattice):
    chunk.lattice.costs[chunk.lattice.arcs[:, SOURCE] == 0, GRAPH] = 0
    return chunk


def without_backward_scores(chunk, alignment, lattice):
    """Undeterminized, a chunk has them on its last arcs, beside a part that all paths share."""
    chunk = cut(alignment, lattice, determinize=False)[1][1]
    targets = chunk.lattice.arcs[:, TARGET]
    chunk.lattice.costs[(targets == targets.max()) | (targets == FINAL), GRAPH] = 0
    return chunk


def with_a_cost_changed(change, column):
    def damage(chunk, alignment, lattice):
        chunk.lattice.costs[chunk.lattice.arcs[:, SOURCE] == 0, column] += change
        return chunk

    return damage


def with_another_pdf(chunk, alignment, lattice):
    ids, pdfs = chunk.lattice.transition_ids, demo()[0].pdfs
    ids[len(ids) // 2] = np.flatnonzero(~np.isin(pdfs, pdfs[ids]))[-1]
    return chunk


def with_an_arc_twice(chunk, alignment, lattice):
    arcs = chunk.lattice.to_arcs()
    # Twelve copies add more than determinization can have taken away.
    return with_arcs(chunk, arcs + [arc for arc in arcs if arc[SOURCE] == 0] * 12)


def with_one_path(chunk, alignment, lattice):
    """Where there was no other, it has one pdf of its own."""
    arcs = {arc[SOURCE]: arc for arc in chunk.lattice.to_arcs()}
    is_linear = len(arcs) == len(chunk.lattice.arcs)
    return with_another_pdf(chunk, None, None) if is_linear else with_arcs(chunk, arcs.values())


FAULTS = {
    "shifted": shifted,
    "scale": at_another_scale,
    "alignment": with_another_alignment,
    "forward": without_forward_scores,
    "backward": without_backward_scores,
    "dearer": with_a_cost_changed(0.03, GRAPH),
    "cheaper": with_a_cost_changed(-0.03, GRAPH),
    "acoustic": with_a_cost_changed(0.3, ACOUSTIC),
    "pdf": with_another_pdf,
    "repeated": with_an_arc_twice,
    "pruned": with_one_path,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault):
    model, utterances = demo()
    check = GradientCheck(model, PosteriorOptions())
    messages = []
    for alignment, lattice in utterances:
        plan, chunks = cut(alignment, lattice)
        sound = check.compare(alignment, lattice, plan, chunks)
        chunks[1] = FAULTS[fault](chunks[1], alignment, lattice)
        try:
            passed = check.compare(alignment, lattice, plan, chunks)
        except DataError as error:
            messages.append(str(error))
        else:
            # The fault may pass only in a chunk whose gradient it leaves alone.
            assert passed.hash.matches(sound.hash)
    assert len(messages) >= len(utterances) - 1
    assert all(f"the chunk at frame {START} of the lattice does not" in each for each in messages)


def test_the_hash_of_stored_chunks_shows_a_loss_or_a_change():
    model, utterances = demo()
    check, expected, examples = GradientCheck(model, PosteriorOptions()), ChunkHash(), []
    for alignment, lattice in utterances:
        plan, chunks = cut(alignment, lattice)
        expected += check.compare(alignment, lattice, plan, chunks).hash
        block = build_examples("u", plan, np.zeros((len(alignment), 2), np.float32), chunks)
        examples += [CODEC.decode(data) for _, data in block.items()]

    def hashed(examples):
        return sum((check.hash_output(each["output"]) for each in examples), ChunkHash())

    assert hashed(examples[::-1]).matches(expected)
    assert not hashed(examples[1:]).matches(expected)
    assert not hashed([*examples, examples[0]]).matches(expected)
    output = max(
        (each["output"] for each in examples), key=lambda each: check.hash_output(each).size
    )
    supervision = output.supervision
    for array in (output.deriv_weights, supervision.lattice.costs):
        array /= 2
        assert not hashed(examples).matches(expected)
        array *= 2
    assert hashed(examples).matches(expected)
    supervision.alignment[0] = model.num_transition_ids + 1
    with pytest.raises(DataError, match="has a transition-id that the model lacks"):
        hashed(examples)
