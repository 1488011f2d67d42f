"""Which kernels and signatures processes use, to compare with those of `egsmith compile`."""

import os
from pathlib import Path

from egsmith.jit.cache import TRACE_VARIABLE, read_trace
from support import egsmith_process, folder_of_all_workers


def traced(listing):
    """Each signature, as `module:name(types)`."""
    return {signature for signature, _ in read_trace(listing)}


def compiled_ahead(tmp_path_factory):
    """What `egsmith compile` reaches, whatever the cache held before."""
    if listing := os.environ.get("EGSMITH_COMPILE_TRACE"):
        return traced(Path(listing))
    with folder_of_all_workers(tmp_path_factory, "compile") as folder:
        if not (folder / "trace").exists():
            environment = os.environ | {TRACE_VARIABLE: str(folder / "new")}
            egsmith_process("compile", "--force", env=environment)
            (folder / "new").rename(folder / "trace")
    return traced(folder / "trace")


def assert_compiled_ahead(listing, tmp_path_factory):
    missed = sorted(traced(listing) - compiled_ahead(tmp_path_factory))
    assert not missed, f"add such work to a warmup.py, so that it is compiled ahead: {missed}"
