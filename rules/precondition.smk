from egsmith.nnet2.options import MinibatchOptions

PRECONDITION = RUN.builds["precondition"]


use rule step as accumulate with:
    """Sum the gradient and the scatters over some archives."""
    input:
        plan=layout.plan("precondition"),
        archives=layout.joined("egs/gathered"),
        counts=layout.counts("egs", 1),
    output:
        directory(layout.part("precondition", "sums", JOB, "d")),
    log:
        "logs/precondition.accumulate.{job}.log",
    params:
        call=RUN.call(
            "products.precondition.update:accumulate",
            PRECONDITION.system,
            inputs=PRECONDITION.inputs,
            options=PRECONDITION.options.narrowed(MinibatchOptions),
            numbering=RUN.builds["egs"].calls.numbering,
            seed=CONFIG.seed,
            jobs=RUN.jobs,
        ),


use rule step as update with:
    """Add the sums in order, precondition, and search the step size."""
    input:
        sums=RUN.each_job(rules.accumulate.output),
        validation=rules.diagnostics_egs.output,
    output:
        receipt=layout.receipt("precondition", "finish"),
        result=layout.whole("precondition", "result", "json"),
    log:
        "logs/precondition.update.log",
    params:
        call=RUN.call(
            "products.precondition.update:update",
            PRECONDITION.system,
            inputs=PRECONDITION.inputs,
            options=PRECONDITION.options,
            jobs=RUN.jobs,
        ),
