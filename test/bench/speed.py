"""Speed, as ratios to the same calls on the cache disk and to plain TCP, measured side by side.

Contenders take turns, after a round to warm up; a figure is the median of the rounds' ratios.
"""

import io
import os
import statistics
import subprocess
import tarfile
import time
from pathlib import Path

from harness import MIB, Job, SlowStore, blob, evict, workspace

from .figures import report, timed

ROUNDS = 9
LARGE, SMALL, SMALL_FILES, CHECKPOINT, PEER = 512 * MIB, 110 * 1024, 2000, 176 * MIB, 128 * MIB
UNPACKED_FILES = 10_000


def compare(size, baseline, contenders):
    """`contenders` maps a name to its target and to a function that gives its seconds."""
    rounds = [[baseline(), *(run() for _, run in contenders.values())] for _ in range(ROUNDS + 1)][1:]

    def speed(column):
        return f"{size / statistics.median(seconds[column] for seconds in rounds) / 1e9:.2f}"

    for column, (name, (target, _)) in enumerate(contenders.items(), 1):
        ratios = [seconds[0] / seconds[column] for seconds in rounds]
        ratio = statistics.median(ratios)
        detail = f"{min(ratios):.2f} to {max(ratios):.2f}; {speed(column)} against {speed(0)} GB/s"
        report(name, f"{ratio:.2f}", detail, f"from {target}", ratio >= target)


def evict_cache(node):
    for file in (node.cache / "cistern-cache/data").iterdir():
        evict(file, sync=True)


def large_reads(disk, nodes):
    def from_ssd(root, node=None):
        if node:
            evict_cache(node)
        evict(root / "large", sync=True)
        return timed("read", root / "large")

    targets = {"passthrough": 0.85, "no passthrough": 0.5}
    compare(
        LARGE,
        lambda: from_ssd(disk),
        {
            f"large cached file from SSD, {mode}": (targets[mode], lambda node=node: from_ssd(node.path, node))
            for mode, node in nodes.items()
        },
    )


def small_reads(disk, node):
    def read(root):
        return timed("read", *(root / f"small/{index}" for index in range(SMALL_FILES)))

    compare(SMALL * SMALL_FILES, lambda: read(disk), {"110 KiB files in memory": (0.4, lambda: read(node.path))})


def checkpoints(folder, node):
    def write(root):
        seconds = timed("write", root / "checkpoint", CHECKPOINT)
        (root / "checkpoint").unlink()
        node.drain()
        return seconds

    name = "176 MiB checkpoint, open to close"
    compare(CHECKPOINT, lambda: write(folder), {name: (0.25, lambda: write(node.path))})


def partner_copies(without, with_copies):
    """The partner shares this machine's cores, so the copies of the first shards compete with writing the last."""

    def stall(node, shards):
        files = [node / f"shard{index}" for index in range(shards)]
        seconds = timed("write", *files, CHECKPOINT // shards)
        node.await_copies()
        node.drain()
        for file in files:
            file.unlink()
        node.drain()
        return seconds

    for shards in 1, 8:
        rounds = [(stall(without, shards), stall(with_copies, shards)) for _ in range(2 * ROUNDS + 1)][1:]
        ratios = [copied / plain for plain, copied in rounds]
        added = statistics.median(ratios) - 1
        detail = f"{min(ratios) - 1:+.0%} to {max(ratios) - 1:+.0%}"
        report(f"copies' part in the stall, 176 MiB in {shards}", f"{added:+.0%}", detail, "up to 25%", added <= 0.25)


def peer_reads(writer, reader):
    def read():
        timed("write", writer / "shard", PEER)
        writer.drain()
        before = reader.status()["read_bytes"]["peer"]
        seconds = timed("read", reader / "shard")
        assert reader.status()["read_bytes"]["peer"] - before == PEER
        evict(reader / "shard")
        (writer / "shard").unlink()
        writer.drain()
        evict_cache(reader)
        return seconds

    compare(PEER, lambda: timed("tcp", PEER), {"large file from a peer, against plain TCP": (0.3, read)})


def unpacking(folder, cleanup):
    """One round each, since the store takes a minute."""

    def files_a_second(target):
        target.mkdir()
        began = time.monotonic()
        subprocess.run(["tar", "-xf", folder / "archive", "--no-same-owner", "-C", target], check=True, timeout=400)
        return UNPACKED_FILES / (time.monotonic() - began)

    folder.mkdir()
    with tarfile.open(folder / "archive", "w") as archive:
        for index in range(UNPACKED_FILES):
            member = tarfile.TarInfo(f"{index // 100}/{index}")
            member.size = 4096
            archive.addfile(member, io.BytesIO(blob(index, member.size)))
    store = SlowStore(folder)
    cleanup.callback(store.close)
    store.set(latency_us=1000)
    job = Job(folder, store.path, 1)
    cleanup.callback(job.close)
    direct, mounted = files_a_second(store.path / "direct"), files_a_second(job.mount()[0] / "mounted")
    store.set(latency_us=0)
    job.unmount()
    assert sum(len(files) for _, _, files in os.walk(store.disk / "mounted")) == UNPACKED_FILES
    report("unpacking over a 1 ms store, files a second", f"{mounted:.0f}", "", "from 1000", mounted >= 1000)
    detail = f"the store alone: {direct:.0f}"
    report("the same, against that store", f"{mounted / direct:.1f}", detail, "from 2", mounted >= 2 * direct)


def idleness(job):
    def cpu_seconds(node):
        tasks = Path(f"/proc/{node.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    def resident(node):
        return int(Path(f"/proc/{node.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / MIB

    before, seconds = job.each(cpu_seconds), 10
    time.sleep(seconds)
    share = max(after - began for began, after in zip(before, job.each(cpu_seconds), strict=True)) / seconds
    memory = max(job.each(resident))
    report(
        "idle daemon, share of a core", f"{share:.3%}", "the busier of two, after that work", "under 1%", share < 0.01
    )
    report("idle daemon, memory", f"{memory:.0f} MiB", "the larger of two, after that work", "under 150", memory < 150)


def main():
    with workspace() as (folder, cleanup):

        def mount(name, nodes, *options):
            (folder / name).mkdir()
            job = Job(folder / name, disk, nodes)
            cleanup.callback(job.close)
            return job.mount(*options, "--job", name, cache="2G")

        disk = folder / "backing"
        (disk / "small").mkdir(parents=True)
        with open(disk / "large", "wb") as file:
            for index in range(LARGE // MIB):
                file.write(blob(index, MIB))
        for index in range(SMALL_FILES):
            (disk / f"small/{index}").write_bytes(blob(index, SMALL))

        nodes = {"passthrough": mount("first", 1)[0], "no passthrough": mount("second", 1, "--no-passthrough")[0]}
        if not (status := nodes["passthrough"].status())["passthrough"]:
            print(f"passthrough is not measured: {status['passthrough_reason']}")
            nodes.pop("passthrough").unmount()
        large_reads(disk, nodes)
        small_reads(disk, nodes["no passthrough"])
        checkpoints(folder, nodes["no passthrough"])
        for node in nodes.values():
            node.unmount()

        began = time.monotonic()
        pair = mount("pair", 2, "--no-passthrough")
        ready = time.monotonic() - began
        peer_reads(*pair)
        idleness(pair)
        single = mount("single", 2, "--no-passthrough", "--copies", 1)
        partner_copies(single[1], pair[1])
        single.unmount()
        report("mount of two nodes", f"{ready:.2f} s", "until both answer `status`", "under 2", ready < 2)
        pair.unmount()
        unpacking(folder / "unpacking", cleanup)
