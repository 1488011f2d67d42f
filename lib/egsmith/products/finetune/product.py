"""The product `finetune/`. Its own rules are in `rules/finetune.smk`."""

import os
from collections.abc import Sequence
from pathlib import Path

from egsmith.errors import OptionError
from egsmith.products.chain.product import PRODUCT as CHAIN
from egsmith.products.finetune.options import FILES, Finetune
from egsmith.products.prepare.options import PrepareInputs
from egsmith.products.prepare.product import PRODUCT as PREPARE
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Build, Defaults, Product, Starter


class FinetuneProduct(Product[Finetune, PrepareInputs]):
    section = "finetune"
    options = Finetune
    inputs = PrepareInputs
    files = FILES
    made_from = CHAIN
    needs_archives = False
    corpus_keys = ()

    def inputs_in(self, config: RunOptions) -> PrepareInputs:
        """Vosk is given the recordings themselves."""
        return PREPARE.inputs_in(config)

    def review(self, config: RunOptions) -> list[str]:
        inputs = self.inputs_in(config)
        if not inputs.base_model:
            raise OptionError("inputs: finetune needs base-model, but that is not given")
        base = os.path.realpath(Path(inputs.root, inputs.base_model))
        if Path(config.output_dir, FILES.name).is_relative_to(base):
            raise OptionError(
                f"the result would be written into base-model, {base}; set another output-dir"
            )
        if CHAIN.options_in(config).num_utts_subset == 0:
            raise OptionError("finetune needs held-out utterances, but num-utts-subset is 0")
        return []

    def build(self, config: RunOptions) -> Build[Finetune, PrepareInputs]:
        from egsmith.products.finetune.build import FinetuneBuild

        return FinetuneBuild(self, config)

    def starter(self) -> Starter[PrepareInputs]:
        return _FinetuneStarter()


class _FinetuneStarter(Starter[PrepareInputs]):
    def start(self, inputs: PrepareInputs) -> Defaults | None:
        is_for_nnet3 = any(map(inputs.get, ("alignments", "posteriors", "targets")))
        return Defaults() if inputs.data and inputs.base_model and not is_for_nnet3 else None

    def main_keys(self, options: Finetune) -> Sequence[str]:
        return ["num-epochs", "initial-effective-lrate", "freeze", "device", "test-sets"]


PRODUCT = FinetuneProduct()
