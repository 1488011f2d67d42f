# For products whose examples are made by utterance, and shuffled one by one.
for build in RUN.builds_with("make"):
    shuffling = build.calls.shuffling
    selection = [*layout.catalog(build.name), layout.holdout(build.name)]
    if shuffling.settings:
        # So no run leaves examples that are newer than the options which a dataset would use.
        selection.append(layout.settings(build.name))
    spills = [layout.part(build.name, "spill", JOB, ending) for ending in ("data", "npy")]
    made = [*spills, layout.counts(build.name, JOB), *shuffling.make_also]
    receipt = layout.receipt(build.name, "archives", JOB)
    # Naming the spills here keeps them until they are gathered, and has them made again if need be.
    RUN.after(build.name, "gathered", [receipt], made)

    rule:
        """Make the examples, and spill them grouped by archive."""
        name:
            build.rule("make")
        input:
            selection=selection,
            others=[*shuffling.prerequisites, *shuffling.make_after],
        output:
            spills=temp(spills),
            counts=layout.counts(build.name, JOB),
            others=shuffling.make_also,
        log:
            build.log("make"),
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                "steps.make:run",
                build.system,
                product=build.name,
                section=build.product.section,
                make=shuffling.make,
                size=shuffling.size,
                draws=shuffling.draws,
                quota=build.options.archive_quota(),
                jobs=RUN.jobs,
            ),
        shell:
            STEP

    rule:
        """Write the archives from every job's spill."""
        name:
            build.rule("gather")
        input:
            spills=RUN.after(build.name, "spilled", made),
            others=shuffling.gather_after,
        output:
            receipt,
        log:
            build.log("gather"),
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                "steps.gather:run",
                product=build.name,
                stem=build.product.stem,
                numbering=build.calls.numbering,
                disks=build.disks,
                index_under=build.index_under,
                quota_key=build.options.archive_quota().key,
                jobs=RUN.jobs,
            ),
        shell:
            STEP

    rule:
        """Write the validation, diagnostic and combination sets."""
        name:
            build.rule("diagnostics")
        input:
            selection=selection,
            others=shuffling.prerequisites,
        output:
            layout.receipt(build.name, "subsets"),
        log:
            build.log("diagnostics"),
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                "steps.diagnostics:run",
                build.system,
                product=build.name,
                section=build.product.section,
                stem=build.product.stem,
                make=shuffling.make_diagnostic,
                size=shuffling.size,
                single_frames=shuffling.single_frames,
                quotas=build.options.subset_quotas(),
                index_under=build.index_under,
                seed=CONFIG.seed,
            ),
        shell:
            STEP
