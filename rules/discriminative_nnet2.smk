from egsmith.examples.discriminative.options import SplitOptions
from egsmith.products.discriminative import combine, priors, split, verify
from egsmith.products.discriminative.inputs import log_likelihoods
from egsmith.products.discriminative.options import FILES, PriorsOptions

# These come between convert and finish_degs, which are in product.smk.
SPLIT = [FILES.pieces, FILES.piece_list, FILES.counts, FILES.split_hashes]
SHUFFLED = [FILES.order, FILES.order_counts]


use rule step as split with:
    """Determinize, split and excise."""
    input:
        catalog=FILES.catalog,
    output:
        [file() for file in SPLIT],
    log:
        DEGS.log(split.run),
    params:
        call=RUN.call(
            split.run,
            DEGS.system,
            log_likelihoods.name,
            inputs=DEGS.inputs,
            options=DEGS.options.narrowed(SplitOptions),
            silence=DEGS.silence,
            jobs=RUN.jobs,
        ),


use rule step as shuffle with:
    """Give each piece its archive and its place there."""
    input:
        listing=FILES.piece_list(),
        counts=RUN.joining(FILES.all_split, *SPLIT),
    output:
        [file() for file in SHUFFLED],
    log:
        DEGS.log(combine.place_pieces),
    params:
        call=RUN.call(
            combine.place_pieces,
            samples_per_iter=DEGS.options.samples_per_iter,
            num_jobs_nnet=DEGS.options.num_jobs_nnet,
            seed=CONFIG.seed,
            jobs=RUN.jobs,
        ),


use rule step as combine with:
    """Fetch the features, pack the pieces, compress, and write the archives."""
    input:
        catalog=FILES.catalog,
        pieces=RUN.joining(FILES.all_shuffled, *SHUFFLED),
    output:
        receipt=FILES.archives_receipt(),
        hashes=FILES.combine_hashes(),
    log:
        DEGS.log(combine.write_archives),
    params:
        call=RUN.call(
            combine.write_archives,
            combine=DEGS.options.combine,
            numbering=DEGS.numbering(),
            disks=DEGS.disks,
            inputs=DEGS.inputs,
            criterion=DEGS.criterion,
            silence=DEGS.silence,
            jobs=RUN.jobs,
        ),


use rule step as rehash with:
    """Read the archives back, and hash their gradient."""
    input:
        catalog=FILES.catalog,
        receipt=FILES.archives_receipt(),
    output:
        FILES.written_hashes(),
    log:
        DEGS.log(verify.rehash),
    params:
        call=RUN.call(
            verify.rehash, inputs=DEGS.inputs, criterion=DEGS.criterion, silence=DEGS.silence
        ),


use rule step as verify with:
    """Fail unless the archives' hash is that of the lattices before splitting."""
    input:
        # With the pieces and their order, so that any that are lost are made before `combine`.
        before=RUN.each_job(*SPLIT, *SHUFFLED),
        after=RUN.each_job(FILES.combine_hashes, FILES.written_hashes),
    output:
        FILES.verification,
    log:
        DEGS.log(verify.compare),
    localrule: True
    params:
        call=RUN.call(verify.compare, jobs=RUN.jobs),


use rule step as priors with:
    """Write single-frame examples for estimating priors."""
    input:
        catalog=FILES.catalog,
    output:
        FILES.subsets_receipt,
    log:
        DEGS.log(priors.run),
    priority: SPARE_TIME
    params:
        call=RUN.call(
            priors.run,
            options=DEGS.options.narrowed(PriorsOptions),
            disks=DEGS.disks,
            seed=CONFIG.seed,
        ),
