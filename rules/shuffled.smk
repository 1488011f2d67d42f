# For products whose examples are made by utterance, and shuffled one by one.
for build in RUN.builds_with(shuffle.make):
    files, shuffling, needs = build.files, build.shuffling(), build.needs()
    selection = [*files.catalog, files.holdout]
    made = [files.spill, files.spill_index, files.counts, *build.made_beside]
    # Naming the spills here keeps them until they are gathered, and has them made again if need be.
    RUN.joining(files.all_gathered, files.archives_receipt, *made)

    if shuffling.settings:
        others = needs.get(select.store_settings, [])

        rule:
            """Store the options of the examples, with the checksums of the files made under them."""
            name:
                build.rule(select.store_settings)
            input:
                selection=selection,
                others=others,
            output:
                files.settings,
            log:
                build.log(select.store_settings),
            localrule: True
            conda:
                ENVIRONMENT
            resources:
                **RESOURCES,
            params:
                call=RUN.call(
                    select.store_settings,
                    build.system,
                    files=files,
                    settings=shuffling.settings,
                    others=others,
                ),
            shell:
                STEP

        # So no run leaves examples that are newer than the options which a dataset would use.
        selection = [*selection, files.settings]

    rule:
        """Make the examples, and spill them grouped by archive."""
        name:
            build.rule(shuffle.make)
        input:
            selection=selection,
            others=needs.get(shuffle.make, []),
        output:
            spills=temp([files.spill(), files.spill_index()]),
            counts=files.counts(),
            others=[file() for file in build.made_beside],
        log:
            build.log(shuffle.make),
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                shuffle.make,
                build.system,
                files=files,
                section=build.product.section,
                fill=shuffling.make,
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
            build.rule(shuffle.gather)
        input:
            spills=RUN.joining(files.all_spilled, *made),
            others=needs.get(shuffle.gather, []),
        output:
            files.archives_receipt(),
        log:
            build.log(shuffle.gather),
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                shuffle.gather,
                files=files,
                numbering=build.numbering(),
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
            build.rule(diagnostics.run)
        input:
            selection=selection,
            others=needs.get(diagnostics.run, []),
        output:
            files.subsets_receipt,
        log:
            build.log(diagnostics.run),
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                diagnostics.run,
                build.system,
                files=files,
                section=build.product.section,
                make=shuffling.make_diagnostic,
                size=shuffling.size,
                single_frames=shuffling.single_frames,
                quotas=build.options.subset_quotas(),
                index_under=build.index_under,
                seed=CONFIG.seed,
            ),
        shell:
            STEP
