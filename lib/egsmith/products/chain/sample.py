"""The chunk that the report draws: the first of the first archive, with what is said in it."""

import contextlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.hmm.transition_model import TRANSITION_MODEL
from egsmith.io.codec import read_object
from egsmith.io.tables import read_archive
from egsmith.io.text import encode_text
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.pruning import pruned
from egsmith.products.chain import files
from egsmith.products.chain.chunk import ChainSettings, stored_settings
from egsmith.products.chain.drawing import supervision_tracks
from egsmith.products.chain.options import FILES
from egsmith.report.canvas import Canvas
from egsmith.report.speech import (
    Phones,
    SpeechFiles,
    aligned_phones,
    speech_tracks,
    without_position,
)
from egsmith.report.timeline import Track, draw_tracks, heatmap
from egsmith.report.wording import printable
from egsmith.shards.catalog import Catalog


class Sample(NamedTuple):
    drawing: Canvas
    transcript: str
    """Of its whole utterance. Empty if that is not known."""
    is_aligned: bool
    """Whether the drawing has the phones of a lattice."""


def draw_sample(
    archive: Path, speech: dict[str, SpeechFiles], acoustic_scale: float, real_model: Path | None
) -> Sample:
    """`speech` has the files of each corpus, and the scale decides which path of a lattice is best.

    If the tree only stands in for a model's own, `real_model` has that model's transitions.
    """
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
