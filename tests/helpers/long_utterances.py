"""Experiments of one long utterance, and a count of the bytes that are read from their shards."""

import contextlib
import os
from unittest import mock

import numpy as np

from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.compression import compress
from egsmith.io.matrices import DOUBLE_MATRIX, INT_VECTOR, MATRIX, STORED_MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import concatenate
from experiments import copy_demo, write_config
from support import DEMO

KEY = "ada"
"""A speaker of the demo, so that its statistics and transform serve."""


def long_config(folder, count, *, store=compress, inputs=(), posteriors=False, **sections):
    """A config for the demo's first `count` utterances, joined into one."""

    def first(specifier, codec):
        records = dict(read_table(specifier, codec, root=DEMO))
        return [records[key] for key in sorted(records)[:count]]

    features = np.concatenate(first("scp:data/train/feats.scp", MATRIX))
    alignment = np.concatenate(first("ark:gunzip -c exp/nnet2_ali/ali.*.gz |", INT_VECTOR))
    lattices = first("ark:gunzip -c exp/denlats/lat.*.gz |", COMPACT_LATTICE)
    period = int((DEMO / "exp/ivectors/ivector_period").read_text())
    ivectors = np.random.default_rng(0).normal(size=(len(features) // period, 30))
    tables = {
        "ark,scp:mfcc/long.ark,data/train/feats.scp": (STORED_MATRIX, store(features)),
        "ark,scp:iv.ark,exp/ivectors/ivector_online.scp": (DOUBLE_MATRIX, ivectors),
        "ark:exp/nnet2_ali/ali.1.gz": (INT_VECTOR, alignment),
        "ark:exp/denlats/lat.1.gz": (COMPACT_LATTICE, concatenate(lattices, np.zeros(0))),
        "ark:post.ark": (POSTERIORS, Posteriors.from_labels(alignment % 100)),
    }
    folder.mkdir(exist_ok=True)
    with contextlib.chdir(copy_demo(folder)):
        for specifier, (codec, value) in tables.items():
            with TableWriter(specifier, codec) as table:
                table.write(KEY, value)
    (folder / "data/train/utt2spk").write_text(f"{KEY} {KEY}\n")
    for directory in ("exp/nnet2_ali", "exp/denlats"):
        (folder / directory / "num_jobs").write_text("1\n")
        for path in (folder / directory).glob("*.[2-9].gz"):
            path.unlink()
    given = {"root": folder, "posteriors": "ark:post.ark" if posteriors else None, **dict(inputs)}
    return write_config(folder, given, **sections)


def bytes_read(work):
    """From shards and pieces, while `work` runs."""
    counts, pread = [], os.pread

    def counted(descriptor, count, offset):
        counts.append(count)
        return pread(descriptor, count, offset)

    with mock.patch("os.pread", counted):
        work()
    assert counts
    return sum(counts)
