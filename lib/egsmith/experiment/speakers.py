"""The speakers of a data directory, and telling whether a table is keyed by them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.errors import DataError
from egsmith.experiment.files import AnyExperiment
from egsmith.experiment.tables import Table, speaker_vectors
from egsmith.io.text import decode_text, encode_text, read_pairs

Keys = NDArray[np.bytes_]


def read_key_map(experiment: AnyExperiment, name: str) -> tuple[Keys, Keys]:
    """A file of the data directory such as `utt2spk`, as sorted keys and their values."""
    path = experiment.file("data", name)
    keys, values = [], []
    for key, value in read_pairs(path, experiment.root):
        if len(fields := encode_text(value).split()) > 1:
            raise DataError(f"{path}: utterance {key} has {len(fields)} values, not one")
        keys.append(encode_text(key))
        values.append(fields[0])
    unsorted = np.array(keys, np.bytes_)
    order = np.argsort(unsorted, kind="stable")
    ordered = unsorted[order]
    for twice in ordered[1:][ordered[1:] == ordered[:-1]][:1]:
        raise DataError(f"{path}: the key {decode_text(twice)} appears twice")
    return ordered, np.array(values, np.bytes_)[order]


def is_by_speaker(table: Table, keys: Keys, utterances: Keys, speakers: Keys) -> bool:
    """Whether a table with these `keys` is looked up by the `speakers` of all the `utterances`.

    It is decided for the whole table, since a speaker may have the name of another's utterance.
    `keys` and `utterances` are sorted.
    """
    if not table.by_speaker:
        return False
    has_own = find_sorted(keys, utterances) >= 0
    namesakes = find_sorted(utterances, speakers)
    is_also_speaker = np.zeros(len(utterances), np.bool_)
    is_also_speaker[namesakes[namesakes >= 0]] = True
    if is_also_speaker[has_own].all():
        return True
    own, of_speaker = int(has_own.sum()), int((find_sorted(keys, speakers) >= 0).sum())
    if of_speaker and not is_also_speaker.any():
        raise DataError(
            f"inputs: {table.key}: has the {table.noun} of speakers, and also of "
            f"the utterance {decode_text(utterances[has_own][0])}; key the table by one of the two"
        )
    if own > of_speaker or own == len(keys) == len(utterances):
        return False
    if table is speaker_vectors and 2 * own > of_speaker:
        raise DataError(
            f"inputs: spk-vecs: could be keyed by utterance or by speaker, as it has the ids of "
            f"{own} utterances and the speakers of {of_speaker}; keep only this corpus's entries"
        )
    return True  # Kaldi's scripts look CMVN statistics and transforms up no other way.


def find_sorted(sorted_keys: NDArray[Any], keys: NDArray[Any]) -> NDArray[np.int64]:
    if len(sorted_keys) == 0:
        return np.full(len(keys), -1)
    entries = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
    return np.where(sorted_keys[entries] == keys, entries, -1)
