# One rule for each group of tables, such as ingest_features, ingest_labels and ingest_lattices.
# With `corpora`, each name ends in that of its corpus.
for group, tables in RUN.sources.groups.items():

    rule:
        """Check a group of tables, and store their values as they are, for reading in any order."""
        name:
            f"ingest_{group}"
        input:
            RUN.awaited(group),
        output:
            RUN.shard_files(group),
        log:
            layout.log(f"inputs.{group}.{{job}}"),
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                ingest.run,
                group,
                root=CONFIG.inputs.root,
                corpus=RUN.sources.corpus_of[group],
                tables=list(tables),
                jobs=RUN.sources.ingest_jobs(group),
            ),
        shell:
            STEP
