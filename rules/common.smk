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
