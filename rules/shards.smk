# What the PyTorch datasets over shards read.
SHARD_FILES = [path for build in RUN.builds.values() for path in build.product.shard_files]

if SHARD_FILES:

    rule shards:
        """Only what the PyTorch datasets over shards need: no examples."""
        input:
            SHARD_FILES,


for build in RUN.builds_with("settings"):
    shuffling = build.calls.shuffling
    header, rows, _ = layout.catalog(build.name)
    # The header has the checksum of the rows.
    fitted = [layout.plan(build.name), header, layout.holdout(build.name), *shuffling.prerequisites]

    rule:
        """Store the options of the examples, with the checksums of the files made under them."""
        name:
            build.rule("settings")
        input:
            fitted=fitted,
            rows=rows,
        output:
            layout.settings(build.name),
        log:
            build.log("settings"),
        localrule: True
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                "steps.settings:run",
                build.system,
                product=build.name,
                settings=shuffling.settings,
                names=[path.name for path in fitted],
            ),
        shell:
            STEP
