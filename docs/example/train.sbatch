#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2 --time=30
#SBATCH --signal=USR1@120 --requeue --open-mode=append
srun cistern run --in-place "$1" -- python train.py "$@"
