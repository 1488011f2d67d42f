"""The section `prepare`, its keys of `inputs`, and its files."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from egsmith.alignment.options import AlignOptions
from egsmith.experiment.inputs import Inputs
from egsmith.options import option
from egsmith.shards.layout import ProductFiles, job_file, job_result, result_file, work_file

if TYPE_CHECKING:
    from egsmith.experiment.model_files import BaseModel


@dataclass(frozen=True, kw_only=True)
class Prepare(AlignOptions):
    channel: int | None = option(
        None, "The channel to take from each recording, from 0. Unset, all are mixed.", at_least=0
    )
    num_walks: int | None = option(
        None,
        "Random paths through the base model's graph that join the transcripts in the phone model. "
        "Unset, two for each of its transition states, and at least 4,000.",
        at_least=0,
        at_most=10_000_000,
    )


@dataclass(frozen=True, kw_only=True)
class PrepareInputs(Inputs):
    base_model: str | None = option(
        None,
        "The folder of a Vosk model, or a Kaldi chain directory. It gives the features and "
        "iVectors of the audio in `data`, and aligns the transcripts.",
    )
    base_graph: str | None = option(
        None, "Directory with `HCLG.fst` and `words.txt`, for a `base-model` without one inside."
    )
    base_extractor: str | None = option(
        None, "Directory with `final.ie`, for a `base-model` without its iVector extractor inside."
    )
    feature_config: str | None = option(
        None,
        "A file with the flags of `compute-mfcc-feats` or `compute-fbank-feats`, for the audio in "
        "`data`. Default: that of `base-model`.",
    )

    def base(self) -> "BaseModel | None":
        if self.base_model is None:
            return None
        # Reading any other config need not wait for this import.
        from egsmith.experiment.base_model import find_base_model

        return find_base_model(
            Path(self.root),
            self.base_model,
            graph=self.base_graph,
            extractor=self.base_extractor,
            feature_config=self.feature_config,
        )


class PreparedFiles(ProductFiles):
    """Its directory holds four of Kaldi's. A job's archives go there, and its lists to `work/`."""

    data = result_file("data")
    ivectors = result_file("ivectors")
    lattices = result_file("lats")
    tree = result_file("tree")
    feature_archive = job_result("data/feats.N.ark")
    ivector_archive = job_result("ivectors/ivector_online.N.ark")
    lattice_archive = job_result("lats/lat.N.gz")

    recordings = job_file("recordings.N.json")
    features = job_file("features.N.json")
    feature_script = job_file("feats.N.scp")
    statistics = job_file("statistics.N.data")
    ivector_receipt = job_file("ivectors.N.receipt")
    ivector_script = job_file("ivectors.N.scp")
    transcripts = job_file("transcripts.N.json")
    word_graph = work_file("word_graph.bin")
    walks = work_file("walks.data")
    vocabulary = work_file("vocabulary.json")
    aligned = job_file("aligned.N.json")
    best_paths = job_file("best_paths.N.data")
    evidence = job_file("evidence.N.data")
    facts = work_file("facts.json")


FILES = PreparedFiles("prepared")
