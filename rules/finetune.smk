from egsmith.products.chain.options import FILES as CHUNKS
from egsmith.products.finetune import scoring, training, verdict
from egsmith.products.finetune.build import NETWORK, TEST_SETS, WHOLE_BASE
from egsmith.products.finetune.options import FILES
from egsmith.products.finetune.training_plan import TrainingOptions

FINETUNE = RUN.builds[FILES.name]
AUDIO, TEXT = [each.audio for each in PREPARING], [each.text for each in PREPARING]
TRAINING = FINETUNE.options.narrowed(TrainingOptions)
RECOGNIZING = {
    "root": CONFIG.inputs.root,
    "base": FINETUNE.base,
    "channel": FINETUNE.channel,
    "seed": CONFIG.seed,
}


use rule step as list_tests with:
    """Share out the held-out utterances and the test sets, with the words that they say."""
    input:
        held_out=[*CHUNKS.catalog, CHUNKS.holdout],
        plan=FILES.plan,
    output:
        RUN.each_job(FILES.tests),
    log:
        FINETUNE.log(scoring.list_tests),
    localrule: True
    params:
        call=RUN.call(
            scoring.list_tests,
            TEST_SETS,
            *TEXT,
            WHOLE_BASE,
            corpora={each.config.corpus: each.inputs for each in FINETUNE.corpora},
            inputs=FINETUNE.inputs,
            base=FINETUNE.base,
            folders=FINETUNE.options.test_folders(),
            jobs=RUN.jobs,
        ),


use rule step as recognize_before with:
    """Have Vosk transcribe them with the base model."""
    input:
        FILES.tests(),
    output:
        FILES.before(),
    log:
        FINETUNE.log(scoring.with_base),
    conda:
        TORCH_ENVIRONMENT
    params:
        call=RUN.call(scoring.with_base, *AUDIO, TEST_SETS, WHOLE_BASE, **RECOGNIZING),


use rule step as train with:
    """Train the base model on the chain shards. After a kill, go on from the last epoch."""
    input:
        RUN.builds[CHUNKS.name].shard_files(),
    output:
        tuned=FILES.tuned,
        history=FILES.history,
    log:
        FINETUNE.log(training.train),
    priority: 50
    conda:
        TORCH_ENVIRONMENT
    threads: TRAINING.num_threads
    resources:
        **RESOURCES,
        **({"gpu": 1} if TRAINING.device.startswith("cuda") else {}),
    params:
        call=RUN.call(
            training.train,
            NETWORK,
            base=os.path.join(CONFIG.inputs.root, FINETUNE.base.model),
            options=TRAINING,
            seed=CONFIG.seed,
        ),


use rule step as recognize_after with:
    """Have Vosk transcribe them with the tuned model."""
    input:
        tests=FILES.tests(),
        tuned=FILES.tuned,
    output:
        FILES.after(),
    log:
        FINETUNE.log(scoring.with_tuned),
    conda:
        TORCH_ENVIRONMENT
    params:
        call=RUN.call(scoring.with_tuned, *AUDIO, TEST_SETS, WHOLE_BASE, **RECOGNIZING),


use rule step as finish_finetune with:
    """Compare the word errors, and write the model's directory."""
    input:
        RUN.each_job(FILES.before, FILES.after),
    output:
        receipt=FILES.finish_receipt,
        verdict=FILES.verdict,
    log:
        FINETUNE.log(verdict.run),
    localrule: True
    params:
        call=RUN.call(
            verdict.run,
            WHOLE_BASE,
            root=CONFIG.inputs.root,
            base=FINETUNE.base,
            weights=FINETUNE.held_out_weights,
            jobs=RUN.jobs,
        ),
