"""For `check`: the frames that would be lost, and the size of some real examples."""

import time
from collections import Counter

import numpy as np

from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.examples.nnet3_discriminative.building import build_examples
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.text import decode_text
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.products.chain.account import FrameAccount, too_short_frames
from egsmith.products.chain.chunk_list import covered_frames, list_chunks
from egsmith.products.discriminative.nnet3.account import check_frames
from egsmith.products.discriminative.nnet3.chunk import Making, example_size
from egsmith.products.discriminative.options import FILES
from egsmith.report.wording import counted
from egsmith.shards.skips import Skip, check_skips
from egsmith.steps.output_size import Size
from egsmith.steps.scan import Trial

_LEAST_LATTICES = 30


def estimate(trial: Trial, making: Making, max_skipped: float, max_lost: float) -> Size:
    """What was not tried is taken to be like what was. Then a limit only gives a warning."""
    corpus, lengths = trial.sizes.plan, trial.sizes.lengths
    names = map(decode_text, trial.selection.utterances["key"].tolist())
    plans = {
        name: making.placing.plan(name, frames)
        for name, frames in zip(names, lengths.tolist(), strict=True)
    }
    cutter = making.cutter()
    ivectors = np.zeros((1, corpus.ivector_dim), np.float32) if corpus.ivector_dim else None
    tried, uncut, examples, size, deadline = [], [], 0, 0, None
    for key, source, (lattice, alignment) in trial.sample:
        tried.append(plan := plans[key])
        try:
            with located(f"{source}: utterance {key}"):
                made = cutter.cut(
                    INT_VECTOR.decode(alignment), COMPACT_LATTICE.decode(lattice), plan
                )
        except UnusableUtteranceError as error:
            uncut.append(Skip(key, error.reason, str(error)))
        else:
            # Any values take the same room.
            features = np.zeros((plan.num_frames, corpus.feature_dim), np.float32)
            block = build_examples(
                key, plan, features, made, ivectors=ivectors, compress=making.compress
            )
            examples, size = examples + len(block), size + len(block.data)
        # The clock starts after the first, which may wait for a compilation.
        deadline = deadline or time.monotonic() + trial.seconds
        if len(tried) >= _LEAST_LATTICES and time.monotonic() > deadline:
            break
    for reason, count in Counter(skip.reason for skip in uncut).most_common():
        trial.note(
            f"{FILES.name}: leaves out {counted(count, 'utterance')} ({reason}) of the "
            f"{len(tried):,} that were tried"
        )

    lacking = {skip.utterance for skip in uncut}
    rows = [row for row, name in enumerate(plans) if name not in lacking]
    kept = [plan for name, plan in plans.items() if name not in lacking]
    covered = covered_frames(list_chunks(kept, rows), lengths) if kept else 0
    total, cut = (int(each.sum(dtype=np.int64)) for each in (lengths, lengths[rows]))
    unsupervised = (total - cut) * total // max(sum(plan.num_frames for plan in tried), 1)
    frames = FrameAccount(
        trained=max(covered + total - cut - unsupervised, 0),
        too_short=int(too_short_frames(trial.selection.skips, trial.features).sum(dtype=np.int64)),
        gaps=cut - covered,
        unsupervised=unsupervised,
    )
    is_exact = len(tried) == trial.utterances
    trial.note(f"{FILES.name}: loses {'' if is_exact else 'about '}{frames.describe()}")
    try:
        with located(FILES.name):
            if uncut and is_exact:
                skips = uncut + trial.selection.counted_skips()
                others = len(plans) + len(trial.selection.skips) - len(skips)
                check_skips(skips, others, max_skipped)
            elif uncut:
                check_skips(uncut, len(tried) - len(uncut), max_skipped)
            check_frames(frames, max_lost)
    except DataError as error:
        is_certain = frames.too_short + frames.gaps > max_lost * frames.usable
        if is_exact or (is_certain and trial.utterances):
            raise
        trial.warn(f"going by the utterances that were read: {error}")

    assert trial.expected is not None
    usual = example_size(corpus, float(lengths.mean()), making.placing.chunks, making.compress)
    return trial.expected.scaled(size / (examples * usual.bytes) if examples else 1)
