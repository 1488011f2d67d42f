"""The flags of `train.py` and `train_e2e.py`, and the keys that give their examples."""

from pathlib import Path

from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.experiment.files import Experiment
from egsmith.experiment.flags import Flags
from egsmith.products.chain import files
from egsmith.products.chain.options import Chain, ChainInputs
from egsmith.products.nnet3 import train_args as shared
from egsmith.products.nnet3.network import Target
from egsmith.products.nnet3.train_args import flags, same_names
from egsmith.recipe.pasted_commands import variables_in
from egsmith.recipe.train_args import TrainerCall

_RATE, _LM_OPTS = "--chain.frame-subsampling-factor", "--chain.lm-opts"
_DEFAULTS = shared.DEFAULTS | shared.CHUNK_CONTEXTS
_DEFAULTS |= {_RATE: "3", "--trainer.frames-per-iter": "800000", "--stage": "-4"}
_KEYS = {_RATE: "frame-subsampling-factor", "--trainer.frames-per-iter": "frames-per-iter"}
_OTHERS = [
    *shared.OTHERS,
    *shared.RECURRENT_OTHERS,
    *flags("trainer.", "samples-per-iter num-chunk-per-minibatch"),
    *flags(
        "chain.",
        "l2-regularize xent-regularize leaky-hmm-coefficient apply-deriv-weights "
        "left-deriv-truncate",
    ),
]
_EGS_DEFAULTS = {"online-cmvn": "false"}
_EGS_KEYS = same_names(
    "compress num-utts-subset num-valid-egs-combine num-train-egs-combine num-egs-diagnostic "
    "online-cmvn"
)


class _ChainScript(shared.Nnet3Script):
    first_stage: int
    """From a later one, it takes the graphs that are in its directory."""

    def target(self, inputs: ChainInputs) -> Target:
        return files.chain_target(inputs, has_rival=False)

    def frame_shift(self, call: TrainerCall) -> int:
        return call.number(_RATE) // 2

    def builds_graphs(self, call: TrainerCall, inputs: ChainInputs) -> bool:
        """If it takes them from its directory instead, that becomes `chain-graphs`."""
        stage, directory = call.flags.get("--stage"), call.flags.get("--dir") or ""
        if inputs.chain_graphs:
            return False
        if not directory or variables_in(directory):
            directory = inputs.network or ""
        paths = (Path(directory, name) for name in files.GRAPH_FILES)
        has_graphs = bool(directory) and all(map(Experiment(inputs).has, paths))
        # A recipe has a variable there in order to resume. It matters only if there is a choice.
        if (stage is None or variables_in(stage)) and not has_graphs:
            return True
        if call.number("--stage") <= self.first_stage:
            return True
        start = f"from --stage {call.number('--stage')}, {self.name} takes"
        if has_graphs:
            call.inputs["chain_graphs"] = str(Path(directory))
            call.notes.append(f"{start} the graphs that are in {directory}")
        else:
            call.warnings.append(
                f"{start} its phone model or graphs from --dir, which has no graphs, so they are "
                "built from the tree; if the recipe makes its own, give them with --chain-graphs"
            )
        return not has_graphs


class _Train(_ChainScript):
    name = "train.py"
    first_stage = -6
    needs = ("data", "numerator-lattices", "chain-tree or chain-graphs")
    paths = shared.PATHS | {"--tree-dir": "chain-tree", "--lat-dir": "numerator-lattices"}
    defaults = _DEFAULTS | {
        "--egs.chunk-width": "20",
        "--chain.alignment-subsampling-factor": "3",
        "--chain.left-tolerance": "5",
        "--chain.right-tolerance": "5",
        _LM_OPTS: "",
    }
    others = (*_OTHERS, "--egs.nj", "--chain-opts")
    keys = _KEYS | {
        "--egs.chunk-width": "frames-per-eg",
        "--chain.alignment-subsampling-factor": "alignment-subsampling-factor",
        "--chain.left-tolerance": "left-tolerance",
        "--chain.right-tolerance": "right-tolerance",
    }
    egs_defaults = _EGS_DEFAULTS
    egs_keys = _EGS_KEYS | same_names(
        "frames-overlap-per-eg constrained lattice-lm-scale lattice-prune-beam acwt "
        "generate-egs-scp"
    )

    def translate(self, call: TrainerCall, inputs: ChainInputs) -> None:
        super().translate(call, inputs)
        if not self.builds_graphs(call, inputs):
            return
        if written := files.written_phone_lm(Experiment(inputs)):
            call.warnings.append(
                f"{_LM_OPTS} is left out, since egsmith takes {written}, where {self.name} would "
                "estimate another phone model; to have that, move the file away"
            )
            return
        options = Flags(call.value(_LM_OPTS), _LM_OPTS).parse(PhoneLmOptions, Path(inputs.root))
        usual = Chain().to_mapping()
        for key, value in options.to_mapping().items():
            is_given = key in call.value(_LM_OPTS)
            if is_given or value != usual[key]:
                call.put(key, value, _LM_OPTS if is_given else f"the default in {_LM_OPTS}")

    def take_egs_flag(self, call: TrainerCall, flag: str, value: str) -> None:
        if flag != "--deriv-weights-scp":
            super().take_egs_flag(call, flag, value)
        elif value and call.is_literal(f"--egs.opts {flag}", value):
            call.inputs["deriv_weights"] = value if value.endswith(".scp") else f"scp:{value}"


class _TrainEndToEnd(_ChainScript):
    name = "train_e2e.py"
    first_stage = -5
    needs = ("data", "lang", "chain-tree or chain-graphs")
    paths = shared.PATHS | {"--tree-dir": "chain-tree"}
    defaults = _DEFAULTS
    # It accepts these three, and never reads their values.
    others = (*_OTHERS, _LM_OPTS, "--egs.chunk-width", "--chain.alignment-subsampling-factor")
    keys = _KEYS
    egs_defaults = _EGS_DEFAULTS | {"num-utts-subset": "1400", "num-egs-diagnostic": "700"}
    egs_keys = _EGS_KEYS

    def translate(self, call: TrainerCall, inputs: ChainInputs) -> None:
        call.put("e2e", True, self.name)
        super().translate(call, inputs)
        self.builds_graphs(call, inputs)
        experiment, path = Experiment(inputs), Path(inputs.data or "", "allowed_lengths.txt")
        if experiment.has(path) and (lengths := experiment.text(path).split()):
            call.put("num-lengths", len(lengths), str(path))

    def take_egs_flag(self, call: TrainerCall, flag: str, value: str) -> None:
        if (flag, value) != ("--normalize-egs", "true"):
            super().take_egs_flag(call, flag, value)


SCRIPTS = [_Train(), _TrainEndToEnd()]
