"""How one node's data path grows with its processes and data workers. It says little on fewer than 8 cores."""

import os
import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from harness import MIB

from .contenders import CISTERN, DISK, Cistern, Contender
from .figures import Ratios, report, timed
from .shapes import run
from .speed import take_turns

SHARD, ROUNDS = 96 * MIB, 5
CORES = len(os.sched_getaffinity(0))
COUNTS = [count for count in (1, 2, 4, 8) if count <= max(1, CORES // 2)]


def speed(count, seconds):
    return f"{count * SHARD / statistics.median(seconds) / 1e9:.2f} GB/s"


def savers(site):
    disk = site.store.disk
    field = [Contender(DISK, disk, disk), Cistern(site, CISTERN, "--no-passthrough", backing=disk)]
    for count in COUNTS:

        def save(contender, count=count):
            folder = contender.path / f"save-{time.monotonic_ns()}"
            folder.mkdir()
            seconds = run(contender, lambda *_: ("write", folder, count, SHARD, 4 * MIB), count)
            contender.settle()
            shutil.rmtree(folder)
            contender.settle()
            return seconds

        seconds = take_turns(field, save, ROUNDS)
        ratios = Ratios(seconds[DISK], seconds[CISTERN])
        detail = f"{ratios.range}; {speed(count, seconds[CISTERN])}"
        report(f"{count} processes save, against the disk", f"{ratios.median:.2f}", detail)


def peer_readers(site):
    """Always as many readers, against as many plain TCP connections."""
    readers = COUNTS[-1]
    (site.folder / "shards").write_text("\n".join(f"shard{index}" for index in range(readers)))

    def plain_tcp():
        with ThreadPoolExecutor(readers) as pool:
            return max(pool.map(lambda _: timed("tcp", SHARD), range(readers)))

    def read(job):
        writer, reader = job
        shards = [writer / f"shard{index}" for index in range(readers)]
        timed("write", *shards, SHARD)
        writer.drain()
        before = reader.read_bytes("peer"), job.cpu_seconds()
        seconds = run(
            Contender(CISTERN, reader.path, None), lambda _, path: ("files", path, site.folder / "shards"), readers
        )
        used = [now - then for now, then in zip(job.cpu_seconds(), before[1], strict=True)]
        assert reader.read_bytes("peer") - before[0] >= readers * SHARD
        for shard in shards:
            shard.unlink()
        writer.drain()
        return seconds, *used

    for workers in 0, *COUNTS:
        job = site.job(2, site.store.disk).mount("--no-passthrough", "--copies", 1, "--workers", workers, cache="1G")
        plain, own, whole, control = zip(*[(plain_tcp(), *read(job)) for _ in range(ROUNDS + 1)][1:], strict=True)
        ratios = Ratios(plain, own)
        cost = f"{statistics.median(whole) / (readers * SHARD) * 2**30:.2f} CPU s/GiB"
        detail = f"{ratios.range}; {speed(readers, own)}; {cost}, {sum(control) / sum(whole):.0%} in control threads"
        report(f"{readers} read from a peer with {workers} workers, against TCP", f"{ratios.median:.2f}", detail)
        job.unmount()
        for node in job:
            shutil.rmtree(node.cache)


EXPERIMENTS = [savers, peer_readers]
