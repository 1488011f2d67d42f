"""Configs with a section `chain`, and the recipe's steps for it in this process."""

import contextlib

import yaml

from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.io.tables import read_table
from egsmith.products.chain import account, verify
from egsmith.products.chain.account import Account
from egsmith.products.chain.options import FILES
from egsmith.products.chain.verify import Verification
from egsmith.recipe.run import Run
from egsmith.shards.stored import load_document
from experiments import (
    DEMO_CONFIG,
    build_of,
    catalog_of,
    gather_archives,
    load_config,
    make_diagnostics,
    make_examples,
    store_settings,
    write_config,
)

END_TO_END = {
    "e2e": True,
    "num-lengths": 6,
    "left-context": 4,
    "right-context": 2,
    "cmvn-opts": "--norm-means=false",
    "compress": False,
    "frames-per-iter": 15_000,
}


def chain_config(folder, system, inputs=(), chain=(), **keys):
    """It takes the system's graphs, unless `inputs` says otherwise."""
    given = dict.fromkeys(DEMO_CONFIG["inputs"]) | {
        "root": system.root,
        "data": system.data,
        "numerator-lattices": system.lattices,
        "chain-graphs": system.graphs,
    }
    return write_config(folder, given | dict(inputs), chain=dict(chain), **keys)


def built_from_tree(system):
    return {"chain-graphs": None, "chain-tree": system.tree}


def make_archives(config_file):
    """All steps before the verification, as one job. Gives the output directory."""
    run = Run(load_config([config_file]))
    config, graphs = run.config, run.builds["cegs"].graphs_rule()
    options, output = config.chain, config_file.parent / "out"
    catalog_of(config_file, "cegs", holding_out=True)
    with contextlib.chdir(output):
        graphs.step(**graphs.arguments)
        store_settings(config_file, "cegs")
        make_examples(config_file, "cegs")
        account.run(
            account.Accounting(
                options.cutting(config.seed), config.max_skipped, options.max_lost, 1
            )
        )
    gather_archives(config_file, "cegs")
    make_diagnostics(config_file, "cegs")
    return output


def end_to_end_config(folder, root, chain=(), inputs=(), **keys):
    given = {"root": str(root), "data": "data/train", "lang": "data/lang", "chain-tree": "tree"}
    config = {"output-dir": str(folder / "out"), "jobs": 1, "inputs": given | dict(inputs)}
    folder.mkdir(exist_ok=True)
    (folder / "config.yaml").write_text(
        yaml.safe_dump(config | keys | {"chain": END_TO_END | dict(chain)})
    )
    return folder / "config.yaml"


def end_to_end_archives(config):
    """`make_archives` for such a config, with no limit on what is skipped."""
    build, output = build_of(config, "cegs"), config.parent / "out"
    catalog_of(config, "cegs", holding_out=True)
    with contextlib.chdir(output):
        build.graphs_rule().step(**build.graphs_rule().arguments)
        store_settings(config, "cegs")
        make_examples(config, "cegs")
        account.run(account.Accounting(build.cutting, 1, 1, 1, is_padded=True))
    gather_archives(config, "cegs")
    make_diagnostics(config, "cegs")
    return output


def verify_archives(config_file):
    config = load_config([config_file])
    options = config.chain
    settings = (options.cutting(config.seed), options.supervising())
    with contextlib.chdir(config.output_dir):
        verify.reread(*settings, 1)
        verify.compare(*settings, options.subset_quotas(), 1)
        return load_document(FILES.verification, Verification)


def verified_run(config_file):
    output = make_archives(config_file)
    verify_archives(config_file)
    return output


def account_of(output):
    return load_document(output / FILES.account, Account)


def examples_in(output, pattern="cegs.*.ark"):
    paths = sorted((output / "cegs").glob(pattern))
    assert paths
    return dict(record for path in paths for record in read_table(f"ark:{path}", CHAIN_EXAMPLE))


def utterances_of(keys):
    return {key.rpartition("-")[0] for key in keys}
