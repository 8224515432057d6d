"""Many jobs at once: taking turns on one store, and a Python environment in a named cache."""

import os
import random
import shutil
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import MIB, blob, detach, wait_for

from .contenders import BINDFS
from .figures import Ratios, report, seconds_of
from .rhythm import peak_bandwidth


def mount_jobs(site, count, coordinates, *options):
    options += ("--coordinate", site.store.path / "turns") if coordinates else ()
    return [site.job(1).mount(*options, cache="400M") for _ in range(count)]


def end(jobs):
    for job in jobs:
        job.unmount()
        shutil.rmtree(job.folder)


def time_until_durable(site, node, name, content):
    (node / name).write_bytes(content)
    return seconds_of(lambda: wait_for((site.store.disk / name).exists, "the drain", 200))


def drain_four(site, coordinates, round_number, *options):
    """Returns the mean time until durable, and the longest."""
    jobs, content = mount_jobs(site, 4, coordinates, *options), blob("shard", 160 * MIB)
    site.store.set(latency_us=500, bandwidth=32 * MIB)
    names = [f"{coordinates}-{round_number}-{index}" for index in range(4)]
    with ThreadPoolExecutor(4) as pool:
        seconds = list(pool.map(lambda job, name: time_until_durable(site, job[0], name, content), jobs, names))
    end(jobs)
    for name in names:
        (site.store.disk / name).unlink()
    return statistics.mean(seconds), max(seconds)


def four_drains(site):
    rounds = [(drain_four(site, False, number), drain_four(site, True, number)) for number in range(3)]
    for name, index, limit in ("mean", 0, 0.8), ("last", 1, 1.1):
        ratio = statistics.median(turns[index] / fair[index] for fair, turns in rounds)
        detail = f"{rounds[-1][1][index]:.1f} against {rounds[-1][0][index]:.1f} s"
        report(
            f"four drains in turns over fair share: {name}", f"{ratio:.2f}", detail, f"up to {limit}", ratio <= limit
        )


def four_slow_drains(site):
    """Each job can take only a quarter of the store, so turns must not hold them up for long."""
    rounds = [drain_four(site, coordinates, 0, "--drain-limit", "8M") for coordinates in (False, True)]
    detail = f"{rounds[1][1]:.1f} against {rounds[0][1]:.1f} s"
    report("the same if none can fill the store: last", f"{rounds[1][1] / rounds[0][1]:.2f}", detail)


