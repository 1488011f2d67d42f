"""For `check`: the frames that would be lost, and the size of some real examples."""

import dataclasses
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.examples.chain.building import build_examples
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.fst.acceptor import Acceptor
from egsmith.io.text import decode_text
from egsmith.products.chain import account, files, graphs
from egsmith.products.chain.account import FrameAccount
from egsmith.products.chain.chunk import example_size
from egsmith.products.chain.chunk_list import covered_frames, list_chunks, plan_utterance
from egsmith.products.chain.files import ChainExperiment
from egsmith.products.chain.options import FILES, Chain, Cutting
from egsmith.products.chain.supervising import ChunkSupervisor
from egsmith.recipe.options import RunOptions
from egsmith.report.wording import counted
from egsmith.steps.output_size import Size
from egsmith.steps.scan import Trial

_LEAST_LATTICES = 30


@dataclass
class _Tried:
    """What came of the utterances that were supervised."""

    utterances: int = 0
    frames: int = 0
    chunks: int = 0
    supervised_chunks: int = 0
    example_bytes: int = 0
    dropped_frames: int = 0
    unsupervised_frames: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    unsupervised: Counter[str] = field(default_factory=Counter)


def estimate(trial: Trial, experiment: ChainExperiment, options: Chain, run: RunOptions) -> Size:
    cutting, rows = options.cutting(run.seed), trial.selection.utterances
    plans = {
        decode_text(key): plan_utterance(decode_text(key), frames, labels, cutting)
        for key, frames, labels in rows[["key", "frames", "labels"]].tolist()
    }
    model = graphs.read_model(*files.tree_and_model(experiment), experiment.root)
    normalization = None
    # A phone model of several corpora has a path through each of their lattices.
    if not (run.corpus and files.estimates_phone_lm(experiment)):
        normalization = _normalization(trial, experiment, model, options.narrowed(PhoneLmOptions))
    lattice_model = graphs.lattice_transitions(experiment)
    supervisor = ChunkSupervisor(lattice_model, model, normalization, options.supervising())
    tried = _try_sample(trial, supervisor, options, plans)
    for what, reasons in (("chunk", tried.dropped), ("utterance", tried.unsupervised)):
        for reason, count in reasons.most_common():
            trial.note(
                f"{FILES.name}: leaves out {counted(count, what)} ({reason}) of the "
                f"{counted(tried.utterances, 'utterance')} that were tried"
            )
    _report_losses(trial, options, cutting, plans, tried, run.max_skipped)

    assert trial.expected is not None
    mean_length = float(trial.sizes.lengths.mean())
    usual = example_size(trial.sizes.plan, mean_length, cutting.chunks, options.compress)
    ratio = tried.example_bytes / (tried.chunks * usual.bytes) if tried.chunks else 1
    return trial.expected.scaled(ratio)


