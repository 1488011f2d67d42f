# Snakemake applies this to every run of the Snakefile beside it.
scheduler: greedy
rerun-incomplete: true
