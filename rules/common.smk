from egsmith.examples.discriminative.options import SplitOptions
from egsmith.examples.nnet3.options import ToleranceOptions
from egsmith.lattice.options import CriterionOptions
from egsmith.nnet.options import MinibatchOptions
from egsmith.recipe import hooks, layout
from egsmith.recipe.config import ContextOptions, DiagnosticOptions, PriorsOptions, SilenceOptions
from egsmith.recipe.resources import Requests

RUN = hooks.prepare(workflow)
CONFIG = RUN.config
REQUESTS = Requests(RUN)
JOB = "{job}"
# The priority of lone jobs, which fill a core while the others finish a step.
SPARE_TIME = -1
ENVIRONMENT = "../envs/egsmith.yaml"

shell.prefix(hooks.shell_prefix(workflow))


wildcard_constraints:
    job=r"\d+",
