from egsmith.products.prepare import align, directories, features, transcripts
from egsmith.products.prepare.build import EXTRACTOR, FRONT_END, GRAPH

PREPARING = RUN.builds_with(features.compute_features)

if CONFIG.inputs.corpora:

    rule prepared:
        """What the section prepare builds, for every corpus."""
        input:
            [path for build in PREPARING for path in build.receipts()],


# With `corpora`, each has these rules to itself, and their names end in its own.
for build in PREPARING:
    files, jobs, base = build.files, build.jobs, build.base
    has_ivectors = bool(base and base.extractor)

    rule:
        """List the utterances, and share them out to the jobs."""
        name:
            build.rule(features.list_recordings)
        output:
            files.recordings.of_all(jobs),
        log:
            build.log(features.list_recordings),
        localrule: True
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                features.list_recordings,
                build.audio,
                files=files,
                inputs=build.recordings,
                jobs=jobs,
            ),
        shell:
            STEP

    rule:
        """Read and resample the audio, and compute its features."""
        name:
            build.rule(features.compute_features)
        input:
            files.recordings(),
        output:
            listed=files.features(),
            script=files.feature_script(),
            statistics=files.statistics(),
        log:
            build.log(features.compute_features),
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                features.compute_features,
                build.audio,
                FRONT_END,
                files=files,
                root=CONFIG.inputs.root,
                config=build.feature_config,
                channel=build.options.channel,
                seed=CONFIG.seed,
            ),
        shell:
            STEP

    if has_ivectors:

        rule:
            """Extract online iVectors, as the base model's decoder does."""
            name:
                build.rule(features.extract_ivectors)
            input:
                features=files.features(),
                plan=files.plan,
            output:
                receipt=files.ivector_receipt(),
                script=files.ivector_script(),
            log:
                build.log(features.extract_ivectors),
            conda:
                ENVIRONMENT
            resources:
                **RESOURCES,
            params:
                call=RUN.call(
                    features.extract_ivectors,
                    EXTRACTOR,
                    files=files,
                    root=CONFIG.inputs.root,
                    model=base.extractor,
                ),
            shell:
                STEP

    if build.aligning:

        rule:
            """Put the transcripts in the base model's words, and take their part of its graph."""
            name:
                build.rule(transcripts.run)
            input:
                recordings=files.recordings.of_all(jobs),
                plan=files.plan,
            output:
                transcripts=files.transcripts.of_all(jobs),
                graph=files.word_graph,
                walks=files.walks,
                vocabulary=files.vocabulary,
            log:
                build.log(transcripts.run),
            priority: 50
            conda:
                ENVIRONMENT
            resources:
                **RESOURCES,
            params:
                call=RUN.call(
                    transcripts.run,
                    build.text,
                    GRAPH,
                    build.system,
                    files=files,
                    inputs=build.recordings,
                    base=base,
                    walks=build.options.num_walks,
                    stands_in=build.stands_in,
                    max_skipped=CONFIG.max_skipped,
                    seed=CONFIG.seed,
                    jobs=jobs,
                ),
            shell:
                STEP

        rule:
            """Run the base model, and make a lattice of the ways to say each transcript."""
            name:
                build.rule(align.run)
            input:
                features=files.features(),
                ivectors=files.ivector_receipt() if has_ivectors else [],
                transcripts=files.transcripts(),
                plan=files.plan,
            output:
                aligned=files.aligned(),
                best_paths=files.best_paths(),
                evidence=files.evidence(),
            log:
                build.log(align.run),
            conda:
                TORCH_ENVIRONMENT
            resources:
                **RESOURCES,
            params:
                call=RUN.call(
                    align.run,
                    build.system,
                    files=files,
                    root=CONFIG.inputs.root,
                    base=base,
                    options=build.aligning,
                    stands_in=build.stands_in,
                ),
            shell:
                STEP

    rule:
        """Skip the transcripts that do not fit, and write Kaldi's directories for the rest."""
        name:
            build.rule(directories.run)
        input:
            features=files.features.of_all(jobs),
            ivectors=files.ivector_receipt.of_all(jobs) if has_ivectors else [],
            aligned=files.aligned.of_all(jobs) if build.aligning else [],
            plan=files.plan,
        output:
            receipt=files.finish_receipt,
            facts=files.facts,
            skips=files.skips,
        log:
            build.log(directories.run),
        conda:
            ENVIRONMENT
        resources:
            **RESOURCES,
        params:
            call=RUN.call(
                directories.run,
                build.system,
                EXTRACTOR,
                files=files,
                root=CONFIG.inputs.root,
                output_dir=CONFIG.output_dir,
                base=base,
                known=build.promised(),
                aligning=build.aligning,
                max_skipped=CONFIG.max_skipped,
                jobs=jobs,
            ),
        shell:
            STEP
