# What the PyTorch datasets over shards read.
SHARD_FILES = [path for build in RUN.builds.values() for path in build.product.shard_files]

if SHARD_FILES:

    rule shards:
        """Only what the PyTorch datasets over shards need: no examples."""
        input:
            SHARD_FILES,


for build in RUN.builds_with("settings"):
    shuffling = build.calls.shuffling

    rule:
        """Store the options of the examples, with the checksums of the files made under them."""
        name:
            build.rule("settings")
        input:
            selection=[*layout.catalog(build.name), layout.holdout(build.name)],
            others=shuffling.prerequisites,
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
                others=[path.name for path in shuffling.prerequisites],
            ),
        shell:
            STEP
