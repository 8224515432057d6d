name: cistern-peers
channels:
  - conda-forge
dependencies:
  - rclone
