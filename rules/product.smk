# The first and last rules of each product, such as degs, plan_degs and finish_degs.
for build in RUN.builds.values():

    rule:
        name:
            build.name
        input:
            RUN.receipts(build.name),

    workflow.get_rule(build.name).docstring = f"What the section {build.product.section} builds."

    rule:
        """Find the feature pipeline, and check that the inputs fit together."""
        name:
            build.rule("plan")
        output:
            layout.plan(build.name),
        log:
            build.log("plan"),
        priority: 100
        localrule: True
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                "steps.plan:run",
                build.system,
                *build.planned_from(),
                product=build.name,
                inputs=build.inputs,
                make_plan=build.calls.plan,
            ),
        shell:
            STEP


for build in RUN.builds_with("select"):
    shuffling, counting = build.calls.shuffling, {}
    if shuffling:
        held_out = build.options.num_utts_subset
        counting = {"count": shuffling.count, "held_out": held_out, "seed": CONFIG.seed}

    rule:
        """Join the tables: make each usable utterance a row that refers to its values."""
        name:
            build.rule("select")
        input:
            plan=layout.plan(build.name),
            shards=RUN.all_shard_files(*build.groups()),
        output:
            catalog=layout.catalog(build.name),
            holdout=layout.holdout(build.name) if shuffling else [],
        log:
            build.log("select"),
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                "steps.select:run",
                build.system,
                "speakers",
                product=build.name,
                inputs=build.inputs,
                shards=RUN.shard_counts(*build.groups()),
                lengths=build.calls.lengths,
                max_skipped=CONFIG.max_skipped,
                **counting,
            ),
        shell:
            STEP

    rule:
        """Add the tree, the feature options and info/."""
        name:
            build.rule("finish")
        input:
            receipts=layout.example_receipts(build.name, RUN.jobs),
            gathered=layout.joined(f"{build.name}/gathered") if shuffling else [],
            others=build.product.finish_after,
            plan=layout.plan(build.name),
        output:
            layout.receipt(build.name, "finish"),
        log:
            build.log("finish"),
        localrule: True
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                "steps.finish:run",
                build.system,
                product=build.name,
                inputs=build.inputs,
                stem=build.product.stem,
                numbering=build.calls.numbering,
                uses_model=build.uses_model,
                is_shuffled=shuffling is not None,
                info=build.calls.info,
                jobs=RUN.jobs,
            ),
        shell:
            STEP
