"""Finding the model that fine-tuning starts from, in each layout that Vosk or Kaldi gives one.

This runs while a config is read, so it looks only at names, first bytes and short text files.
"""

import filecmp
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from egsmith.errors import DataError, located
from egsmith.experiment import model_places
from egsmith.experiment.files import RATE, Experiment
from egsmith.experiment.flags import NO_CMVN
from egsmith.experiment.inputs import Inputs
from egsmith.experiment.model_files import (
    DEFAULT_CMVN,
    BaseModel,
    ExtractorFiles,
    FeatureKind,
    Layout,
    command_flags,
    config_flags,
    needed,
    network_inputs,
    optional,
    picked,
    visible,
)
from egsmith.io.text import read_text
from egsmith.options import Options, option

_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz")
_MOST_WRAPPERS = 3
_PITCH_DIM = 3
_NO_PITCH = "egsmith computes MFCCs and filterbanks, but no pitch"
_NO_PLP = "egsmith computes MFCCs and filterbanks, but no PLP"
_CMVN = {"norm-means": "true", "norm-vars": "false", "skip-dims": ""}
_CMVN |= {"cmn-window": "600", "speaker-frames": "600", "global-frames": "200"}
"""The defaults of online CMVN."""


@dataclass(frozen=True, kw_only=True)
class _Settings(Options):
    """The flags of a model's config files that matter here, with Kaldi's defaults."""

    acoustic_scale: float = option(0.1, "Scale of the network's output.", above=0)
    frame_subsampling_factor: int = option(1, "Input frames for each output.", at_least=1)
    silence_phones: tuple[int, ...] = option((), "Phones of silence and noise.", at_least=1)
    add_pitch: bool = option(False, "Whether pitch follows the other features.")
    num_ceps: int = option(13, "Dimension of MFCCs.")
    num_mel_bins: int = option(23, "Dimension of filterbanks.")
    norm_means: bool = option(True, "Whether CMVN subtracts the mean.")
    norm_vars: bool = option(False, "Whether CMVN divides by the standard deviation.")
    left_context: int = option(4, "Frames spliced on the left.", at_least=0, at_most=1000)
    right_context: int = option(4, "Frames spliced on the right.", at_least=0, at_most=1000)
    online_cmvn_iextractor: bool = option(False, "Whether the extractor's input is normalized.")


class _Given(NamedTuple):
    """The parts that keys of `inputs` name."""

    graph: Path | None
    extractor: ExtractorFiles | None
    features: tuple[Path, FeatureKind] | None


class _FrontEnd(NamedTuple):
    config: Path
    kind: FeatureKind
    cmvn_stats: Path | None
    cmvn_opts: str
    extractor: ExtractorFiles | None


def find_base_model(
    root: Path,
    path: str,
    *,
    graph: str | None = None,
    extractor: str | None = None,
    feature_config: str | None = None,
) -> BaseModel:
    """The model in the directory `path`, which like the other paths starts in `root`.

    The keywords name the parts that a Kaldi directory lacks. Where the directory has such a part,
    one that differs from it is an error.
    """
    with located("inputs: base-graph"):
        given_graph = _graph(root, Path(graph)) if graph else None
    with located("inputs: base-extractor"):
        given_extractor = _extractor(root, _directory(root, Path(extractor))) if extractor else None
    with located("inputs: feature-config"):
        given_features = _features(root, Path(feature_config)) if feature_config else None
    given = _Given(given_graph, given_extractor, given_features)
    with located("inputs: base-model"):
        directory, layout = _unwrapped(root, _directory(root, Path(path)))
        read = _vosk_model if layout in ("vosk", "flat-vosk") else _kaldi_model
        base = read(root, directory, layout, given)
    _refuse_contradictions(root, base, given)
    return base


def looks_like_base_model(directory: Path) -> bool:
    """Whether it has a layout of Vosk's, or is Kaldi's directory of a chain model and its graph."""
    layout = _layout(directory)
    if layout in ("kaldi", "kaldi-online"):
        # A GMM's directory has a model and a graph too.
        has_graph = bool(model_places.graphs_inside(directory, Path()))
        return has_graph and os.path.lexists(directory / RATE)
    return layout is not None


def _layout(directory: Path) -> Layout | None:
    def has(*names: str) -> bool:
        return any(os.path.lexists(directory / name) for name in names)

    if has("am/final.mdl"):
        return "vosk"
    if not has("final.mdl"):
        return "vosk" if has("conf/model.conf") else None
    if has("conf/online.conf"):
        return "kaldi-online"
    has_flat_graph = has(*model_places.GRAPHS)
    if has("mfcc.conf") and (has_flat_graph or not has(RATE)):
        return "flat-vosk"
    return "kaldi"


