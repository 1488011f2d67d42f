# ingest_features, ingest_labels and ingest_lattices: one for each group of `corpus/tables.py`.
for group, tables in RUN.tables.items():

    rule:
        """Check a group of tables, and store their values as they are, for reading in any order."""
        name:
            f"ingest_{group}"
        output:
            RUN.shard_files(group, JOB),
        log:
            layout.log(f"inputs.{group}.{JOB}"),
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                "steps.ingest:ordered",
                group,
                root=CONFIG.inputs.root,
                tables=list(tables),
                jobs=RUN.ingest_jobs(group),
            ),
        shell:
            STEP
