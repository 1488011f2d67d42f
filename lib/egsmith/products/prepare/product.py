"""The product `prepared/`, and what the others take from it. Its rules are in `prepare.smk`."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from egsmith.errors import EgsmithError, OptionError
from egsmith.experiment.files import RATE
from egsmith.products.chain import files as chain
from egsmith.products.chain.options import ChainInputs
from egsmith.products.chain.product import PRODUCT as CHAIN
from egsmith.products.prepare.options import FILES, Prepare, PreparedFiles, PrepareInputs
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Build, Product, Provision, Starter

if TYPE_CHECKING:
    from egsmith.experiment.model_files import BaseModel

# Narrower than usual, since published models often hear commands of a word or two.
_CHAIN_SETTINGS = {"frames_per_eg": (140, 100, 160, 66, 45), "keep_short": True}


class PrepareProduct(Product[Prepare, PrepareInputs]):
    section = "prepare"
    options = Prepare
    inputs = PrepareInputs
    files = FILES
    prepares = True
    corpus_keys = ()

    def provision(self, config: RunOptions) -> Provision | None:
        inputs = self.inputs_in(config)
        if not (inputs.base_model or inputs.feature_config):
            return None
        base = None
        with contextlib.suppress(EgsmithError):  # The build says what is wrong with it.
            base = inputs.base()
        folder, given = Path(config.output_dir), config.inputs.narrowed(ChainInputs)
        own = prepared_files(config)
        keys = {"data": folder / own.data}
        settings: dict[str, Any] = {}
        if base and base.extractor:
            keys["online_ivectors"] = folder / own.ivectors
        if base and getattr(config, CHAIN.section):
            keys["network"] = Path(given.network or base.model)
            settings = {RATE: base.frame_subsampling_factor, "cmvn_opts": base.cmvn_opts}
            settings["online_cmvn"] = base.cmvn_stats is not None
            settings |= {"global_cmvn_stats": str(base.cmvn_stats)} if base.cmvn_stats else {}
        if base and aligns(config):
            keys["numerator_lattices"] = folder / own.lattices
            settings |= _CHAIN_SETTINGS
            if not has_own_tree(config):
                keys["chain_tree"] = folder / own.tree
                keys |= {"chain_graphs": folder / own.tree} if base.denominator else {}
        files = {str(folder / path): text for path, text in small_files(config, base).items()}
        return Provision({k: str(v) for k, v in keys.items()}, files, {CHAIN.section: settings})

    def review(self, config: RunOptions) -> list[str]:
        inputs = self.inputs_in(config)
        if not (inputs.base_model or inputs.feature_config):
            raise OptionError("inputs: prepare needs base-model or feature-config, but has neither")
        for key in ("base-graph", "base-extractor"):
            if inputs.get(key) and not inputs.base_model:
                raise OptionError(f"inputs: {key} is given, but base-model is not")
        if inputs.base_model and inputs.online_ivectors:
            raise OptionError("inputs: base-model decides the iVectors, so remove online-ivectors")
        data = Path(os.path.realpath(Path(inputs.root, inputs.data or "")))
        is_searched = inputs.data and not os.path.lexists(data / "wav.scp")
        if is_searched and Path(config.output_dir).is_relative_to(data):
            raise OptionError(
                f"output-dir is inside data, {data}, where the run's own files would be taken for "
                "transcripts; give the recordings a folder of their own"
            )
        return []

    def build(self, config: RunOptions) -> Build[Prepare, PrepareInputs]:
        from egsmith.products.prepare.build import PrepareBuild

        return PrepareBuild(self, config)

    def starter(self) -> Starter[PrepareInputs]:
        return _PrepareStarter()


class _PrepareStarter(Starter[PrepareInputs]):
    def recognise(self, given: PrepareInputs, paths: Sequence[str]) -> dict[str, str]:
        """A trained model's directory is a base only where no labels are given for the data."""
        from egsmith.audio.recordings import holds_audio
        from egsmith.experiment.base_model import looks_like_base_model

        root = Path(given.root)

        def having(*patterns: str) -> Callable[[Path], bool]:
            return lambda folder: any(any(folder.glob(pattern)) for pattern in patterns)

        has_labels = having("ali.[01]*", "lat.[01]*", "post.[01]*", "targets.*")
        signs: dict[str, Callable[[Path], bool]] = {
            "feature-config": lambda path: path.is_file() and path.suffix == ".conf",
            "data": lambda path: path.is_dir() and holds_audio(root, path),
        }
        keys = ("alignments", "numerator-lattices", "posteriors", "targets")
        is_labelled = any(map(given.get, keys)) or any(has_labels(root / path) for path in paths)
        if given.base_model or not is_labelled:
            signs |= {
                "base-model": lambda path: looks_like_base_model(path) or having("final.mdl")(path),
                "base-extractor": having("final.dubm"),
                "base-graph": having("HCLG.fst", "HCLr.fst"),
            }
        found: dict[str, str] = {}
        for path in paths:
            fitting = (
                key for key, sign in signs.items() if not given.get(key) and sign(root / path)
            )
            if (key := next(fitting, None)) in found:
                raise OptionError(f"{found[key]} and {path} could both be {key}; give one")
            found |= {key: path} if key else {}
        data = found.get("data") or given.data
        has_audio = bool(data and holds_audio(root, Path(data)))
        if has_audio and any(k in found or given.get(k) for k in ("base-model", "feature-config")):
            return found
        if has_audio and data and not (root / data / "feats.scp").exists():
            raise OptionError(
                f"{data}: has audio but no feats.scp; give a base model or a feature config too"
            )
        if not data and len(paths) == 1 and looks_like_base_model(root / paths[0]):
            raise OptionError(f"{paths[0]}: is a model to fine-tune; give the recordings too")
        return {}


