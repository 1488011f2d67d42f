"""The product `cegs/`. Its own rules are in `rules/chain.smk`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from egsmith.errors import OptionError
from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.experiment.files import RATE, Experiment
from egsmith.products.chain.files import ChainExperiment, chain_target, written_phone_lm
from egsmith.products.chain.options import FILES, Chain, ChainInputs
from egsmith.products.nnet3 import network
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Build, Defaults, Product, Starter, StoredProduct


class ChainProduct(Product[Chain, ChainInputs]):
    section = "chain"
    options = Chain
    inputs = ChainInputs
    files = FILES
    corpus_keys = ("numerator-lattices", "deriv-weights")
    refusals = Chain.refusals

    def defaults(self, given: Mapping[str, Any], config: RunOptions) -> Defaults:
        inputs = self.inputs_in(config)
        experiment = Experiment(inputs)
        if network.is_complete(given):
            return _lattice_defaults(given, experiment, given[RATE])
        target = chain_target(inputs, network.has_rival(config))
        tree = [Path(inputs.chain_tree)] if inputs.chain_tree else []
        rate = network.rate_default(given, experiment, [*target.directories, *tree])
        factor = {**rate.settings, **given}.get(RATE, Chain.frame_subsampling_factor)
        return (
            network.context_defaults(given, experiment, target, shift=factor // 2)
            | rate
            | network.cmvn_defaults(given, experiment, target)
            | _lattice_defaults(given, experiment, factor)
        )

    def review(self, config: RunOptions) -> list[str]:
        inputs, options = self.inputs_in(config), self.options_in(config)
        usual, warnings = Chain(), []
        written = written_phone_lm(Experiment(inputs))
        if inputs.chain_graphs or written:
            source = "chain-graphs" if inputs.chain_graphs else None
            cause = (
                f"the graphs are taken from {source}" if source else f"the phone model is {written}"
            )
            given, defaults = (
                each.narrowed(PhoneLmOptions).to_mapping() for each in (options, usual)
            )
            unused = [key for key in given if given[key] != defaults[key]]
            if source and written and inputs.chain_tree != inputs.chain_graphs:
                unused.append(str(written))
            warnings += [f"chain: {name} is not used, since {cause}" for name in unused]
            if config.corpus and not inputs.promised:
                warnings.append(f"chain: no phone model is estimated from the corpora, as {cause}")
        warnings += _review_e2e(options, inputs) if options.e2e else _review_chunks(options, config)
        if options.num_utts_subset == 0:
            warnings.append(
                "chain: with num-utts-subset 0, valid_diagnostic.cegs is empty, "
                f"which stops {'train_e2e.py' if options.e2e else 'train.py'}"
            )
        return warnings

    def build(self, config: RunOptions) -> Build[Chain, ChainInputs]:
        from egsmith.products.chain.build import ChainBuild, EndToEndBuild

        # `init` asks before there is a section.
        is_e2e = self.options_in(config).e2e or (
            not getattr(config, self.section) and self.inputs_in(config).suit_only_e2e
        )
        return (EndToEndBuild if is_e2e else ChainBuild)(self, config)

    def starter(self) -> Starter[ChainInputs]:
        from egsmith.products.chain.starter import ChainStarter

        return ChainStarter()

    def stored(self) -> type[StoredProduct]:
        from egsmith.products.chain.dataset import ChainChunks

        return ChainChunks


def _review_chunks(options: Chain, config: RunOptions) -> list[str]:
    warnings = []
    if options.acwt != Chain.acwt and options.lattice_prune_beam is None:
        warnings.append("chain: acwt is not used without a lattice-prune-beam")
    if options.num_lengths != Chain.num_lengths:
        warnings.append("chain: num-lengths is not used without `e2e: true`")
    if config.inputs.lang and config.readers("lang") == [ChainProduct.section]:
        warnings.append("inputs: lang is not used by chain without `e2e: true`")
    return warnings


def _review_e2e(options: Chain, inputs: ChainInputs) -> list[str]:
    if inputs.promised:
        raise OptionError(
            "chain: e2e needs a data directory with feats.scp and text, so it does not go with "
            "base-model or feature-config"
        )
    if not inputs.lang:
        raise OptionError("inputs: e2e needs lang, for its L.fst, but that is not given")
    unused = [
        *options.keys_for_lattices(),
        *["numerator-lattices"] * bool(inputs.numerator_lattices),
    ]
    return [
        f"chain: {key} is not used, since e2e makes whole utterances from transcripts"
        for key in unused
    ]


def _lattice_defaults(
    given: Mapping[str, Any], experiment: ChainExperiment, factor: int
) -> Defaults:
    """A chain model's lattices are subsampled already, and tolerances count their frames."""
    if given.get("e2e"):
        return Defaults()
    path = Path(experiment.inputs.numerator_lattices or "", RATE)
    is_stated = bool(experiment.inputs.numerator_lattices) and experiment.has(path)
    # Factors that do not divide are refused by the plan.
    usual = max(1, factor // experiment.number(path)) if is_stated else factor
    subsampling = given.get("alignment_subsampling_factor", usual)
    frames_in_one = max(1, factor // subsampling)
    settings = {
        "alignment_subsampling_factor": subsampling,
        "left_tolerance": max(1, Chain.left_tolerance // frames_in_one),
        "right_tolerance": max(1, Chain.right_tolerance // frames_in_one),
    }
    reason = f"the lattices have one frame for every {frames_in_one}"
    return Defaults(settings, [reason] if frames_in_one > 1 else [])


PRODUCT = ChainProduct()