def _directory(root: Path, path: Path) -> Path:
    if os.path.isdir(root / path):
        return path
    if not os.path.exists(root / path):
        zipped = Path(f"{path}.zip")
        hint = f"; unpack {zipped}" if os.path.isfile(root / zipped) else ""
        raise DataError(f"{path} does not exist{'' if path.is_absolute() else f' in {root}'}{hint}")
    if path.suffix.lower() in _ARCHIVES:
        raise DataError(f"{path} is a {path.suffix[1:]} file; unpack it, and give the folder")
    needed(root, path)
    raise DataError(f"{path} is a file; give the folder that holds it")


def _unwrapped(root: Path, given: Path) -> tuple[Path, Layout]:
    """The model's own folder, which unzipping may have put inside another."""
    directory = given
    for _ in range(_MOST_WRAPPERS + 1):
        if layout := _layout(root / directory):
            return directory, layout
        entries = visible(root, directory)
        folders = [entry for entry in entries if os.path.isdir(root / entry)]
        if len(folders) != 1:
            break
        (directory,) = folders
    if models := [str(folder) for folder in folders if _layout(root / folder)]:
        raise DataError(f"{given} is no model itself; give one in it: {', '.join(models)}")
    if archives := [entry for entry in entries if entry.suffix.lower() in _ARCHIVES[:2]]:
        raise DataError(f"{given} has no model yet; unpack {archives[0]}")
    raise DataError(f"{given} is no model: it has neither am/final.mdl nor final.mdl")


def _vosk_model(root: Path, directory: Path, layout: Layout, _: _Given) -> BaseModel:
    is_flat = layout == "flat-vosk"
    am, conf, graph = (directory / ("" if is_flat else name) for name in ("am", "conf", "graph"))
    model = needed(root, am / "final.mdl")
    if is_flat:
        silence = tuple(range(1, 11))
        decoding = _Settings(acoustic_scale=1, frame_subsampling_factor=3, silence_phones=silence)
    else:
        decoding = _settings(root, needed(root, conf / "model.conf"))
    if os.path.lexists(root / conf / "pitch.conf"):
        raise DataError(f"{conf / 'pitch.conf'} adds pitch; {_NO_PITCH}")
    config = optional(root, *(conf / f"{kind}.conf" for kind in ("mfcc", "fbank", "plp")))
    features = _features(root, config or conf / "mfcc.conf")
    stats = optional(root, am / "global_cmvn.stats")
    extractor = None
    has_extractor = os.path.lexists(root / directory / "ivector/final.ie")
    if has_extractor or "ivector" in network_inputs(root, model):
        extractor = _extractor(root, directory / "ivector", splice_name="splice.conf")
        extractor = replace(extractor, online_cmvn_iextractor=False)
    # These are only copied, but Vosk would fail on the result.
    boundaries = graph / ("" if is_flat else "phones") / "word_boundary.int"
    for path in (boundaries, directory / "rescore/G.carpa", directory / "rescore/G.fst"):
        optional(root, path)
    front_end = _FrontEnd(*features, stats, DEFAULT_CMVN if stats else NO_CMVN, extractor)
    return _assembled(root, layout, directory, model, _graph(root, graph), front_end, decoding)


def _kaldi_model(root: Path, directory: Path, layout: Layout, given: _Given) -> BaseModel:
    model = needed(root, directory / "final.mdl")
    if not optional(root, directory / RATE):
        raise DataError(f"{directory} has no {RATE}, so is not the directory of a chain model")
    factor = Experiment(Inputs(root=str(root))).number(directory / RATE)
    silence: tuple[int, ...] = ()
    if layout == "kaldi-online":
        front_end = _online_front_end(root, directory, given)
        silence = _settings(root, directory / "conf/online.conf").silence_phones
    else:
        front_end = _training_front_end(root, directory, given)
    graph = given.graph or _graph(root, model_places.graph_directory(root, directory))
    if not silence and (listed := optional(root, graph.parent / "phones/silence.csl")):
        flags = {"silence-phones": read_text(listed, root)}
        silence = picked(_Settings, flags, listed).silence_phones
    decoding = _Settings(acoustic_scale=1, frame_subsampling_factor=factor, silence_phones=silence)
    return _assembled(root, layout, directory, model, graph, front_end, decoding)


