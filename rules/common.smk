from egsmith import products
from egsmith.recipe import hooks
from egsmith.shards import layout
from egsmith.recipe.config import config_class
from egsmith.recipe.resources import Requests

RUN = hooks.prepare(workflow, config_class(products.records()))
CONFIG = RUN.config
JOB = "{job}"
# The priority of lone jobs, which fill a core while the others finish a step.
SPARE_TIME = -1

ENVIRONMENT = "../envs/egsmith.yaml"
REQUESTS = Requests(RUN)
RESOURCES = {"mem_mb": REQUESTS.memory_mb, "runtime": REQUESTS.minutes}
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
    """Wait for all jobs of a step. See `Run.after`."""
    input:
        RUN.joined_files,
    output:
        layout.joined("{name}"),
    log:
        "work/{name}.joined.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **RESOURCES,
    shell:
        "date >{output:q} 2>{log:q}"
