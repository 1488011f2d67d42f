# The reference for tests and benchmarks. egsmith itself never needs it.
channels:
  - conda-forge
dependencies:
  - kaldi=5.5.1172=cpu*
