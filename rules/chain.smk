from egsmith.experiment.inputs import Inputs
from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.products.chain import files

# The other rules of cegs are in product.smk and shuffled.smk.
CEGS = RUN.builds["cegs"]
CUTTING = CEGS.options.cutting(CONFIG.seed)
SUPERVISING = CEGS.options.supervising()

ACCOUNTING = {
    "cutting": CUTTING,
    "max_skipped": CONFIG.max_skipped,
    "max_lost": CEGS.options.max_lost,
    "shards": RUN.ingest_jobs("features"),
    "jobs": RUN.jobs,
}

if CEGS.inputs.chain_graphs:
    GRAPH_SOURCES = ["graphs"]
    GRAPH_INPUTS = Inputs(root=CEGS.inputs.root, chain_graphs=CEGS.inputs.chain_graphs)
    PHONE_LM = None
else:
    GRAPH_SOURCES = ["graphs", "tree_alignments"]
    GRAPH_INPUTS = Inputs(
        root=CEGS.inputs.root, chain_tree=CEGS.inputs.chain_tree, relocate=CEGS.inputs.relocate
    )
    PHONE_LM = CEGS.options.narrowed(PhoneLmOptions)


use rule step as graphs with:
    """Build the denominator and normalization graphs, or take them as they are."""
    output:
        [files.in_work(name) for name in files.GRAPH_FILES],
    log:
        "logs/cegs.graphs.log",
    params:
        call=RUN.call(
            "products.chain.graphs:run", *GRAPH_SOURCES, inputs=GRAPH_INPUTS, phone_lm=PHONE_LM
        ),


use rule step as account with:
    """Add up where every frame went, and fail if too many are lost."""
    input:
        chunks=RUN.each_job([files.planned_chunks(JOB), files.job_skips(JOB)]),
        settings=layout.settings("cegs"),
    output:
        account=files.ACCOUNT,
        skips=files.LATER_SKIPS,
    log:
        "logs/cegs.account.log",
    localrule: True
    params:
        call=RUN.call("products.chain.account:run", **ACCOUNTING),


use rule step as try_chunks with:
    """For the target shards: make each chunk's graph, and list those that fail."""
    input:
        layout.settings("cegs"),
    output:
        chunks=files.planned_chunks(JOB, is_trial=True),
        skips=files.job_skips(JOB, is_trial=True),
    log:
        "logs/cegs.try_chunks.{job}.log",
    params:
        call=RUN.call("products.chain.trial:run", jobs=RUN.jobs),


use rule step as account_trial with:
    """For the target shards: add up where every frame would go, and fail if too many are lost."""
    input:
        RUN.each_job(rules.try_chunks.output),
    output:
        account=files.TRIAL_ACCOUNT,
        skips=files.TRIAL_SKIPS,
    log:
        "logs/cegs.account_trial.log",
    localrule: True
    params:
        call=RUN.call("products.chain.account:run", **ACCOUNTING, is_trial=True),


use rule step as reread with:
    """Read the archives back, and check each example."""
    input:
        receipt=layout.receipt("cegs", "archives", JOB),
    output:
        files.found_chunks(JOB),
    log:
        "logs/cegs.reread.{job}.log",
    params:
        call=RUN.call("products.chain.reread:run", cutting=CUTTING, supervising=SUPERVISING),


use rule step as verify_cegs with:
    """Fail unless every frame is in a chunk on disk, held out, or counted as lost."""
    input:
        found=RUN.each_job(rules.reread.output),
        account=files.ACCOUNT,
        subsets=layout.receipt("cegs", "subsets"),
    output:
        files.VERIFICATION,
    log:
        "logs/cegs.verify.log",
    params:
        call=RUN.call(
            "products.chain.verify:run",
            cutting=CUTTING,
            supervising=SUPERVISING,
            quotas=CEGS.options.subset_quotas(),
            jobs=RUN.jobs,
        ),
