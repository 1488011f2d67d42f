"""How a run builds `cegs/` with `e2e: true`."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.experiment.files import TablePart
from egsmith.experiment.tables import SHARED, Table
from egsmith.products.chain import chunk, files
from egsmith.products.chain.build import GRAPH_BYTES, GRAPHS, ChainBuild, GraphsRule
from egsmith.products.chain.e2e import graphs, inputs, planning, supervising, trainer
from egsmith.products.chain.e2e.estimate import estimate
from egsmith.products.chain.options import FILES, Chain, ChainInputs
from egsmith.products.nnet3.network import has_rival
from egsmith.recipe.calls import call
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Planner, Product
from egsmith.recipe.workload import Cost, Workload
from egsmith.report.facts import Trainer
from egsmith.steps.build import Shuffling
from egsmith.steps.finish import Info
from egsmith.steps.output_size import Size
from egsmith.steps.scan import Trial

# The limits on a transcript's graphs bound this, however long it is.
_MOST_GRAPH_BYTES = 1000e6
_BYTES_PER_TRANSCRIPT_BYTE = 20_000
_BYTES_PER_LEXICON_BYTE = 12
_MINUTES_PER_TRANSCRIPT_GB = 1000


class EndToEndBuild(ChainBuild):
    tables = (*SHARED, inputs.transcripts, files.deriv_weights)
    sampled = (inputs.transcripts,)

    def __init__(self, product: Product[Chain, ChainInputs], config: RunOptions) -> None:
        super().__init__(product, config)
        lang = self._given.lang
        self.inputs = dataclasses.replace(self.inputs, lang=lang, numerator_lattices=None)

    def labels(self) -> list[Table]:
        return inputs.label_tables(self.inputs)

    def system_files(self) -> Iterable[Path]:
        yield from inputs.system_files(self.experiment)
        yield from self.options.cmvn_flags(self.product.section).files()

    def sources(self) -> Mapping[str, Iterable[Path | TablePart]]:
        return {**super().sources(), GRAPHS: inputs.graph_inputs(self.experiment)}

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
        return GraphsRule(graphs.run, [GRAPHS], arguments, made, needed=FILES.catalog)

    def rewritten(self) -> Iterable[Path]:
        directory = self.inputs.chain_graphs
        return [*super().rewritten(), *([Path(directory, files.PHONE_LM)] if directory else [])]

    def _planner(self, corpora: list[ChainInputs]) -> Planner:
        options = self.options
        return call(
            planning.make_plan,
            inputs=self.inputs,
            cmvn=options.cmvn_choice(self.product.section, self.inputs.root),
            context=(options.left_context, options.right_context),
            lengths=self.lengths(),
        )

    def shuffling(self) -> Shuffling:
        count = self.options.num_lengths
        settings = call(supervising.collect, cutting=self.cutting, num_lengths=count)
        return self._shuffling(call(chunk.count_whole), settings)

    def estimate(self, trial: Trial) -> Size:
        config = self.config
        return estimate(trial, self.experiment, self.options, config.seed, config.max_skipped)

    def info(self) -> Callable[[], Info]:
        chunks, is_online = self.cutting.chunks, self.options.online_cmvn
        return call(trainer.info, inputs=self.inputs, chunks=chunks, is_online=is_online)

    def trainer(self) -> Trainer:
        chunks, rival = self.cutting.chunks, has_rival(self.config)
        return call(
            trainer.training,
            inputs=self._given,
            chunks=chunks,
            has_rival=rival,
            weights=self.corpus_weights,
        )

    def _graphs_cost(self, job: Workload) -> Cost:
        held = 800e6 + job.catalog() + self._supervising(job)
        return Cost(held, self._supervising_minutes(job))

    def _supervising(self, job: Workload) -> float:
        longest = job.sizes.largest.get(inputs.transcripts.name, 0)
        lexicon = _BYTES_PER_LEXICON_BYTE * job.sources.measured(GRAPHS).size
        return GRAPH_BYTES + lexicon + min(_BYTES_PER_TRANSCRIPT_BYTE * longest, _MOST_GRAPH_BYTES)

    def _supervising_minutes(self, job: Workload) -> float:
        """One job ingests the transcripts, but all share out their graphs."""
        groups = job.sources.of_all_corpora(str(inputs.transcripts.group))
        size = sum(job.sources.measured(group).size for group in groups)
        return _MINUTES_PER_TRANSCRIPT_GB * size / 1e9 / job.jobs

    def _comparing(self, job: Workload) -> float:
        return super()._comparing(job) + self._supervising(job)
