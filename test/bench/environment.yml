name: cistern-peers
channels:
  - conda-forge
dependencies:
  - rclone
  - seaweedfs
  - matplotlib-base
