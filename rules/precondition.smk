from egsmith.nnet2.options import MinibatchOptions
from egsmith.products.precondition import update
from egsmith.products.precondition.options import FILES

PRECONDITION = RUN.builds[FILES.name]


use rule step as accumulate with:
    """Sum the gradient and the scatters over some archives."""
    input:
        plan=FILES.plan,
        archives=EGS.files.all_gathered,
        counts=EGS.files.counts(1),
    output:
        directory(FILES.sums()),
    log:
        PRECONDITION.log(update.accumulate),
    params:
        call=RUN.call(
            update.accumulate,
            PRECONDITION.system,
            inputs=PRECONDITION.inputs,
            options=PRECONDITION.options.narrowed(MinibatchOptions),
            numbering=EGS.numbering(),
            seed=CONFIG.seed,
            jobs=RUN.jobs,
        ),


use rule step as update with:
    """Add the sums in order, precondition, and search the step size."""
    input:
        sums=RUN.each_job(FILES.sums),
        validation=EGS.files.subsets_receipt,
    output:
        receipt=FILES.finish_receipt,
        result=FILES.result,
    log:
        PRECONDITION.log(update.update),
    params:
        call=RUN.call(
            update.update,
            PRECONDITION.system,
            inputs=PRECONDITION.inputs,
            options=PRECONDITION.options,
            jobs=RUN.jobs,
        ),
