"""A data-parallel PyTorch job that knows nothing of Cistern.

It trains on a file for each sample, saves a checkpoint after each epoch, and resumes from the newest. After SIGUSR1 it
finishes the epoch, saves, and asks Slurm to requeue it. Start it with srun, mpirun or torchrun:

    python train.py ROOT [EPOCHS]
"""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.utils.data import DataLoader, DistributedSampler

SAMPLES, FEATURES, CLASSES = 256, 1024, 4


def join_ranks() -> int:
    def first(*names: str, default: int) -> int:
        return next((int(os.environ[name]) for name in names if name in os.environ), default)

    os.environ.setdefault("MASTER_ADDR", os.environ.get("SLURM_LAUNCH_NODE_IPADDR", "127.0.0.1"))
    os.environ.setdefault("MASTER_PORT", str(20000 + first("SLURM_JOB_ID", default=0) % 10000))
    rank = first("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID", default=0)
    ranks = first("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", default=1)
    dist.init_process_group("gloo", rank=rank, world_size=ranks)
    return rank


def make_dataset(data: Path) -> None:
    partial = data.with_suffix(".tmp")
    partial.mkdir(parents=True, exist_ok=True)
    for index in range(SAMPLES):
        torch.save((torch.randn(FEATURES) + index % CLASSES, index % CLASSES), partial / f"{index}.pt")
    partial.rename(data)


def checkpoints(run: Path) -> list[Path]:
    """Those that are complete, oldest first."""
    return sorted((marker.parent for marker in run.glob("epoch-*/.metadata")), key=lambda path: int(path.name[6:]))


def save(model: torch.nn.Module, run: Path, epochs: int, rank: int) -> None:
    dcp.save(model.state_dict(), checkpoint_id=run / f"epoch-{epochs}")
    if rank == 0:
        for old in checkpoints(run)[:-1]:
            shutil.rmtree(old)
        print(f"saved epoch-{epochs}", flush=True)
    dist.barrier()


def main(root: Path, epochs: int) -> None:
    warned = torch.zeros(1)
    signal.signal(signal.SIGUSR1, lambda *_: warned.fill_(1))
    rank = join_ranks()
    torch.manual_seed(0)
    data, run = root / "data", root / "run"
    if rank == 0 and not data.exists():
        make_dataset(data)
    dist.barrier()

    model = torch.nn.Sequential(torch.nn.Linear(FEATURES, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, CLASSES))
    done = 0
    for newest in checkpoints(run)[-1:]:
        dcp.load(model.state_dict(), checkpoint_id=newest)
        done = int(newest.name[6:])
        if rank == 0:
            print(f"resumed from {newest.name}", flush=True)

    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    files = sorted(data.iterdir())
    sampler = DistributedSampler(files)
    loader = DataLoader(files, 32, sampler=sampler, collate_fn=lambda batch: [torch.load(file) for file in batch])
    for epoch in range(done, epochs):
        sampler.set_epoch(epoch)
        for batch in loader:
            inputs, labels = torch.utils.data.default_collate(batch)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(parallel(inputs), labels).backward()
            optimizer.step()
        stops = warned.clone()
        dist.all_reduce(stops)
        save(model, run, epoch + 1, rank)
        if stops.item():
            if rank == 0:
                subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=True)
            break


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 10)
    # Only now: if DistributedDataParallel outlives this, Gloo's threads can deadlock with it over the GIL.
    dist.destroy_process_group()
