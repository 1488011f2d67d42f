"""`init --train-args`: the inputs and the section that give the examples of a trainer's call."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from egsmith.errors import OptionError, located
from egsmith.experiment.inputs import Corpus, SharedInputs
from egsmith.options import shortened
from egsmith.recipe import starter
from egsmith.recipe.config import Config, with_homes_expanded
from egsmith.recipe.pasted_commands import variables_in
from egsmith.recipe.product import AnyProduct
from egsmith.recipe.train_args import TrainerCall, read_calls

FLAG = "--train-args"


class Ported(NamedTuple):
    inputs: SharedInputs
    product: AnyProduct
    call: TrainerCall


def port(
    kind: type[Config], text: str, given: SharedInputs, paths: Sequence[str], corpora: Sequence[str]
) -> Ported:
    """`text` is the trainer's call. The others are as `init` got them, and go before its paths."""
    products = {s: each for each in kind.known_products for s in each.starter().trainers()}
    with located(FLAG):
        calls = read_calls(text, {script: each.options for script, each in products.items()})
    of_corpora = _keys_of_corpora(kind) if corpora else set()
    named: dict[str, Any] = {}
    for key, flag in calls[0].script.given_paths(calls[0].flags).items():
        path = calls[0].flags[flag]
        if not (given.get(key) or key in of_corpora or variables_in(path)):
            named[key.replace("-", "_")] = os.path.normpath(path)
    paths = [path for path in paths if os.path.normpath(path) not in named.values()]
    inputs = dataclasses.replace(given, **named)
    if paths or corpora:
        inputs = starter.find_inputs(kind, inputs, paths, corpora)
    else:
        root = os.path.abspath(os.path.expanduser(given.root))
        inputs = starter.with_moved_files(kind, dataclasses.replace(inputs, root=root))

    first = with_homes_expanded(kind(inputs=inputs).by_corpus[0].inputs)
    call = min(calls, key=lambda each: len(_lacking(each, first)))
    if calls[1:]:
        call.notes.append(f"the flags are taken for those of {call.script.name}")
    with located(FLAG):
        for key, flag in call.script.given_paths(call.flags).items():
            if not first.get(key):
                call.is_literal(flag, call.flags[flag])
            elif key.replace("-", "_") not in named:
                call.notes.append(f"{flag} gives way to {first.get(key)}")
        call.script.translate(call, first)
        _check_is_whole(call, first)
    added: dict[str, Any] = {key: path for key, path in call.inputs.items() if not first.get(key)}
    return Ported(dataclasses.replace(inputs, **added), products[call.script], call)


def _keys_of_corpora(kind: type[Config]) -> set[str]:
    own = (key for product in kind.known_products for key in product.corpus_keys or ())
    return {*Corpus().to_mapping(), *own}


def _lacking(call: TrainerCall, inputs: SharedInputs) -> list[str]:
    """Each of the script's `needs` is one key, or several with ` or ` between them."""
    named = call.script.given_paths(call.flags)
    return [
        need
        for need in call.script.needs
        if not any(inputs.get(key) or key in named for key in need.split(" or "))
    ]


def _check_is_whole(call: TrainerCall, inputs: SharedInputs) -> None:
    if call.unexpanded:
        listed = (
            flag if variables[0] in flag else f"{shortened(' and '.join(variables))} in {flag}"
            for flag, variables in call.unexpanded.items()
        )
        raise OptionError(
            f"the examples depend on {', '.join(listed)}; write out each value, or let a shell "
            f"do so: `{FLAG} - <<EOF`"
        )
    if lacking := _lacking(call, inputs):
        raise OptionError(
            f"the examples of {call.script.name} also need {' and '.join(lacking)}; "
            f"give {'each' if lacking[1:] else 'that'} as a path, or with a flag of its name"
        )
