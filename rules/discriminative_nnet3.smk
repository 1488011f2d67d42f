from egsmith.products.discriminative.nnet3 import account, verify
from egsmith.products.discriminative.options import NNET3_FILES as FILES


# The other rules of degs for an nnet3 model are in product.smk and shuffled.smk.
use rule step as account_degs with:
    """Add up where every frame went, and fail if too many are lost."""
    input:
        RUN.each_job(FILES.chunks, FILES.job_skips),
    output:
        account=FILES.account,
        skips=FILES.later_skips,
    log:
        DEGS.log(account.run),
    localrule: True
    params:
        call=RUN.call(
            account.run,
            max_skipped=CONFIG.max_skipped,
            max_lost=DEGS.options.max_lost,
            jobs=RUN.jobs,
        ),


use rule step as reread_degs with:
    """Read the archives back, list their chunks, and keep those of a sample of utterances."""
    input:
        receipt=FILES.archives_receipt(),
    output:
        FILES.found(),
    log:
        DEGS.log(verify.reread),
    params:
        call=RUN.call(verify.reread, seed=CONFIG.seed),


use rule step as verify_degs with:
    """Fail unless every frame is accounted for, and the chunks hold the lattices' gradient."""
    input:
        found=RUN.each_job(FILES.found),
        account=FILES.account,
        subsets=FILES.subsets_receipt,
    output:
        FILES.verification,
    log:
        DEGS.log(verify.compare),
    params:
        call=RUN.call(
            verify.compare,
            DEGS.system,
            inputs=DEGS.inputs,
            making=DEGS.making,
            criterion=DEGS.criterion,
            silence=DEGS.silence,
            subset_size=DEGS.options.num_egs_subset,
            jobs=RUN.jobs,
        ),
