# Snakemake applies this to every run of the Snakefile beside it.
scheduler: greedy
rerun-incomplete: true
# A catalog can keep its bytes while the shards behind it change, so equal checksums prove nothing.
max-checksum-file-size: 0
