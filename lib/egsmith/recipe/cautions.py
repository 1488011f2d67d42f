"""Warnings that come before any job. Only the plan for a network's comparison imports Numba."""

import functools

from egsmith.errors import DataError, EgsmithError
from egsmith.experiment.files import Experiment
from egsmith.features.plan import Plan
from egsmith.recipe.config import Config
from egsmith.recipe.run import Build, Run


def config_cautions(config: Config) -> list[str]:
    """A line for each key of `inputs` that is given, but that no product uses."""
    cautions = []
    for key, value in config.inputs.to_mapping().items():
        readers = config.readers(key)
        if value is None or not readers or not set(readers).isdisjoint(config.products):
            continue
        sections = " or ".join(product.section for product in readers)
        caution = f"inputs: {key} is not used without a section {sections}"
        for product in config.products:
            if key in config.section(product).to_mapping():
                caution += f"; {product.section} has a {key} of its own"
        cautions.append(caution)
    for product in config.products:
        cautions += product.review(config.section(product), config)
    return cautions


def network_cautions(run: Run, *, is_dry: bool) -> list[str]:
    """Raises if a product contradicts its network. No job reads one, so each run asks anew."""
    fits = [
        build.product.fit(build.options, run.config, functools.partial(_plan, build, is_dry))
        for build in run.builds.values()
    ]
    if problems := [problem for fit in fits for problem in fit.problems]:
        raise DataError("; ".join(problems))
    return [caution for fit in fits for caution in fit.cautions]


def _plan(build: Build, is_dry: bool) -> Plan | None:
    if is_dry:
        return None  # Planning would run the commands in script files.
    try:
        plan: Plan = build.calls.plan(Experiment(build.inputs))[0]
    except EgsmithError:
        return None  # Its job will say what is wrong.
    return plan
