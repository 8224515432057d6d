name: cistern-pytorch
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu
  - numpy
  - safetensors
  - h5py
