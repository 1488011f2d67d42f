"""A chain system on top of a GMM: numerator lattices, a tree, and the denominator's graphs."""

from dataclasses import dataclass
from pathlib import Path

from .gmm import FMLLR_FEATURES, TRI_ALI
from .lang import LANG, SILENCE_ID
from .shell import copy_files, read_lines, read_table, run, write_lines
from .speech import select_features, split_speakers

LATTICES = "exp/tri_lats"
TREE_DIR = "exp/chain_tree"
GRAPHS = "exp/chain"
SUBSAMPLING = 3
LATTICE_OPTS = (
    "--acoustic-scale=0.1 --beam=20 --lattice-beam=20 --allow-partial=false"
    " --word-determinize=false"  # keeps every way of saying the words
)

_WORK = "tmp/chain"
_TOPOLOGY = f"{_WORK}/topo"
_STATS = f"{_WORK}/tree.acc"


@dataclass(frozen=True)
class Design:
    """What a chain system is made from, besides `data/` and `exp/tri_ali`, and its sizes."""

    features: str  # the archive of the GMM's input
    lexicon: str
    transcripts: str  # as word ids
    context_width: int
    max_pdfs: int
    extra_lm_states: int
    phone_sets: str | None = None  # lines of phones that share a root; by default none do


DEMO = Design(
    features=FMLLR_FEATURES,
    lexicon="tmp/L.fst",
    transcripts="tmp/text.int",
    context_width=2,
    max_pdfs=120,
    extra_lm_states=2000,
)


def build(design: Design = DEMO) -> None:
    """Write `exp/tri_lats`, `exp/chain_tree` and `exp/chain`."""
    num_jobs = int(Path(TRI_ALI, "num_jobs").read_text(encoding="ascii"))
    for directory in (LATTICES, TREE_DIR, GRAPHS):
        copy_files(LANG, directory, "phones.txt")
    for directory in (LATTICES, TREE_DIR):
        copy_files(TRI_ALI, directory, "num_jobs", *_feature_files())
    for directory in (TREE_DIR, GRAPHS):
        write_lines(f"{directory}/frame_subsampling_factor", [SUBSAMPLING])
    _make_lattices(design, num_jobs)
    _build_tree(design)
    for job in range(1, num_jobs + 1):
        run(
            f"gunzip -c {TRI_ALI}/ali.{job}.gz",
            _conversion(f"{TREE_DIR}/final.mdl", f"{TREE_DIR}/tree"),
            f"gzip -9n > {TREE_DIR}/ali.{job}.gz",
        )
    _make_graphs(design)


def _feature_files() -> list[str]:
    names = ("cmvn_opts", "delta_opts", "splice_opts", "final.mat")
    return [name for name in names if Path(TRI_ALI, name).exists()]


def _make_lattices(design: Design, num_jobs: int) -> None:
    """Decode each utterance with the graph of its own transcript."""
    transforms = [path.name for path in Path(TRI_ALI).glob("trans.*")]
    copy_files(TRI_ALI, LATTICES, "tree", "final.mdl", *transforms)
    model = f"{LATTICES}/final.mdl"
    transcripts = read_table(design.transcripts)
    for job, spk2utt in split_speakers(num_jobs).items():
        keys = " ".join(read_table(spk2utt).values()).split()
        write_lines(f"{_WORK}/text.int", (f"{key} {transcripts[key]}" for key in keys))
        features = select_features(design.features, spk2utt)
        run(
            f"compile-train-graphs --transition-scale=1 --self-loop-scale=0.1 {LATTICES}/tree"
            f" {model} {design.lexicon} ark:{_WORK}/text.int ark:-",
            f"gmm-latgen-faster {LATTICE_OPTS} {model} ark:- {features} ark:-",
            f"gzip -9n > {LATTICES}/lat.{job}.gz",
        )


def _build_tree(design: Design) -> None:
    """Cluster the subsampled frames, by way of monophones in the chain topology."""
    symbols = read_table(f"{LANG}/phones.txt")
    phones = [number for name, number in symbols.items() if name[0] not in "<#"]
    write_lines(_TOPOLOGY, _topology(phones))
    phone_sets = read_lines(design.phone_sets) if design.phone_sets else phones
    write_lines(f"{_WORK}/phones", phone_sets)
    write_lines(f"{_WORK}/roots", (f"shared split {members}" for members in phone_sets))

    context = f"--context-width={design.context_width} --central-position=1"
    features = f"ark:{_WORK}/subsampled.ark"
    run(f"subsample-feats --n={SUBSAMPLING} ark:{design.features} {features}")
    dim = int(run(f"feat-to-dim {features} -"))
    run(f"gmm-init-mono {_TOPOLOGY} {dim} {_WORK}/mono.mdl {_WORK}/mono.tree")
    run(
        f"gunzip -c {TRI_ALI}/ali.*.gz",
        _conversion(f"{_WORK}/mono.mdl", f"{_WORK}/mono.tree"),
        f"acc-tree-stats {context} --ci-phones={SILENCE_ID} {_WORK}/mono.mdl {features} ark:-"
        f" {_STATS}",
    )
    run(f"cluster-phones {context} {_STATS} {_WORK}/phones {_WORK}/questions.txt")
    run(f"compile-questions {context} {_TOPOLOGY} {_WORK}/questions.txt {_WORK}/questions")
    run(
        f"build-tree {context} --max-leaves={design.max_pdfs} --thresh=50 --cluster-thresh=0"
        f" {_STATS} {_WORK}/roots {_WORK}/questions {_TOPOLOGY} {TREE_DIR}/tree"
    )
    run(f"gmm-init-model {TREE_DIR}/tree {_STATS} {_TOPOLOGY} {TREE_DIR}/final.mdl")


def _make_graphs(design: Design) -> None:
    copy_files(TREE_DIR, GRAPHS, "tree")
    run(f"copy-transition-model {TREE_DIR}/final.mdl {GRAPHS}/0.trans_mdl")
    run(
        f"gunzip -c {TREE_DIR}/ali.*.gz",
        f"ali-to-phones {TREE_DIR}/final.mdl ark:- ark:-",
        f"chain-est-phone-lm --num-extra-lm-states={design.extra_lm_states} ark:-"
        f" {GRAPHS}/phone_lm.fst",
    )
    run(
        f"chain-make-den-fst {GRAPHS}/tree {GRAPHS}/0.trans_mdl {GRAPHS}/phone_lm.fst"
        f" {GRAPHS}/den.fst {GRAPHS}/normalization.fst"
    )


def _conversion(model: str, tree: str) -> str:
    """Return the filter that subsamples the GMM's alignments, for another model."""
    return (
        f"convert-ali --frame-subsampling-factor={SUBSAMPLING} {TRI_ALI}/final.mdl {model} {tree}"
        " ark:- ark:-"
    )


def _topology(phones: list[str]) -> list[str]:
    """Return one state for each phone, with one pdf for its first frame and one for the rest."""
    return [
        f"<Topology> <TopologyEntry> <ForPhones> {' '.join(phones)} </ForPhones>",
        "<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1",
        "<Transition> 0 0.5 <Transition> 1 0.5 </State>",
        "<State> 1 </State> </TopologyEntry> </Topology>",
    ]
