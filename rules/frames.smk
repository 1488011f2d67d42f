from egsmith.products.frames import randomize
from egsmith.products.frames.options import FILES

# The other rules of egs are in product.smk and shuffled.smk.
EGS = RUN.builds[FILES.name]
RUN.joining(FILES.all_counted, FILES.classes)


use rule step as count_classes with:
    """Count the frames of each class. With a frequency-power, randomize waits for all these jobs."""
    input:
        selection=rules.select_egs.output,
    output:
        FILES.classes(),
    log:
        EGS.log(randomize.count_classes),
    params:
        call=RUN.call(randomize.count_classes, jobs=RUN.jobs),
