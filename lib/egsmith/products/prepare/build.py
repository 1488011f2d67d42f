"""How a run builds `prepared/`."""

import functools
import importlib.util
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from egsmith.alignment.options import AlignOptions
from egsmith.audio.recordings import listing_files, text_files
from egsmith.experiment.files import TablePart
from egsmith.experiment.inputs import Inputs
from egsmith.experiment.model_files import BaseModel
from egsmith.experiment.network_needs import read_needs
from egsmith.features.plan import Plan
from egsmith.nnet3.context import INPUT
from egsmith.products.prepare import align, directories, features, planning, report, transcripts
from egsmith.products.prepare.checking import examine
from egsmith.products.prepare.options import Prepare, PreparedFiles, PrepareInputs
from egsmith.products.prepare.product import aligns, has_own_tree, small_files
from egsmith.recipe.calls import call
from egsmith.recipe.product import Build, Fit, Planner, Step
from egsmith.recipe.sources import watch
from egsmith.recipe.workload import Cost, Workload
from egsmith.report.facts import ProductReport
from egsmith.steps import select

FRONT_END, EXTRACTOR, GRAPH = "front end", "extractor", "base graph"
"""Its sources beside `audio` and `text`. The base model's network and tree are in its `system`."""

# A byte of audio is much more work than one of stored features, so it asks for jobs sooner.
_WORK_OF_AUDIO = 4
TORCH_BYTES = 600e6


class PrepareBuild(Build[Prepare, PrepareInputs]):
    tables = ()
    files: PreparedFiles

    @functools.cached_property
    def base(self) -> BaseModel | None:
        return self.inputs.base()

    @property
    def audio(self) -> str:
        return self.own("audio")

    @property
    def text(self) -> str:
        return self.own("text")

    @property
    def recordings(self) -> Inputs:
        """Without the model's keys."""
        return self.inputs.narrowed(Inputs)

    @property
    def feature_config(self) -> planning.FeatureConfig:
        return planning.FeatureConfig.of(self.inputs)

    @property
    def aligning(self) -> AlignOptions | None:
        return self.options.narrowed(AlignOptions) if aligns(self.config) else None

    @property
    def stands_in(self) -> bool:
        """Whether there is no tree, so that one has to stand in for it."""
        return not (has_own_tree(self.config) or (self.base and self.base.tree))

    def promised(self) -> dict[str, str]:
        return {str(path): text for path, text in small_files(self.config, self.base).items()}

    def steps(self) -> list[Step]:
        return [
            Step("plan", select.make_plan, self._reading_cost, is_shared=True),
            Step("list_recordings", features.list_recordings, self._listing_cost),
            Step("features", features.compute_features, self._features_cost),
            Step("ivectors", features.extract_ivectors, self._features_cost),
            Step("transcripts", transcripts.run, self._transcripts_cost),
            Step("align", align.run, self._align_cost),
            Step("finish", directories.run, self._listing_cost, is_shared=True),
        ]

    def planner(self) -> Planner:
        return call(planning.make_plan, inputs=self.inputs)

    def plan_sources(self) -> list[str]:
        return [self.system, FRONT_END, EXTRACTOR]

    def reporter(self) -> Callable[[], ProductReport]:
        return call(
            report.gather,
            files=self.files,
            corpus=self.config.corpus,
            inputs=self.inputs,
            is_aligned=self.aligning is not None,
        )

    def idle_keys(self) -> Sequence[str]:
        aligning = [*AlignOptions().to_mapping(), "num-walks"]
        return [] if self.aligning else aligning

    def receipts(self) -> list[Path]:
        return [self.files.finish_receipt]

    def results(self) -> list[str]:
        in_data = ("spk2utt", "utt2num_frames", "text", "cmvn.ark")
        archives = (self.files.feature_archive.pattern, self.files.ivector_archive.pattern)
        return [
            *self.promised(),
            *map(str, (*archives, *(self.files.data / name for name in in_data))),
        ]

    def sources(self) -> Mapping[str, Iterable[Path | TablePart]]:
        base, (audio, texts) = self.base, self._recordings
        front_end = [self.feature_config.path]
        if base is None:
            return {self.audio: audio, FRONT_END: front_end, EXTRACTOR: [], self.system: []}
        system = (base.model, base.cmvn_stats, base.tree, base.denominator, base.phones)
        graph = (base.graph, base.grammar, base.words, base.disambiguation)
        return {
            self.audio: audio,
            self.text: texts,
            FRONT_END: front_end,
            EXTRACTOR: base.extractor.paths if base.extractor else [],
            GRAPH: list(filter(None, graph)),
            self.system: list(filter(None, system)),
        }

    def feature_bytes(self) -> int:
        return _WORK_OF_AUDIO * watch(self.experiment.root, self._recordings[0]).size

    def fit(self, get_plan: Callable[[], Plan | None]) -> Fit:
        """The other products have no plan yet by which to compare the features with a `network`."""
        problems = missing_packages("torch") if self.aligning else []
        network = self.config.inputs.network
        if network and (needs := read_needs(self.experiment, Path(network))) and needs.inputs:
            dim = planning.front_end(self.inputs).dim
            if (taken := needs.inputs.get(INPUT, dim)) != dim:
                problems.append(f"the features have dimension {dim}, but {network} takes {taken}")
        return Fit(problems=problems)

    def examine(self, seconds: float) -> Fit:
        channel, is_aligned = self.options.channel, self.aligning is not None
        return examine(self.inputs, channel, is_aligned, self.config.max_skipped, seconds)

    @functools.cached_property
    def _recordings(self) -> tuple[list[TablePart], list[Path]]:
        return recording_files(self.recordings, self.experiment.directory("data"))

    def _reading_cost(self, job: Workload) -> Cost:
        return Cost(400e6 + 1e10 * job.gigabytes(self.system, EXTRACTOR))

    def _listing_cost(self, job: Workload) -> Cost:
        """An utterance has at least 20 kB of audio, and its lists and statistics take 4 kB."""
        return Cost(400e6 + 0.2e9 * job.gigabytes(self.audio), 2 * job.gigabytes(self.audio))

    def _features_cost(self, job: Workload) -> Cost:
        return Cost(1000e6, 60 * job.gigabytes(self.audio))

    def _transcripts_cost(self, job: Workload) -> Cost:
        graph = job.gigabytes(GRAPH)
        return Cost(self._listing_cost(job).bytes + 4e9 * graph, 20 * graph)

    def _align_cost(self, job: Workload) -> Cost:
        """A gigabyte of MP3 is 70 hours, and a network of 15 MB aligns an hour in a minute."""
        whole = job.sources.watched
        minutes = 20 * job.gigabytes(self.audio) * max(10, whole(self.system).size / 1e6)
        return Cost(TORCH_BYTES + 800e6 + 8 * whole(self.system).size, minutes)


def recording_files(inputs: Inputs, data: Path) -> tuple[list[TablePart], list[Path]]:
    """The files on which some audio depends, and those of its transcripts."""
    root = Path(inputs.root)
    texts = text_files(root, data)
    listed = sorted(set(listing_files(root, data, inputs.relocate)) - set(texts))
    # As a script file, `wav.scp` leads to the files that its commands name.
    return [
        TablePart(str(path), path.name == "wav.scp", relocate=inputs.relocate) for path in listed
    ], texts


def missing_packages(*names: str) -> list[str]:
    """A line for each that is not installed. A run should not find that out after hours."""
    return [
        f'base-model needs the package {name}; install egsmith with `pip install ".[finetune]"`'
        for name in names
        if importlib.util.find_spec(name) is None
    ]
