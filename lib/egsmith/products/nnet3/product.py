"""The product `nnet3_egs/`, which needs no rules of its own."""

from collections.abc import Mapping
from typing import Any, ClassVar

from egsmith.errors import OptionError
from egsmith.experiment.files import Experiment
from egsmith.products.nnet3 import network
from egsmith.products.nnet3.options import FILES, NEEDS_NUM_PDFS, Nnet3, Nnet3Inputs
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Build, Defaults, Product, Starter, StoredProduct


class Nnet3Product(Product[Nnet3, Nnet3Inputs]):
    section = "nnet3"
    options = Nnet3
    inputs = Nnet3Inputs
    files = FILES
    corpus_keys = ("alignments", "posteriors", "targets")
    refusals: ClassVar = dict.fromkeys(
        ("xvector", "xvectors", "x-vector", "x-vectors"),
        "x-vector examples are not supported; make them with Kaldi's sid/nnet3/xvector/get_egs.sh",
    )

    def defaults(self, given: Mapping[str, Any], config: RunOptions) -> Defaults:
        if network.is_complete(given):
            return Defaults()
        experiment = Experiment(self.inputs_in(config))
        target = network.frame_level_target(experiment.inputs, network.has_rival(config))
        return (
            network.context_defaults(given, experiment, target, shift=0)
            | network.rate_default(given, experiment, target.directories)
            | network.cmvn_defaults(given, experiment, target)
        )

    def review(self, config: RunOptions) -> list[str]:
        """Alignments or posteriors beside the targets may be there for another section."""
        inputs, options = self.inputs_in(config), self.options_in(config)
        if inputs.targets and inputs.posteriors and config.readers("posteriors") == [self.section]:
            raise OptionError(
                "inputs: targets and posteriors could each be the outputs of nnet3; remove one"
            )
        if inputs.targets and config.weight != 1:
            raise OptionError(
                "weight must be 1 with dense targets, as an nnet3 example can carry one only by "
                "scaling them; if they are probabilities, scale them in their table"
            )
        if inputs.lacks_model and not inputs.targets and options.num_pdfs is None:
            raise OptionError(NEEDS_NUM_PDFS)
        is_alone = config.readers("alignments") == [self.section]
        if inputs.alignments and is_alone and not inputs.needs_model(options):
            source = "targets" if inputs.targets else "posteriors and num-pdfs"
            return [f"inputs: alignments is not used, since nnet3 takes its outputs from {source}"]
        return []

    def build(self, config: RunOptions) -> Build[Nnet3, Nnet3Inputs]:
        from egsmith.products.nnet3.build import Nnet3Build

        return Nnet3Build(self, config)

    def starter(self) -> Starter[Nnet3Inputs]:
        from egsmith.products.nnet3.starter import Nnet3Starter

        return Nnet3Starter()

    def stored(self) -> type[StoredProduct]:
        from egsmith.products.nnet3.dataset import Nnet3Chunks

        return Nnet3Chunks


PRODUCT = Nnet3Product()
