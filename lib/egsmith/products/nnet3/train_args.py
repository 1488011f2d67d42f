"""The flags of Kaldi's nnet3 trainers, and the keys that give the examples which they would get.

`Nnet3Script` has what the chain trainers share with the others.
"""

import abc
from collections.abc import Mapping
from typing import Any

from egsmith.errors import DataError, OptionError
from egsmith.options import shortened
from egsmith.products.nnet3 import network
from egsmith.recipe.train_args import TrainerCall, TrainerScript


def flags(prefix: str, names: str) -> list[str]:
    return [f"--{prefix}{name}" for name in names.split()]


def same_names(names: str) -> dict[str, str]:
    """Flags of a `get_egs` script, each with the key that is spelled like it."""
    return {f"--{name}": name for name in names.split()}


DEFAULTS = {"--feat.cmvn-opts": "", "--egs.opts": "", "--trainer.srand": "0"}
PATHS = {
    "--feat-dir": "data",
    "--feat.online-ivector-dir": "online-ivectors",
    "--dir": "network",
    "--trainer.input-model": "network",
}
OTHERS = [
    *flags("", "exit-stage cmd use-gpu cleanup egs.cmd egs.stage egs.dir"),
    *flags("cleanup.", "remove-egs preserve-model-interval"),
    *flags("reporting.", "email interval"),
    *flags(
        "trainer.",
        "num-epochs shuffle-buffer-size max-param-change lda.rand-prune lda.max-lda-jobs "
        "presoftmax-prior-scale-power max-models-combine max-objective-evaluations "
        "dropout-schedule add-option compute-per-dim-accuracy",
    ),
    *flags(
        "trainer.optimization.",
        "proportional-shrink initial-effective-lrate final-effective-lrate num-jobs-initial "
        "num-jobs-final num-jobs-step max-models-combine max-objective-evaluations "
        "do-final-combination combine-sum-to-one-penalty momentum backstitch-training-scale "
        "backstitch-training-interval",
    ),
]
CHUNK_CONTEXTS = {
    "--egs.chunk-left-context": "0",
    "--egs.chunk-right-context": "0",
    "--egs.chunk-left-context-initial": "-1",
    "--egs.chunk-right-context-final": "-1",
}
RECURRENT_OTHERS = flags(
    "trainer.",
    "deriv-truncate-margin optimization.shrink-value optimization.shrink-saturation-threshold",
)
_CONTEXT_KEYS = ("left-context", "right-context", "left-context-initial", "right-context-final")
_OF_JOBS = flags("", "cmd stage nj max-jobs-run max-shuffle-jobs-run")


class Nnet3Script(TrainerScript):
    keys: Mapping[str, str]
    """Its flags whose values are those of keys, each with its key."""
    egs_keys: Mapping[str, str]
    """The same for the flags of its `get_egs` script, which it takes in `--egs.opts`."""
    egs_defaults: Mapping[str, str]
    """By key, those defaults of that script which an unset key need not have."""
    overridden: tuple[str, ...] = ()
    """The flags that it gives that script after `--egs.opts`, beside those of `keys`."""

    @abc.abstractmethod
    def target(self, inputs: Any) -> network.Target: ...

    def frame_shift(self, call: TrainerCall) -> int:
        """How far it moves the input against the output."""
        return 0

    def translate(self, call: TrainerCall, inputs: Any) -> None:
        call.seed = call.number("--trainer.srand")
        for flag, key in {**self.keys, "--feat.cmvn-opts": "cmvn-opts"}.items():
            call.take(flag, key)
        for key, value in self.egs_defaults.items():
            call.put(key, value, "the default in --egs.opts")
        for flag, value in call.script_flags("--egs.opts"):
            self.take_egs_flag(call, flag, value)
        self._put_contexts(call, inputs)
        if existing := call.flags.get("--egs.dir"):
            call.notes.append(f"the keys are for a call without --egs.dir {shortened(existing)}")

    def take_egs_flag(self, call: TrainerCall, flag: str, value: str) -> None:
        origin = f"--egs.opts {shortened(flag)}"
        own = (*self.keys.values(), *_CONTEXT_KEYS, "cmvn-opts", "online-ivector-dir", "srand")
        if flag.removeprefix("--") in (*own, *self.overridden):
            call.notes.append(f"{origin} has no effect, since {self.name} sets that flag itself")
        elif flag in self.egs_keys:
            if value and call.is_literal(origin, value):
                call.put(self.egs_keys[flag], value, origin)
        elif flag not in _OF_JOBS:
            call.warnings.append(f"{origin} is left out, since no key expresses it")

    def _put_contexts(self, call: TrainerCall, inputs: Any) -> None:
        """Each is the network's own, plus the trainer's frame shift, plus what its flag adds."""
        added = {
            flag: call.number(flag) if flag in self.defaults else int(default)
            for flag, default in CHUNK_CONTEXTS.items()
        }
        shift = self.frame_shift(call)
        try:
            needs = self.target(inputs).needs
            lack = network.unknown_context(needs) if needs else "no network is given with --dir"
        except DataError as error:
            needs, lack = None, str(error).removeprefix("inputs: ")
        if needs is None or needs.context is None:
            unusual = [flag for flag in added if added[flag] != int(CHUNK_CONTEXTS[flag])]
            lost = f", and {', '.join(unusual)} cannot be added to them" if unusual else ""
            call.warnings.append(
                f"{lack}, so the contexts are not set{lost}; run `init` again once "
                "xconfig_to_configs.py has made the network"
            )
            return
        left, right = needs.context
        call.notes.append(f"{needs.context_source} has a context of {left} and {right} frames")
        for key, flag, own in zip(_CONTEXT_KEYS, added, (left, right) * 2, strict=True):
            if added[flag] >= 0:
                terms = {"frame shifts": shift, flag: added[flag]}
                more = "".join(f" + {frames} for {why}" for why, frames in terms.items() if frames)
                call.put(key, own + sum(terms.values()), f"the network's {own}{more}")
            elif CHUNK_CONTEXTS[flag] == "0":
                raise OptionError(f"{flag} must be at least 0, not {added[flag]}")


