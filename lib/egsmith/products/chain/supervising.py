"""From an utterance's lattice to the normalized graph of each of its chunks."""

from typing import Self

from egsmith.corpus.experiment import Experiment
from egsmith.errors import UnusableUtteranceError
from egsmith.examples.chain.chunks import supervised_ranges
from egsmith.examples.chain.cutting import ChunkCutter
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.normalization import Normalizer
from egsmith.examples.chain.supervision import SupervisionBuilder
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.codec import FST
from egsmith.io.codec import read_object
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.phone_alignment import PhoneAligner
from egsmith.lattice.pruning import pruned
from egsmith.products.chain import files
from egsmith.products.chain.graphs import ChainModel, read_model
from egsmith.products.chain.options import Supervising
from egsmith.products.chain.planning import lattice_transitions


class ChunkSupervisor:
    def __init__(
        self,
        experiment: Experiment,
        model: ChainModel,
        normalization: Acceptor | None,
        settings: Supervising,
    ) -> None:
        self._settings = settings
        self._aligner = PhoneAligner(lattice_transitions(experiment))
        self._builder = SupervisionBuilder(*model, settings.options)
        normalizer = None
        if normalization is not None:
            normalizer = Normalizer(normalization, scale=1 - settings.options.lm_scale)
        self._cutter = ChunkCutter(
            normalizer, None if settings.is_constrained else model.transitions
        )

    @classmethod
    def of_run(cls, experiment: Experiment, settings: Supervising) -> Self:
        """With what the rule `graphs` has left in `work/`."""
        model = read_model(files.in_work(files.TREE), files.in_work(files.TRANSITIONS))
        normalization = read_object(files.in_work(files.NORMALIZATION), FST)
        return cls(experiment, model, normalization, settings)

    def supervise(
        self, stored: bytes, plan: ChunkPlan, key: int
    ) -> list[Supervision | UnusableUtteranceError]:
        """For each chunk, its graph or why it has none. Raises if the utterance has none at all."""
        lattice, settings = COMPACT_LATTICE.decode(stored), self._settings
        if settings.prune_beam is not None:
            lattice = pruned(
                lattice, beam=settings.prune_beam, acoustic_scale=settings.acoustic_scale
            )
        supervision = self._builder.from_lattice(self._aligner.phone_lattice(lattice))
        return self._cutter.cut(supervision, supervised_ranges(plan), key)
