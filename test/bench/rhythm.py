"""What pacing and the search for streams gain, and what recording costs."""

import os
import statistics
import threading
import time

from harness import MIB, Saver, blob, evict, wait_for

from .figures import Ratios, make_old, report, timed


def peak_bandwidth(store, work, window=0.25):
    """The most that the store has taken in any such time while `work` ran."""

    def watch():
        while not done.wait(0.02):
            samples.append((time.monotonic(), store.counts()["write_bytes"]))

    samples, done = [], threading.Event()
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    ends = (next((later for later in samples if later[0] >= first[0] + window), None) for first in samples)
    return max((end[1] - first[1]) / (end[0] - first[0]) for first, end in zip(samples, ends, strict=True) if end)


def pacing(site):
    """The first three checkpoints come before the period is known, and so are not paced."""

    def save(times):
        for _ in range(times):
            saver.save()
            wait_for(lambda: saver.checkpoints()["latest"][-1]["uploaded"], "the upload", pause=0.2)

    period, overlap, shard = 20, 0.1, 32 * MIB
    saver = Saver(site.job(2).mount(apart=True), period, shard)
    site.store.set(latency_us=250, bandwidth=10 * 2 * shard / (period * overlap))
    unpaced = peak_bandwidth(site.store, lambda: save(3))
    save(1)
    paced = peak_bandwidth(site.store, lambda: save(4))
    checkpoints = saver.checkpoints()
    error = abs(checkpoints["period_seconds"] / period - 1)
    report("error of the period that is found", f"{error:.1%}", "", "up to 5%", error <= 0.05)
    detail = f"{unpaced / MIB:.0f} against {paced / MIB:.0f} MiB/s"
    report("pacing cuts the peak bandwidth by", f"{unpaced / paced:.1f}", detail, "from 3", unpaced >= 3 * paced)
    most = max(item["overlap"] for item in checkpoints["latest"][-4:])
    report("the largest overlap of four", f"{most:.3f}", "", f"under {overlap}", most < overlap)


def streams(site):
    """Each job starts its search afresh, and drains for about 20 s at best."""

    def bandwidth(*options):
        job = site.job(2).mount("--copies", 1, *options, apart=True)
        job.each(lambda node: os.listdir(node.path))
        with site.store.paused():
            job.each(lambda node: timed("write", *(node / f"{node.rank}-{index}" for index in range(8)), size // 16))
        before, began = site.store.counts()["write_bytes"], time.monotonic()
        # A number that is far off need not finish.
        wait_for(
            lambda: (
                site.store.counts()["write_bytes"] - before >= size or time.monotonic() > began + (8 if options else 60)
            ),
            "the drain",
            70,
            pause=0.05,
        )
        found = (site.store.counts()["write_bytes"] - before) / (time.monotonic() - began)
        site.store.set(bandwidth=0)
        job.unmount()
        for path in site.store.disk.iterdir():
            path.unlink()
        site.store.set(bandwidth=cap)
        return found

    cap, size = 64 * MIB, 1280 * MIB
    for best, rivals in (2, (1, 2, 3)), (8, (6, 8, 12)):
        site.store.set(bandwidth=cap, best_streams=best)
        fixed = {count: bandwidth("--drain-streams", count) for count in rivals}
        ratio = bandwidth() / max(fixed.values())
        detail = ", ".join(f"{count}: {found / MIB:.0f} MiB/s" for count, found in fixed.items())
        report(f"drain over the best fixed number; peak at {best}", f"{ratio:.2f}", detail, "from 0.9", ratio >= 0.9)


def recording(site):
    """The kernel's own pages are evicted, or the daemon would see no read to record."""

    def read(node):
        files = [node / name for name in names]
        for file in files:
            evict(file)
        return timed("read", *files)

    names = [str(index) for index in range(1000)]
    for name in names:
        (site.store.disk / name).write_bytes(blob(name, 110 * 1024))
    make_old(site.store.disk)
    rounds = []
    # Daemons differ by a few percent among themselves.
    for _ in range(6):
        jobs = [site.job(1, site.store.disk).mount(*options) for options in ((), ("--no-recording",))]
        for turn in range(41):
            seconds = {job: read(job[0]) for job in jobs[:: 1 if turn % 2 else -1]}
            rounds += [[seconds[job] for job in jobs]] if turn else []
        for job in jobs:
            job.unmount()
    cost = Ratios(*zip(*rounds, strict=True)).median - 1
    quartiles = statistics.quantiles([own / other - 1 for own, other in rounds])
    detail = f"quartiles of {len(rounds)} rounds: {quartiles[0]:+.1%} to {quartiles[2]:+.1%}"
    report("what recording adds to reading 110 KiB files", f"{cost:+.1%}", detail, "under 2%", cost < 0.02)


EXPERIMENTS = [pacing, streams, recording]
