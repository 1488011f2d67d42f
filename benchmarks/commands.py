"""Commands beside Kaldi's programs of the same names, on one core."""

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import agreement
from benchmarks.bench import Bench
from benchmarks.measuring import Program, in_turn, shell
from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE

NUM_PDFS = 648
"""AN4's. The demo has fewer, so this serves for its labels too."""
GET_DEGS = (
    "nnet-get-egs-discriminative ali/final.mdl ark:feats.ark ark,s,cs:ali.ark ark,s,cs:lat.ark"
)
GET_EGS = "nnet-get-egs --left-context=4 --right-context=4 ark:feats.ark ark,s,cs:post.ark"
GET_NNET3_EGS = (
    f"nnet3-get-egs --num-pdfs={NUM_PDFS} --num-frames=8 --left-context=16 --right-context=12 "
    "ark:feats.ark ark,s,cs:post.ark"
)
_RANDOMIZE = GET_EGS.replace("nnet-get-egs", "nnet-randomize-frames --num-epochs=1")
_ARCHIVE_BYTES = 10**9


def discriminative(bench: Bench) -> None:
    for lattices, times, target in (
        ("deep", 5, 5),
        ("long", 10, 5),
        ("wide", 20, 4),
        ("thin", 20, 4),
    ):
        if lattices not in bench.original.lattice_sets:
            continue
        corpus = bench.corpus(lattices, times).with_tables()
        root = corpus.root
        usages = bench.race(root, f"{GET_DEGS} ark:OUT")
        if lattices == "deep":
            # Kaldi ignores max-length, so its gradient is that of a run without forced cuts.
            shell(f"egsmith {GET_DEGS} --max-length=100000 ark:{bench.ours}/out", root)
        outputs = agreement.same_gradient(f"ark:{bench.ours}/out", f"ark:{bench.theirs}/out", root)
        bench.compare(
            f"`nnet-get-egs-discriminative`, {lattices} x{corpus.times}", usages, target, outputs
        )


def frames(bench: Bench) -> None:
    corpus = bench.corpus("wide", 20).with_tables()
    usages = bench.race(corpus.root, f"{GET_EGS} ark:OUT")
    work = f"`nnet-get-egs`, x{corpus.times}"
    bench.compare(work, usages, 3, bench.outputs(agreement.same_bytes))


def nnet3(bench: Bench) -> None:
    corpus = bench.corpus("wide", 20).with_tables()
    root, work = corpus.root, f"`nnet3-get-egs`, x{corpus.times}"
    usages = bench.race(root, f"{GET_NNET3_EGS} ark:OUT")
    bench.compare(work, usages, 3, bench.outputs(agreement.same_chunks))
    shell("copy-feats --compress=true ark:feats.ark ark:compressed.ark", root)
    usages = bench.race(root, f"{GET_NNET3_EGS} ark:OUT".replace("feats.ark", "compressed.ark"))
    work += ", from compressed features"
    bench.compare(work, usages, 2, bench.outputs(agreement.same_chunks))


def randomizer(bench: Bench) -> None:
    small, large = (bench.corpus("wide", times).with_tables() for times in (5, 20))
    ours, theirs = bench.race(
        small.root, f"{_RANDOMIZE} ark:OUT", f"{GET_EGS} ark:- | nnet-shuffle-egs ark:- ark:OUT"
    )
    outputs = bench.outputs(agreement.same_frames, NUM_PDFS)
    bench.compare(f"`nnet-randomize-frames`, x{small.times}", (ours, theirs), 3, outputs)
    share = ours.peak_mb / theirs.peak_mb
    bench.figure("The randomizer's share of Kaldi's memory", f"{share:.2f}", "1/3", share <= 1 / 3)
    if large == small:
        return
    (more,) = in_turn(1, Program(f"egsmith {_RANDOMIZE} ark:/dev/null", large.root))
    hours = large.hours - small.hours
    growth = (more.peak_mb - ours.peak_mb) * 2**20 / 1e6 / hours
    bench.figure("Its memory for each further hour", f"{growth:.1f} MB", "20 MB", growth <= 20)


def copying(bench: Bench) -> None:
    with _large_archive(bench, GET_EGS) as race:
        race("nnet-copy-egs", agreement.same_bytes)
        race("nnet-shuffle-egs", agreement.same_records, FRAME_EXAMPLE)
    with _large_archive(bench, GET_NNET3_EGS) as race:
        race("nnet3-copy-egs", agreement.same_bytes)
        race("nnet3-shuffle-egs", agreement.same_records, NNET3_EXAMPLE)
    with _large_archive(bench, GET_DEGS) as race:
        race("nnet-copy-egs-discriminative", agreement.same_alignments)
        race("nnet-shuffle-egs-discriminative", agreement.same_alignments)


def merging(bench: Bench) -> None:
    with _large_archive(bench, GET_NNET3_EGS) as race:
        race("nnet3-merge-egs", agreement.same_bytes)


@contextlib.contextmanager
def _large_archive(bench: Bench, writer: str) -> Iterator[Callable[..., None]]:
    """Repeats what `writer` writes up to a gigabyte. Gives a function to race a command on that."""
    root = bench.corpus("wide", 5).with_tables().root
    shell(f"egsmith {writer} ark:once.ark", root)
    with enlarged(bench, root) as size:

        def race(command: str, check: Callable[..., str], *arguments: object) -> None:
            usages = bench.race(root, f"{command} ark:large.ark ark:OUT")
            bench.compare(f"`{command}`, {size}", usages, 1, bench.outputs(check, *arguments))

        yield race


@contextlib.contextmanager
def enlarged(bench: Bench, root: Path) -> Iterator[str]:
    """Turns `once.ark` into a `large.ark` of a gigabyte. Gives its size in words."""
    copies = max(1, round(_ARCHIVE_BYTES / bench.shrink / (root / "once.ark").stat().st_size))
    shell(f"for n in $(seq {copies}); do cat once.ark; done >large.ark; rm once.ark", root)
    yield f"{(root / 'large.ark').stat().st_size / 1e9:.2f} GB"
    (root / "large.ark").unlink()


def scoring(bench: Bench) -> None:
    root = bench.corpus("wide", 1).with_tables().root
    shell(f"egsmith {GET_EGS} ark:egs.ark; nnet-subset-egs --n=60000 ark:egs.ark ark:few.ark", root)
    usages = bench.race(root, "nnet-compute-prob ali/final.mdl ark:egs.ark >OUT")
    ours, theirs = (float((side / "out").read_text()) for side in (bench.ours, bench.theirs))
    outputs = "within " + agreement.within(abs(ours - theirs), 1e-4)
    bench.compare("`nnet-compute-prob`, x1", usages, 1, outputs)
    accumulate = "egsmith nnet-get-preconditioner ali/final.mdl ark:{}.ark /dev/null"
    few, many = in_turn(1, *(Program(accumulate.format(name), root) for name in ("few", "egs")))
    count = re.findall(r"\d+", shell("egsmith nnet-copy-egs ark:egs.ark ark:/dev/null", root))[-1]
    bench.figure(
        f"Memory of `nnet-get-preconditioner`, 60000 and {count} examples",
        f"{few.peak_mb:.0f} and {many.peak_mb:.0f} MB",
        "no growth",
        many.peak_mb < 1.05 * few.peak_mb,
    )