def _training_front_end(root: Path, directory: Path, given: _Given) -> _FrontEnd:
    """Of a directory that `train.py` wrote, as `steps/nnet3/decode.sh` reads it."""
    stats, cmvn_opts = None, NO_CMVN
    if os.path.lexists(root / (path := directory / "cmvn_opts")):
        flags = command_flags(root, path)
        if config := flags.pop("config", None):
            moved = model_places.recipe_directory(directory) / "conf" / Path(config).name
            written = model_places.recipe_directory(directory) / config
            with located(str(path)):
                flags = config_flags(root, _first_present(root, written, moved)) | flags
        cmvn_opts = _cmvn_opts(flags, path)
    if cmvn_opts != NO_CMVN:
        if not os.path.lexists(root / directory / "online_cmvn"):
            raise DataError(
                f"{path} asks for per-speaker CMVN, which an online decoder such as Vosk cannot "
                "do; the model must have been trained with --norm-means=false, or online CMVN"
            )
        stats = needed(root, directory / "global_cmvn.stats")

    features = given.features or _features(root, model_places.feature_config(root, directory))
    inputs = network_inputs(root, directory / "final.mdl")
    sizes = _settings(root, features[0])
    dim = sizes.num_ceps if features[1] == "mfcc" else sizes.num_mel_bins
    if inputs.get("input") == dim + _PITCH_DIM:
        raise DataError(
            f"{directory / 'final.mdl'} takes {_PITCH_DIM} more features than the {dim} of "
            f"{features[0]}, which will be pitch; {_NO_PITCH}"
        )

    extractor, trained_with = given.extractor, model_places.extractor_id(root, directory)
    if extractor is None and ("ivector" in inputs or trained_with):
        extractor = _extractor(root, model_places.extractor_directory(root, directory))
    return _FrontEnd(*features, stats, cmvn_opts, extractor)


def _online_front_end(root: Path, directory: Path, given: _Given) -> _FrontEnd:
    """Of a directory that `prepare_online_decoding.sh` wrote, and which may have moved since.

    Its tuning of iVectors, such as `--max-count`, gives way to that of Vosk, which will decode.
    """

    def named(config: Path, flag: str, folder: str) -> Path:
        if not (written := config_flags(root, config).get(flag)):
            raise DataError(f"{config} lacks --{flag}")
        return _first_present(root, directory / folder / Path(written).name, Path(written))

    online = needed(root, directory / "conf/online.conf")
    flags = config_flags(root, online)
    if _settings(root, online).add_pitch:
        raise DataError(f"{online} has --add-pitch=true; {_NO_PITCH}")
    kind = flags.get("feature-type", "mfcc")
    if kind not in ("mfcc", "fbank"):
        raise DataError(f"{online} has --feature-type={kind}; {_NO_PLP}")
    features = needed(root, named(online, f"{kind}-config", "conf"))

    stats, cmvn_opts = None, NO_CMVN
    if flags.get("cmvn-config"):
        cmvn = named(online, "cmvn-config", "conf")
        cmvn_opts = _cmvn_opts(config_flags(root, cmvn), cmvn)
    if cmvn_opts != NO_CMVN:
        stats = needed(root, named(online, "global-cmvn-stats", ""))

    extractor = given.extractor
    if flags.get("ivector-extraction-config"):
        config = named(online, "ivector-extraction-config", "conf")
        names = ("ivector-extractor", "diag-ubm", "lda-matrix", "global-cmvn-stats")
        splice = _settings(root, named(config, "splice-config", "conf"))
        ie, ubm, lda, sums = (needed(root, named(config, n, "ivector_extractor")) for n in names)
        extractor = ExtractorFiles(
            *(ie, ubm, lda, sums),
            cmvn_config=needed(root, named(config, "cmvn-config", "conf"), may_be_empty=True),
            left_context=splice.left_context,
            right_context=splice.right_context,
            online_cmvn_iextractor=_settings(root, config).online_cmvn_iextractor,
        )
    return _FrontEnd(features, "mfcc" if kind == "mfcc" else "fbank", stats, cmvn_opts, extractor)


def _assembled(
    root: Path,
    layout: Layout,
    directory: Path,
    model: Path,
    graph: Path,
    front_end: _FrontEnd,
    decoding: _Settings,
) -> BaseModel:
    is_whole = graph.name != "HCLr.fst"
    return BaseModel(
        layout=layout,
        directory=directory,
        model=model,
        graph=graph,
        grammar=None if is_whole else needed(root, graph.with_name("Gr.fst")),
        disambiguation=None if is_whole else needed(root, graph.with_name("disambig_tid.int")),
        words=optional(root, graph.with_name("words.txt")),
        phones=optional(root, graph.with_name("phones.txt"), model.with_name("phones.txt")),
        tree=optional(root, model.with_name("tree")),
        denominator=optional(root, model.with_name("den.fst")),
        feature_config=front_end.config,
        feature_kind=front_end.kind,
        cmvn_stats=front_end.cmvn_stats,
        cmvn_opts=front_end.cmvn_opts,
        frame_subsampling_factor=decoding.frame_subsampling_factor,
        acoustic_scale=float(decoding.acoustic_scale),
        silence_phones=decoding.silence_phones,
        extractor=front_end.extractor,
    )