def prepared_files(config: RunOptions) -> PreparedFiles:
    """Those of the corpus that `config` is for."""
    return PreparedFiles(PRODUCT.files_in(config).name)


def aligns(config: RunOptions) -> bool:
    """Whether the base model is to make lattices: for chain examples, or for their own sake."""
    is_alone = set(config.readers("data")) <= {PrepareProduct.section}
    is_wanted = is_alone or bool(getattr(config, CHAIN.section))
    inputs = config.inputs
    return is_wanted and bool(inputs.get("base-model")) and not inputs.get("numerator-lattices")


def has_own_tree(config: RunOptions) -> bool:
    """Whether the user gives a tree, which then takes the place of `prepared/tree`."""
    return bool(config.inputs.get("chain-tree") or config.inputs.get("chain-graphs"))


def small_files(config: RunOptions, base: "BaseModel | None") -> dict[Path, str]:
    """Those by which the other products know `prepared/`, with any text that is known ahead."""
    own = prepared_files(config)
    files = {own.data / name: "" for name in ("feats.scp", "cmvn.scp", "utt2spk")}
    if base and base.extractor:
        files |= {own.ivectors / name: "" for name in ("ivector_online.scp", "final.ie.id")}
        files[own.ivectors / "ivector_period"] = str(base.extractor.period)
    if not (base and aligns(config)):
        return files
    factor = str(base.frame_subsampling_factor)
    files |= {own.lattice_archive.pattern: "", own.lattices / chain.MODEL: ""}
    files |= {own.lattices / "num_jobs": str(config.jobs or 1), own.lattices / RATE: factor}
    if has_own_tree(config):
        return files
    names = [chain.TREE, chain.MODEL, chain.PHONES, "ali.N.gz"]
    names += [chain.DENOMINATOR, chain.NORMALIZATION] if base.denominator else []
    names += [] if base.tree else [chain.REAL_TRANSITIONS]
    files |= {own.tree / name: "" for name in names}
    return files | {own.tree / "num_jobs": "1", own.tree / RATE: factor}


PRODUCT = PrepareProduct()
