rule checksum_inputs:
    """Record the checksum of every input file."""
    output:
        layout.INPUT_CHECKSUMS,
    log:
        "logs/inputs.checksum.log",
    priority: SPARE_TIME
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("checksum_inputs"),
    params:
        call=RUN.call("checksum.run", *RUN.sources),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule report:
    """List the skipped utterances, and write the report and the manifest."""
    input:
        receipts=RUN.all_receipts(),
        checksums=layout.INPUT_CHECKSUMS,
    output:
        manifest=layout.MANIFEST,
        page=layout.REPORT,
        skipped=layout.SKIPPED,
        summary=layout.SUMMARY,
    log:
        "logs/report.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("report"),
    params:
        call=RUN.call("report.run", config=CONFIG),
    shell:
        "egsmith_step {log:q} {params.call:q}"
