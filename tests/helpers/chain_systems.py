"""Chain systems that Kaldi made, and Kaldi's own examples from them."""

import importlib
from pathlib import Path
from typing import NamedTuple

import pytest

from support import DEMO


class ChainSystem(NamedTuple):
    """An experiment's folder, and four directories relative to it.

    `lattices` has lat.N.gz and their final.mdl; `tree` has the tree, final.mdl and the subsampled
    ali.N.gz; `graphs` has the tree, 0.trans_mdl, phone_lm.fst, den.fst and normalization.fst.
    """

    root: Path
    data: Path = Path("data/train")
    lattices: Path = Path("exp/tri_lats")
    tree: Path = Path("exp/chain_tree")
    graphs: Path = Path("exp/chain")


def make_fsdd_system(kaldi, fsdd, root):
    """Build a triphone system in `root`, with the demo's recipe, from links to the digits."""
    for name in ("data", "mfcc", "exp/tri_ali"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(fsdd / name)
    cmvn, deltas = ((fsdd / f"exp/tri_ali/{name}_opts").read_text() for name in ("cmvn", "delta"))
    kaldi(
        f"mkdir tmp && {normalized_features(ChainSystem(root), cmvn.strip())} |"
        f"add-deltas {deltas.strip()} ark:- ark:tmp/features.ark",
        cwd=root,
    )
    ids = dict(map(str.split, (fsdd / "data/lang/words.txt").read_text().splitlines()))
    transcripts = map(str.split, (fsdd / "data/train/text").read_text().splitlines())
    lines = (" ".join([key, *map(ids.get, words)]) + "\n" for key, *words in transcripts)
    (root / "tmp/text.int").write_text("".join(lines))

    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(DEMO)
        patch.chdir(root)
        chain = importlib.import_module("recipe.chain")
        design = chain.Design(
            features="tmp/features.ark",
            lexicon="data/lang/L.fst",
            transcripts="tmp/text.int",
            context_width=3,
            max_pdfs=96,
            extra_lm_states=2000,
        )
        chain.build(design)


def normalized_features(system, flags=""):
    """The command that prints the features after `apply-cmvn`. It runs in `system.root`."""
    data = system.data
    speakers = f"--utt2spk=ark:{data}/utt2spk scp:{data}/cmvn.scp"
    return f"apply-cmvn {flags} {speakers} scp:{data}/feats.scp ark:-"


def kaldi_chain_examples(
    kaldi,
    system,
    archive,
    *,
    constrained=True,
    normalized=True,
    cmvn_flags="",
    lattice_filter="cat",
    alignment_flags="",
    supervision_flags="",
    example_flags="",
    normalization_flags="",
):
    """Write the examples of Kaldi's pipeline to `archive`, in the corpus's order, and return it.

    Widths are 150,110,100, context 4 and 4, and subsampling 3, unless a stage's flags replace
    them. `lattice_filter` is a command, such as `lattice-prune`, that the lattices pass first.
    """
    graphs, lattices = system.graphs, system.lattices
    if not constrained:
        supervision_flags += " --convert-to-pdfs=false"
        example_flags += f" --transition-model={graphs}/0.trans_mdl"
    num_jobs = int((system.root / lattices / "num_jobs").read_text())
    stages = [
        "gunzip -c " + " ".join(f"{lattices}/lat.{job + 1}.gz" for job in range(num_jobs)),
        lattice_filter,
        f"lattice-align-phones --replace-output-symbols=true {alignment_flags}"
        f" {lattices}/final.mdl ark:- ark:-",
        "chain-get-supervision --lattice-input=true --frame-subsampling-factor=3"
        f" {supervision_flags} {graphs}/tree {graphs}/0.trans_mdl ark:- ark:-",
        "nnet3-chain-get-egs --num-frames=150,110,100 --left-context=4 --right-context=4"
        f" --frame-subsampling-factor=3 {example_flags}"
        f" 'ark:{normalized_features(system, cmvn_flags)} |' ark,s,cs:- ark:-",
    ]
    if normalized:
        stages.append(
            f"nnet3-chain-normalize-egs {normalization_flags} {graphs}/normalization.fst"
            " ark:- ark:-"
        )
    archive.write_bytes(kaldi(" | ".join(stages), cwd=system.root).stdout)
    return archive


def kaldi_end_to_end_examples(kaldi, system, archive):
    """Write whole utterances of the first job to `archive`, and return it."""
    # With phones for words, the lexicon is one state.
    phones = len((system.root / "exp/chain/phones.txt").read_text().splitlines())
    lexicon = "".join(f"0 0 {phone} {phone}\n" for phone in range(1, phones)) + "0\n"
    kaldi(f"fstcompile - {archive}.L.fst", input=lexicon.encode())
    model = "exp/chain_tree/final.mdl"
    kaldi(
        f"gunzip -c exp/chain_tree/ali.1.gz | ali-to-phones {model} ark:- ark:- |"
        f"compile-train-graphs exp/chain/tree {model} {archive}.L.fst ark:- ark:- |"
        "nnet3-chain-e2e-get-egs --left-context=4 --right-context=4 --frame-subsampling-factor=3 "
        f"--num-frames={','.join(map(str, range(6, 1200, 6)))} exp/chain/normalization.fst "
        f"scp:data/train/feats.scp ark:- {model} ark:{archive}",
        cwd=system.root,
    )
    return archive
