from egsmith.examples.discriminative.options import SplitOptions
from egsmith.lattice.options import CriterionOptions
from egsmith.products.discriminative.options import PriorsOptions, SilenceOptions

# These come between convert and finish_degs, which are in product.smk.
DEGS = RUN.builds["degs"]
SILENCE = DEGS.options.narrowed(SilenceOptions)


use rule step as split with:
    """Determinize, split and excise."""
    input:
        catalog=layout.catalog("degs"),
    output:
        pieces=layout.part("degs", "pieces", JOB, "data"),
        listing=layout.part("degs", "pieces", JOB),
        counts=layout.counts("degs", JOB),
        hashes=layout.part("degs", "split_hash", JOB),
    log:
        "logs/degs.split.{job}.log",
    params:
        call=RUN.call(
            "products.discriminative.split:run",
            DEGS.system,
            "log_likelihoods",
            inputs=DEGS.inputs,
            options=DEGS.options.narrowed(SplitOptions),
            silence=SILENCE,
            jobs=RUN.jobs,
        ),


use rule step as shuffle with:
    """Give each piece its archive and its place there."""
    input:
        listing=rules.split.output.listing,
        counts=RUN.after("degs", "split", rules.split.output),
    output:
        order=layout.part("degs", "order", JOB, "npy"),
        counts=layout.part("degs", "order", JOB, "json"),
    log:
        "logs/degs.shuffle.{job}.log",
    params:
        call=RUN.call(
            "products.discriminative.shuffle:run",
            samples_per_iter=DEGS.options.samples_per_iter,
            num_jobs_nnet=DEGS.options.num_jobs_nnet,
            seed=CONFIG.seed,
            jobs=RUN.jobs,
        ),


use rule step as combine with:
    """Fetch the features, pack the pieces, compress, and write the archives."""
    input:
        catalog=layout.catalog("degs"),
        pieces=RUN.after("degs", "shuffled", rules.shuffle.output),
    output:
        receipt=layout.receipt("degs", "archives", JOB),
        hashes=layout.part("degs", "combine_hash", JOB),
    log:
        "logs/degs.combine.{job}.log",
    params:
        call=RUN.call(
            "products.discriminative.combine:run",
            combine=DEGS.options.combine,
            numbering=DEGS.calls.numbering,
            disks=DEGS.disks,
            inputs=DEGS.inputs,
            criterion=DEGS.options.narrowed(CriterionOptions),
            silence=SILENCE,
            jobs=RUN.jobs,
        ),


use rule step as rehash with:
    """Read the archives back, and hash their gradient."""
    input:
        catalog=layout.catalog("degs"),
        receipt=rules.combine.output.receipt,
    output:
        hashes=layout.part("degs", "written_hash", JOB),
    log:
        "logs/degs.rehash.{job}.log",
    params:
        call=RUN.call(
            "products.discriminative.verify:rehash",
            inputs=DEGS.inputs,
            criterion=DEGS.options.narrowed(CriterionOptions),
            silence=SILENCE,
        ),


use rule step as verify with:
    """Fail unless the archives' hash is that of the lattices before splitting."""
    input:
        # With the pieces and their order, so that any that are lost are made before `combine`.
        before=RUN.each_job([*rules.split.output, *rules.shuffle.output]),
        compression=RUN.each_job(rules.combine.output.hashes),
        written=RUN.each_job(rules.rehash.output.hashes),
    output:
        layout.whole("degs", "verification", "json"),
    log:
        "logs/degs.verify.log",
    localrule: True
    params:
        call=RUN.call("products.discriminative.verify:compare", jobs=RUN.jobs),


use rule step as priors with:
    """Write single-frame examples for estimating priors."""
    input:
        catalog=layout.catalog("degs"),
    output:
        layout.receipt("degs", "subsets"),
    log:
        "logs/degs.priors.log",
    priority: SPARE_TIME
    params:
        call=RUN.call(
            "products.discriminative.priors:run",
            options=DEGS.options.narrowed(PriorsOptions),
            disks=DEGS.disks,
            seed=CONFIG.seed,
        ),
