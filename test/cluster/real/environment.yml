name: cistern-real
channels:
  - conda-forge
dependencies:
  - python=3.11
  - apptainer
  - jaxlib=*=cpu*
  - numpy
  - orbax-checkpoint>=0.11.39
  - zarr>=3
