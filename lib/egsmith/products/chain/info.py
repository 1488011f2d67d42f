"""The small files that Kaldi's chain trainer reads in `cegs/`."""

from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.experiment.files import RATE
from egsmith.products.chain import files
from egsmith.products.nnet3 import info as nnet3
from egsmith.steps.finish import FinishedArchives


def info(done: FinishedArchives, chunking: ChunkOptions) -> dict[str, object]:
    found: dict[str, object] = {n: files.in_work(n).read_bytes() for n in files.GRAPH_FILES}
    if symbols := files.phone_symbols(done.experiment):
        found[files.PHONES] = (done.experiment.root / symbols).read_bytes()
    found["info/num_pdfs"] = done.plan.num_pdfs
    # Even at 1, so that a run which takes these graphs can check it.
    found[f"info/{RATE}"] = chunking.frame_subsampling_factor
    return found | nnet3.info(done, chunking)
