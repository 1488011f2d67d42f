"""How a run builds `cegs/`."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from egsmith.examples.chain.options import MOST_CELLS, PhoneLmOptions
from egsmith.examples.lengths import LengthRule
from egsmith.experiment.files import RATE, TablePart
from egsmith.experiment.tables import FEATURES, SHARED, Table
from egsmith.features.plan import Plan
from egsmith.products.chain import (
    account,
    chunk,
    estimate,
    files,
    graphs,
    planning,
    report,
    trainer,
    verify,
)
from egsmith.products.chain.e2e import graphs as from_words
from egsmith.products.chain.options import FILES, Chain, ChainInputs
from egsmith.products.chain.supervising import chain_settings, end_to_end_settings
from egsmith.products.nnet3.network import has_rival
from egsmith.products.nnet3.network_fit import compare
from egsmith.products.prepare.options import PrepareInputs
from egsmith.recipe.calls import call
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Fit, Planner, Product, Step, StepFunction
from egsmith.recipe.workload import DOUBLE_BYTES, Cost, Workload
from egsmith.report.facts import ProductReport, Trainer
from egsmith.report.speech import SpeechFiles
from egsmith.steps import diagnostics, finish, select, shuffle
from egsmith.steps.build import ShuffledBuild, Shuffling
from egsmith.steps.finish import Info
from egsmith.steps.output_size import Size
from egsmith.steps.scan import Trial

GRAPHS = "graphs"
"""The source that holds what the graphs are made from, beside the tree's alignments."""

# The work budgets of an utterance's graphs bound this, however deep its lattice is.
_MOST_GRAPH_BYTES = 1500e6
_BYTES_PER_PACKED_LATTICE_BYTE = 2000
# A large denominator graph, with the tables that make it quick to compose with.
_GRAPH_BYTES = 200e6
_BYTES_PER_CHUNK = 300
_MOST_STATES_OF_A_CHUNK = 200_000
# The limits on a transcript's graphs bound this, however long it is.
_MOST_TRANSCRIPT_GRAPH_BYTES = 1000e6
_BYTES_PER_TRANSCRIPT_BYTE = 20_000
_BYTES_PER_LEXICON_BYTE = 12
_MINUTES_PER_TRANSCRIPT_GB = 1000


class GraphsRule(NamedTuple):
    """The parts of the rule `graphs`."""

    step: StepFunction
    sources: list[str]
    arguments: dict[str, Any]
    made: Sequence[Path]
    needed: Sequence[Path] = ()


