# Training examples in Kaldi's formats: snakemake --configfile CONFIG.yaml --cores 8
#
#   ingest ─┬─ select ── the product's own rules, or those of shuffled.smk ── finish ── report
#   plan ───┘
#
#   prepared      list_recordings, features, ivectors, transcripts and align, before ingest
#   degs          convert (its select), split, shuffle, combine, rehash, verify, and priors
#                 for nnet3: cut (its make), account, gather, diagnostics, reread, and verify
#   egs           count_classes, randomize (its make), gather, and diagnostics
#   nnet3_egs     chunk (its make), gather, and diagnostics
#   cegs          graphs, supervise (its make), account, gather, diagnostics, reread, and verify
#   precondition  accumulate and update, over the archives of egs
#   finetune      train, over the shards of cegs; list_tests, recognize_before and recognize_after
#   shards        only up to select and settings; for cegs also try_chunks and account_trial

import os

from snakemake.utils import min_version

min_version("9.27")


include: "rules/common.smk"
include: "rules/ingest.smk"
include: "rules/product.smk"
include: "rules/shuffled.smk"
include: "rules/report.smk"


for product in CONFIG.products:
    if os.path.exists(os.path.join(workflow.basedir, "rules", f"{product.section}.smk")):

        include: f"rules/{product.section}.smk"


rule all:
    default_target: True
    input:
        RUN.receipts(),
        rules.report.output,


if SHARD_FILES := [path for build in RUN.builds.values() for path in build.shard_files()]:

    rule shards:
        """Only what the PyTorch datasets over shards need: no examples."""
        input:
            SHARD_FILES,