def _graph(root: Path, path: Path) -> Path:
    """The graph's file, given it or its directory."""
    names = model_places.GRAPHS
    if path.suffix == ".fst" and (path.name in names or "HCLG" in path.name):
        return needed(root, path)
    if graph := optional(root, *(_directory(root, path) / name for name in names)):
        return graph
    raise DataError(f"{path} has neither {' nor '.join(names)}")


def _extractor(root: Path, directory: Path, splice_name: str = "splice_opts") -> ExtractorFiles:
    names = ("final.ie", "final.dubm", "final.mat", "global_cmvn.stats")
    ie, ubm, lda, stats = (needed(root, directory / name) for name in names)
    path = _first_present(root, directory / splice_name, directory / "splice.conf")
    splice = picked(_Settings, command_flags(root, path), path)
    return ExtractorFiles(
        *(ie, ubm, lda, stats),
        cmvn_config=needed(root, directory / "online_cmvn.conf", may_be_empty=True),
        left_context=splice.left_context,
        right_context=splice.right_context,
        online_cmvn_iextractor=os.path.lexists(root / directory / "online_cmvn_iextractor"),
    )


def _features(root: Path, config: Path) -> tuple[Path, FeatureKind]:
    """A feature config with its kind, which its flags show, or else its name."""
    flags, name = config_flags(root, needed(root, config)), config.name.lower()
    is_named = "mfcc" in name or "fbank" in name
    if {"lpc-order", "compress-factor"} & set(flags) or ("plp" in name and not is_named):
        raise DataError(f"{config} is for PLP features; {_NO_PLP}")
    if {"min-f0", "max-f0"} & set(flags) or ("pitch" in name and not is_named):
        raise DataError(f"{config} is for pitch; {_NO_PITCH}")
    if {"num-ceps", "cepstral-lifter"} & set(flags):
        return config, "mfcc"
    if {"use-log-fbank", "use-power"} & set(flags) or "fbank" in name:
        return config, "fbank"
    if not is_named:
        raise DataError(f"{config} may be for MFCCs or filterbanks; put mfcc or fbank in its name")
    return config, "mfcc"


def _settings(root: Path, config: Path) -> _Settings:
    flags = config_flags(root, config)
    return picked(_Settings, {k.removeprefix("endpoint."): v for k, v in flags.items()}, config)


def _cmvn_opts(flags: Mapping[str, str], origin: Path) -> str:
    """The flags in one spelling, and without those that only repeat a default."""
    settings = picked(_Settings, flags, origin)
    if not (settings.norm_means or settings.norm_vars):
        return NO_CMVN
    switches = {"norm-means": settings.norm_means, "norm-vars": settings.norm_vars}
    values = {**flags, **{name: str(value).lower() for name, value in switches.items()}}
    others = [f"--{name}={text}" for name, text in values.items() if text != _CMVN.get(name)]
    return " ".join([DEFAULT_CMVN, *others])


def _first_present(root: Path, usual: Path, other: Path) -> Path:
    """`usual`, which a message about a missing file then names, unless only `other` exists."""
    return other if os.path.lexists(root / other) and not os.path.lexists(root / usual) else usual


def _refuse_contradictions(root: Path, base: BaseModel, given: _Given) -> None:
    def refusal(key: str, path: Path, own: Path) -> DataError:
        return DataError(f"inputs: {key}: {path} differs from the model's {own}; leave the key out")

    if given.graph and not filecmp.cmp(root / given.graph, root / base.graph, shallow=False):
        raise refusal("base-graph", given.graph, base.graph)
    if given.features:
        config = given.features[0]
        if config_flags(root, config) != config_flags(root, base.feature_config):
            raise refusal("feature-config", config, base.feature_config)
    if given.extractor is None:
        return
    path, inputs = given.extractor.extractor, network_inputs(root, base.model)
    if base.extractor is None or (inputs and "ivector" not in inputs):
        raise DataError(
            f"inputs: base-extractor: {base.model} takes no iVectors; leave the key out"
        )
    if not filecmp.cmp(root / path, root / base.extractor.extractor, shallow=False):
        raise refusal("base-extractor", path, base.extractor.extractor)
    with located("inputs: base-extractor"):
        trained_with = model_places.extractor_id(root, base.directory)
        if trained_with and trained_with != model_places.extractor_id(root, path.parent):
            raise DataError(
                f"{path} is not the extractor that {base.model} was trained with: it does not "
                f"match {base.directory / 'final.ie.id'}"
            )
