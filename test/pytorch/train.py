"""A small data-parallel training run that uses files as real ones do.

train.py prepare ROOT          writes the dataset
train.py train ROOT RANK FILE  one of two ranks, which meet through FILE; resumes from the newest checkpoint
train.py verify ROOT           compares the newest checkpoint's three formats, and prints its digest
"""

import hashlib
import os
import shutil
import sys
from pathlib import Path

import numpy
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.utils.data import DataLoader, Dataset, DistributedSampler

SAMPLES, FEATURES, EPOCHS_A_RUN = 128, 1024, 2


class Samples(Dataset):
    """A file for each sample, and their labels in one mapped array."""

    def __init__(self, root):
        self.root = root
        self.labels = numpy.load(root / "labels.npy", mmap_mode="r")

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return torch.load(self.root / f"{index % 4}/{index}.pt"), int(self.labels[index])


def make_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(FEATURES, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 4))


def prepare(root):
    torch.manual_seed(1)
    for index in range(SAMPLES):
        (root / f"data/{index % 4}").mkdir(parents=True, exist_ok=True)
        torch.save(torch.randn(FEATURES), root / f"data/{index % 4}/{index}.pt")
    numpy.save(root / "data/labels.npy", numpy.arange(SAMPLES) % 4)
    (root / "run").mkdir()


def save(model, run, epoch, rank):
    """Rank 0 renames a directory that holds rank 1's files, moves the pointer, and rotates."""
    partial = run / f"epoch-{epoch}.tmp"
    dcp.save(model.state_dict(), checkpoint_id=partial)
    if rank == 0:
        torch.save(model.state_dict(), partial / "model.pt")
    else:
        safetensors.torch.save_file(model.state_dict(), partial / "model.safetensors")
    dist.barrier()
    if rank == 0:
        partial.rename(run / f"epoch-{epoch}")
        (run / "latest").write_text(str(epoch))
        shutil.rmtree(run / f"epoch-{epoch - 1}", ignore_errors=True)
    dist.barrier()


def train(root, rank, meeting):
    dist.init_process_group("gloo", init_method=f"file://{meeting}", rank=int(rank), world_size=2)
    run, model, first, rank = root / "run", make_model(), 0, int(rank)
    if (run / "latest").exists():
        first = int((run / "latest").read_text()) + 1
        dcp.load(model.state_dict(), checkpoint_id=run / f"epoch-{first - 1}")
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    samples = Samples(root / "data")
    sampler = DistributedSampler(samples)
    with open(run / "log", "a", buffering=1) as log:
        for epoch in range(first, first + EPOCHS_A_RUN):
            sampler.set_epoch(epoch)
            for inputs, labels in DataLoader(samples, 16, sampler=sampler, num_workers=1):
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(parallel(inputs), labels)
                loss.backward()
                optimizer.step()
                log.write(f"{epoch} {rank} {loss.item()}\n")
            # It is mapped, and read only after the rotation has deleted it.
            before = torch.load(run / f"epoch-{epoch - 1}/model.pt", mmap=True) if epoch > 0 else {}
            save(model, run, epoch, rank)
            log.write(f"{epoch} {rank} followed {digest(before)}\n")
    # If it outlives the group, Gloo's threads can deadlock with it over the GIL.
    del parallel
    dist.destroy_process_group()


def digest(state):
    return hashlib.sha1(b"".join(state[name].numpy().tobytes() for name in sorted(state))).hexdigest()


def verify(root):
    newest = root / f"run/epoch-{(root / 'run/latest').read_text()}"
    sharded = make_model().state_dict()
    dcp.load(sharded, checkpoint_id=newest, no_dist=True)
    others = torch.load(newest / "model.pt"), safetensors.torch.load_file(newest / "model.safetensors")
    assert {digest(state) for state in others} == {digest(sharded)} != {digest(make_model().state_dict())}
    print(digest(sharded))


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    {"prepare": prepare, "train": train, "verify": verify}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
