"""Runs that have got as far as their catalogs, and the pipes of Kaldi's decoding scripts."""

import contextlib

from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table
from egsmith.steps.build import ShuffledBuild
from egsmith.steps.select import store_settings
from experiments import AN4_INPUTS, build_of, catalog_of, write_config

PRODUCTS = {"frames": "egs", "nnet3": "nnet3_egs", "chain": "cegs", "discriminative": "degs"}
AN4_NNET2 = {key: AN4_INPUTS[key] for key in ("alignments", "lattices", "model", "transforms")}
FSDD_NNET2 = {"transforms": None}


def selected(folder, section, options=(), inputs=()):
    """The output directory of a run with one section, on the demo unless `inputs` has a root."""
    config = write_config(folder, inputs, **{section: dict(options)})
    product = PRODUCTS[section]
    catalog, _ = catalog_of(config, product, holding_out=True)
    catalog.close()
    build = build_of(config, product)
    if isinstance(build, ShuffledBuild) and (settings := build.shuffling().settings):
        with contextlib.chdir(folder / "out"):
            store_settings(build.files, settings, [])
    return folder / "out"


def cmvn(data, flags=""):
    tables = f"scp:{data}/cmvn.scp scp:{data}/feats.scp"
    return f"apply-cmvn {flags} --utt2spk=ark:{data}/utt2spk {tables} ark:- |"


def fmllr(data, transforms, stem="trans"):
    table = f"'ark:cat {transforms}/{stem}.? |'"
    return f"transform-feats --utt2spk=ark:{data}/utt2spk {table} ark:- ark:- |"


def lda_and_fmllr(data, transforms):
    return (
        f"{cmvn(data)} splice-feats --left-context=3 --right-context=3 ark:- ark:- |"
        f"transform-feats exp/nnet2/final.mat ark:- ark:- | {fmllr(data, transforms)}"
    )


def matrices(name, root=None):
    """Those of an archive or a pipe, by key."""
    return dict(read_table(f"ark:{name}", MATRIX, root=root))
