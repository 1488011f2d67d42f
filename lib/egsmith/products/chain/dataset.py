"""Chain chunks with their supervisions, cut from a stored run for `ShardChunks`."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import DataError
from egsmith.examples.chain.chunks import frame_weights, plan_chain_chunks, supervised_ranges
from egsmith.examples.chain.example import Supervision
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.features.plan import Plan
from egsmith.products.chain import chunk_list
from egsmith.products.chain.account import Account
from egsmith.products.chain.chunk import given_weights
from egsmith.products.chain.options import FILES
from egsmith.products.chain.supervising import EndToEndSettings, stored_settings
from egsmith.products.nnet3.dataset import StoredChunks, TargetReader
from egsmith.shards.catalog import Catalog
from egsmith.shards.layout import ProductFiles
from egsmith.shards.skips import Skip
from egsmith.shards.stored import load_document, settings_fingerprint


class ChainTarget(NamedTuple):
    supervision: Supervision
    deriv_weights: Float32s
    name: str

    def weightless(self) -> "ChainTarget":
        supervision = dataclasses.replace(self.supervision, weight=0.0)
        weights = np.zeros_like(self.deriv_weights)
        return ChainTarget(supervision, weights, f"{self.name}, repeated with the weight 0")


class ChainChunks(StoredChunks[ChainTarget]):
    buffer_size = 5_000

    def __init__(self, root: Path, files: ProductFiles, plan: Plan) -> None:
        super().__init__(root, files, plan)
        self._folder = root / files.work
        settings_fingerprint(path := self.existing(files.settings))  # It refuses another catalog.
        self._settings = stored_settings(path)
        self._cutting = self._settings.cutting
        self.cut_by(self._cutting.chunks)
        if isinstance(self._settings, EndToEndSettings):
            # Decoding takes the first, and a network of whole utterances wants the longest.
            self.chunk_sizes = self._settings.lengths[::-1]

    def check_ready(self) -> None:
        """The settings are stored first, so a run that then loses too much leaves them behind."""
        accounts = (self.root / path for path in (FILES.trial_account, FILES.account))
        passed = (load_document(path, Account).settings for path in accounts if path.is_file())
        if settings_fingerprint(self.root / FILES.settings) not in passed:
            raise DataError(
                f"{self._folder}: its last run has failed or not finished, so these chunks may "
                "lose more than max-lost allows; run `egsmith run CONFIG shards`"
            )

    def den_graph(self) -> Path:
        return self.root / FILES.denominator

    def lengths(self, catalog: Catalog) -> Int64s:
        if isinstance(self._settings, EndToEndSettings):
            return super().lengths(catalog)
        return chunk_list.usable_frames(catalog.frames, catalog.utterances["labels"], self._cutting)

    def key(self, utterance: str) -> int:
        return chunk_list.chunk_key(utterance, self._cutting)

    def cut(self, length: int, key: int) -> ChunkPlan:
        if isinstance(self._settings, EndToEndSettings):
            return self._settings.plan(length, key)
        return plan_chain_chunks(length, self.options, key, keep_short=self._cutting.keep_short)

    def reader(self, catalog: Catalog) -> TargetReader[ChainTarget]:
        supervisor = self._settings.supervisor(self._folder)
        factor, seed = self.frame_subsampling_factor, self._cutting.seed

        def read(utterance: int, plan: ChunkPlan) -> tuple[list[ChainTarget | None], list[Skip]]:
            graphs, _, skips = supervisor.supervise_utterance(catalog, utterance, plan, seed)
            given = given_weights(catalog, utterance)
            source = "deriv_weights" if catalog.has("deriv_weights", utterance) else "features"
            with catalog.blame(source, utterance):
                weights = frame_weights(plan, given)
            stem = f"{self._folder}: example {catalog.key(utterance)}"
            targets: list[ChainTarget | None] = []
            for graph, (first, size) in zip(graphs, supervised_ranges(plan).tolist(), strict=True):
                own, name = weights[first : first + size], f"{stem}-{first * factor}"
                targets.append(None if graph is None else ChainTarget(graph, own, name))
            return targets, skips

        return read
