"""The config of a run: its keys, their defaults, and reading it from files."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from egsmith.corpus.options import Inputs
from egsmith.errors import OptionError, located
from egsmith.examples.discriminative.options import CombineOptions, SplitOptions
from egsmith.examples.frames.options import MAX_CONTEXT, SamplingOptions
from egsmith.examples.nnet3.options import RecipeChunkOptions, ToleranceOptions
from egsmith.nnet.options import PreconditionOptions
from egsmith.options import Options, borrowed, option
from egsmith.recipe.layout import Product
from egsmith.recipe.yaml_files import read_yaml

DEFAULT_FRAME_CONTEXT = 4
MAX_JOBS = 4000
"""Snakemake takes minutes and most of a gigabyte to plan that many."""

_NNET2 = ("discriminative", "frames")
INPUT_USERS = {
    "lang": ("discriminative",),
    "lattices": ("discriminative",),
    "log-likelihoods": ("discriminative",),
    "posteriors": ("frames", "nnet3"),
    "transforms": _NNET2,
    "spk-vecs": _NNET2,
    "feat-type": _NNET2,
    "cmvn-opts": _NNET2,
    "splice-opts": _NNET2,
    "delta-opts": _NNET2,
}
"""The sections that read a key of `inputs`, for the keys that not all of them read."""


@dataclass(frozen=True, kw_only=True)
class ContextOptions(Options):
    left_context: int | None = option(
        None, "Frames of left context. Default: the nnet2 model's.", at_least=0, at_most=MAX_CONTEXT
    )
    right_context: int | None = option(
        None, "Frames of right context, likewise.", at_least=0, at_most=MAX_CONTEXT
    )


@dataclass(frozen=True, kw_only=True)
class SilenceOptions(Options):
    silence_phones: tuple[int, ...] | None = option(
        None, "Silence phones. Default: those in `phones/silence.csl`.", at_least=1
    )
    one_silence_class: bool = option(
        False, "In the verification, count any silence phone as correct where silence is aligned."
    )


@dataclass(frozen=True, kw_only=True)
class PriorsOptions(Options):
    num_utts_subset: int = option(3000, "Utterances in `priors_egs`. 0 writes none.", at_least=0)
    num_archives_priors: int = option(10, "Number of `priors_egs` archives.", at_least=1)


@dataclass(frozen=True, kw_only=True)
class Discriminative(PriorsOptions, SilenceOptions, ContextOptions, SplitOptions):
    samples_per_iter: int = option(400_000, "Input frames for each archive.", at_least=1)
    combine: CombineOptions | None = option(
        CombineOptions(), "How short examples are packed into longer ones, or `false`."
    )


@dataclass(frozen=True, kw_only=True)
class DiagnosticOptions(Options):
    num_frames_diagnostic: int = option(4000, "Frames in each `*_diagnostic.egs`.", at_least=1)
    num_train_frames_combine: int = option(10_000, "Training frames in `combine.egs`.", at_least=0)
    num_valid_frames_combine: int = option(0, "Validation frames in `combine.egs`.", at_least=0)


@dataclass(frozen=True, kw_only=True)
class _ArchiveOptions(DiagnosticOptions):
    samples_per_iter: int = option(400_000, "Examples for each archive.", at_least=1)
    num_utts_subset: int = option(
        300, "Utterances held out for validation, but at most a tenth of all.", at_least=0
    )


@dataclass(frozen=True, kw_only=True)
class Frames(_ArchiveOptions, ContextOptions):
    frames_per_eg: int = option(1, "Labelled frames in an example.", at_least=1, at_most=100_000)
    num_epochs: float | None = option(
        None, "Passes over the frames; may be a fraction. 1 unless `num-samples` is given.", above=0
    )
    num_samples: int | None = option(None, "Number of examples, in place of epochs.", at_least=1)
    frequency_power: float = borrowed(SamplingOptions, "frequency_power")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sampling(0)
        if self.frequency_power != 1 and self.frames_per_eg != 1:
            raise OptionError(
                f"frequency-power {self.frequency_power:g} needs one frame an example, "
                f"but frames-per-eg is {self.frames_per_eg}"
            )

    def sampling(self, seed: int) -> SamplingOptions:
        return SamplingOptions(
            srand=seed,
            num_epochs=self.num_epochs or (None if self.num_samples else 1.0),
            num_samples=self.num_samples,
            frequency_power=self.frequency_power,
        )


@dataclass(frozen=True, kw_only=True)
class Nnet3(_ArchiveOptions, ToleranceOptions, RecipeChunkOptions):
    left_context: int = borrowed(RecipeChunkOptions, "left_context", DEFAULT_FRAME_CONTEXT)
    right_context: int = borrowed(RecipeChunkOptions, "right_context", DEFAULT_FRAME_CONTEXT)
    num_frames_diagnostic: int = borrowed(DiagnosticOptions, "num_frames_diagnostic", 10_000)
    num_train_frames_combine: int = borrowed(DiagnosticOptions, "num_train_frames_combine", 60_000)
    cmvn_opts: str = option("", "Flags of `apply-cmvn`, the only step of these features.")
    compress: bool = option(True, "Compress the features and iVectors.")
    generate_egs_scp: bool = option(False, "Write an `.scp` index for each archive, and `egs.scp`.")


@dataclass(frozen=True, kw_only=True)
class Config(Options):
    output_dir: str = option("results", "Where the products go.")
    jobs: int = option(
        4, "Jobs for each parallel step. No result depends on it.", at_least=1, at_most=MAX_JOBS
    )
    seed: int = option(0, "Seed for every random choice.")
    max_skipped: float = option(
        0.05, "Fail if a larger share of the utterances is skipped.", at_least=0, at_most=1
    )
    inputs: Inputs = option(Inputs(), "The Kaldi experiment.")
    discriminative: Discriminative | None = option(None, "Builds `degs/`.")
    frames: Frames | None = option(None, "Builds `egs/`.")
    nnet3: Nnet3 | None = option(None, "Builds `nnet3_egs/`.")
    precondition: PreconditionOptions | None = option(
        None, "Builds `precondition/`, and `egs/` for it."
    )

    @property
    def products(self) -> list[Product]:
        sections: dict[Product, Options | None] = {
            "degs": self.discriminative,
            "egs": self.frames,
            "nnet3_egs": self.nnet3,
            "precondition": self.precondition,
        }
        return [product for product, section in sections.items() if section is not None]


def load_config(files: Sequence[str | Path], overrides: Mapping[str, Any] | None = None) -> Config:
    """Read and merge config files. `output-dir` and `root` start in the current directory."""
    merged: dict[str, Any] = {}
    for document in [*(read_yaml(Path(file)) for file in files), overrides or {}]:
        merged = merge_settings(merged, document)
    with located(", ".join(map(str, files)) or "config"):
        config = Config.from_mapping(merged)
        if not config.products:
            raise OptionError(
                "nothing to build: add a section discriminative, frames, nnet3 or precondition"
            )
        if config.precondition is not None and config.frames is None:
            config = dataclasses.replace(config, frames=Frames())
        if config.precondition and config.frames and config.frames.num_utts_subset == 0:
            raise OptionError("precondition needs validation examples, but num-utts-subset is 0")
    return _with_full_paths(config)


def merge_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """`new` over `old`, section by section. Keys of `old` give way to any spelling in `new`."""
    merged = dict(old)
    spellings = {str(key).replace("_", "-"): key for key in old}
    for key, value in new.items():
        earlier = merged.pop(spellings.pop(str(key).replace("_", "-"), ""), None)
        both = isinstance(earlier, Mapping) and isinstance(value, Mapping)
        merged[key] = merge_settings(earlier, value) if both else value
    return merged


def _with_full_paths(config: Config) -> Config:
    given = {key: value for key, value in vars(config.inputs).items() if value is not None}
    expanded: dict[str, Any] = {key: os.path.expanduser(value) for key, value in given.items()}
    expanded["root"] = os.path.realpath(expanded["root"])
    if not os.path.isdir(expanded["root"]):
        raise OptionError(f"inputs: root: {expanded['root']} is not a directory")
    output_dir = os.path.realpath(os.path.expanduser(config.output_dir))
    return dataclasses.replace(config, inputs=Inputs(**expanded), output_dir=output_dir)
