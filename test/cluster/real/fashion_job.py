"""`fashion_job.py DIRECTORY RANK EPOCHS`: one of two ranks that fit a linear classifier to Fashion-MNIST.

Each reads all of the dataset in every epoch, trains on its half, and saves a shard. Rank 0 commits the checkpoint.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy

root, rank, epochs = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])


def batches(prefix):
    for path in sorted(root.glob(f"data/{prefix}-*")):
        rows = numpy.fromfile(path, dtype="uint8").reshape(-1, 1 + 28 * 28)
        yield rows[:, 1:], rows[:, 0]


def await_file(path):
    while not path.exists():
        time.sleep(0.2)


weights = numpy.zeros((28 * 28, 10), "float32")
for epoch in range(1, epochs + 1):
    for images, labels in batches("train"):
        # An emulated processor is slow, so most samples are only read.
        for start in range(rank * 50, 600, 100):
            inputs = images[start : start + 50] / numpy.float32(255)
            odds = numpy.exp((scores := inputs @ weights) - scores.max(1, keepdims=True))
            errors = odds / odds.sum(1, keepdims=True)
            errors[numpy.arange(50), labels[start : start + 50]] -= 1
            weights -= 0.1 / 50 * inputs.T @ errors

    work, done = root / f"epoch-{epoch}.tmp", root / f"epoch-{epoch}"
    work.mkdir(exist_ok=True)
    with open(work / f"part-{rank}", "wb") as file:
        # The padding stands in for an optimiser's state.
        numpy.savez(file, weights=weights, padding=numpy.full(1 << 20, epoch, "float32"))
        file.flush()
        os.fsync(file.fileno())
    (work / f"part-{rank}").rename(work / f"shard-{rank}.npz")
    if rank == 0:
        await_file(work / "shard-1.npz")
        work.rename(done)
    await_file(done)
    weights = sum(numpy.load(done / f"shard-{other}.npz")["weights"] for other in (0, 1)) / 2

images, labels = next(batches("test"))
print(json.dumps({"accuracy": float(((images[:1000] @ weights).argmax(1) == labels[:1000]).mean())}))
