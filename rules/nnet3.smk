NNET3_INPUTS = RUN.inputs_for("nnet3_egs")
CHUNKING = CONFIG.nnet3.chunk_options()
INDEX_UNDER = CONFIG.output_dir if CONFIG.nnet3.generate_egs_scp else None


rule nnet3_egs:
    """Chunked examples for nnet3."""
    input:
        RUN.all_receipts("nnet3_egs"),


rule plan_nnet3_egs:
    """Find the feature pipeline, and check the inputs against the model."""
    output:
        layout.plan("nnet3_egs"),
    log:
        "logs/nnet3_egs.plan.log",
    priority: 100
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("plan_nnet3_egs"),
    params:
        call=RUN.call(
            "plan.nnet3_egs",
            "system",
            "features",
            inputs=NNET3_INPUTS,
            cmvn_opts=CONFIG.nnet3.cmvn_opts,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule select_nnet3_egs:
    """List the usable utterances, and hold some out for validation."""
    input:
        plan=layout.plan("nnet3_egs"),
        shards=RUN.all_shard_files("features", "labels"),
    output:
        catalog=layout.catalog("nnet3_egs"),
        roles=layout.whole("nnet3_egs", "roles"),
    log:
        "logs/nnet3_egs.select.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("select_nnet3_egs"),
    params:
        call=RUN.call(
            "select.chunks",
            "system",
            "speakers",
            inputs=NNET3_INPUTS,
            shards=RUN.shard_counts("features", "labels"),
            max_skipped=CONFIG.max_skipped,
            chunking=CHUNKING,
            tolerances=CONFIG.nnet3.narrowed(ToleranceOptions),
            held_out=CONFIG.nnet3.num_utts_subset,
            seed=CONFIG.seed,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule chunk:
    """Make the examples, and spill them grouped by archive."""
    input:
        selection=rules.select_nnet3_egs.output,
    output:
        spill=temp(layout.part("nnet3_egs", "spill", JOB, "data")),
        ranges=temp(layout.part("nnet3_egs", "spill", JOB, "npy")),
        tally=layout.part("nnet3_egs", "tally", JOB, "json"),
    log:
        "logs/nnet3_egs.chunk.{job}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("chunk"),
    params:
        call=RUN.call(
            "chunk.run",
            chunking=CHUNKING,
            compress=CONFIG.nnet3.compress,
            samples_per_iter=CONFIG.nnet3.samples_per_iter,
            seed=CONFIG.seed,
            jobs=CONFIG.jobs,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule gather_nnet3_egs:
    """Write the archives from every job's spill."""
    input:
        spills=RUN.after("nnet3_egs", "spilled", rules.chunk.output),
    output:
        layout.receipt("nnet3_egs", "archives", JOB),
    log:
        "logs/nnet3_egs.gather.{job}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("gather_nnet3_egs"),
    params:
        call=RUN.call("gather.run", product="nnet3_egs", index_under=INDEX_UNDER, jobs=CONFIG.jobs),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule diagnostics_nnet3_egs:
    """Write the validation, diagnostic and combination sets."""
    input:
        selection=rules.select_nnet3_egs.output,
    output:
        layout.receipt("nnet3_egs", "subsets"),
    log:
        "logs/nnet3_egs.diagnostics.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("diagnostics_nnet3_egs"),
    params:
        call=RUN.call(
            "diagnostics.chunks",
            options=CONFIG.nnet3.narrowed(DiagnosticOptions),
            chunking=CHUNKING,
            compress=CONFIG.nnet3.compress,
            index_under=INDEX_UNDER,
            seed=CONFIG.seed,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule finish_nnet3_egs:
    """Add the tree, the feature options and info/."""
    input:
        receipts=RUN.receipts("nnet3_egs"),
        archives=RUN.after(
            "nnet3_egs", "gathered", rules.gather_nnet3_egs.output, rules.chunk.output
        ),
        plan=layout.plan("nnet3_egs"),
        tally=layout.part("nnet3_egs", "tally", 1, "json"),
    output:
        layout.receipt("nnet3_egs", "finish"),
    log:
        "logs/nnet3_egs.finish.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("finish_nnet3_egs"),
    params:
        call=RUN.call(
            "finish.nnet3_egs",
            "system",
            inputs=NNET3_INPUTS,
            chunking=CHUNKING,
            receipts=RUN.receipts("nnet3_egs"),
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"
