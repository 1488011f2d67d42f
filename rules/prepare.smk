from egsmith.products.prepare import align, directories, features, transcripts
from egsmith.products.prepare.build import AUDIO, EXTRACTOR, FRONT_END, GRAPH, TEXT
from egsmith.products.prepare.options import FILES

PREPARED = RUN.builds[FILES.name]
BASE = PREPARED.base
HAS_IVECTORS = bool(BASE and BASE.extractor)


use rule step as list_recordings with:
    """List the utterances, and share them out to the jobs."""
    output:
        RUN.each_job(FILES.recordings),
    log:
        PREPARED.log(features.list_recordings),
    localrule: True
    params:
        call=RUN.call(features.list_recordings, AUDIO, inputs=PREPARED.recordings, jobs=RUN.jobs),


use rule step as features with:
    """Read and resample the audio, and compute its features."""
    input:
        FILES.recordings(),
    output:
        listed=FILES.features(),
        script=FILES.feature_script(),
        statistics=FILES.statistics(),
    log:
        PREPARED.log(features.compute_features),
    params:
        call=RUN.call(
            features.compute_features,
            AUDIO,
            FRONT_END,
            root=CONFIG.inputs.root,
            config=PREPARED.feature_config,
            channel=PREPARED.options.channel,
            seed=CONFIG.seed,
        ),


if HAS_IVECTORS:

    use rule step as ivectors with:
        """Extract online iVectors, as the base model's decoder does."""
        input:
            features=FILES.features(),
            plan=FILES.plan,
        output:
            receipt=FILES.ivector_receipt(),
            script=FILES.ivector_script(),
        log:
            PREPARED.log(features.extract_ivectors),
        params:
            call=RUN.call(
                features.extract_ivectors, EXTRACTOR, root=CONFIG.inputs.root, files=BASE.extractor
            ),


if PREPARED.aligning:

    use rule step as transcripts with:
        """Put the transcripts in the base model's words, and take their part of its graph."""
        input:
            recordings=RUN.each_job(FILES.recordings),
            plan=FILES.plan,
        output:
            transcripts=RUN.each_job(FILES.transcripts),
            graph=FILES.word_graph,
            walks=FILES.walks,
            vocabulary=FILES.vocabulary,
        log:
            PREPARED.log(transcripts.run),
        priority: 50
        params:
            call=RUN.call(
                transcripts.run,
                TEXT,
                GRAPH,
                PREPARED.system,
                inputs=PREPARED.recordings,
                base=BASE,
                walks=PREPARED.options.num_walks,
                stands_in=PREPARED.stands_in,
                max_skipped=CONFIG.max_skipped,
                seed=CONFIG.seed,
                jobs=RUN.jobs,
            ),

    use rule step as align with:
        """Run the base model, and make a lattice of the ways to say each transcript."""
        input:
            features=FILES.features(),
            ivectors=FILES.ivector_receipt() if HAS_IVECTORS else [],
            transcripts=FILES.transcripts(),
            plan=FILES.plan,
        output:
            aligned=FILES.aligned(),
            best_paths=FILES.best_paths(),
            evidence=FILES.evidence(),
        log:
            PREPARED.log(align.run),
        conda:
            TORCH_ENVIRONMENT
        params:
            call=RUN.call(
                align.run,
                PREPARED.system,
                root=CONFIG.inputs.root,
                base=BASE,
                options=PREPARED.aligning,
                stands_in=PREPARED.stands_in,
            ),


use rule step as finish_prepared with:
    """Skip the transcripts that do not fit, and write Kaldi's directories for the rest."""
    input:
        features=RUN.each_job(FILES.features),
        ivectors=RUN.each_job(FILES.ivector_receipt) if HAS_IVECTORS else [],
        aligned=RUN.each_job(FILES.aligned) if PREPARED.aligning else [],
        plan=FILES.plan,
    output:
        receipt=FILES.finish_receipt,
        facts=FILES.facts,
        skips=FILES.skips,
    log:
        PREPARED.log(directories.run),
    params:
        call=RUN.call(
            directories.run,
            PREPARED.system,
            EXTRACTOR,
            root=CONFIG.inputs.root,
            output_dir=CONFIG.output_dir,
            base=BASE,
            known=PREPARED.promised(),
            aligning=PREPARED.aligning,
            max_skipped=CONFIG.max_skipped,
            jobs=RUN.jobs,
        ),