class ChainBuild(ShuffledBuild[Chain, ChainInputs]):
    is_e2e: ClassVar[bool] = False
    tables: ClassVar[Sequence[Table]] = (
        *SHARED,
        files.numerator_lattices,
        files.deriv_weights,
        files.tree_alignments,
    )
    sampled: ClassVar[Sequence[Table]] = (files.numerator_lattices,)
    step_names: ClassVar = {shuffle.make: "supervise"}
    made_beside = (FILES.chunks, FILES.subset_examples, FILES.job_skips)

    def __init__(self, product: Product[Chain, ChainInputs], config: RunOptions) -> None:
        super().__init__(product, config)
        self._given = self.inputs
        # Training rewrites a network. What the examples take from it is in the section by now.
        self.inputs = dataclasses.replace(self.inputs, network=None, model=None, lang=None)
        self.cutting = self.options.cutting(config.seed)
        self.supervising = None if self.is_e2e else self.options.supervising()

    def steps(self) -> list[Step]:
        return [
            *super().steps(),
            Step("graphs", self.graphs_rule().step, self._graphs_cost),
            Step("try_chunks", chunk.try_chunks, self._trial_cost),
            Step("account_trial", account.of_trial, self._account_cost),
            Step("account", account.run, self._account_cost),
            Step("reread", verify.reread, self._reread_cost),
            Step("verify", verify.compare, self._verify_cost, is_shared=True),
        ]

    def needs(self) -> Mapping[StepFunction, Sequence[Path]]:
        made = self.graphs_rule().made
        return {
            select.store_settings: made,
            shuffle.make: made,
            diagnostics.run: [
                *FILES.chunks.of_all(self.jobs),
                *FILES.subset_examples.of_all(self.jobs),
            ],
            shuffle.gather: [FILES.account],
            finish.run: [FILES.verification],
        }

    def labels(self) -> list[Table]:
        return files.label_tables(self.inputs, self.is_e2e)

    def system_files(self) -> Iterable[Path]:
        yield from files.system_files(self.experiment, self.is_e2e)
        yield from self.options.cmvn_flags(self.product.section).files()

    def sources(self) -> Mapping[str, Iterable[Path | TablePart]]:
        return {**super().sources(), GRAPHS: files.graph_inputs(self.experiment, self.is_e2e)}

    def graphs_rule(self) -> GraphsRule:
        """It has only what the graphs are made from, so that no other change builds them anew."""
        given = self.inputs
        if given.chain_graphs:
            inputs = ChainInputs(root=given.root, chain_graphs=given.chain_graphs)
            arguments = {"inputs": inputs, "phone_lm": None}
            return GraphsRule(graphs.run, [GRAPHS], arguments, FILES.graphs)
        inputs = ChainInputs(root=given.root, chain_tree=given.chain_tree, relocate=given.relocate)
        estimating = {"inputs": inputs, "phone_lm": self.options.narrowed(PhoneLmOptions)}
        sources = [GRAPHS, files.tree_alignments.name]
        if self.config.inputs.corpora and files.estimates_phone_lm(self.experiment):
            mixed = {"corpora": self._corpus_inputs(), "acoustic_scale": self._best_path_scale()}
            step, sources = graphs.run_on_corpora, [*sources, self.system]
            return GraphsRule(step, sources, estimating | mixed, FILES.graphs, FILES.catalog)
        return GraphsRule(graphs.run, sources, estimating, FILES.graphs)

    def _corpus_inputs(self) -> dict[str, ChainInputs]:
        return {each.config.corpus: each.inputs for each in self.corpora}

    def _best_path_scale(self) -> float:
        """Pruning must keep that path. Otherwise, a chain model's own lattices need no scaling."""
        options = self.options
        is_subsampled = options.alignment_subsampling_factor < options.frame_subsampling_factor
        return 1.0 if is_subsampled and options.lattice_prune_beam is None else options.acwt

    def rewritten(self) -> Iterable[Path]:
        """`train.py` may run in the directory that the graphs are taken from."""
        directory = self.inputs.chain_graphs
        names = (*files.GRAPH_FILES, files.MODEL, files.PHONES, RATE)
        return [Path(directory, name) for name in names] if directory else []

    def shard_files(self) -> list[Path]:
        return [*super().shard_files(), FILES.trial_account]

    def lengths(self) -> LengthRule:
        return self.options.length_rule()

    def planner(self) -> Planner:
        return self._planner([] if self.config.corpus else [self.inputs])

    def planners(self) -> dict[str, Planner]:
        """The first also checks the tree's frame rate, for which any corpus may do."""
        first = self.corpora[0]
        everyone = [each.inputs for each in self.corpora]
        return super().planners() | {first.config.corpus: first._planner(everyone)}

    def _planner(self, corpora: list[ChainInputs]) -> Planner:
        options = self.options
        return call(
            planning.make_plan,
            inputs=self.inputs,
            cmvn=options.cmvn_choice(self.product.section, self.inputs.root),
            context=(options.left_context, options.right_context),
            lengths=self.lengths(),
            corpora=corpora,
            is_e2e=self.is_e2e,
        )

    def shuffling(self) -> Shuffling:
        cutting, supervising = self.cutting, self.options.supervising()
        settings = call(
            chain_settings, corpora=self._corpus_inputs(), cutting=cutting, supervising=supervising
        )
        return self._shuffling(call(chunk.count, cutting=cutting), settings)

    def _shuffling(self, count: select.Counter, settings: Callable[[], object]) -> Shuffling:
        compress = self.options.compress
        return Shuffling(
            count=count,
            size=call(chunk.example_size, chunking=self.cutting.chunks, compress=compress),
            make=call(chunk.make, compress=compress),
            make_diagnostic=call(chunk.make_diagnostic, jobs=self.jobs),
            settings=settings,
            is_indexed=self.options.generate_egs_scp,
        )

    def estimate(self, trial: Trial) -> Size:
        return estimate.of_lattices(trial, self.experiment, self.options, self.config)

    def fit(self, get_plan: Callable[[], Plan | None]) -> Fit:
        return compare(
            self.experiment,
            self.options,
            files.chain_target(self._given, has_rival(self.config)),
            get_plan,
            lambda: files.tree_and_model(self.experiment),
            section=self.product.section,
            for_chain=True,
        )

    def info(self) -> Callable[[], Info]:
        chunks, is_online = self.cutting.chunks, self.options.online_cmvn
        return call(
            trainer.info, inputs=self.inputs, chunks=chunks, is_online=is_online, is_e2e=self.is_e2e
        )

    def trainer(self) -> Trainer:
        return call(
            trainer.training,
            inputs=self._given,
            chunks=self.cutting.chunks,
            phone_lm=self.options.narrowed(PhoneLmOptions),
            has_rival=has_rival(self.config),
            weights=[each.weight for each in self.config.by_corpus if each.corpus],
            is_e2e=self.is_e2e,
        )

    def reporter(self) -> Callable[[], ProductReport]:
        real_model = files.real_transitions(self.experiment)
        return call(
            report.gather,
            widths=",".join(map(str, self.options.frames_per_eg)),
            is_constrained=self.options.constrained,
            speech={each.config.corpus: each._speech_files() for each in self.corpora},
            acoustic_scale=self._best_path_scale(),
            real_model=real_model and self.experiment.root / real_model,
            jobs=self.jobs,
        )

    def idle_keys(self) -> Sequence[str]:
        options = self.options
        keys = Chain.lattice_keys() if self.is_e2e else ["num-lengths"]
        if options.lattice_prune_beam is None:
            keys.append("acwt")
        if not options.online_cmvn:
            keys.append("global-cmvn-stats")
        if not files.estimates_phone_lm(self.experiment):
            keys += PhoneLmOptions().to_mapping()
        if self.product.section in self.config.only_shards:
            keys += [options.archive_quota().key, *(quota.key for quota in options.subset_quotas())]
            keys += ["compress", "generate-egs-scp"]
        return keys

    def captions(self) -> Iterable[Path]:
        return self._speech_files().paths()

    def _speech_files(self) -> SpeechFiles:
        given = self._given
        folders = (given.numerator_lattices, given.chain_graphs, given.chain_tree, given.lang)
        phones = [Path(folder, files.PHONES) for folder in folders if folder]
        if files.real_transitions(self.experiment):
            # Beside a stand-in for a tree, `phones.txt` names HMM states.
            base = self.config.inputs.narrowed(PrepareInputs).base()
            phones = [base.phones] if base and base.phones else []
        return SpeechFiles(Path(given.root), Path(given.data or "", "text"), phones)

    def make_cost(self, job: Workload) -> Cost:
        usual, trial = super().make_cost(job), self._trial_cost(job)
        held = usual.bytes + self._supervising(job) + self._lists(job) / job.jobs
        return Cost(held, usual.minutes + trial.minutes)

    def diagnostics_cost(self, job: Workload) -> Cost:
        return Cost(super().diagnostics_cost(job).bytes + self._lists(job), 10)

    def _trial_cost(self, job: Workload) -> Cost:
        held = job.catalog() + self._supervising(job) + self._lists(job) / job.jobs
        return Cost(400e6 + held, self._supervising_minutes(job))

    def _account_cost(self, job: Workload) -> Cost:
        return Cost(400e6 + 500 * job.utterances + self._lists(job))

    def _reread_cost(self, job: Workload) -> Cost:
        held = self._comparing(job) + self.archive_bytes(job) + self._lists(job) / job.jobs
        return Cost(400e6 + job.catalog() + held, 60 * job.gigabytes(FEATURES))

    def _verify_cost(self, job: Workload) -> Cost:
        return Cost(400e6 + job.catalog() + self._comparing(job) + self._lists(job))

    def _supervising(self, job: Workload) -> float:
        packed = job.sizes.largest.get(files.numerator_lattices.name, 0)
        # A frame permits more phones as the tolerances grow.
        frame = 500 * (1 + self.options.left_tolerance + self.options.right_tolerance)
        graphs = _BYTES_PER_PACKED_LATTICE_BYTE * packed + frame * job.sizes.longest
        return _GRAPH_BYTES + min(graphs, _MOST_GRAPH_BYTES)

    def _supervising_minutes(self, job: Workload) -> float:
        return 600 * job.gigabytes(files.numerator_lattices.name)

    def _comparing(self, job: Workload) -> float:
        """Outputs for every frame and pdf of the longest chunk, in three forms, and a path."""
        options, widths = self.options, self.cutting.chunks.num_frames
        width = max(widths) if min(widths) > 0 else job.sizes.longest
        frames = min(width, job.sizes.longest) / options.frame_subsampling_factor
        is_timed = options.constrained and not options.e2e
        walking = 0 if is_timed else min(frames * _MOST_STATES_OF_A_CHUNK, MOST_CELLS)
        return _GRAPH_BYTES + walking + 3 * DOUBLE_BYTES * frames * job.plan.num_pdfs

    def _lists(self, job: Workload) -> float:
        """Those of the whole corpus's chunks, and of the ones that are dropped."""
        chunks = job.sizes.frames / self.example(job).stride + job.sizes.utterances
        return _BYTES_PER_CHUNK * chunks

    def _graphs_cost(self, job: Workload) -> Cost:
        read = [files.tree_alignments.name]
        read += [files.numerator_lattices.name] * bool(self.config.inputs.corpora)
        return Cost(1000e6 + job.catalog(), 60 * job.gigabytes(*read))


