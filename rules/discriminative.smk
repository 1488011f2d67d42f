from egsmith.products.discriminative.options import FILES

DEGS = RUN.builds[FILES.name]

# The model's kind has chosen the build, and only that of nnet3 is shuffled one by one.
if DEGS.holding():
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

else:
    from egsmith.examples.discriminative.options import SplitOptions
    from egsmith.products.discriminative import combine, priors, split, verify
    from egsmith.products.discriminative.inputs import log_likelihoods
    from egsmith.products.discriminative.options import PriorsOptions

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