def _report_losses(
    trial: Trial,
    options: Chain,
    cutting: Cutting,
    plans: dict[str, ChunkPlan],
    tried: _Tried,
    max_skipped: float,
) -> None:
    """What was not tried is taken to be like what was. Then a limit only gives a warning."""
    lengths, selection = trial.sizes.lengths, trial.selection
    too_short = account.too_short_frames(selection.skips, trial.features)
    total = int(lengths.sum(dtype=np.int64))
    planned = sum(map(_covered, plans.values(), lengths.tolist()))
    scale = total / max(tried.frames, 1)
    dropped, unsupervised = (
        round(scale * frames) for frames in (tried.dropped_frames, tried.unsupervised_frames)
    )
    frames = FrameAccount(
        trained=max(planned - dropped - unsupervised, 0),
        too_short=int(too_short.sum(dtype=np.int64)),
        gaps=total - planned,
        dropped=dropped,
        unsupervised=unsupervised,
    )
    is_exact = tried.utterances == trial.utterances
    trial.note(f"{FILES.name}: loses {'' if is_exact else 'about '}{frames.describe()}")
    advice = account.advise_widths(lengths, too_short, cutting)
    for each in advice:
        trial.note(f"{FILES.name}: {account.describe_advice(each, frames)}")
    lacking = tried.unsupervised.total() * len(lengths) / max(tried.utterances, 1)
    skipped = lacking + (len(selection.counted_skips()) if trial.utterances else 0)
    share = skipped / (len(lengths) + len(selection.skips))
    try:
        with located(FILES.name):
            if tried.unsupervised and share > max_skipped:
                raise DataError(
                    f"{tried.unsupervised.total()} of {tried.utterances} utterances get no "
                    f"supervision, so more are skipped than max-skipped "
                    f"({100 * max_skipped:g}%) allows"
                )
            account.check_losses(frames, advice, tried.dropped, options.max_lost)
            account.check_dropped(tried.dropped, tried.supervised_chunks, share, max_skipped)
    except DataError as error:
        is_certain = frames.too_short + frames.gaps > options.max_lost * frames.usable
        if is_exact or (is_certain and trial.utterances):
            raise
        trial.warn(f"going by the utterances that were read: {error}")


def _covered(plan: ChunkPlan, frames: int) -> int:
    return covered_frames(list_chunks([plan], [0]), np.array([frames], np.int32))


def _try_sample(
    trial: Trial, supervisor: ChunkSupervisor, options: Chain, plans: dict[str, ChunkPlan]
) -> _Tried:
    """The first lattices, and then more for as long as the trial may take."""
    corpus = trial.sizes.plan
    ivectors = np.zeros((1, corpus.ivector_dim), np.float32) if corpus.ivector_dim else None
    lengths = dict(zip(plans, trial.sizes.lengths.tolist(), strict=True))
    tried, deadline = _Tried(), None
    for key, source, (lattice,) in trial.sample:
        plan, frames = plans[key], lengths[key]
        tried.utterances += 1
        tried.frames += frames
        tried.chunks += len(plan)
        try:
            with located(f"{source}: utterance {key}"):
                outcomes = supervisor.supervise(lattice, plan, 0)
        except UnusableUtteranceError as error:
            tried.unsupervised[error.reason] += 1
            tried.unsupervised_frames += _covered(plan, frames)
        else:
            tried.supervised_chunks += len(plan)
            made = [each if isinstance(each, Supervision) else None for each in outcomes]
            tried.dropped.update(e.reason for e in outcomes if not isinstance(e, Supervision))
            kept = dataclasses.replace(plan, chunks=plan.chunks[[e is not None for e in made]])
            tried.dropped_frames += _covered(plan, frames) - _covered(kept, frames)
            # Any values take the same room.
            features = np.zeros((frames, corpus.feature_dim), np.float32)
            block = build_examples(
                key, plan, features, made, ivectors=ivectors, compress=options.compress
            )
            tried.example_bytes += len(block.data)
        # The clock starts after the first, which may wait for a compilation.
        deadline = deadline or time.monotonic() + trial.seconds
        if tried.utterances >= _LEAST_LATTICES and time.monotonic() > deadline:
            break
    return tried


def _normalization(
    trial: Trial, experiment: ChainExperiment, model: graphs.ChainModel, options: PhoneLmOptions
) -> Acceptor | None:
    """None if there is no time for all alignments: a model of some would drop too many chunks."""
    if not files.estimates_phone_lm(experiment):
        return graphs.given_graphs(experiment, model).normalization
    sequences: list[Int32s] = []
    deadline = None
    for phones in graphs.phone_sequences(experiment, model.transitions):
        deadline = deadline or time.monotonic() + trial.seconds
        if time.monotonic() > deadline:
            trial.note(
                f"{FILES.name}: only the first {len(sequences)} alignments of the tree were read, "
                "so it is not known which chunks the phone model drops"
            )
            return None
        sequences.append(phones)
    return graphs.build_graphs(model, sequences, options).normalization
