# For the test of `--sdm conda`: Snakemake calls `conda` itself, and takes no micromamba.
channels:
  - conda-forge
dependencies:
  - conda>=24.7.1
