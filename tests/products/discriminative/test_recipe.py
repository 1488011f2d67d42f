"""`degs/` from the recipe."""

import contextlib
import dataclasses
import json
import re

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.discriminative.hashing import GradientHash, hash_criterion
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.matrices import INT_VECTOR, MATRIX, VECTOR, dense
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.lattice.options import PosteriorOptions
from egsmith.nnet2.model import read_acoustic_model
from egsmith.products.discriminative import verify
from egsmith.shards.catalog import Catalog
from experiments import (
    AN4_INPUTS,
    at,
    copy_demo,
    digests,
    edit_archives,
    edit_features,
    load_config,
    run_recipe,
    write_config,
)
from support import DEMO

pytestmark = pytest.mark.slow

FILES = "degs.1.ark priors_egs.1.ark final.mdl tree final.mat splice_opts cmvn_opts"
INFO = "num_archives num_archives_priors num_frames frames_per_archive ivector_dim silence.csl"
GMM = {"model": "exp/tri_ali/final.mdl"}


def examples(output):
    paths = sorted(output.glob("degs/degs.*.ark"))
    return [eg for path in paths for _, eg in read_table(f"ark:{path}", DISCRIMINATIVE_EXAMPLE)]


def verification(output):
    return json.loads((output / "work/degs/verification.json").read_text())


@pytest.fixture(scope="module")
def an4_output(an4, tmp_path_factory):
    section = {"samples-per-iter": 100_000, "num-utts-subset": 30}
    inputs = AN4_INPUTS | {"root": an4}
    return run_recipe(write_config(tmp_path_factory.mktemp("an4"), inputs, discriminative=section))


def test_the_directory_is_as_kaldi_leaves_it(an4, an4_output):
    degs = an4_output / "degs"
    for name in FILES.split()[2:]:
        assert (degs / name).read_bytes() == (an4 / "exp/nnet2" / name).read_bytes()
    info = [(degs / "info" / name).read_text() for name in INFO.split()]
    assert info == ["3\n", "10\n", "252734\n", "84244\n", "0\n", "1:2:3:4:5\n"]
    assert "transform-feats trans.N" in (an4_output / "logs/degs.plan.log").read_text()
    assert max(len(example.features) for example in examples(an4_output)) <= 512


def test_the_gradient_is_that_of_kaldis_examples(kaldi, an4, an4_features, an4_output):
    transitions = read_transition_model(an4 / "exp/nnet2/final.mdl")
    criterion = hash_criterion(transitions, PosteriorOptions())
    theirs = (
        f"ark:nnet-get-egs-discriminative exp/nnet2/final.mdl ark:{an4_features('train')} "
        "'ark:gunzip -c exp/nnet2_ali/ali.*.gz|' 'ark:gunzip -c exp/denlats_wide/lat.*.gz|' ark:-|"
    )
    hashes = [GradientHash.zeros(648, 40), GradientHash.zeros(648, 40)]
    for example in examples(an4_output):
        hashes[0].add_example(example, criterion)
    for _, example in read_table(theirs, DISCRIMINATIVE_EXAMPLE, root=an4):
        hashes[1].add_example(example, criterion)
    # Both sides are compressed, which alone moves each by 3e-3.
    assert hashes[0].difference(hashes[1]) < 6e-3
    assert verification(an4_output)["unexplained"] < 1e-6


def test_kaldi_trains_from_it(kaldi, an4_output, tmp_path):
    def objective(model, trained):
        train = f"nnet-train-discriminative-simple {model} ark:degs.1.ark {trained}"
        log = kaldi(train, cwd=an4_output / "degs").stderr
        return float(re.search(r"SMBR objective function is (\S+)", log)[1])

    model = "'nnet-am-copy --learning-rate=0.0005 final.mdl - |'"
    assert objective(model, tmp_path / "1.mdl") < objective(tmp_path / "1.mdl", "/dev/null")
    log = kaldi("nnet-compute-prob final.mdl ark:priors_egs.1.ark", cwd=an4_output / "degs").stderr
    assert float(re.search(r"average probability is (\S+)", log)[1]) > -1.5


