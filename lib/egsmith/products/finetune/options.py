"""The section `finetune`, and its files."""

import os
from dataclasses import dataclass
from pathlib import Path

from egsmith.errors import OptionError
from egsmith.options import Replacements, option
from egsmith.products.finetune.training_plan import TrainingOptions
from egsmith.shards.layout import ProductFiles, job_file, work_file

HELD_OUT = "held-out"
"""The name of the utterances that are kept from training, among the sets that are scored."""


def held_out_set(corpus: str) -> str:
    return f"{HELD_OUT} {corpus}".strip()


@dataclass(frozen=True, kw_only=True)
class Finetune(TrainingOptions):
    test_sets: Replacements | None = option(
        None,
        "Recordings with transcripts, in the forms that `data` takes, by names of your choice: "
        "`{new: test, old: dev}`. Vosk's word error rate on each is given before and after.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in (name for name in self.test_sets or {} if name.split(" ")[0] == HELD_OUT):
            raise OptionError(f"test-sets: the name {name} is taken; choose another")

    def test_folders(self) -> dict[str, Path]:
        return {
            name: Path(os.path.expanduser(path)) for name, path in (self.test_sets or {}).items()
        }


class FinetuneFiles(ProductFiles):
    tests = job_file("tests.N.json")
    before = job_file("before.N.json")
    after = job_file("after.N.json")
    checkpoint = work_file("checkpoint.pt")
    tuned = work_file("tuned.mdl")
    history = work_file("history.json")
    verdict = work_file("verdict.json")


FILES = FinetuneFiles("finetune")
