"""How `init` recognises recordings and a base model."""

from collections.abc import Callable, Sequence
from pathlib import Path

from egsmith.audio.recordings import holds_audio
from egsmith.errors import OptionError
from egsmith.experiment.base_model import looks_like_base_model
from egsmith.products.prepare.options import PrepareInputs
from egsmith.recipe.product import Starter


class PrepareStarter(Starter[PrepareInputs]):
    def recognise(self, given: PrepareInputs, paths: Sequence[str]) -> dict[str, str]:
        """A trained model's directory is a base only where no labels are given for the data."""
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
