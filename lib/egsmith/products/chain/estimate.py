"""For `check`: what would be lost or padded, and the size of some real examples."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from egsmith.arrays import Float32s
from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.examples.chain.building import build_examples
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.examples.chain.padding import Padding, choose_lengths
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.fst.acceptor import Acceptor
from egsmith.io.text import decode_text
from egsmith.products.chain import account, files, graphs
from egsmith.products.chain.account import FrameAccount
from egsmith.products.chain.chunk import example_size
from egsmith.products.chain.chunk_list import covered_frames, list_chunks, plan_utterance
from egsmith.products.chain.e2e import graphs as from_words
from egsmith.products.chain.e2e.graphs import Transcribed
from egsmith.products.chain.e2e.lexicon import Lexicon
from egsmith.products.chain.files import TRANSCRIPT, ChainExperiment
from egsmith.products.chain.options import FILES, Chain, Cutting
from egsmith.products.chain.supervising import (
    ChunkSupervisor,
    EndToEndSettings,
    TranscriptSupervisor,
)
from egsmith.progress import within
from egsmith.recipe.options import RunOptions
from egsmith.report.wording import counted, percent
from egsmith.steps.output_size import Size
from egsmith.steps.scan import Trial

LEAST_TRIED = 30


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


def of_lattices(trial: Trial, experiment: ChainExperiment, options: Chain, run: RunOptions) -> Size:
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
    lengths, selection = trial.sizes.lengths, trial.selection
    too_short = account.too_short_frames(selection.skips, trial.features)
    total = account.total_frames(lengths)
    planned = sum(map(_covered, plans.values(), lengths.tolist()))
    scale = total / max(tried.frames, 1)
    dropped, unsupervised = (
        round(scale * frames) for frames in (tried.dropped_frames, tried.unsupervised_frames)
    )
    frames = FrameAccount(
        trained=max(planned - dropped - unsupervised, 0),
        too_short=account.total_frames(too_short),
        gaps=total - planned,
        dropped=dropped,
        unsupervised=unsupervised,
    )
    advice = account.advise_widths(lengths, too_short, cutting)
    lacking = tried.unsupervised.total() * len(lengths) / max(tried.utterances, 1)
    skipped = lacking + (len(selection.counted_skips()) if trial.utterances else 0)
    share = skipped / (len(lengths) + len(selection.skips))
    with judging(trial, FILES.name, frames, tried.utterances, options.max_lost):
        for each in advice:
            trial.note(f"{FILES.name}: {account.describe_advice(each, frames)}")
        if tried.unsupervised and share > max_skipped:
            raise DataError(
                f"{tried.unsupervised.total()} of {tried.utterances} utterances get no "
                f"supervision, so more are skipped than max-skipped ({100 * max_skipped:g}%) allows"
            )
        account.check_losses(frames, advice, tried.dropped, options.max_lost)
        account.check_dropped(tried.dropped, tried.supervised_chunks, share, max_skipped)


@contextlib.contextmanager
def judging(
    trial: Trial, name: str, frames: FrameAccount, tried: int, max_lost: float
) -> Iterator[None]:
    """Notes a product's losses, for the checks in this context.

    The utterances that were not `tried` are taken to be like those that were. Then a failed check
    only gives a warning.
    """
    is_exact = tried == trial.utterances
    trial.note(f"{name}: loses {'' if is_exact else 'about '}{frames.describe()}")
    try:
        with located(name):
            yield
    except DataError as error:
        is_certain = frames.too_short + frames.gaps > max_lost * frames.usable
        if is_exact or (is_certain and trial.utterances):
            raise
        trial.warn(f"going by the utterances that were read: {error}")


def blank_inputs(trial: Trial, frames: int) -> tuple[Float32s, Float32s | None]:
    """Features and any iVectors for an utterance. Any values take the same room in an example."""
    corpus = trial.sizes.plan
    ivectors = np.zeros((1, corpus.ivector_dim), np.float32) if corpus.ivector_dim else None
    return np.zeros((frames, corpus.feature_dim), np.float32), ivectors


def _covered(plan: ChunkPlan, frames: int) -> int:
    return covered_frames(list_chunks([plan], [0]), np.array([frames], np.int32))


def _try_sample(
    trial: Trial, supervisor: ChunkSupervisor, options: Chain, plans: dict[str, ChunkPlan]
) -> _Tried:
    """The first lattices, and then more for as long as the trial may take."""
    lengths = dict(zip(plans, trial.sizes.lengths.tolist(), strict=True))
    tried = _Tried()
    for key, source, (lattice,) in within(trial.seconds, trial.sample, LEAST_TRIED):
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
            features, ivectors = blank_inputs(trial, frames)
            block = build_examples(
                key, plan, features, made, ivectors=ivectors, compress=options.compress
            )
            tried.example_bytes += len(block.data)
    return tried


def _normalization(
    trial: Trial, experiment: ChainExperiment, model: graphs.ChainModel, options: PhoneLmOptions
) -> Acceptor | None:
    """None if there is no time for all alignments: a model of some would drop too many chunks."""
    if not files.estimates_phone_lm(experiment):
        return graphs.given_graphs(experiment, model).normalization
    unread = graphs.phone_sequences(experiment, model.transitions)
    sequences = list(within(trial.seconds, unread))
    if next(unread, None) is None:
        return graphs.build_graphs(model, sequences, options).normalization
    trial.note(
        f"{FILES.name}: only the first {len(sequences)} alignments of the tree were read, "
        "so it is not known which chunks the phone model drops"
    )
    return None


def of_transcripts(
    trial: Trial, experiment: ChainExperiment, options: Chain, run: RunOptions
) -> Size:
    cutting, lengths = options.cutting(run.seed), trial.sizes.lengths
    chosen = choose_lengths(lengths, options.num_lengths, options.frame_subsampling_factor)
    padding = Padding.of(lengths, np.array(chosen)[np.searchsorted(chosen, lengths)])
    trial.note(f"{FILES.name}: pads with {account.describe_padding(padding)}")

    keys = map(decode_text, trial.selection.utterances["key"].tolist())
    frames = dict(zip(keys, lengths.tolist(), strict=True))
    texts = {key: text for key, _, (text,) in trial.sample}
    sample = [Transcribed(key, TRANSCRIPT.decode(texts[key]), frames[key]) for key in texts]
    model = graphs.read_model(*files.tree_and_model(experiment), experiment.root)
    lexicon, normalization = Lexicon.read(experiment, model.transitions), None
    with located(FILES.name):
        words = from_words.count_words(lexicon, sample)
        words.check()
        if words.unknown:
            trial.warn(f"{FILES.name}: {words.describe()}")
        if files.estimates_phone_lm(experiment):
            unread = from_words.sentences(
                lexicon, sample, options.frame_subsampling_factor, run.seed
            )
            sentences = list(within(trial.seconds, unread))
            # Without time for all, none is checked. A model of them all allows each anyway.
            if next(unread, None) is None:
                phone_lm = from_words.estimate(sentences, options.narrowed(PhoneLmOptions))
                normalization = graphs.graphs_of(model, phone_lm).normalization
        else:
            normalization = graphs.given_graphs(experiment, model).normalization

    settings = EndToEndSettings(cutting, chosen)
    supervisor = TranscriptSupervisor(settings, lexicon, model, normalization)
    tried = _Tried()
    for name, _, count in within(trial.seconds, sample, LEAST_TRIED):
        plan = settings.plan(count, 0)
        tried.utterances += 1
        tried.frames += count
        try:
            made = supervisor.supervise(texts[name], plan, 0)
        except UnusableUtteranceError as error:
            if not tried.unsupervised[error.reason]:
                trial.note(f"{FILES.name}: skips utterance {name} ({error.reason}): {error}")
            tried.unsupervised[error.reason] += 1
            tried.unsupervised_frames += count
        else:
            features, ivectors = blank_inputs(trial, count)
            block = build_examples(
                name, plan, features, made, ivectors=ivectors, compress=options.compress
            )
            tried.example_bytes += len(block.data)
    if tried.unsupervised:
        _report_skips(trial, tried, run.max_skipped, options.max_lost)

    assert trial.expected is not None
    mean_length, size = tried.frames / max(tried.utterances, 1), tried.example_bytes
    usual = example_size(trial.sizes.plan, mean_length, cutting.chunks, options.compress)
    return trial.expected.scaled(size / (tried.utterances * usual.bytes) if size else 1)


def _report_skips(trial: Trial, tried: _Tried, max_skipped: float, max_lost: float) -> None:
    """What was not tried is taken to be like what was. Then a limit only gives a warning."""
    skipped, lost = tried.unsupervised, tried.unsupervised_frames / tried.frames
    reasons = ", ".join(f"{reason}: {count}" for reason, count in skipped.most_common())
    summary = (
        f"{FILES.name}: skips {skipped.total()} of the {counted(tried.utterances, 'utterance')} "
        f"that were tried ({reasons}), with {percent(lost, 1)} of their frames"
    )
    selected, earlier = len(trial.sizes.lengths), len(trial.selection.skips)
    count = skipped.total() * selected / tried.utterances + (earlier if trial.utterances else 0)
    limits = {
        "max-skipped": (count / (selected + earlier), max_skipped),
        "max-lost": (lost, max_lost),
    }
    for key, (share, limit) in limits.items():
        if share > limit:
            fault = f"{summary}, so more is lost than {key} ({100 * limit:g}%) allows"
            if tried.utterances == trial.utterances:
                raise DataError(fault)
            return trial.warn(fault)
    return trial.note(summary)