class _FrameLevelScript(Nnet3Script):
    def __init__(self, *, is_recurrent: bool, is_raw: bool) -> None:
        self.name = f"train_{'raw_' * is_raw}{'rnn' if is_recurrent else 'dnn'}.py"
        width, samples = "--egs.frames-per-eg", "--trainer.samples-per-iter"
        defaults = DEFAULTS | {width: "8", samples: "400000"}
        others = [
            *OTHERS,
            "--stage",
            *flags("trainer.", "prior-subset-size num-jobs-compute-prior"),
        ]
        if is_recurrent:
            width = "--egs.chunk-width"
            defaults = DEFAULTS | CHUNK_CONTEXTS | {width: "20", samples: "20000"}
            defaults["--egs.chunk-left-context"] = str(network.WARM_UP_FRAMES)
            others += [*RECURRENT_OTHERS, "--trainer.rnn.num-chunk-per-minibatch"]
        else:
            others.append("--trainer.optimization.minibatch-size")
        self.keys = {width: "frames-per-eg", samples: "samples-per-iter"}
        self.egs_defaults = {"frame-subsampling-factor": "1", "online-cmvn": "false"}
        egs_keys = same_names(
            "frame-subsampling-factor compress num-utts-subset num-valid-frames-combine "
            "num-train-frames-combine num-frames-diagnostic generate-egs-scp online-cmvn"
        )
        if is_raw:
            defaults["--use-dense-targets"] = "true"
            others += flags("", "nj compute-average-posteriors image.augmentation-opts")
            egs_keys["--length-tolerance"] = "targets-length-tolerance"
            self.paths = PATHS | {"--targets-scp": "targets"}
            self.needs = ("data", "targets or posteriors")
            self.overridden = ("target-type", "num-targets")
        else:
            self.paths = PATHS | {"--ali-dir": "alignments", "--lang": "lang"}
            self.needs = ("data", "alignments")
        self.defaults, self.others, self.egs_keys = defaults, others, egs_keys

    def given_paths(self, flags: Mapping[str, str]) -> dict[str, str]:
        paths = super().given_paths(flags)
        if "targets" in paths and flags.get("--use-dense-targets") == "false":
            paths["posteriors"] = paths.pop("targets")
        return paths

    def target(self, inputs: Any) -> network.Target:
        return network.frame_level_target(inputs, has_rival=False)

    def translate(self, call: TrainerCall, inputs: Any) -> None:
        super().translate(call, inputs)
        if "--use-dense-targets" in self.defaults and call.value("--use-dense-targets") == "false":
            needs = self.target(inputs).needs if "left_context" in call.settings else None
            if needs and needs.output_dim:
                call.put("num-pdfs", needs.output_dim, f"the output of {needs.source}")
            else:
                call.warnings.append("the network does not tell `num-pdfs`, so set that key")


SCRIPTS = [
    _FrameLevelScript(is_recurrent=is_recurrent, is_raw=is_raw)
    for is_raw in (False, True)
    for is_recurrent in (False, True)
]
