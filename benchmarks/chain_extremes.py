"""Chain runs on extreme inputs, where no other step may cost as much as making the examples."""

import contextlib
import dataclasses
import itertools
import shutil
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench
from benchmarks.chain_recipes import ChainSetup, our_chain_recipe, seconds_by_rule
from benchmarks.corpus import FRAMES_PER_HOUR, Corpus
from benchmarks.jobs import read_jobs
from benchmarks.measuring import Program, measure
from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.fst.codec import FST
from egsmith.hmm.phones import phone_sequence
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.codec import write_object
from egsmith.io.compression import compress
from egsmith.io.matrices import DOUBLE_MATRIX, MATRIX, STORED_MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import Lattice, concatenate
from egsmith.lattice.pruning import pruned
from egsmith.products.chain.graphs import build_graphs, read_model

# Nearly all 4-grams of 30 phones make a denominator graph of about 800,000 arcs.
_PHONES, _SENTENCES, _PHONES_IN_EACH = 30, 4000, 500


def large_denominator(bench: Bench) -> None:
    """On x1, both sides are mostly the cost of starting their jobs, and verifying has two."""
    graphs = bench.scratch / "large-graphs"
    arcs = write_large_graphs(bench, bench.corpus("numerators", 1), graphs)
    for corpus in (bench.corpus("numerators", times) for times in (1, 10)):
        program = our_chain_recipe(bench, corpus.root, ChainSetup(graphs=graphs))
        name = f"With a denominator of {arcs:,} arcs, x{corpus.times}: CPU s of verifying"
        _compare_with_making(bench, program, name, ("reread", "verify_cegs"))


def long_utterance(bench: Bench) -> None:
    root = bench.scratch / "one-hour"
    write_long_utterance(bench.corpus("numerators", 1), root)
    # The phone model has not seen what is said across the joins, so a third of the chunks are
    # dropped. Drawing others in their places is the most work for the diagnostic sets.
    keys = {"num-utts-subset": 0, "max-lost": 0.5}
    program = our_chain_recipe(bench, root, ChainSetup(), **keys)
    program = dataclasses.replace(program, command=f"{program.command} --config max-skipped=0.5")
    name = "With one utterance of an hour: CPU s of the diagnostic sets"
    _compare_with_making(bench, program, name, ("diagnostics_cegs",))


def _compare_with_making(bench: Bench, program: Program, name: str, rules: tuple[str, ...]) -> None:
    runs = []
    for _ in range(bench.repeats):
        measure(program)
        runs.append(seconds_by_rule(read_jobs(bench.ours)))
    own = np.median([sum(seconds[rule] for rule in rules) for seconds in runs])
    making = np.median([seconds["supervise"] for seconds in runs])
    measured = f"{own:.2f} / {making:.2f}"
    bench.figure(f"{name} / of `supervise`", measured, "the first is less", bool(own < making))


def write_large_graphs(bench: Bench, corpus: Corpus, folder: Path) -> int:
    """Write a `chain-graphs` whose phone model also saw random sentences, and give its arcs."""
    folder.mkdir(exist_ok=True)
    for name in ("tree", "0.trans_mdl"):
        shutil.copyfile(bench.original.graphs / name, folder / name)
    transitions = read_transition_model(corpus.root / "lats/final.mdl")
    best_paths = (pruned(each, beam=0, acoustic_scale=0.1) for _, each in _lattices(corpus))
    spoken = [phone_sequence(transitions, path.transition_ids) for path in best_paths]
    phones = np.unique(np.concatenate(spoken))[:_PHONES]
    made_up = np.random.default_rng(0).choice(phones, (_SENTENCES, _PHONES_IN_EACH))
    model = read_model(folder / "tree", folder / "0.trans_mdl")
    graphs = build_graphs(model, [*spoken, *made_up], PhoneLmOptions(no_prune_ngram_order=4))
    write_object(folder / "den.fst", FST, graphs.denominator)
    write_object(folder / "normalization.fst", FST, graphs.normalization)
    return graphs.denominator.num_arcs


def write_long_utterance(corpus: Corpus, root: Path) -> None:
    """Join the corpus's utterances, and then the first ones again, until they fill an hour."""
    features = dict(read_table("scp:data/feats.scp", MATRIX, root=corpus.root))
    matrices, lattices, frames = [], [], 0
    for key, lattice in itertools.cycle(_lattices(corpus)):
        matrices.append(features[key])
        lattices.append(lattice)
        frames += len(features[key])
        if frames >= FRAMES_PER_HOUR:
            break
    values = np.concatenate(matrices)
    statistics = np.zeros((2, values.shape[1] + 1))
    statistics[0] = [*values.sum(axis=0, dtype=np.float64), frames]
    for name in ("data", "lats"):
        (root / name).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(corpus.root / "lats/final.mdl", root / "lats/final.mdl")
    with contextlib.chdir(root):
        Path("data/utt2spk").write_text("hour hour\n")
        Path("lats/num_jobs").write_text("1\n")
        with TableWriter("ark,scp:data/feats.ark,data/feats.scp", STORED_MATRIX) as stored:
            stored.write("hour", compress(values))
        with TableWriter("ark,scp:data/cmvn.ark,data/cmvn.scp", DOUBLE_MATRIX) as cmvn:
            cmvn.write("hour", statistics)
        with TableWriter("ark:lats/lat.1.gz", COMPACT_LATTICE) as joined:
            joined.write("hour", concatenate(lattices, np.zeros(0, np.int32)))


def _lattices(corpus: Corpus) -> list[tuple[str, Lattice]]:
    return list(read_table("ark:lats/lat.1.gz", COMPACT_LATTICE, root=corpus.root))
