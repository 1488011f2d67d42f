rule precondition:
    """A model updated by one preconditioned step."""
    input:
        RUN.all_receipts("egs", "precondition"),


rule plan_precondition:
    """Check that the model can run on the examples."""
    output:
        layout.plan("precondition"),
    log:
        "logs/precondition.plan.log",
    priority: 100
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("plan_precondition"),
    params:
        call=RUN.call(
            "plan.precondition",
            "system",
            inputs=EGS_INPUTS,
            context=CONFIG.frames.narrowed(ContextOptions),
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule accumulate:
    """Sum the gradient and the scatters over some archives."""
    input:
        plan=layout.plan("precondition"),
        archives=EGS_GATHERED,
        tally=layout.part("egs", "tally", 1, "json"),
    output:
        directory(layout.part("precondition", "sums", JOB, "d")),
    log:
        "logs/precondition.accumulate.{job}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("accumulate"),
    params:
        call=RUN.call(
            "precondition.accumulate",
            "system",
            inputs=EGS_INPUTS,
            options=CONFIG.precondition.narrowed(MinibatchOptions),
            seed=CONFIG.seed,
            jobs=CONFIG.jobs,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule update:
    """Add the sums in order, precondition, and search the step size."""
    input:
        sums=RUN.each_job(rules.accumulate.output),
        validation=rules.diagnostics_egs.output,
    output:
        receipt=layout.receipt("precondition", "finish"),
        result=layout.whole("precondition", "result", "json"),
    log:
        "logs/precondition.update.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("update"),
    params:
        call=RUN.call(
            "precondition.update",
            "system",
            inputs=EGS_INPUTS,
            options=CONFIG.precondition,
            jobs=CONFIG.jobs,
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"
