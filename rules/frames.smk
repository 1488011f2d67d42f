EGS_INPUTS = RUN.inputs_for("egs")
COUNTS_CLASSES = CONFIG.frames.frequency_power != 1


rule egs:
    """Frame-level examples for nnet2."""
    input:
        RUN.all_receipts("egs"),


rule shards:
    """Only what the PyTorch dataset over shards needs: no examples."""
    input:
        layout.catalog("egs"),
        layout.whole("egs", "roles"),


rule plan_egs:
    """Find the feature pipeline, and check the inputs against the model."""
    output:
        layout.plan("egs"),
    log:
        "logs/egs.plan.log",
    priority: 100
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("plan_egs"),
    params:
        call=RUN.call(
            "plan.egs",
            "system",
            "features",
            inputs=EGS_INPUTS,
            context=CONFIG.frames.narrowed(ContextOptions),
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule select_egs:
    """List the usable utterances, and hold some out for validation."""
    input:
        plan=layout.plan("egs"),
        shards=RUN.all_shard_files("features", "labels"),
    output:
        catalog=layout.catalog("egs"),
        roles=layout.whole("egs", "roles"),
    log:
        "logs/egs.select.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("select_egs"),
    params:
        call=RUN.call(
            "select.frames",
            "system",
            "speakers",
            inputs=EGS_INPUTS,
            shards=RUN.shard_counts("features", "labels"),
            max_skipped=CONFIG.max_skipped,
            frames_per_eg=CONFIG.frames.frames_per_eg,
            held_out=CONFIG.frames.num_utts_subset,
            seed=CONFIG.seed,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule count_classes:
    """Count the frames of each class, for frequency-power."""
    input:
        selection=rules.select_egs.output,
    output:
        layout.part("egs", "classes", JOB),
    log:
        "logs/egs.count_classes.{job}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("count_classes"),
    params:
        call=RUN.call("randomize.count_classes", jobs=CONFIG.jobs),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule randomize:
    """Make the examples, and spill them grouped by archive."""
    input:
        selection=rules.select_egs.output,
        counts=RUN.after("egs", "counted", rules.count_classes.output) if COUNTS_CLASSES else [],
    output:
        spill=temp(layout.part("egs", "spill", JOB, "data")),
        ranges=temp(layout.part("egs", "spill", JOB, "npy")),
        tally=layout.part("egs", "tally", JOB, "json"),
    log:
        "logs/egs.randomize.{job}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("randomize"),
    params:
        call=RUN.call(
            "randomize.run",
            sampling=CONFIG.frames.sampling(CONFIG.seed),
            frames_per_eg=CONFIG.frames.frames_per_eg,
            samples_per_iter=CONFIG.frames.samples_per_iter,
            jobs=CONFIG.jobs,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule gather_egs:
    """Write the archives from every job's spill."""
    input:
        spills=RUN.after("egs", "spilled", rules.randomize.output),
    output:
        layout.receipt("egs", "archives", JOB),
    log:
        "logs/egs.gather.{job}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("gather_egs"),
    params:
        call=RUN.call("gather.run", product="egs", index_under=None, jobs=CONFIG.jobs),
    shell:
        "egsmith_step {log:q} {params.call:q}"


# Naming the spills here keeps them until they are gathered, and has them made again if need be.
EGS_GATHERED = RUN.after("egs", "gathered", rules.gather_egs.output, rules.randomize.output)


rule diagnostics_egs:
    """Write the validation, diagnostic and combination sets."""
    input:
        selection=rules.select_egs.output,
    output:
        layout.receipt("egs", "subsets"),
    log:
        "logs/egs.diagnostics.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("diagnostics_egs"),
    params:
        call=RUN.call(
            "diagnostics.frames",
            options=CONFIG.frames.narrowed(DiagnosticOptions),
            seed=CONFIG.seed,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule finish_egs:
    """Add the tree, the feature options and info/."""
    input:
        receipts=RUN.receipts("egs"),
        archives=EGS_GATHERED,
        plan=layout.plan("egs"),
        tally=layout.part("egs", "tally", 1, "json"),
    output:
        layout.receipt("egs", "finish"),
    log:
        "logs/egs.finish.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("finish_egs"),
    params:
        call=RUN.call(
            "finish.egs",
            "system",
            inputs=EGS_INPUTS,
            frames_per_eg=CONFIG.frames.frames_per_eg,
            receipts=RUN.receipts("egs"),
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"
