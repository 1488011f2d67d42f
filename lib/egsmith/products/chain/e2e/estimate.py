"""For `check`: the padding, the words and utterances that would be lost, and the examples' size."""

import time
from collections import Counter

import numpy as np

from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.examples.chain.building import build_examples
from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.examples.chain.padding import Padding, choose_lengths
from egsmith.fst.acceptor import Acceptor
from egsmith.io.text import decode_text
from egsmith.products.chain import files, graphs
from egsmith.products.chain.account import describe_padding
from egsmith.products.chain.chunk import example_size
from egsmith.products.chain.e2e import graphs as from_words
from egsmith.products.chain.e2e.graphs import Transcribed
from egsmith.products.chain.e2e.inputs import TRANSCRIPT
from egsmith.products.chain.e2e.lexicon import Lexicon
from egsmith.products.chain.e2e.supervising import EndToEndSettings, TranscriptSupervisor
from egsmith.products.chain.files import ChainExperiment
from egsmith.products.chain.options import FILES, Chain, Cutting
from egsmith.report.wording import counted, percent
from egsmith.steps.output_size import Size
from egsmith.steps.scan import Trial

_LEAST_TRIED = 30


def estimate(
    trial: Trial, experiment: ChainExperiment, options: Chain, seed: int, max_skipped: float
) -> Size:
    cutting, corpus, lengths = options.cutting(seed), trial.sizes.plan, trial.sizes.lengths
    chosen = choose_lengths(lengths, options.num_lengths, options.frame_subsampling_factor)
    padding = Padding.of(lengths, np.array(chosen)[np.searchsorted(chosen, lengths)])
    trial.note(f"{FILES.name}: pads with {describe_padding(padding)}")

    keys = map(decode_text, trial.selection.utterances["key"].tolist())
    frames = dict(zip(keys, lengths.tolist(), strict=True))
    sample = [
        Transcribed(key, TRANSCRIPT.decode(text), frames[key]) for key, _, (text,) in trial.sample
    ]
    model = graphs.read_model(*files.tree_and_model(experiment), experiment.root)
    lexicon = Lexicon.read(experiment, model.transitions)
    with located(FILES.name):
        words = from_words.count_words(lexicon, sample)
        words.check()
        if words.unknown:
            trial.warn(f"{FILES.name}: {words.describe()}")
        if files.estimates_phone_lm(experiment):
            phone_lm = options.narrowed(PhoneLmOptions)
            normalization = _normalization(trial, sample, lexicon, model, cutting, phone_lm)
        else:
            normalization = graphs.given_graphs(experiment, model).normalization

    settings = EndToEndSettings(cutting, chosen)
    supervisor = TranscriptSupervisor(settings, lexicon, model, normalization)
    ivectors = np.zeros((1, corpus.ivector_dim), np.float32) if corpus.ivector_dim else None
    skipped: Counter[str] = Counter()
    tried = tried_frames = lost_frames = size = 0
    deadline = None
    for name, transcript, count in sample:
        plan = settings.plan(count, 0)
        tried, tried_frames = tried + 1, tried_frames + count
        try:
            made = [supervisor.supervise(transcript, plan)]
        except UnusableUtteranceError as error:
            if not skipped[error.reason]:
                trial.note(f"{FILES.name}: skips utterance {name} ({error.reason}): {error}")
            skipped[error.reason] += 1
            lost_frames += count
        else:
            # Any values take the same room.
            features = np.zeros((count, corpus.feature_dim), np.float32)
            block = build_examples(
                name, plan, features, made, ivectors=ivectors, compress=options.compress
            )
            size += len(block.data)
        # The clock starts after the first, which may wait for a compilation.
        deadline = deadline or time.monotonic() + trial.seconds
        if tried >= _LEAST_TRIED and time.monotonic() > deadline:
            break
    if skipped:
        lost = lost_frames / tried_frames
        _report_skips(trial, skipped, tried, lost, max_skipped, options.max_lost)

    assert trial.expected is not None
    usual = example_size(corpus, tried_frames / max(tried, 1), cutting.chunks, options.compress)
    return trial.expected.scaled(size / (tried * usual.bytes) if size else 1)


def _normalization(
    trial: Trial,
    sample: list[Transcribed],
    lexicon: Lexicon,
    model: graphs.ChainModel,
    cutting: Cutting,
    options: PhoneLmOptions,
) -> Acceptor | None:
    """None if there is no time for all transcripts. A model of them all allows each anyway."""
    sentences, deadline = [], None
    factor = cutting.chunks.frame_subsampling_factor
    for phones in from_words.sentences(lexicon, sample, factor, cutting.seed):
        deadline = deadline or time.monotonic() + trial.seconds
        if time.monotonic() > deadline:
            return None
        sentences.append(phones)
    return graphs.graphs_of(model, from_words.estimate(sentences, options)).normalization


def _report_skips(
    trial: Trial,
    skipped: Counter[str],
    tried: int,
    lost: float,
    max_skipped: float,
    max_lost: float,
) -> None:
    """What was not tried is taken to be like what was. Then a limit only gives a warning."""
    reasons = ", ".join(f"{reason}: {count}" for reason, count in skipped.most_common())
    summary = (
        f"{FILES.name}: skips {skipped.total()} of the {counted(tried, 'utterance')} that were "
        f"tried ({reasons}), with {percent(lost, 1)} of their frames"
    )
    selected, earlier = len(trial.sizes.lengths), len(trial.selection.skips)
    count = skipped.total() * selected / tried + (earlier if trial.utterances else 0)
    limits = {
        "max-skipped": (count / (selected + earlier), max_skipped),
        "max-lost": (lost, max_lost),
    }
    for key, (share, limit) in limits.items():
        if share > limit:
            fault = f"{summary}, so more is lost than {key} ({100 * limit:g}%) allows"
            if tried == trial.utterances:
                raise DataError(fault)
            return trial.warn(fault)
    return trial.note(summary)
