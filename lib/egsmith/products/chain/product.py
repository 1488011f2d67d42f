"""The record of `cegs/`. Its own rules are in `rules/chain.smk`."""

import dataclasses

from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.products.chain import costs, files, network
from egsmith.products.chain.options import Chain
from egsmith.products.chain.starter import recognise
from egsmith.products.nnet3.network import has_rival
from egsmith.products.nnet3.product import PRODUCT as NNET3
from egsmith.recipe import stages
from egsmith.recipe.calls import call
from egsmith.recipe.config import Config
from egsmith.recipe.product import Calls, Product, Shuffling, Step
from egsmith.shards import layout


def _labels(experiment: Experiment) -> list[str]:
    return [files.LATTICES, *(["deriv_weights"] if experiment.inputs.deriv_weights else [])]


def _calls(options: Chain, config: Config) -> Calls:
    cutting, lengths = options.cutting(config.seed), options.length_rule()
    lattices = Inputs(root=config.inputs.root, numerator_lattices=config.inputs.numerator_lattices)
    making = (lattices, cutting, options.supervising(), options.compress)
    return Calls(
        plan=call(
            f"{__package__}.planning:make_plan",
            cmvn=options.cmvn_choice("chain", config.inputs.root),
            labels=_labels(Experiment(config.inputs)),
            context=(options.left_context, options.right_context),
            lengths=lengths,
        ),
        lengths=lengths,
        shuffling=Shuffling(
            count=call(f"{__package__}.chunk:count", cutting=cutting),
            size=call(
                f"{__package__}.sizes:example_size",
                chunking=cutting.chunks,
                compress=options.compress,
            ),
            make=call(f"{__package__}.chunk:make", making=making),
            make_diagnostic=call(f"{__package__}.chunk:make_diagnostic", making=making),
            settings=call(
                f"{__package__}.settings:collect",
                inputs=lattices,
                cutting=cutting,
                supervising=options.supervising(),
            ),
            prerequisites=tuple(map(files.in_work, files.GRAPH_FILES)),
            make_also=(files.planned_chunks("{job}"), files.job_skips("{job}")),
            gather_after=(files.ACCOUNT,),
            is_indexed=options.generate_egs_scp,
        ),
        estimate=call(
            f"{__package__}.estimate:estimate",
            options=options,
            seed=config.seed,
            max_skipped=config.max_skipped,
        ),
        info=call(f"{__package__}.info:info", chunking=cutting.chunks),
        report=call(
            f"{__package__}.report:gather",
            widths=",".join(map(str, options.frames_per_eg)),
            is_constrained=options.constrained,
            jobs=config.jobs,
        ),
        trainer=call(
            f"{__package__}.trainer:training",
            inputs=config.inputs,
            chunks=cutting.chunks,
            phone_lm=options.narrowed(PhoneLmOptions),
            has_rival=has_rival(config),
        ),
    )


def _optional_results(experiment: Experiment, options: Chain) -> list[str]:
    return options.cmvn_results() + ([files.PHONES] if files.phone_symbols(experiment) else [])


def _review(options: Chain, config: Config) -> list[str]:
    usual, cautions = Chain(), []
    written = files.written_phone_lm(Experiment(config.inputs))
    if config.inputs.chain_graphs or written:
        source = "chain-graphs" if config.inputs.chain_graphs else None
        cause = f"the graphs are taken from {source}" if source else f"the phone model is {written}"
        given, defaults = (each.narrowed(PhoneLmOptions).to_mapping() for each in (options, usual))
        unused = [key for key in given if given[key] != defaults[key]]
        if source and written and config.inputs.chain_tree != config.inputs.chain_graphs:
            unused.append(str(written))
        cautions += [f"chain: {name} is not used, since {cause}" for name in unused]
    if options.acwt != usual.acwt and options.lattice_prune_beam is None:
        cautions.append("chain: acwt is not used without a lattice-prune-beam")
    if options.num_utts_subset == 0:
        cautions.append(
            "chain: with num-utts-subset 0, valid_diagnostic.cegs is empty, which stops train.py"
        )
    return cautions


_STEPS = (
    stages.PLAN,
    stages.SELECT,
    Step("graphs", costs.graphs, " ".join(files.GRAPH_FILES)),
    stages.SETTINGS,
    Step(
        "try_chunks", costs.try_chunks, "trial_chunks.N.npz trial_dropped.N.tsv", is_parallel=True
    ),
    Step("account_trial", costs.account, "trial_account.json trial_dropped.tsv"),
    dataclasses.replace(
        stages.MAKE,
        name="supervise",
        cost=costs.supervise,
        work=f"{stages.MAKE.work} chunks.N.npz dropped.N.tsv",
    ),
    Step("account", costs.account, "account.json dropped.tsv"),
    stages.GATHER,
    dataclasses.replace(stages.DIAGNOSTICS, cost=costs.diagnostics),
    Step("reread", costs.reread, "found.N.npz", is_parallel=True),
    # As a stage, its rule carries the product's name. Plain `verify` is another product's.
    Step("verify", costs.verify, "verification.json", stage="verify"),
    stages.FINISH,
)

PRODUCT = Product(
    name=files.NAME,
    section="chain",
    options=Chain,
    calls=_calls,
    steps=_STEPS,
    stem="cegs",
    results=" ".join([*files.GRAPH_FILES, NNET3.results, "info/num_pdfs"]),
    optional_results=_optional_results,
    labels=_labels,
    sampled=(files.LATTICES,),
    input_keys=("numerator-lattices", "chain-tree", "chain-graphs", "deriv-weights", "network"),
    uses_model=False,
    watched=lambda experiment, options: [
        *files.system_files(experiment),
        *options.cmvn_flags("chain").files(),
    ],
    rewritten=files.rewritten_by_training,
    own_sources=lambda experiment: {"graphs": files.graph_inputs(experiment)},
    finish_after=(files.VERIFICATION,),
    shard_files=(layout.settings(files.NAME), files.TRIAL_ACCOUNT),
    review=_review,
    recognise=recognise,
    start=network.start,
    defaults=network.defaults,
    fit=network.fit,
)
