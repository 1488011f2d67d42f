"""The gradient hashes that the steps of `degs` hand to the verification."""

from egsmith.examples.discriminative.hashing import GradientHash
from egsmith.shards import layout
from egsmith.shards.catalog import Catalog
from egsmith.shards.stored import load_arrays, save_arrays


def empty_hash(catalog: Catalog) -> GradientHash:
    plan = catalog.plan
    return GradientHash.zeros(plan.num_pdfs, plan.input_dim)


def save_hashes(step: str, job: int, **hashes: GradientHash) -> None:
    encoded = {name: bytearray(value.encode()) for name, value in hashes.items()}
    save_arrays(layout.part("degs", f"{step}_hash", job), **encoded)


def sum_hashes(step: str, jobs: int) -> dict[str, GradientHash]:
    totals: dict[str, GradientHash] = {}
    for job in range(1, jobs + 1):
        for name, data in load_arrays(layout.part("degs", f"{step}_hash", job)).items():
            value = GradientHash.decode(data.tobytes())
            totals[name] = totals[name] + value if name in totals else value
    return totals
