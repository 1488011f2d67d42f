"""How `init` tells the directories of a chain system from those that they resemble.

Numerator lattices look like denominator lattices, and a chain tree like any alignment directory.
So each is taken for such only where the other is there too. Without any labels, a tree and a
lexicon are taken for those of end-to-end examples.
"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from egsmith.errors import DataError, OptionError
from egsmith.hmm.transition_model import read_transition_model
from egsmith.products.chain import files, train_args
from egsmith.products.chain.options import Chain, ChainInputs
from egsmith.recipe.product import Defaults, Starter
from egsmith.recipe.train_args import TrainerScript

_LABELS = ("ali.[01]*", "lat.[01]*", "post.[01]*", "targets.scp")


class ChainStarter(Starter[ChainInputs]):
    def start(self, inputs: ChainInputs) -> Defaults | None:
        if inputs.narrowed(ChainInputs).suit_only_e2e:
            reason = "with a tree and a lexicon but no lattices, the examples are end-to-end"
            return Defaults({"e2e": True}, [reason])
        return Defaults() if files.chain_target(inputs, has_rival=True).for_init() else None

    def main_keys(self, options: Chain) -> Sequence[str]:
        shape = ["num-lengths"] if options.e2e else ["frames-per-eg", "constrained"]
        return [*shape, "left-context", "right-context", "cmvn-opts", "frames-per-iter"]

    def trainers(self) -> Sequence[TrainerScript]:
        return train_args.SCRIPTS

    def recognise(self, given: ChainInputs, paths: Sequence[str]) -> dict[str, str]:
        root = Path(given.root)
        candidates = {
            "numerator-lattices": [path for path in paths if _has_numerators(root / path)],
            "chain-graphs": [path for path in paths if not _lacking_for_graphs(root / path)],
            "chain-tree": [path for path in paths if _has_chain_tree(root / path)],
        }
        # A chain model's own lattices may lie beside its alignments.
        lattices = candidates["numerator-lattices"]
        candidates["chain-tree"] = [
            path for path in candidates["chain-tree"] if path not in lattices
        ]
        candidates = {
            key: found for key, found in candidates.items() if found and not given.get(key)
        }
        has_model = any(given.get(k) or k in candidates for k in ("chain-graphs", "chain-tree"))
        if not has_model and (given.numerator_lattices or lattices):
            others = [path for path in (*paths, given.network, given.model) if path not in lattices]
            if beside := _graphs_beside_a_model(root, filter(None, others)):
                candidates["chain-graphs"], has_model = [beside], True
        if given.numerator_lattices and not has_model:
            raise OptionError(
                "numerator lattices need a chain tree; give --chain-tree or --chain-graphs"
            )
        if not (given.numerator_lattices or lattices):
            candidates = _for_flat_start(given, paths)
        elif not has_model:
            return {}
        for key, found in candidates.items():
            if len(found) > 1:
                raise OptionError(
                    f"{found[0]} and {found[1]} could both be {key}; name it with a flag"
                )
        return {key: found[0] for key, found in candidates.items()}


def _for_flat_start(given: ChainInputs, paths: Sequence[str]) -> dict[str, list[str]]:
    """The trees and graphs among `paths`, if there is a lexicon and there are no other labels."""
    root = Path(given.root)
    has_labels = any(_has(root / path, each) for path in paths for each in _LABELS) or any(
        getattr(given, key, None) for key in ("alignments", "posteriors", "targets", "lattices")
    )
    if has_labels or not (given.lang or any(_has(root / path, "L.fst") for path in paths)):
        return {}
    graphs = [path for path in paths if not _lacking_for_graphs(root / path)]
    trees = [
        path
        for path in paths
        if path not in graphs
        and _has(root / path, files.TREE)
        and any(_has_chain_topology(root / path / name) for name in (files.MODEL, files.FLAT))
    ]
    found = {"chain-graphs": graphs, "chain-tree": trees}
    return {key: each for key, each in found.items() if each and not given.get(key)}


def _has(directory: Path, *patterns: str) -> bool:
    return all(any(directory.glob(pattern)) for pattern in patterns)


def _has_numerators(directory: Path) -> bool:
    """Kaldi's scripts for denominator lattices copy the language directory, and no model."""
    return _has(directory, "lat.[01]*", "final.mdl") and not _has(directory, "*/words.txt")


def _graphs_beside_a_model(root: Path, paths: Iterable[str]) -> str | None:
    """The directory of the first chain model among `paths`. Raises if it lacks the graphs."""
    for path in paths:
        directory = path if (root / path).is_dir() else os.path.dirname(path) or "."
        if _has_chain_topology(root / directory / files.MODEL):
            if not (lacking := _lacking_for_graphs(root / directory)):
                return directory
            to_build = _lacking_for_tree(root / directory)
            if not to_build:
                raise OptionError(f"{path}: is only a model; give its directory {directory} too")
            raise OptionError(
                f"{directory}: has a chain model, but no {' or '.join(lacking)} to take the graphs "
                f"from, and no {' or '.join(to_build)} to build them from; add those files, or "
                "give the directory of its tree's alignments too"
            )
    return None


def _lacking_for_graphs(directory: Path) -> list[str]:
    model = files.TRANSITIONS if _has(directory, files.TRANSITIONS) else files.MODEL
    names = (files.TREE, model, files.DENOMINATOR, files.NORMALIZATION)
    return [name for name in names if not _has(directory, name)]


def _lacking_for_tree(directory: Path) -> list[str]:
    lacking = [name for name in (files.TREE, files.MODEL) if not _has(directory, name)]
    has_phones = _has(directory, "ali.[01]*") or _has(directory, files.PHONE_LM)
    return lacking if has_phones else [*lacking, "ali.N.gz", files.PHONE_LM]


def _has_chain_tree(directory: Path) -> bool:
    """A trained model's directory has a `phone_lm.fst` too, but then its graphs are taken."""
    is_trained = not (_has(directory, "ali.[01]*") or _lacking_for_graphs(directory))
    is_whole = not (is_trained or _lacking_for_tree(directory))
    return is_whole and _has_chain_topology(directory / files.MODEL)


def _has_chain_topology(model: Path) -> bool:
    """There, a state's self-loop has a pdf of its own."""
    try:
        return not read_transition_model(model).topology.is_hmm
    except DataError:
        return False  # It is absent, or `check` says what is wrong with it.
