# Training examples in Kaldi's formats: snakemake --configfile CONFIG.yaml --cores 8

from snakemake.utils import min_version

min_version("9.27")


include: "rules/common.smk"
include: "rules/ingest.smk"
include: "rules/join.smk"
include: "rules/report.smk"


if CONFIG.discriminative:

    include: "rules/discriminative.smk"


if CONFIG.frames:

    include: "rules/frames.smk"


if CONFIG.nnet3:

    include: "rules/nnet3.smk"


if CONFIG.precondition:

    include: "rules/precondition.smk"


rule all:
    default_target: True
    input:
        RUN.all_receipts(),
        rules.report.output,
