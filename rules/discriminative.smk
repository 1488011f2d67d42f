from egsmith.products.discriminative.options import FILES

DEGS = RUN.builds[FILES.name]


# The model's kind has chosen the build, and only that of nnet3 is shuffled one by one.
include: f"discriminative_{'nnet3' if DEGS.holding() else 'nnet2'}.smk"
