"""Moving bytes between nodes and to and from the store, and what that leaves for the accelerators."""

import io
import os
import statistics
import subprocess
import tarfile
import time

from harness import MIB, blob, cistern, evict

from .figures import Ratios, make_old, report, timed
from .speed import CHECKPOINT, bench

ROUNDS = 9
PEER, FIRST_READ, UNPACKED_FILES = 128 * MIB, 256 * MIB, 10_000
SHAPES = "unet3d", "resnet50", "cosmoflow"


def compare(name, target, size, baseline, own, rounds=ROUNDS):
    """The two functions give their seconds."""
    theirs, ours = zip(*[(baseline(), own()) for _ in range(rounds + 1)][1:], strict=True)
    ratios = Ratios(theirs, ours)
    speeds = " against ".join(f"{size / statistics.median(seconds) / 1e9:.2f}" for seconds in (ours, theirs))
    report(name, f"{ratios.median:.2f}", f"{ratios.range}; {speeds} GB/s", f"from {target}", ratios.median >= target)


def peer_reads(site):
    used = []

    def read():
        timed("write", writer / "shard", PEER)
        writer.drain()
        before = reader.read_bytes("peer")
        began = job.cpu_seconds()
        seconds = timed("read", reader / "shard")
        used.append([now - then for now, then in zip(job.cpu_seconds(), began, strict=True)])
        assert reader.read_bytes("peer") - before == PEER
        evict(reader / "shard")
        (writer / "shard").unlink()
        writer.drain()
        for file in (reader.cache / "cistern-cache/data").iterdir():
            evict(file, sync=True)
        return seconds

    writer, reader = job = site.job(2, site.store.disk).mount("--no-passthrough", cache="2G")
    compare("large file from a peer, against plain TCP", 0.6, PEER, lambda: timed("tcp", PEER), read)
    idleness(job)
    job.unmount()
    writer, reader = job = site.job(2, site.store.disk).mount("--no-passthrough", "--workers", 4, cache="2G")
    used.clear()
    compare("the same with four workers", 0.6, PEER, lambda: timed("tcp", PEER), read)
    whole, control = map(sum, zip(*used[1:], strict=True))
    detail = f"both daemons: {whole / len(used[1:]) / PEER * 2**30:.2f} CPU s/GiB"
    report("the control threads' share of that", f"{control / whole:.1%}", detail, "under 15%", control < 0.15 * whole)


def idleness(job):
    before, seconds = [node.cpu_seconds() for node in job], 10
    time.sleep(seconds)
    share = max(node.cpu_seconds() - began for node, began in zip(job, before, strict=True)) / seconds
    memory = max(node.memory("VmRSS") for node in job) / MIB
    report("idle daemon, share of a core", f"{share:.3%}", "the busier of two, after that", "under 1%", share < 0.01)
    report("idle daemon, memory", f"{memory:.0f} MiB", "the larger of two, after that", "under 150", memory < 150)


def status_on_a_hung_store(site):
    (node,) = site.job(1).mount()
    (node / "file").write_bytes(b"undrained")
    with site.store.paused():
        cistern("drain", node.path, "--timeout", 1, check=False)
        seconds = []
        for _ in range(20):
            began = time.monotonic()
            assert node.status()["drain"]["pending_records"] > 0
            seconds.append(time.monotonic() - began)
    slowest = 1e3 * max(seconds)
    report("`status` while the store hangs", f"{slowest:.0f} ms", "the slowest of 20", "under 100", slowest < 100)


def first_reads(site):
    def direct(names):
        for name in names:
            evict(site.store.path / name)
        return timed("read", *(site.store.path / name for name in names))

    def mounted(names):
        (node,) = job = site.job(1).mount("--no-fill")
        seconds = timed("read", *(node / name for name in names))
        job.unmount()
        node.crash(wipe=True)
        return seconds

    timed("write", site.store.disk / "large", FIRST_READ)
    timed("fill", site.store.disk / "small", 500, 110 * 1024)
    make_old(site.store.disk)
    small = [path.relative_to(site.store.disk) for path in site.store.disk.glob("small/*/*")]
    site.store.set(latency_us=1000, bandwidth=400 * MIB)
    for kind, names, size in ("a large file", ["large"], FIRST_READ), ("110 KiB files", small, 500 * 110 * 1024):
        name = f"first read of {kind}, against the store"
        compare(name, 0.9, size, lambda names=names: direct(names), lambda names=names: mounted(names), 3)