def test_forced_cuts_and_then_corrupted_archives(tmp_path):
    section = {"criterion": "mmi", "max-length": 30, "combine": False, "num-utts-subset": 0}
    config = write_config(tmp_path, discriminative=section | {"test": True})
    output = run_recipe(config)
    assert (output / "degs/info/criterion").read_text() == "mmi\n"
    assert max(example.num_frames for example in examples(output)) == 30
    assert "forced cuts: 285;" in (output / "logs/degs.split.1.log").read_text()
    assert verification(output)["forced_cuts_in_training"] < 1e-5

    path = output / "degs/degs.1.ark"
    intact = path.read_bytes()

    def louder(example):
        return dataclasses.replace(example, features=dense(example.features) * 1.1).compressed()

    def realigned(example):
        return dataclasses.replace(example, alignment=np.roll(example.alignment, 2))

    # A run would make a changed archive again, so the steps are called as if it were just written.
    loaded = load_config([config])
    for damage in (louder, realigned):
        path.write_bytes(intact)
        edit_archives([path], DISCRIMINATIVE_EXAMPLE, at(3, damage))
        with contextlib.chdir(output):
            verify.rehash(loaded.inputs, loaded.discriminative, loaded.discriminative, 1)
            with pytest.raises(DataError, match="verification failed"):
                verify.compare(1)
        assert not (output / "degs/info/num_archives").exists()


def test_without_a_network_cuts_need_a_table(tmp_path):
    section = {"left-context": 4, "right-context": 4, "max-length": 100, "num-utts-subset": 0}
    section["combine"] = False
    output = run_recipe(write_config(tmp_path, GMM, discriminative=section))
    assert max(example.num_frames for example in examples(output)) > 100
    assert "over max-length" in (output / "work/summary.txt").read_text()

    catalog, model = (
        Catalog(output / "work/degs"),
        read_acoustic_model(DEMO / "exp/nnet2/final.mdl"),
    )
    with TableWriter(tmp_path / "scores", MATRIX) as table:
        for u in range(len(catalog)):
            padded = np.pad(catalog.features(u), ((4, 4), (0, 0)), "edge")
            table.write(catalog.key(u), model.log_likelihoods(padded))
    inputs = GMM | {"log-likelihoods": tmp_path / "scores"}
    run_recipe(write_config(tmp_path, inputs, discriminative=section))
    assert max(example.num_frames for example in examples(output)) <= 100
    # These cuts only approximate sMBR's gradient, and the verification accounts for that.
    assert verification(output)["unexplained"] < 1e-6 < 1e-4 < verification(output)["forced_cuts"]


def test_vectors_a_one_frame_utterance_and_unordered_lattices(tmp_path):
    root = copy_demo(tmp_path / "in")
    one_frame = Lattice.from_arcs(
        [(0, 1, 0, 0, 0, [1]), (0, 1, 0, 1, 0, [88]), (1, FINAL, 0, 0, 0, [])]
    )
    edit_features(root, at(0, lambda matrix: dense(matrix)[:1]))
    edit_archives(root.glob("exp/nnet2_ali/ali.*"), INT_VECTOR, at(0, lambda _: [1]))
    edit_archives(root.glob("exp/denlats/lat.*"), COMPACT_LATTICE, at(0, lambda _: one_frame))
    ivectors = list(read_table("scp:exp/ivectors/ivector_online.scp", MATRIX, root=root))
    with TableWriter(
        f"ark,scp:{root}/iv.ark,{root}/exp/ivectors/ivector_online.scp", MATRIX
    ) as table:
        for key, matrix in at(0, lambda matrix: matrix[:1])(ivectors):
            table.write(key, matrix)
    speakers = (line.split()[0] for line in (root / "data/train/spk2utt").read_text().splitlines())
    with TableWriter(root / "vecs", VECTOR) as table:
        for number, speaker in enumerate(speakers):
            table.write(speaker, [number, 1])
    inputs = GMM | {"root": root, "online-ivectors": "exp/ivectors", "spk-vecs": "ark:cat vecs |"}
    section = {"left-context": 5, "right-context": 1, "num-utts-subset": 1}
    output = run_recipe(write_config(tmp_path, inputs, discriminative=section))
    assert {(eg.features.shape[1], len(eg.speaker_vector)) for eg in examples(output)} == {(27, 0)}
    assert (output / "degs/info/ivector_dim").read_text() == "5\n"
    assert (output / "skipped.tsv").read_text().count("\n") == 1

    def renumbered(lattice):
        def flip(state):
            return state if state == FINAL else lattice.num_states - 1 - state

        arcs = [(flip(source), flip(target), *rest) for source, target, *rest in lattice.to_arcs()]
        return Lattice.from_arcs(arcs, start=flip(lattice.start))

    ordered = digests(output, ["degs"])
    lattices = root.glob("exp/denlats/lat.*")
    edit_archives(lattices, COMPACT_LATTICE, lambda rows: [(k, renumbered(v)) for k, v in rows])
    assert digests(run_recipe(tmp_path / "config.yaml"), ["degs"]) == ordered
