"""endure.py ROOT RANK MEETING: trains, saves, loads and rotates on two ranks, until rank 0's input ends."""

import os
import select
import shutil
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

root, rank = Path(sys.argv[1]), int(sys.argv[2])
run = root / "endured"


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        with open(root / f"sample{index}", "rb") as file:
            sample = file.read()
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert sample == bytes([index]) * 100_000
        return torch.full((512,), index / 64)


def must_stop():
    word = torch.tensor(rank == 0 and bool(select.select([sys.stdin], [], [], 0)[0]))
    dist.broadcast(word, 0)
    return word.item()


torch.set_num_threads(1)
dist.init_process_group("gloo", init_method=f"file://{sys.argv[3]}", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 2048))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
loader = torch.utils.data.DataLoader(Samples(), batch_size=16, shuffle=True, num_workers=1, persistent_workers=True)
step = 0
while not must_stop():
    for batch in loader:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    state, folder = model.state_dict(), run / f"step-{step}"
    dcp.save(state, checkpoint_id=folder)
    torch.save(state, folder / f"rank{rank}.pt")
    dist.barrier()
    loaded = {name: torch.zeros_like(value) for name, value in state.items()}
    dcp.load(loaded, checkpoint_id=folder)
    for copy in loaded, torch.load(folder / f"rank{1 - rank}.pt", mmap=True):
        assert all(torch.equal(copy[name], value) for name, value in state.items())
    with open(run / "log", "a") as log:
        print(f"{step}:{rank}", file=log)
    if rank == 0 and step >= 2:
        shutil.rmtree(run / f"step-{step - 2}")
    step += 1
dist.destroy_process_group()
