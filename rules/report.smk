use rule step as checksum_inputs with:
    """Record the checksum of every input file."""
    output:
        layout.INPUT_CHECKSUMS,
    log:
        layout.log(layout.CHECKSUM_JOB),
    priority: SPARE_TIME
    params:
        call=RUN.call(ingest.checksum_inputs, *RUN.sources.parts),


use rule step as report with:
    """List the skipped utterances, and write the report and the manifest."""
    input:
        receipts=RUN.receipts(),
        checksums=layout.INPUT_CHECKSUMS,
    output:
        manifest=layout.MANIFEST,
        page=layout.REPORT,
        skipped=layout.SKIPPED,
        summary=layout.SUMMARY,
    log:
        layout.log(layout.REPORT_JOB),
    localrule: True
    params:
        call=RUN.call(
            report.run,
            CAPTIONS,
            config=CONFIG.to_mapping(),
            settings=report.setting_groups(CONFIG, RUN.builds.values()),
            reports=[(build.reporter(), build.trainer()) for build in RUN.wanted],
            receipts=RUN.receipts(),
        ),
