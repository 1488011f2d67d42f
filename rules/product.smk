# The first and last rules of each product, such as degs, plan_degs and finish_degs.
for build in RUN.builds.values():

    rule:
        name:
            build.name
        input:
            build.receipts(),

    workflow.get_rule(build.name).docstring = f"What the section {build.product.section} builds."

    rule:
        """Find the feature pipeline, and check that the inputs fit together."""
        name:
            build.rule(select.make_plan)
        input:
            RUN.awaited(*build.plan_sources()),
        output:
            build.files.plan,
        log:
            build.log(select.make_plan),
        priority: 100
        localrule: True
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                select.make_plan,
                *build.plan_sources(),
                files=build.files,
                planners=build.planners(),
            ),
        shell:
            STEP


for build in RUN.builds_with(select.make_catalog):
    files, holding = build.files, build.holding()

    rule:
        """Join the tables: make each usable utterance a row that refers to its values."""
        name:
            build.rule(select.make_catalog)
        input:
            plan=files.plan,
            shards=RUN.all_shard_files(*build.groups()),
        output:
            catalog=files.catalog,
            holdout=files.holdout if holding else [],
        log:
            build.log(select.make_catalog),
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                select.make_catalog,
                build.system,
                SPEAKERS,
                files=files,
                corpora=RUN.ingested(build),
                model=build.model(),
                lengths=build.lengths(),
                max_skipped=CONFIG.max_skipped,
                holding=holding,
            ),
        shell:
            STEP

    rule:
        """Add the tree, the feature options and info/."""
        name:
            build.rule(finish.run)
        input:
            receipts=files.example_receipts(RUN.jobs),
            gathered=files.all_gathered if holding else [],
            others=build.needs().get(finish.run, []),
            plan=files.plan,
        output:
            files.finish_receipt,
        log:
            build.log(finish.run),
        localrule: True
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                finish.run,
                build.system,
                files=files,
                info=build.info(),
                numbering=build.numbering(),
                is_shuffled=holding is not None,
                jobs=RUN.jobs,
            ),
        shell:
            STEP
