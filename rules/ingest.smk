rule ingest_features:
    """Store the features as they are, with CMVN statistics, transforms and iVectors."""
    output:
        RUN.shard_files("features", JOB),
    log:
        "logs/inputs.features.{job}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("ingest_features"),
    params:
        call=RUN.call(
            "ingest.ordered",
            "features",
            root=CONFIG.inputs.root,
            tables=list(RUN.tables["features"]),
            jobs=RUN.ingest_jobs("features"),
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"


rule ingest_labels:
    """Store the alignments and posteriors."""
    output:
        RUN.shard_files("labels", JOB),
    log:
        "logs/inputs.labels.{job}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("ingest_labels"),
    params:
        call=RUN.call(
            "ingest.ordered",
            "labels",
            root=CONFIG.inputs.root,
            tables=list(RUN.tables["labels"]),
            jobs=RUN.ingest_jobs("labels"),
        ),
    shell:
        "egsmith_step {log:q} {params.call:q}"
