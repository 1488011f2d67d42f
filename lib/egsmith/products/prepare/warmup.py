"""What `egsmith compile` runs to reach the kernels from audio to lattices, without PyTorch."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from egsmith.alignment.aligner import Aligner
from egsmith.alignment.options import AlignOptions
from egsmith.audio.ivectors import IvectorExtractor
from egsmith.audio.samples import read_samples
from egsmith.features.online_cmvn import accumulate
from egsmith.products.prepare.features import features_of, utterances_of
from egsmith.products.prepare.options import PrepareInputs
from egsmith.products.prepare.planning import front_end
from egsmith.products.prepare.transcripts import BaseGraph, match


def warm_up(command: Callable[[str], None]) -> None:
    inputs = PrepareInputs(data="demo/recordings/test", base_model="demo/model")
    root, base, utterances = Path(), inputs.base(), utterances_of(inputs)[:1]
    assert base is not None
    assert base.extractor is not None
    ((utterance, samples),) = read_samples(root, utterances)
    features, _ = features_of(utterance, samples, front_end(inputs), seed=0)
    accumulate(np.zeros((2, features.shape[1] + 1)), features)
    IvectorExtractor.read(base.extractor, root).extract(features)

    graph = BaseGraph(base, root)
    transcripts, part, _ = match(utterances, graph)
    outputs = np.zeros((len(features), graph.transitions.num_pdfs), np.float32)
    aligner = Aligner(part, graph.transitions, AlignOptions())
    aligner.align(transcripts[utterance.key].words, outputs)
    graph.write_walks(Path("walks"), count=1, stands_in=True, seed=0)
