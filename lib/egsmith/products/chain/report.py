"""What the report says of the losses, the graphs and the verification, and the chunk it draws."""

import contextlib
import dataclasses
from collections import defaultdict
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.fst.codec import FST
from egsmith.hmm.transition_model import TRANSITION_MODEL
from egsmith.io.codec import read_object
from egsmith.io.tables import read_archive
from egsmith.io.text import encode_text
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.pruning import pruned
from egsmith.products.chain import files
from egsmith.products.chain.account import Account, describe_advice, describe_padding
from egsmith.products.chain.drawing import supervision_tracks
from egsmith.products.chain.e2e.graphs import WordCounts
from egsmith.products.chain.options import FILES
from egsmith.products.chain.supervising import ChainSettings, stored_settings
from egsmith.products.chain.verify import Verification
from egsmith.report.canvas import Canvas
from egsmith.report.facts import CorpusFacts, ProductFacts, ProductReport, Tile
from egsmith.report.page import render
from egsmith.report.speech import (
    Phones,
    SpeechFiles,
    aligned_phones,
    speech_tracks,
    without_position,
)
from egsmith.report.timeline import Track, draw_tracks, heatmap
from egsmith.report.wording import counted, percent, printable
from egsmith.shards.catalog import Catalog
from egsmith.shards.skips import read_skips
from egsmith.shards.stored import load_document
from egsmith.steps.report import corpus_facts, shuffled_report


class Sample(NamedTuple):
    drawing: Canvas
    transcript: str
    """Of its whole utterance. Empty if that is not known."""
    is_aligned: bool
    """Whether the drawing has the phones of a lattice."""


def gather(
    widths: str,
    is_constrained: bool,
    speech: dict[str, SpeechFiles],
    acoustic_scale: float,
    real_model: Path | None,
    jobs: int,
) -> ProductReport:
    """`speech` has the files of each corpus, and the scale decides which path of a lattice is best.

    If the tree only stands in for a model's own, `real_model` has that model's transitions.
    """
    account = load_document(FILES.account, Account)
    check = load_document(FILES.verification, Verification)
    title = f"{'Chain' if is_constrained else 'Unconstrained chain'} (LF-MMI) examples"
    padding = account.padding
    title = "End-to-end chain (LF-MMI) examples" if padding else title
    words = load_document(FILES.word_counts, WordCounts) if padding else None
    usual = shuffled_report(FILES, title, jobs)
    assert usual.facts is not None
    product = _completed(usual.facts, account, check)
    frames = account.frames
    html = render(
        (resources.files(__package__) / "report.html").read_text("utf-8"),
        account=account,
        check=check,
        widths=widths,
        words=words,
        denominator=read_object(FILES.denominator, FST),
        sample=_draw_sample(Path(product.archives[0].name), speech, acoustic_scale, real_model),
    )
    kept = percent(frames.usable - frames.lost, frames.usable)
    tiles = [Tile(kept, "of frames kept in chain examples")]
    if padding:
        tiles.append(
            Tile(percent(sum(padding.added), padding.frames), "of their frames is padding")
        )
    return dataclasses.replace(
        usual,
        facts=product,
        lines=_lines(account, check),
        tiles=tiles,
        html=html,
        links={"chain": "Chain"},
        later_skips=read_skips(FILES.later_skips),
    )


def _completed(product: ProductFacts, account: Account, check: Verification) -> ProductFacts:
    """An utterance is known to have no supervision only after the selection."""
    return dataclasses.replace(
        product,
        utterances=product.utterances - sum(account.unsupervised.values()),
        frames=product.frames - account.frames.unsupervised,
        skipped=product.skipped | account.unsupervised,
        lost_frames=account.frames.gaps,
        label_weights=check.label_weights,
        labels_note="one path of each chunk",
        corpora=chunk_corpora(account),
    )


def chunk_corpora(account: Account) -> list[CorpusFacts]:
    """Those of any named corpora. They need no archives."""

    def completed(facts: CorpusFacts) -> CorpusFacts:
        own = account.corpora[facts.name]
        return dataclasses.replace(
            facts,
            utterances=facts.utterances - sum(own.unsupervised.values()),
            frames=facts.frames - own.frames.unsupervised,
            skipped=facts.skipped | own.unsupervised,
            examples=own.examples,
            training_frames=own.frames.trained,
            lost_frames=own.frames.lost,
        )

    return list(map(completed, corpus_facts(FILES, [0] * len(account.corpora))))


