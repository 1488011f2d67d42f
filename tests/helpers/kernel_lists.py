"""Records each product's `kernels.json` from `check` and `run` on the demo. `make kernels` runs it.

A case is a kind of config that needs other kernels than the product's other cases do.
"""

import inspect
import json
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from egsmith import COMPACT_LATTICE, INT_VECTOR, TableWriter, read_table
from egsmith.jit.cache import TRACE_VARIABLE
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.recipe import compiling
from egsmith.recipe.run import Run
from experiments import SECTIONS, load_config, small_demo, write_config
from kernels import traced, with_callees
from support import DEMO, egsmith_process


class Case(NamedTuple):
    section: str
    name: str = "usual"
    facts: Mapping = {}
    """The keys of its section that make it this case, if the class of its build does not."""
    inputs: Mapping = {}
    keys: Mapping = {}
    """Further keys of its section."""


_AUDIO = dict.fromkeys(("lang", "alignments", "lattices", "model", "transforms")) | {
    "data": DEMO / "recordings/test",
    "base-model": DEMO / "model",
}
_NNET3 = {
    "model": "exp/tdnnf/0.mdl",
    "alignments": "exp/chain_tree",
    "lattices": "exp/one_path",
    "transforms": None,
}
CASES = [
    Case("discriminative", keys=SECTIONS["discriminative"]),
    Case("discriminative", "nnet3", inputs=_NNET3),
    Case("frames"),
    Case("nnet3", keys=SECTIONS["nnet3"]),
    Case("chain", keys=SECTIONS["chain"]),
    Case("chain", "unconstrained", {"constrained": False}, keys=SECTIONS["chain"]),
    Case("chain", "e2e", keys=SECTIONS["chain"] | {"e2e": True}),
    Case("precondition"),
    Case("prepare", inputs=_AUDIO),
    Case("finetune", inputs=_AUDIO, keys={"num-epochs": 1}),
]


def experiment(folder):
    """A tenth of the demo, with lattices for its nnet3 model."""
    small_demo(folder)
    (folder / "exp/one_path").mkdir()
    with TableWriter(f"ark:{folder}/exp/one_path/lat.1.gz", COMPACT_LATTICE) as table:
        for key, ids in read_table(f"ark:gunzip -c {folder}/exp/chain_tree/ali.*.gz|", INT_VECTOR):
            arcs = [(0, 1, 0, 0.0, 1.0, ids.tolist()), (1, FINAL, 0, 0.0, 0.0, [])]
            table.write(key, Lattice.from_arcs(arcs))
    return folder


def config_of(case, root, folder):
    """The case's config file, and its product's build."""
    config = write_config(
        folder, {"root": root} | case.inputs, **{case.section: case.keys | case.facts}
    )
    builds = Run(load_config([config])).builds.values()
    return config, next(build for build in builds if build.product.section == case.section)


def called_by(command, config, start=egsmith_process):
    """The signatures that Python calls. A process that compiles also traces their callees."""
    trace = config.parent / "trace"
    arguments = ["--forceall", "--cores", 2] if command == "run" else []
    for _ in range(2):
        trace.write_text("")
        done = start(command, config, *arguments, env=os.environ | {TRACE_VARIABLE: str(trace)})
        if "not cached yet" not in done.stderr:
            break
    # Only a process that forks jobs calls this one.
    return {signature for signature in traced(trace) if not signature.startswith("egsmith.jit:")}


def _size(signature):
    functions = with_callees([signature.partition("(")[0]]).values()
    return sum(len(inspect.getsourcelines(function)[0]) for function in functions)


def record(section, root, scratch):
    listed = compiling.KernelList({}, {})
    for case in (case for case in CASES if case.section == section):
        config, build = config_of(case, root, scratch / f"{section}-{case.name}")
        listed.cases[case.name] = {"build": compiling.facts(build)["build"], **case.facts}
        for command in ("check", "run"):
            for signature in called_by(command, config):
                uses = listed.kernels.get(signature) or _size(signature)
                listed.kernels[signature] = f"{uses} {command}:{case.name}"
    text = json.dumps(listed._asdict(), indent=1, sort_keys=True)
    compiling.list_path(build).write_text(f"{text}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        root = experiment(Path(scratch, "experiment"))
        for section in sys.argv[1:] or dict.fromkeys(case.section for case in CASES):
            record(section, root, Path(scratch))
