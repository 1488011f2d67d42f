"""How `init` tells the directories of a chain system from those that they resemble.

Numerator lattices look like denominator lattices, and a chain tree like any alignment directory.
So each is taken for such only where the other is there too.
"""

from collections.abc import Sequence
from pathlib import Path

from egsmith.corpus.options import Inputs
from egsmith.errors import DataError, OptionError
from egsmith.products.chain import files


def recognise(given: Inputs, paths: Sequence[str]) -> dict[str, str]:
    root = Path(given.root)
    candidates = {
        "numerator-lattices": [path for path in paths if _has_numerators(root / path)],
        "chain-graphs": [path for path in paths if _has(root / path, *files.GRAPH_FILES)],
        "chain-tree": [path for path in paths if _has_chain_tree(root / path)],
    }
    # A chain model's own lattices may lie beside its alignments.
    lattices = candidates["numerator-lattices"]
    candidates["chain-tree"] = [path for path in candidates["chain-tree"] if path not in lattices]
    candidates = {key: found for key, found in candidates.items() if found and not given.get(key)}
    has_model = any(given.get(k) or k in candidates for k in ("chain-graphs", "chain-tree"))
    if given.numerator_lattices and not has_model:
        raise OptionError(
            "numerator lattices need a chain tree; give --chain-tree or --chain-graphs"
        )
    if not (has_model and (given.numerator_lattices or lattices)):
        return {}
    for key, found in candidates.items():
        if len(found) > 1:
            raise OptionError(f"{found[0]} and {found[1]} could both be {key}; name it with a flag")
    return {key: found[0] for key, found in candidates.items()}


def _has(directory: Path, *patterns: str) -> bool:
    return all(any(directory.glob(pattern)) for pattern in patterns)


def _has_numerators(directory: Path) -> bool:
    """Kaldi's scripts for denominator lattices copy the language directory, and no model."""
    return _has(directory, "lat.[01]*", "final.mdl") and not _has(directory, "*/words.txt")


def _has_chain_tree(directory: Path) -> bool:
    """In the chain topology, a state's self-loop has a pdf of its own."""
    if not _has(directory, files.TREE, "final.mdl", "ali.[01]*"):
        return False
    # It imports Numba, which reading a config must not.
    from egsmith.hmm.transition_model import read_transition_model

    try:
        return not read_transition_model(directory / "final.mdl").topology.is_hmm
    except DataError:
        return False  # `check` says what is wrong with it.
