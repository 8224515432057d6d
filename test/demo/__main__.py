"""The main job on four nodes of this machine, over a slow backing store, with Cistern and without."""

import multiprocessing
import os
import random
import shutil
import sys
import time
import zlib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from harness import MIB, Job, SlowStore, blob, evict, workspace

NODES, LOADERS, EPOCHS, CHECKPOINTS = 4, 4, 2, 3
REAL_TREE, MOST_REAL_FILES = Path("/usr/include"), 2500
SHARDS, SHARD_SIZE, CHECKPOINT_SHARD_SIZE = 4, 32 * MIB, 32 * MIB
LATENCY_US, BANDWIDTH = 1000, 50 * MIB
SECONDS_BETWEEN_CHECKPOINTS = 2


def make_dataset(root):
    """Returns each file's size and checksum."""
    real = sorted(path for path in REAL_TREE.rglob("*") if path.is_file())[:MOST_REAL_FILES]
    files = {f"include/{path.relative_to(REAL_TREE)}": path.read_bytes() for path in real}
    files |= {f"shards/{index}.tar": blob(index, SHARD_SIZE) for index in range(SHARDS)}
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return {name: (len(data), zlib.crc32(data)) for name, data in files.items()}


def read_epoch(root, dataset, seed):
    def check(name):
        data = (root / name).read_bytes()
        assert (len(data), zlib.crc32(data)) == dataset[name], f"{root / name} is wrong"

    with ThreadPoolExecutor(LOADERS) as loaders:
        list(loaders.map(check, random.Random(seed).sample(sorted(dataset), len(dataset))))


def checkpoint_shard(step, rank):
    return blob((step, rank), MIB) * (CHECKPOINT_SHARD_SIZE // MIB)


def save_shard(directory, step, rank):
    with open(directory / f"shard{rank}", "wb") as file:
        file.write(checkpoint_shard(step, rank))


def train(roots, run, dataset, store, job=None):
    """One process for each node. Returns the rows of the report."""
    rows = {}
    with ProcessPoolExecutor(NODES, multiprocessing.get_context("fork")) as ranks:

        def timed_on_all(work, *arguments):
            began = time.monotonic()
            list(ranks.map(work, *arguments))
            return time.monotonic() - began

        def sources():
            counted = {source: job.total("read_bytes", source) if job else 0 for source in ("peer", "local")}
            return {"backing": store.counts()["read_bytes"], **counted}

        for epoch in range(1, EPOCHS + 1):
            before = sources()
            seconds = timed_on_all(read_epoch, roots, [dataset] * NODES, range(epoch * NODES, (epoch + 1) * NODES))
            rows[f"epoch {epoch}"] = f"{seconds:.2f} s"
            labels = {"backing": "the backing store", "peer": "peers", "local": "the node's own cache"}
            for source, total in sources().items():
                rows[f"  from {labels[source]}, epoch {epoch}"] = f"{(total - before[source]) / MIB:.1f} MiB"
            # A real dataset would not fit in memory.
            for root in roots if job else []:
                for name in dataset:
                    evict(root / name)

        stalls = []
        for step in range(1, CHECKPOINTS + 1):
            time.sleep(SECONDS_BETWEEN_CHECKPOINTS)
            began = time.monotonic()
            (roots[0] / run / f"step{step}").mkdir(parents=True)
            timed_on_all(save_shard, [root / run / f"step{step}" for root in roots], [step] * NODES, range(NODES))
            (roots[0] / run / "latest").write_text(str(step))
            if step > 1:
                shutil.rmtree(roots[0] / run / f"step{step - 1}")
            stalls.append(time.monotonic() - began)
        rows["checkpoint stall, mean"] = f"{sum(stalls) / len(stalls):.2f} s"
    rows["drain after the last checkpoint"] = "none"
    if job:
        began = time.monotonic()
        job[0].drain()
        rows["drain after the last checkpoint"] = f"{time.monotonic() - began:.2f} s"
    return rows


def verify(disk, dataset):
    read_epoch(disk, dataset, 0)
    assert sorted(os.listdir(disk)) == ["cached", "direct", "include", "shards"], "something is left over"
    last = disk / "cached" / f"step{CHECKPOINTS}"
    assert sorted(os.listdir(last.parent)) == ["latest", last.name], "the rotation went wrong"
    assert (last.parent / "latest").read_text() == str(CHECKPOINTS)
    assert len(os.listdir(last)) == NODES
    for rank in range(NODES):
        assert (last / f"shard{rank}").read_bytes() == checkpoint_shard(CHECKPOINTS, rank), f"shard {rank} is wrong"


def main():
    with workspace() as (folder, cleanup):
        store = SlowStore(folder)
        cleanup.callback(store.close)
        dataset = make_dataset(store.disk)
        store.set(latency_us=LATENCY_US, bandwidth=BANDWIDTH)
        size = sum(size for size, _ in dataset.values())
        print(f"{NODES} nodes each read {len(dataset)} files ({size / MIB:.1f} MiB: {REAL_TREE} and {SHARDS} shards)")
        print(f"for {EPOCHS} shuffled epochs, then save and rotate {CHECKPOINTS} checkpoints", end=" ")
        print(f"of {NODES * CHECKPOINT_SHARD_SIZE // MIB} MiB.")
        print(f"The backing store takes {LATENCY_US / 1000:g} ms a call and {BANDWIDTH // MIB} MiB/s in all.\n")

        print("Without Cistern...", flush=True)
        direct = train([store.path] * NODES, "direct", dataset, store)
        print("With Cistern...\n", flush=True)
        job = Job(folder, store.path, NODES)
        cleanup.callback(job.close)
        job.mount()
        cached = train([node.path for node in job], "cached", dataset, store, job)
        job.unmount()

        print(f"{'':<40}{'without':>12}{'with Cistern':>16}")
        for name, figure in cached.items():
            print(f"{name.split(', epoch')[0]:<40}{direct[name]:>12}{figure:>16}")
        print("Reads that the kernel answers alone, by passthrough, are in no node's count.")
        verify(store.disk, dataset)
        print("\nUnmounted. Every byte read was right, and the backing store holds the last checkpoint, whole.")


sys.exit(main())
