"""What the cache's policies gain over a slow backing store. Each experiment has a store and jobs of its own."""

import os
import statistics
import time

from harness import MIB, Dataset, cistern

from .contenders import Rclone
from .figures import report, timed

SMALL = 110 * 1024


def store_bytes(site, work):
    """With a pause, in which a daemon lets go of what it has only in memory."""
    before = site.store.counts()["read_bytes"]
    work()
    time.sleep(1.5)
    return site.store.counts()["read_bytes"] - before


def read_once(root, names):
    """No kernel keeps the files afterwards."""
    for name in names:
        with open(root / name, "rb", buffering=0) as file:
            file.read()
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def half_a_dataset(site):
    data = Dataset(site.store.disk, "data", 1200, 2 * SMALL, 12)
    space = data.bytes // 2

    def hits(root):
        missed = [store_bytes(site, lambda e=epoch: read_once(root, data.shuffled(e))) for epoch in range(4)]
        return 1 - statistics.mean(missed[1:]) / data.bytes

    site.store.set(latency_us=1000)
    (node,) = job = site.job(1).mount(cache=f"{space}B")
    own = hits(node.path)
    share = node.status()["cache"]["home_bytes"] / data.bytes
    job.unmount()
    detail = f"{own:.1%} hits; it holds {share:.1%}"
    report("half a dataset: hits over the cached share", f"{own / share:.2f}", detail, "from 0.95", own >= 0.95 * share)
    if "PEERS" not in os.environ:
        return print("rclone is not measured: it comes with the conda-forge toolchain")

    peers = hits(Rclone(site, f"--vfs-cache-max-size={space}B", "--vfs-cache-poll-interval=1s").path)
    return report(
        "the same for rclone, of the same space", f"{2 * peers:.2f}", f"{peers:.1%} hits", "below ours", peers < own
    )


def copies(site):
    data = Dataset(site.store.disk, "data", 2000, SMALL, 10)
    site.store.set(latency_us=1000)
    job = site.job(4).mount(apart=True)
    job.each(lambda node: read_once(node.path, data.shuffled(node.rank)))
    before = job.total("read_bytes", "peer")
    job.each(lambda node: read_once(node.path, data.shuffled(node.rank + 4)))
    again = job.total("read_bytes", "peer") - before
    job.unmount()
    report("room for all: bytes asked of a peer again", str(again), "four nodes, each reading all", "0", again == 0)

    job = site.job(4).mount(cache=f"{data.bytes * 6 // 10}B", apart=True)
    shares = []
    for epoch in range(7):
        before = job.total("read_bytes", "local")
        store_bytes(site, lambda e=epoch: job.each(lambda node: read_once(node.path, data.shuffled(e)[node.rank :: 4])))
        shares.append((job.total("read_bytes", "local") - before) / data.bytes)
    job.unmount()
    detail = "by epoch: " + " ".join(f"{share:.1%}" for share in shares)
    local = statistics.mean(shares[3:])
    report("room for 60%: local reads from epoch 4", f"{local:.1%}", detail, "from 55%", local >= 0.55)


def source_choice(site):
    data = Dataset(site.store.disk, "data", 800, SMALL, 4)
    slow_disk = site.slow_store("peer")

    def mean_time(mode, store_us, peer_us):
        job = site.job(4)
        job[1].cache = slow_disk.path / job.folder.name
        job.mount("--read-source", mode, "--no-fill", "--recheck", 3600, apart=True)
        cistern("warm", job[0].path)
        names = data.shuffled(0)[: 100 if mode == "backing" and store_us > peer_us else None]
        for name in names:
            (job[0] / name).stat()
        site.store.set(latency_us=store_us)
        slow_disk.set(latency_us=peer_us)
        seconds = timed("read", *(job[0] / name for name in names))
        site.store.set(latency_us=0)
        slow_disk.set(latency_us=0)
        job.unmount()
        return seconds / len(names)

    for name, latencies, rounds in ("one peer", (2000, 20_000), 1), ("the store", (20_000, 0), 5):
        runs = [(mean_time("auto", *latencies), mean_time("peers", *latencies)) for _ in range(rounds)]
        auto, peers = map(statistics.median, zip(*runs, strict=True))
        backing = mean_time("backing", *latencies)
        ratio = auto / min(peers, backing)
        detail = f"{auto * 1e3:.2f} ms; always peers {peers * 1e3:.2f}, always the store {backing * 1e3:.2f}"
        report(f"{name} slowed: read time over the best fixed", f"{ratio:.2f}", detail, "up to 1.3", ratio <= 1.3)


def first_epoch(site):
    data = Dataset(site.store.disk, "data", 1500, SMALL, 10)
    names = data.shuffled(0)

    def seconds(has_plan):
        (node,) = job = site.job(1).mount()
        began = time.monotonic()
        if has_plan:
            cistern("plan", node.path, "-", input="\n".join(names))
        timed("read", *(node / name for name in names))
        taken = time.monotonic() - began
        job.unmount()
        return taken

    site.store.set(latency_us=2000)
    direct = timed("read", *(site.store.path / name for name in names))
    for name, has_plan, target in ("with a plan", True, 4), ("without", False, 1.5):
        taken = statistics.median(seconds(has_plan) for _ in range(3))
        detail = f"{taken:.2f} s against {direct:.2f} s"
        report(
            f"first epoch at 2 ms, {name}: gain",
            f"{direct / taken:.1f}",
            detail,
            f"from {target}",
            direct >= target * taken,
        )


def warming(site):
    cap = 100 * MIB
    parts = Dataset(site.store.disk, "small", 2000, SMALL, 10), Dataset(site.store.disk, "large", 4, 100 * MIB)
    site.store.set(latency_us=1000, bandwidth=cap)
    first = site.job(4).mount(apart=True)
    began = time.monotonic()
    cistern("warm", first[0].path)
    ratio = sum(part.bytes for part in parts) / (time.monotonic() - began) / cap
    first.unmount()
    report("warm, over the store's cap", f"{ratio:.2f}", "four nodes, 100 MiB/s", "from 0.9", ratio >= 0.9)

    second = site.job(4)
    for node in second:
        node.cache = first[3 - node.rank].cache
    second.mount(apart=True)
    names = [name for part in parts for name in part.names]
    again = store_bytes(site, lambda: second.each(lambda node: read_once(node.path, names[node.rank :: 4])))
    second.unmount()
    report("a second job: bytes read from the store", str(again), "the same caches, other ranks", "0", again == 0)


EXPERIMENTS = [half_a_dataset, copies, source_choice, first_epoch, warming]
