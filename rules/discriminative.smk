DEGS_INPUTS = RUN.inputs_for("degs")
SILENCE = CONFIG.discriminative.narrowed(SilenceOptions)


rule degs:
    """Examples for sequence training."""
    input:
        RUN.all_receipts("degs"),


rule plan_degs:
    """Find the feature pipeline, and check the inputs against the model."""
    output:
        layout.plan("degs"),
    log:
        "logs/degs.plan.log",
    priority: 100
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("plan_degs"),
    params:
        call=RUN.call(
            "plan.degs",
            "system",
            "lattice system",
            "features",
            inputs=DEGS_INPUTS,
            context=CONFIG.discriminative.narrowed(ContextOptions),
            silence=SILENCE,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule ingest_lattices:
    """Check the lattices, and store them for reading in any order."""
    output:
        RUN.shard_files("lattices", JOB),
    log:
        "logs/inputs.lattices.{job}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("ingest_lattices"),
    params:
        call=RUN.call(
            "ingest.ordered",
            "lattices",
            root=CONFIG.inputs.root,
            tables=["lattices"],
            jobs=RUN.ingest_jobs("lattices"),
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule convert:
    """Make each usable utterance an example that refers to its lattice, alignment and rows."""
    input:
        plan=layout.plan("degs"),
        shards=RUN.all_shard_files("features", "labels", "lattices"),
    output:
        layout.catalog("degs"),
    log:
        "logs/degs.convert.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("convert"),
    params:
        call=RUN.call(
            "select.convert",
            "system",
            "speakers",
            inputs=DEGS_INPUTS,
            shards=RUN.shard_counts("features", "labels", "lattices"),
            max_skipped=CONFIG.max_skipped,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule split:
    """Determinize, split and excise."""
    input:
        catalog=layout.catalog("degs"),
    output:
        pieces=layout.part("degs", "pieces", JOB, "data"),
        listing=layout.part("degs", "pieces", JOB),
        tally=layout.part("degs", "tally", JOB, "json"),
        hashes=layout.part("degs", "split_hash", JOB),
    log:
        "logs/degs.split.{job}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("split"),
    params:
        call=RUN.call(
            "split.run",
            "system",
            "log-likelihoods",
            inputs=DEGS_INPUTS,
            options=CONFIG.discriminative.narrowed(SplitOptions),
            silence=SILENCE,
            jobs=CONFIG.jobs,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule shuffle:
    """Give each piece its archive and its place there."""
    input:
        listing=rules.split.output.listing,
        tallies=RUN.after("degs", "split", rules.split.output),
    output:
        order=layout.part("degs", "order", JOB, "npy"),
        tally=layout.part("degs", "order", JOB, "json"),
    log:
        "logs/degs.shuffle.{job}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("shuffle"),
    params:
        call=RUN.call(
            "shuffle.run",
            samples_per_iter=CONFIG.discriminative.samples_per_iter,
            seed=CONFIG.seed,
            jobs=CONFIG.jobs,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule combine:
    """Fetch the features, pack the pieces, compress, and write the archives."""
    input:
        catalog=layout.catalog("degs"),
        pieces=RUN.after("degs", "shuffled", rules.shuffle.output),
    output:
        receipt=layout.receipt("degs", "archives", JOB),
        hashes=layout.part("degs", "combine_hash", JOB),
    log:
        "logs/degs.combine.{job}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("combine"),
    params:
        call=RUN.call(
            "combine.run",
            combine=CONFIG.discriminative.combine,
            inputs=DEGS_INPUTS,
            criterion=CONFIG.discriminative.narrowed(CriterionOptions),
            silence=SILENCE,
            jobs=CONFIG.jobs,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule rehash:
    """Read the archives back, and hash their gradient."""
    input:
        catalog=layout.catalog("degs"),
        receipt=rules.combine.output.receipt,
    output:
        hashes=layout.part("degs", "written_hash", JOB),
    log:
        "logs/degs.rehash.{job}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("rehash"),
    params:
        call=RUN.call(
            "verify.rehash",
            inputs=DEGS_INPUTS,
            criterion=CONFIG.discriminative.narrowed(CriterionOptions),
            silence=SILENCE,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule verify:
    """Fail unless the archives' hash is that of the lattices before splitting."""
    input:
        # With the pieces and their order, so that any that are lost are made before `combine`.
        before=RUN.each_job([*rules.split.output, *rules.shuffle.output]),
        compression=RUN.each_job(rules.combine.output.hashes),
        written=RUN.each_job(rules.rehash.output.hashes),
    output:
        layout.whole("degs", "verification", "json"),
    log:
        "logs/degs.verify.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("verify"),
    params:
        call=RUN.call("verify.compare", jobs=CONFIG.jobs),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule priors:
    """Write single-frame examples for estimating priors."""
    input:
        catalog=layout.catalog("degs"),
    output:
        layout.receipt("degs", "subsets"),
    log:
        "logs/degs.priors.log",
    priority: SPARE_TIME
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("priors"),
    params:
        call=RUN.call(
            "priors.run", options=CONFIG.discriminative.narrowed(PriorsOptions), seed=CONFIG.seed
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule finish_degs:
    """Add the model, the tree, the feature options and info/."""
    input:
        receipts=RUN.receipts("degs"),
        verification=rules.verify.output,
        plan=layout.plan("degs"),
        tally=layout.part("degs", "order", 1, "json"),
    output:
        layout.receipt("degs", "finish"),
    log:
        "logs/degs.finish.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("finish_degs"),
    params:
        call=RUN.call(
            "finish.degs",
            "system",
            "lattice system",
            inputs=DEGS_INPUTS,
            silence=SILENCE.silence_phones,
            receipts=RUN.receipts("degs"),
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"