def sixteen_jobs(site):
    """Twelve save 12 MiB every 12 s, and four 48 MiB every 36 s, in step as a sweep's are: half of the store's cap."""
    seconds, overlap = 160, 0.4
    shapes = [(12, blob("small", 12 * MIB))] * 12 + [(36, blob("large", 48 * MIB))] * 4

    def train(node, name, period, content, began):
        """Returns the time until each checkpoint was uploaded, and its deadline, once the period could be known."""
        start = began + random.Random(name).uniform(0, 1)
        for step in range(seconds // period + 1):
            time.sleep(max(0, start + step * period - time.monotonic()))
            (node / name).write_bytes(content)
        wait_for(lambda: node.status()["drain"]["pending_records"] == 0, "the drain", 100, pause=1)
        latest = node.status()["checkpoints"]["latest"][4:]
        return [(item["drain_seconds"], overlap * period) for item in latest if item["drain_seconds"]]

    def stand_by(times, done):
        while not done.wait(0.5):
            times.append(seconds_of(lambda: (site.store.path / "bystander").write_bytes(bytes(MIB))))

    def run(coordinates):
        jobs = mount_jobs(site, 16, coordinates, "--drain-overlap", overlap)
        site.store.set(latency_us=500, bandwidth=36 * MIB)
        alone = statistics.median(
            seconds_of(lambda: (site.store.path / "bystander").write_bytes(bytes(MIB))) for _ in range(9)
        )
        times, done, drains, began = [], threading.Event(), [], time.monotonic()
        with ThreadPoolExecutor(17) as pool:
            runs = [
                pool.submit(train, job[0], job.folder.name, *shape, began)
                for job, shape in zip(jobs, shapes, strict=True)
            ]
            time.sleep(4 * 12)
            pool.submit(stand_by, times, done)
            try:
                peak = peak_bandwidth(site.store, lambda: [drains.extend(one.result()) for one in runs], window=1)
            finally:
                done.set()
        end(jobs)
        way = "in turns" if coordinates else "uncoordinated"
        mean = statistics.mean(took for took, _ in drains)
        late = sum(took > deadline for took, deadline in drains)
        detail = f"{late} of {len(drains)} late; peak {peak / MIB:.0f} MiB/s"
        report(f"16 jobs, {way}: until uploaded", f"{mean:.2f} s", detail)
        report("  a bystander's writes take, over alone", f"{statistics.mean(times) / alone:.1f}", "")

    run(False)
    run(True)


def import_torch(site):
    """On two nodes at once, each time in a new job on the same named caches."""
    if "PYTORCH_PYTHON" not in os.environ:
        return print("import_torch needs PYTORCH_PYTHON", file=sys.stderr)
    local = Path(os.environ["PYTORCH_PYTHON"]).parents[1]
    subprocess.run(["cp", "-a", local, site.store.disk / "env"], check=True)

    def imports(*roots):
        def one(root):
            variables = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONNOUSERSITE": "1"}
            subprocess.run([root / "bin/python", "-c", "import torch"], env=variables, check=True)

        before = site.store.calls()
        with ThreadPoolExecutor() as pool:
            return seconds_of(lambda: list(pool.map(one, roots))), site.store.calls() - before

    def through_cistern():
        before = site.store.calls()
        job.mount("--recheck", "1d", cache="3G")
        took, _ = imports(*(node / "env" for node in job))
        job.unmount()
        return took, site.store.calls() - before

    def through_new_mounts(*command):
        mounts = [site.folder / f"{command[0]}{rank}" for rank in range(2)]
        try:
            for mount in mounts:
                mount.mkdir(exist_ok=True)
                subprocess.run([*command, mount], check=True)
            return imports(*mounts)
        finally:
            for mount in mounts:
                detach(mount)

    packing = "mksquashfs", local, site.store.disk / "env.squashfs", "-comp", "lz4", "-quiet", "-no-progress"
    subprocess.run(packing, check=True)
    job = site.job(2)
    site.store.set(latency_us=500, bandwidth=400 * MIB)
    direct, direct_calls = imports(*[site.store.path / "env"] * 2)
    cold, _ = through_cistern()
    rounds = [(imports(local, local), through_cistern(), through_new_mounts(*BINDFS, local)) for _ in range(8)][1:]
    disk, warm, plain = ([took for took, _ in column] for column in zip(*rounds, strict=True))
    usual = statistics.median(disk)
    report(
        "`import torch` on the store, over the local disk",
        f"{direct / usual:.2f}",
        f"{direct_calls} calls; {usual:.2f} s on the disk",
    )
    report("  through Cistern, cold", f"{cold / usual:.2f}", "")
    ratios = Ratios(warm, disk)
    report("  through Cistern, warm", f"{ratios.median:.2f}", ratios.range, "up to 1.1", ratios.median <= 1.1)
    share = rounds[-1][1][1] / direct_calls
    report("  the warm job's calls on the store", f"{share:.1%}", "with its start", "under 5%", share < 0.05)
    ratios = Ratios(plain, disk)
    report("  through new mounts of bindfs, over the local disk", f"{ratios.median:.2f}", ratios.range)
    squashed, calls = through_new_mounts("squashfuse", site.store.path / "env.squashfs")
    return report("  through squashfuse, once", f"{squashed / usual:.2f}", f"{calls} calls")


EXPERIMENTS = [four_drains, four_slow_drains, sixteen_jobs, import_torch]
