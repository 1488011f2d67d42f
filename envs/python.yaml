# For CI: the oldest Python that egsmith supports, in a build with profile-guided optimization.
channels:
  - conda-forge
dependencies:
  - python=3.11