def _lines(account: Account, check: Verification) -> list[str]:
    lines = [f"lost: {account.frames.describe()}"]
    if account.padding:
        lines.append(f"padding: {describe_padding(account.padding)}")
    if dropped := account.dropped_chunks:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        lines.append(
            f"dropped: {sum(dropped.values()):,} of {counted(account.chunks, 'chunk')} ({reasons})"
        )
    lines += [describe_advice(advice, account.frames) for advice in account.advice[:1]]
    if any(each.weight != 1 for each in chunk_corpora(account)):
        lines.append("weights: a trainer ignores them with --chain.apply-deriv-weights false")
    lines.append(
        f"verified: every frame is accounted for, every graph fits its chunk, and none of "
        f"{counted(check.sampled, 'sampled numerator')} passes the denominator"
    )
    return lines


def _draw_sample(
    archive: Path, speech: dict[str, SpeechFiles], acoustic_scale: float, real_model: Path | None
) -> Sample:
    """The first chunk of an archive, with what is said in it."""
    with contextlib.closing(read_archive(archive, CHAIN_EXAMPLE)) as examples:
        key, example = next(examples)
    given, output = example.inputs[0], example.outputs[0]
    features = heatmap("Features", given.to_dense(), int(given.indexes[0, 1]))
    step = int(output.indexes[1, 1] - output.indexes[0, 1])
    name, _, start = key.rpartition("-")
    settings = stored_settings(FILES.settings)
    said: list[Track] = []
    phone_of_pdf: dict[int, str] = {}
    with Catalog(FILES.work) as catalog:
        utterance = int(np.searchsorted(catalog.utterances["key"], encode_text(name)))
        corpus = catalog.corpus(utterance)
        transcript = speech[corpus.name].transcript(name.removeprefix(corpus.prefix))
        if names := speech[corpus.name].phone_names():
            if isinstance(settings, ChainSettings):
                phones = _best_phones(catalog, utterance, settings, acoustic_scale)
                numbers, bounds = _real_phones(phones, real_model) if real_model else phones
                frames = bounds * step // settings.cutting.lattice_subsampling - int(start)
                said = speech_tracks(Phones(numbers, frames), names, transcript, features.extent)
            elif not real_model:
                phone_of_pdf = _phones_of_pdfs(names)
    tracks = [features, *said, *supervision_tracks(output.supervision, 0, step, phone_of_pdf)]
    return Sample(draw_tracks(printable(key), tracks), " ".join(transcript), bool(said))


def _best_phones(
    catalog: Catalog, utterance: int, settings: ChainSettings, acoustic_scale: float
) -> Phones:
    """In frames of the lattice."""
    model = settings.other_models.get(catalog.corpus(utterance).name, settings.lattice_model)
    lattice = COMPACT_LATTICE.decode(catalog.stored(files.numerator_lattices.name, utterance))
    best = pruned(lattice, beam=0, acoustic_scale=acoustic_scale)
    return aligned_phones(TRANSITION_MODEL.decode(model), best.transition_ids)


def _real_phones(phones: Phones, real_model: Path) -> Phones:
    """The phones of a stand-in for a tree are the HMM states of the real model."""
    real, states = read_object(real_model, TRANSITION_MODEL).tuples[phones.numbers - 1, :2].T
    begins = (states == 0) | (np.diff(real, prepend=-1) != 0)
    return Phones(real[begins], phones.bounds[np.append(begins, True)])


def _phones_of_pdfs(names: dict[int, str]) -> dict[int, str]:
    """Of those pdfs that belong to one phone, wherever that stands in a word."""
    transitions, found = read_object(FILES.transitions, TRANSITION_MODEL), defaultdict(set)
    for phone, _, *pdfs in transitions.tuples.tolist():
        for pdf in pdfs:
            found[pdf].add(without_position(names.get(phone, "")))
    return {pdf: phones.pop() for pdf, phones in found.items() if len(phones) == 1}
