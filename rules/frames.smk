# The other rules of egs are in product.smk and shuffled.smk.


use rule step as count_classes with:
    """Count the frames of each class. With a frequency-power, randomize waits for all these jobs."""
    input:
        selection=rules.select_egs.output,
    output:
        layout.part("egs", "classes", JOB),
    log:
        "logs/egs.count_classes.{job}.log",
    params:
        call=RUN.call("products.frames.randomize:count_classes", jobs=RUN.jobs),


RUN.after("egs", "counted", rules.count_classes.output)