def draining(site):
    def drain(shards):
        files = [node / f"shard{index}" for index in range(shards)]
        with site.store.paused():
            timed("write", *files, size // shards)
        began = time.monotonic()
        node.drain()
        seconds = time.monotonic() - began
        for file in files:
            file.unlink()
        node.drain()
        return seconds

    cap, size = 100 * MIB, 512 * MIB
    (node,) = site.job(1).mount()
    os.listdir(node.path)
    site.store.set(latency_us=1000, bandwidth=cap)
    for shards, parallel in (32, False), (1, False), (1, True):
        site.store.set(parallel_writes=parallel)
        name = f"drain of 512 MiB in {shards}{', parallel writes' if parallel else ''}, against the store's cap"
        compare(name, 0.9, size, lambda: size / cap, lambda shards=shards: drain(shards), 3)


def partner_copies(site):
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

    without, with_copies = (
        site.job(2, site.store.disk).mount("--job", copies, "--copies", copies, cache="2G")[1] for copies in (1, 2)
    )
    for shards in 1, 8:
        rounds = [(stall(with_copies, shards), stall(without, shards)) for _ in range(2 * ROUNDS + 1)][1:]
        ratios = Ratios(*zip(*rounds, strict=True))
        added, detail = ratios.median - 1, f"{ratios.low - 1:+.0%} to {ratios.high - 1:+.0%}"
        report(f"copies' part in the stall, 176 MiB in {shards}", f"{added:+.0%}", detail, "up to 25%", added <= 0.25)


def unpacking(site):
    """One round each, since the store takes a minute."""

    def files_a_second(target):
        target.mkdir()
        began = time.monotonic()
        subprocess.run(["tar", "-xf", tar, "--no-same-owner", "-C", target], check=True, timeout=400)
        return UNPACKED_FILES / (time.monotonic() - began)

    tar = site.folder / "archive"
    with tarfile.open(tar, "w") as archive:
        for index in range(UNPACKED_FILES):
            member = tarfile.TarInfo(f"{index // 100}/{index}")
            member.size = 4096
            archive.addfile(member, io.BytesIO(blob(index, member.size)))
    store, job = site.store, site.job(1)
    store.set(latency_us=1000)
    direct, mounted = files_a_second(store.path / "direct"), files_a_second(job.mount()[0] / "mounted")
    store.set(latency_us=0)
    job.unmount()
    assert sum(len(files) for _, _, files in os.walk(store.disk / "mounted")) == UNPACKED_FILES
    report("unpacking over a 1 ms store, files a second", f"{mounted:.0f}", "", "from 1000", mounted >= 1000)
    detail = f"the store alone: {direct:.0f}"
    report("the same, against that store", f"{mounted / direct:.1f}", detail, "from 2", mounted >= 2 * direct)


def utilisation(site):
    """Accelerators are slowed or hastened until each shape needs 200 MB/s, which the test store can deliver."""
    needed = 200e6
    for shape in SHAPES:
        site.store.set(bandwidth=0)
        speed = needed / bench(site.store.disk, shape, "--epochs", 1)[0]["needed_bytes_per_second"]
        make_old(site.store.disk)
        for share in 0.75, 0.5, 0.25:
            site.store.set(bandwidth=share * needed)
            (found,) = bench(site.store.path, shape, "--epochs", 1, "--speed", speed)[0]["utilisation"]
            name = f"{shape} on a store that gives {share:.0%} of its needs"
            report(name, f"{found:.1%}", "", "within 3", abs(found - share) <= 0.03)
        (node,) = job = site.job(1).mount()
        first, *later = bench(node.path, shape, "--speed", speed)[0]["utilisation"]
        job.unmount()
        node.crash(wipe=True)
        report(
            "the same through Cistern, from epoch 2",
            f"{min(later):.1%}",
            f"epoch 1: {first:.1%}",
            "from 95%",
            min(later) >= 0.95,
        )


EXPERIMENTS = [peer_reads, status_on_a_hung_store, first_reads, draining, partner_copies, unpacking, utilisation]