class EndToEndBuild(ChainBuild):
    """With `e2e: true`, transcripts take the place of lattices."""

    is_e2e = True
    tables = (*SHARED, files.transcripts, files.deriv_weights)
    sampled = (files.transcripts,)

    def __init__(self, product: Product[Chain, ChainInputs], config: RunOptions) -> None:
        super().__init__(product, config)
        lang = self._given.lang
        self.inputs = dataclasses.replace(self.inputs, lang=lang, numerator_lattices=None)

    def graphs_rule(self) -> GraphsRule:
        given, options = self.inputs, self.options
        arguments = {
            "inputs": ChainInputs(
                root=given.root,
                lang=given.lang,
                chain_tree=given.chain_tree,
                chain_graphs=given.chain_graphs,
            ),
            "phone_lm": options.narrowed(PhoneLmOptions),
            "factor": options.frame_subsampling_factor,
            "seed": self.config.seed,
        }
        made = [*FILES.graphs, FILES.phone_lm, FILES.lexicon, FILES.word_counts]
        return GraphsRule(from_words.run, [GRAPHS], arguments, made, needed=FILES.catalog)

    def rewritten(self) -> Iterable[Path]:
        directory = self.inputs.chain_graphs
        return [*super().rewritten(), *([Path(directory, files.PHONE_LM)] if directory else [])]

    def shuffling(self) -> Shuffling:
        count = self.options.num_lengths
        settings = call(end_to_end_settings, cutting=self.cutting, num_lengths=count)
        return self._shuffling(call(chunk.count_whole), settings)

    def estimate(self, trial: Trial) -> Size:
        return estimate.of_transcripts(trial, self.experiment, self.options, self.config)

    def _graphs_cost(self, job: Workload) -> Cost:
        held = 800e6 + job.catalog() + self._supervising(job)
        return Cost(held, self._supervising_minutes(job))

    def _supervising(self, job: Workload) -> float:
        longest = job.sizes.largest.get(files.transcripts.name, 0)
        lexicon = _BYTES_PER_LEXICON_BYTE * job.sources.measured(GRAPHS).size
        graphs = min(_BYTES_PER_TRANSCRIPT_BYTE * longest, _MOST_TRANSCRIPT_GRAPH_BYTES)
        return _GRAPH_BYTES + lexicon + graphs

    def _supervising_minutes(self, job: Workload) -> float:
        """One job ingests the transcripts, but all share out their graphs."""
        groups = job.sources.of_all_corpora(str(files.transcripts.group))
        size = sum(job.sources.measured(group).size for group in groups)
        return _MINUTES_PER_TRANSCRIPT_GB * size / 1e9 / job.jobs

    def _comparing(self, job: Workload) -> float:
        return super()._comparing(job) + self._supervising(job)
