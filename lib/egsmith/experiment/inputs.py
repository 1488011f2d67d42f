"""The keys of `inputs` that several products read. Each product adds its own in a subclass."""

import contextlib
import dataclasses
import re
from dataclasses import dataclass
from typing import Any, Literal, Self

from egsmith.errors import OptionError, located
from egsmith.io.relocation import Relocation
from egsmith.options import Options, Replacements, borrowed, option, shortened

MAX_JOBS = 4000
"""Snakemake takes minutes and most of a gigabyte to plan that many."""
MAX_CORPORA = 100

# A corpus's name goes into keys, and into the names of rules and files.
_CORPUS_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")


@dataclass(frozen=True, kw_only=True)
class Inputs(Options):
    """Those of every product."""

    root: str = option(
        ".", "Where Kaldi was run. Relative paths, those inside `.scp` files too, start here."
    )
    relocate: Replacements | None = option(
        None,
        "Prefixes to replace in the paths inside `.scp` files, for an experiment that has moved: "
        "`{/home/old/s5: .}`, or in a flag `/home/old/s5=.`",
    )
    data: str | None = option(
        None,
        "Data directory, with `feats.scp`, `utt2spk` and `cmvn.scp`. With `base-model` or "
        "`feature-config` it is audio: a directory with `wav.scp`, or a folder of recordings.",
    )
    online_ivectors: str | None = option(
        None, "Directory with `ivector_online.scp` and `ivector_period`."
    )
    promised: dict[str, str] | None = None
    """The files that the run itself makes before they are read, with any text that is known ahead.
    They are named by their full paths, and `STEM.N.gz` stands for all numbered ones."""

    def __post_init__(self) -> None:
        super().__post_init__()
        Relocation(self.relocate)

    def get(self, key: str) -> str | None:
        """The value of a key, spelt as in a config."""
        value: str | None = getattr(self, key.replace("-", "_"))
        return value


@dataclass(frozen=True, kw_only=True)
class ModelInputs(Inputs):
    """Those of a product whose labels are in the terms of a model and its tree."""

    alignments: str | None = option(None, "Alignment directory, with `ali.N.gz` and `tree`.")
    model: str | None = option(None, "Model file. Default: `final.mdl` beside the alignments.")


@dataclass(frozen=True, kw_only=True)
class FrameLabelInputs(ModelInputs):
    """Those of a product that gives each frame its pdfs."""

    posteriors: str | None = option(
        None,
        "Table of pdf posteriors, or a directory of `post.N.scp` or `post.N.gz`. Frame examples "
        "take their labels from it in place of the alignments.",
    )


@dataclass(frozen=True, kw_only=True)
class LangInputs(Inputs):
    """Those of a product that needs the language directory, or whose trainer does."""

    lang: str | None = option(
        None, "Language directory, with `phones/silence.csl`. With `e2e`, `L.fst` and `words.txt`."
    )


@dataclass(frozen=True, kw_only=True)
class Nnet2Inputs(ModelInputs):
    """Those that shape the features of nnet2 examples."""

    transforms: str | None = option(
        None,
        "Directory with fMLLR transforms, `trans.N` or `raw_trans.N`. Default: the alignment "
        "directory, if it has any.",
    )
    spk_vecs: str | None = option(None, "Table of vectors, keyed by utterance or by speaker.")
    feat_type: Literal["lda", "delta", "raw"] | None = option(
        None, "The features of nnet2 examples. Default: found from the directories."
    )
    cmvn_opts: str | None = option(None, "Replaces the experiment's `cmvn_opts` file.")
    splice_opts: str | None = option(None, "Replaces the experiment's `splice_opts` file.")
    delta_opts: str | None = option(None, "Replaces the experiment's `delta_opts` file.")


@dataclass(frozen=True, kw_only=True)
class NetworkInputs(Inputs):
    """Those of a product that takes its defaults from an nnet3 network."""

    model: str | None = borrowed(ModelInputs, "model")
    network: str | None = option(
        None,
        "The nnet3 network that is to train on the examples: a `.mdl` or `.raw` file, or a "
        "directory with `configs/vars`. It gives the defaults of their CMVN, context and frame "
        "rate, and a contradiction stops the run. Default: any in `model` or `chain-graphs`.",
    )


@dataclass(frozen=True, kw_only=True)
class Corpus(Options):
    """An entry of `corpora`. That of a config also has the `corpus_keys` of each product."""

    weight: float = option(
        1.0, "Multiplies the gradient of this corpus's examples.", at_least=1e-6, at_most=1e6
    )
    jobs: int | None = option(
        None,
        "Jobs that read and prepare this corpus. Default: the run's `jobs` if that is set, or else "
        "by the corpus's own size.",
        at_least=1,
        at_most=MAX_JOBS,
    )
    relocate: Replacements | None = borrowed(Inputs, "relocate")
    data: str | None = borrowed(Inputs, "data")
    online_ivectors: str | None = borrowed(Inputs, "online_ivectors")

    def given_inputs(self) -> dict[str, Any]:
        """Those of `inputs` that it gives, by attribute."""
        given = {key: value for key, value in vars(self).items() if value is not None}
        return {key: value for key, value in given.items() if key not in ("weight", "jobs")}


@dataclass(frozen=True, kw_only=True)
class SharedInputs(Nnet2Inputs, NetworkInputs, FrameLabelInputs, LangInputs):
    """All of the above. The inputs of a config extend it by the keys of each product."""

    corpora: dict[str, Corpus] | None = option(
        None,
        "Data sets to mix, by names of your choice. Each has its own data, labels and weight, and "
        "takes any other key from beside `corpora`.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        names = list(self.corpora or ())
        if len(names) > MAX_CORPORA:
            raise OptionError(f"corpora: has {len(names)} entries, past the limit of {MAX_CORPORA}")
        for number, name in enumerate(names):
            if not _CORPUS_NAME.fullmatch(name):
                raise OptionError(
                    f"corpora: the name {shortened(repr(name))} must be up to 40 of the letters A "
                    "to Z, digits, - and _, and start with a letter or a digit"
                )
            for other in (other for other in names[:number] if other.lower() == name.lower()):
                raise OptionError(f"corpora: the names {other} and {name} differ only in case")

    def of_corpus(self, name: str) -> Self:
        """As if that corpus were the only data. Its `relocate` adds to the one beside it."""
        keys = (self.corpora or {})[name].given_inputs()
        relocate = {**(self.relocate or {}), **keys.pop("relocate", {})}
        return dataclasses.replace(self, corpora=None, relocate=relocate or None, **keys)


def for_corpus(name: str, corpus: str) -> str:
    """The name of a source, rule or directory of which each corpus has its own."""
    # In the patterns of files, the capitals N and I stand for numbers.
    return f"{name}_{corpus.lower()}" if corpus else name


def in_corpus(corpus: str) -> contextlib.AbstractContextManager[None]:
    """A context that names the corpus in any error, if the run has `corpora`."""
    return located(f"corpus {corpus}") if corpus else contextlib.nullcontext()
