# Snakemake applies this to runs of the Snakefile beside it. Only their speed rests on it.
scheduler: greedy
