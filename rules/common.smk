# The setup of a run, what its rules share, and the rules that it has whatever its products.
from egsmith import products
from egsmith.recipe import hooks
from egsmith.shards import layout
from egsmith.steps import diagnostics, finish, ingest, report, select, shuffle
from egsmith.recipe.config import config_class
from egsmith.recipe.run import CAPTIONS, SPEAKERS

RUN = hooks.prepare(workflow, config_class(products.known_products()))
CONFIG = RUN.config
# The priority of lone jobs, which fill a core while the others finish a step.
SPARE_TIME = -1

ENVIRONMENT = "../envs/egsmith.yaml"
TORCH_ENVIRONMENT = "../envs/torch.yaml"
RESOURCES = {"mem_mb": RUN.memory_mb, "runtime": RUN.minutes}
STEP = "egsmith_step {log:q} {params.call:q}"

shell.prefix(hooks.shell_prefix(workflow))


wildcard_constraints:
    job=r"\d+",


# What all rules share. Those that get their names in a loop cannot inherit, and so repeat it.
rule step:
    output:
        "work/{name}.template",
    log:
        "work/{name}.template.log",
    conda:
        ENVIRONMENT
    resources:
        **RESOURCES,
    shell:
        STEP


rule join:
    """Wait for all jobs of a step. See `Run.joining`."""
    input:
        RUN.joined_files,
    output:
        "work/{name}.joined",
    log:
        "work/{name}.joined.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **RESOURCES,
    shell:
        "date >{output:q} 2>{log:q}"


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


use rule step as checksum_inputs with:
    """Record the checksum of every input file."""
    output:
        layout.INPUT_CHECKSUMS,
    log:
        layout.log(layout.CHECKSUM_JOB),
    priority: SPARE_TIME
    params:
        call=RUN.call(ingest.checksum_inputs, *RUN.sources.parts),


use rule step as report with:
    """List the skipped utterances, and write the report and the manifest."""
    input:
        receipts=RUN.receipts(),
        checksums=layout.INPUT_CHECKSUMS,
    output:
        manifest=layout.MANIFEST,
        page=layout.REPORT,
        skipped=layout.SKIPPED,
        summary=layout.SUMMARY,
    log:
        layout.log(layout.REPORT_JOB),
    localrule: True
    params:
        call=RUN.call(
            report.run,
            CAPTIONS,
            config=CONFIG.to_mapping(),
            settings=report.setting_groups(CONFIG, RUN.builds.values()),
            reports=[(build.reporter(), build.trainer()) for build in RUN.wanted],
            receipts=RUN.receipts(),
        ),
