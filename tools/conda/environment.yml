name: cistern-packaging
channels:
  - conda-forge
dependencies:
  - rattler-build
