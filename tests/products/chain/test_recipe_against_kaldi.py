"""The recipe's chunks are those of Kaldi's pipeline, and Kaldi trains on them."""

from pathlib import Path

import numpy as np
import pytest

from chain_objectives import kaldi_objective, random_network
from chain_runs import account_of, built_from_tree, chain_config, examples_in, verified_run
from chain_systems import kaldi_chain_examples, normalized_features
from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.examples.chain.objective import numerator_total
from egsmith.io.tables import read_table
from egsmith.products.chain import files
from egsmith.products.chain.options import FILES
from egsmith.shards.skips import read_skips

EVERY_UTTERANCE = {"num-utts-subset": 0, "num-egs-diagnostic": 5, "num-train-egs-combine": 5}


def compare(kaldi, system, folder, widths, section=(), max_skipped=0.05, **flags):
    """Gives the output directory, and the keys of Kaldi's chunks."""
    section = EVERY_UTTERANCE | {"frames-per-eg": widths, "compress": False} | dict(section)
    section |= {"left-context": 4, "right-context": 4}
    output = verified_run(chain_config(folder, system, chain=section, max_skipped=max_skipped))
    archive = kaldi_chain_examples(
        kaldi,
        system,
        folder / "kaldi.cegs",
        constrained=section.get("constrained", True),
        example_flags=f"--num-frames={widths} --compress=false",
        **flags,
    )
    ours, theirs = examples_in(output), dict(read_table(f"ark:{archive}", CHAIN_EXAMPLE))
    rng, matched = np.random.default_rng(0), 0
    for key in sorted(ours.keys() & theirs.keys()):
        our, their = ours[key]["output"].supervision, theirs[key]["output"].supervision
        if our.frames_per_sequence != their.frames_per_sequence:
            continue
        matched += 1
        assert ours[key]["input"].structure == theirs[key]["input"].structure
        features = (each[key]["input"].to_dense() for each in (ours, theirs))
        np.testing.assert_allclose(*features, atol=1e-4)
        assert our.is_constrained == their.is_constrained
        outputs = rng.normal(size=(our.frames_per_sequence, our.label_dim))
        expected = numerator_total(their, outputs)
        assert numerator_total(our, outputs) == pytest.approx(expected, abs=1e-2), key
    assert matched > 0.4 * len(theirs)
    assert len(ours) == pytest.approx(len(theirs), rel=0.05)
    return output, theirs.keys()


@pytest.mark.parametrize("constrained", [True, False])
@pytest.mark.parametrize(("name", "widths"), [("an4", "150,110,100"), ("fsdd", "30,21,24")])
def test_chunks_are_kaldis(kaldi, request, tmp_path, name, widths, constrained):
    system = request.getfixturevalue(f"{name}_chain")
    compare(kaldi, system, tmp_path, widths, {"constrained": constrained})


@pytest.mark.parametrize(
    ("beam", "pruning"), [(0, "lattice-1best"), (3, "lattice-prune --beam=3")], ids=str
)
def test_pruning_tolerances_and_graph_costs_are_kaldis(kaldi, demo_chain, tmp_path, beam, pruning):
    section = {"lattice-prune-beam": beam, "acwt": 0.2, "lattice-lm-scale": 0.4}
    compare(
        kaldi,
        demo_chain,
        tmp_path,
        "150,110,100",
        section | {"left-tolerance": 2, "right-tolerance": 7},
        lattice_filter=f"{pruning} --acoustic-scale=0.2 ark:- ark:-",
        supervision_flags="--lm-scale=0.4 --left-tolerance=2 --right-tolerance=7",
        normalization_flags="--normalization-fst-scale=0.6",
    )


def test_the_chunks_that_kaldi_drops_are_listed(kaldi, an4_chain, tmp_path):
    system = an4_chain._replace(data=Path("data/long"), lattices=Path("exp/tri3_lats_long"))
    output, kept = compare(kaldi, system, tmp_path, "150", max_skipped=0.2)
    dropped = {skip.utterance for skip in read_skips(output / FILES.later_skips)}
    assert dropped.isdisjoint(kept)
    assert 0.1 < len(dropped) / account_of(output).chunks < 0.2


def test_lattices_of_a_chain_model(kaldi, an4_chain, tmp_path):
    data, lattices = tmp_path / "data", tmp_path / "lattices"
    system = an4_chain._replace(data=data, lattices=lattices)
    kaldi(
        f"mkdir {data} {lattices} && cp data/train/cmvn.scp {data} &&"
        f"for name in feats.scp utt2spk; do head -60 data/train/$name > {data}/$name; done &&"
        f"cp exp/chain/{{final.mdl,frame_subsampling_factor}} {lattices} &&"
        f"echo 1 > {lattices}/num_jobs && {normalized_features(system)} |"
        "nnet3-latgen-faster --frame-subsampling-factor=3 --acoustic-scale=1.0 --lattice-beam=3"
        f" exp/chain/final.mdl exp/chain_graph/HCLG.fst ark:- 'ark:| gzip > {lattices}/lat.1.gz'",
        cwd=system.root,
    )
    compare(
        kaldi,
        system,
        tmp_path,
        "150,110,100",
        max_skipped=0.1,
        supervision_flags="--frame-subsampling-factor=1 --left-tolerance=1 --right-tolerance=1",
    )


@pytest.mark.parametrize("constrained", [True, False])
def test_kaldi_trains_on_the_archives(kaldi, demo_chain, tmp_path, constrained):
    section = {"constrained": constrained}
    output = verified_run(chain_config(tmp_path, demo_chain, built_from_tree(demo_chain), section))
    pdfs = next(iter(examples_in(output).values()))["output"].supervision.label_dim
    model = random_network(kaldi, output / "0.raw", 13, pdfs, scale=0.01)
    denominator = FILES.work / files.DENOMINATOR
    kaldi(
        "nnet3-chain-copy-egs --frame-shift=1 ark:cegs/cegs.1.ark ark:- |"
        "nnet3-chain-merge-egs --minibatch-size=1:8 ark:- ark:- |"
        f"nnet3-chain-train --use-gpu=no 'nnet3-copy --learning-rate=1e-5 {model} - |'"
        f" {denominator} ark:- 1.raw",
        cwd=output,
    )
    before, after = (
        kaldi_objective(kaldi, name, denominator, "ark:cegs/valid_diagnostic.cegs", cwd=output)[0]
        for name in (model, "1.raw")
    )
    assert before + 0.2 < after < 0
