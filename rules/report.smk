use rule step as checksum_inputs with:
    """Record the checksum of every input file."""
    output:
        layout.INPUT_CHECKSUMS,
    log:
        "logs/inputs.checksum.log",
    priority: SPARE_TIME
    params:
        call=RUN.call("steps.checksum:run", *RUN.sources),


use rule step as report with:
    """List the skipped utterances, and write the report and the manifest."""
    input:
        receipts=RUN.receipts(*RUN.builds),
        checksums=layout.INPUT_CHECKSUMS,
    output:
        manifest=layout.MANIFEST,
        page=layout.REPORT,
        skipped=layout.SKIPPED,
        summary=layout.SUMMARY,
    log:
        "logs/report.log",
    localrule: True
    params:
        call=RUN.call(
            "steps.report:run",
            config=CONFIG.to_mapping(),
            reports=[(build.calls.report, build.calls.trainer) for build in RUN.builds.values()],
            receipts=RUN.receipts(*RUN.builds),
        ),
