"""`nnet3-discriminative-get-egs` beside Kaldi's, with nnet3 and chain models."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE as CODEC
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.options import PosteriorOptions
from random_lattices import read_parts
from support import DEMO, egsmith, refusal

COMMAND = "nnet3-discriminative-get-egs"
NETWORK = """\
input-node name=input dim=13
component name=affine type=AffineComponent input-dim=39 output-dim={pdfs} param-stddev=0.03
component-node name=affine component=affine input=Append(Offset(input,-2),input,Offset(input,2))
component name=softmax type=LogSoftmaxComponent dim={pdfs}
component-node name=softmax component=softmax input=affine
output-node name=output input={output}
"""
DEMO_TABLES = ("ark:exp/denlats/lat.1.gz", "ark:exp/nnet2_ali/ali.1.gz")


class System(NamedTuple):
    """Its folder has `final.mdl`, and the archives `feats`, `lattices` and `alignments`."""

    folder: Path
    factor: int
    scale: float
    flags: str


def write(path, codec, table):
    with TableWriter(f"ark:{path}", codec) as writer:
        for key, value in table.items():
            writer.write(key, value)


def start(kaldi, root, folder, alignments, count):
    """Writes the normalized features and the alignments of some utterances."""
    lines = (root / "data/train/feats.scp").read_text().splitlines(keepends=True)
    (folder / "feats.scp").write_text("".join(lines[:: len(lines) // count]))
    kaldi(
        "apply-cmvn --utt2spk=ark:data/train/utt2spk scp:data/train/cmvn.scp "
        f"scp:{folder}/feats.scp ark:{folder}/feats; "
        f"zcat exp/{alignments}/ali.*.gz > {folder}/alignments",
        cwd=root,
    )


def random_network(kaldi, folder, transitions, output):
    pdfs = read_transition_model(transitions).num_pdfs
    (folder / "config").write_text(NETWORK.format(pdfs=pdfs, output=output))
    kaldi(f"nnet3-init config raw; nnet3-am-init {transitions} raw final.mdl", cwd=folder)


def nnet3_system(kaldi, root, folder, lattices, count, flags):
    start(kaldi, root, folder, "nnet2_ali", count)
    kaldi(f"zcat exp/{lattices}/lat.*.gz > {folder}/lattices", cwd=root)
    random_network(kaldi, folder, root / "exp/nnet2/final.mdl", "softmax")
    return System(folder, 1, 0.1, flags)


def demo_chain_system(kaldi, folder):
    """The lattices are as the decoder has them, of a phone loop and noisy scores."""
    start(kaldi, DEMO, folder, "chain_tree", 20)
    chain, rng = DEMO / "exp/chain", np.random.default_rng(0)
    random_network(kaldi, folder, chain / "0.trans_mdl", "affine")
    model = read_transition_model(chain / "0.trans_mdl")
    alignments, scores = dict(read_table(f"ark:{folder}/alignments", INT_VECTOR)), {}
    for key, _ in read_table(f"ark:{folder}/feats", MATRIX):
        scores[key] = rng.normal(0, 1, (len(alignments[key]), model.num_pdfs)).astype(np.float32)
        scores[key][np.arange(len(alignments[key])), model.pdfs[alignments[key]]] += 4
    write(folder / "scores", MATRIX, scores)
    loop = [f"0 0 {phone} {phone}\n" for phone in np.unique(model.phones[1:])]
    (folder / "loop").write_text("".join(loop) + "0\n")
    kaldi(
        f"fstcompile loop L.fst; compile-graph {chain}/tree final.mdl L.fst {chain}/phone_lm.fst "
        "HCLG.fst; latgen-faster-mapped --acoustic-scale=1 --lattice-beam=5 "
        "--determinize-lattice=false final.mdl HCLG.fst ark:scores ark:lattices",
        cwd=folder,
    )
    return System(folder, 3, 1.0, "--num-frames=60 --num-frames-overlap=15")


def an4_chain_system(kaldi, an4, folder):
    """The lattices are made as `get_degs.sh` makes them."""
    start(kaldi, an4, folder, "chain_tree", 24)
    (folder / "final.mdl").symlink_to(an4 / "exp/chain/final.mdl")
    kaldi(
        "nnet3-latgen-faster --frame-subsampling-factor=3 --acoustic-scale=1 --lattice-beam=8 "
        f"--determinize-lattice=false final.mdl {an4}/exp/chain_graph/HCLG.fst ark:feats ark:- |"
        "lattice-determinize-non-compact --acoustic-scale=1 --minimize ark:- ark:lattices",
        cwd=folder,
    )
    return System(folder, 3, 1.0, "--num-frames=150 --num-frames-overlap=30")


@pytest.fixture(params=["demo nnet3", "demo chain", "an4 nnet3", "an4 chain"])
def system(request, kaldi, tmp_path):
    if request.param == "demo nnet3":
        flags = "--num-frames=60 --num-frames-overlap=12"
        return nnet3_system(kaldi, DEMO, tmp_path, "denlats", 20, flags)
    if request.param == "demo chain":
        return demo_chain_system(kaldi, tmp_path)
    an4 = request.getfixturevalue("an4")
    if request.param == "an4 nnet3":
        flags = "--num-frames=150 --num-frames-overlap=30"
        return nnet3_system(kaldi, an4, tmp_path, "denlats_wide", 40, flags)
    return an4_chain_system(kaldi, an4, tmp_path)


def test_chunks_of_one_key_and_length_have_kaldis_objective(kaldi, system):
    folder, factor, scale, flags = system
    arguments = (
        f"{flags} --frame-subsampling-factor={factor} --acoustic-scale={scale} --compress=false "
        "--left-context=15 --right-context=12 final.mdl ark:feats ark:lattices ark:alignments"
    )
    kaldi(f"{COMMAND} {arguments} ark:theirs", cwd=folder)
    egsmith(COMMAND, *arguments.split(), "ark:ours", cwd=folder)
    tables = {name: dict(read_table(f"ark:{folder / name}", CODEC)) for name in ("ours", "theirs")}
    keys = sorted(tables["ours"].keys() & tables["theirs"].keys())
    assert len(keys) > 0.7 * len(tables["theirs"]) > 20
    for name, table in tables.items():
        write(folder / name, CODEC, {key: table[key] for key in keys})
    model, rng = read_transition_model(folder / "final.mdl"), np.random.default_rng(0)

    for criterion in ("smbr", "mmi"):
        objectives = []
        for name in tables:
            log = kaldi(
                f"nnet3-discriminative-compute-objf --criterion={criterion} --silence-phones=1 "
                f"--acoustic-scale={scale} final.mdl ark:{name}",
                cwd=folder,
            ).stderr
            objectives += re.findall(r"objective for 'output' is (\S+) per frame", log)
        ours, theirs = map(float, objectives)
        assert ours == pytest.approx(theirs, abs=1e-3)
        assert abs(theirs) > 0.01

        # An average could hide a chunk.
        scorer = Criterion(model, PosteriorOptions(criterion=criterion, acoustic_scale=scale))
        for key in keys:
            pair = [table[key]["output"].supervision for table in tables.values()]
            scores = rng.normal(0, 1, (pair[0].num_frames, model.num_pdfs))
            ours, theirs = (scorer.derivative(s.lattice, s.alignment, scores) for s in pair)
            assert abs(ours.objective - theirs.objective) < 1e-3 * len(scores), key

    for key in keys:
        ours, theirs = (table[key] for table in tables.values())
        assert ours.inputs == theirs.inputs
        assert np.array_equal(ours["output"].indexes, theirs["output"].indexes)


def get_egs(*flags, tables=DEMO_TABLES, target, run=egsmith):
    features = "ark:mfcc/raw_mfcc_train.1.ark"
    flags = ("--num-frames=200", "--max-skipped=1", *flags)
    return run(COMMAND, *flags, "exp/nnet2/final.mdl", features, *tables, f"ark:{target}", cwd=DEMO)


def test_the_command_repeats_and_counts_what_it_loses(tmp_path):
    lengths = {
        key: len(ids) for key, ids in read_parts("exp/nnet2_ali/ali.1.gz", INT_VECTOR).items()
    }
    ivectors = (
        "--online-ivectors=scp:exp/ivectors/ivector_online.scp",
        "--online-ivector-period=10",
    )
    log = get_egs(*ivectors, target=tmp_path / "a").stderr
    get_egs(*ivectors, target=tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert log.count("acoustic costs on whole words") == 1

    get_egs(*ivectors, "--keep-short", target=tmp_path / "b")
    usual, kept = (dict(read_table(f"ark:{tmp_path / name}", CODEC)) for name in "ab")
    short = kept.keys() - usual.keys()
    assert f"too short for a chunk: {len(short)}" in log
    for key in short:
        assert len(kept[key]["output"].indexes) == lengths[key.removesuffix("-0")] < 200
        assert kept[key]["ivector"].matrix.shape == (1, 5)


@pytest.mark.parametrize(
    ("flags", "tables", "message"),
    [
        (["--remove-epsilons=false"], DEMO_TABLES, "remove-epsilons cannot be false"),
        (["--acoustic-scale=0"], DEMO_TABLES, "acoustic-scale must be at least"),
        (["--frame-subsampling-factor=3"], DEMO_TABLES, "wrong length"),
        (["--determinize-budget=0"], DEMO_TABLES, "lattice too deep"),
        ([], DEMO_TABLES[::-1], "expected a lattice"),
    ],
)
def test_the_command_names_what_is_wrong(tmp_path, flags, tables, message):
    assert message in get_egs(*flags, tables=tables, target=tmp_path / "out", run=refusal)
    assert not (tmp_path / "out").exists()
