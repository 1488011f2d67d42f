rule join:
    """Wait for all jobs of a step. See `Run.after`."""
    input:
        RUN.joined_files,
    output:
        layout.joined("{name}"),
    log:
        "work/{name}.joined.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **REQUESTS.of("join"),
    shell:
        "date >{output:q} 2>{log:q}"
