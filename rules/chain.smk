from egsmith.products.chain import account, chunk, verify
from egsmith.products.chain.options import FILES

# The other rules of cegs are in product.smk and shuffled.smk.
CEGS = RUN.builds[FILES.name]
ACCOUNTING = account.Accounting(
    cutting=CEGS.cutting,
    max_skipped=CONFIG.max_skipped,
    max_lost=CEGS.options.max_lost,
    jobs=RUN.jobs,
    is_padded=CEGS.options.e2e,
)
GRAPHS = CEGS.graphs_rule()


use rule step as graphs with:
    """Build the denominator and normalization graphs, or take them as they are."""
    input:
        RUN.awaited(*GRAPHS.sources),
        GRAPHS.needed,
    output:
        GRAPHS.made,
    log:
        CEGS.log(GRAPHS.step),
    params:
        call=RUN.call(GRAPHS.step, *GRAPHS.sources, **GRAPHS.arguments),


use rule step as account with:
    """Add up where every frame went, and fail if too many are lost."""
    input:
        chunks=RUN.each_job(FILES.chunks, FILES.job_skips),
        settings=FILES.settings,
    output:
        account=FILES.account,
        skips=FILES.later_skips,
    log:
        CEGS.log(account.run),
    localrule: True
    params:
        call=RUN.call(account.run, options=ACCOUNTING),


use rule step as try_chunks with:
    """For the target shards: make each chunk's graph, and list those that fail."""
    input:
        FILES.settings,
    output:
        chunks=FILES.trial_chunks(),
        skips=FILES.trial_job_skips(),
    log:
        CEGS.log(chunk.try_chunks),
    params:
        call=RUN.call(chunk.try_chunks, jobs=RUN.jobs),


use rule step as account_trial with:
    """For the target shards: add up where every frame would go, and fail if too many are lost."""
    input:
        RUN.each_job(FILES.trial_chunks, FILES.trial_job_skips),
    output:
        account=FILES.trial_account,
        skips=FILES.trial_skips,
    log:
        CEGS.log(account.of_trial),
    localrule: True
    params:
        call=RUN.call(account.of_trial, options=ACCOUNTING),


use rule step as reread with:
    """Read the archives back, and check each example."""
    input:
        receipt=FILES.archives_receipt(),
    output:
        FILES.found(),
    log:
        CEGS.log(verify.reread),
    params:
        call=RUN.call(verify.reread, cutting=CEGS.cutting, supervising=CEGS.supervising),


use rule step as verify_cegs with:
    """Fail unless every frame is in a chunk on disk, held out, or counted as lost."""
    input:
        found=RUN.each_job(FILES.found),
        account=FILES.account,
        subsets=FILES.subsets_receipt,
    output:
        FILES.verification,
    log:
        CEGS.log(verify.compare),
    params:
        call=RUN.call(
            verify.compare,
            cutting=CEGS.cutting,
            supervising=CEGS.supervising,
            quotas=CEGS.options.subset_quotas(),
            jobs=RUN.jobs,
        ),
