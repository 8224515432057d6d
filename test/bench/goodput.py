"""The time that training loses to saving and to failures, straight on a capped store and through Cistern.

Time is compressed: a failure comes every 40 s, and the store takes 5 s for a checkpoint. What a scheduler takes to
start a job again is the same for both, and is left out.
"""

import math
import random
import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from harness import MIB, blob, detach, evict

from .figures import Ratios, report, seconds_of, timed

NODES, SHARD, STORE_SECONDS = 2, 16 * MIB, 5
MEAN_GAP, FAILURES = 40, ("process",) * 4 + ("daemon", "node")


class Training:
    """It keeps two checkpoints. Its steps take no time, so a subclass lets them pass."""

    def __init__(self, roots):
        self.roots, self.saves, self.shard = roots, 0, blob("shard", SHARD)

    def on_all(self, work):
        with ThreadPoolExecutor() as pool:
            list(pool.map(work, range(NODES), self.roots))

    def save(self):
        self.saves += 1
        (self.roots[0] / str(self.saves)).mkdir()
        self.on_all(lambda rank, root: (root / f"{self.saves}/{rank}").write_bytes(self.shard))
        (self.roots[0] / f"{self.saves}/done").touch()
        if self.saves > 2:
            shutil.rmtree(self.roots[0] / str(self.saves - 2))

    def load(self):
        def check(rank, root):
            assert (root / f"{self.saves}/{rank}").read_bytes() == self.shard

        self.on_all(check)

    def compute(self, seconds):
        pass

    def fail(self, kind, rank):
        """Returns whether the program must start again."""
        return kind != "daemon"


class TrainingOnCistern(Training):
    def __init__(self, job):
        super().__init__([node.path for node in job])
        self.job = job

    def compute(self, seconds):
        """The copies and the drain go on meanwhile."""
        time.sleep(seconds)

    def fail(self, kind, rank):
        node = self.job[rank]
        if kind == "daemon":
            node.kill_daemon()
        if kind == "node":
            node.crash(wipe=True)
            detach(node.path)
            node.mount_again()
        return kind != "daemon"


def share_lost(training, failures):
    """Returns it with the interval, which is Young's best for the measured time of a save."""
    interval = math.sqrt(2 * MEAN_GAP * statistics.median(seconds_of(training.save) for _ in range(3)))
    elapsed = kept = unsaved = 0
    for gap, kind, rank in failures:
        elapsed += gap
        while gap > interval - unsaved:
            training.compute(interval - unsaved)
            gap -= interval - unsaved + seconds_of(training.save)
            # A save that the failure interrupts counts for nothing.
            kept, unsaved = (kept + interval, 0) if gap >= 0 else (kept, interval)
        training.compute(max(0, gap))
        unsaved += max(0, gap)
        began = time.monotonic()
        if training.fail(kind, rank):
            training.load()
            unsaved = 0
        elapsed += time.monotonic() - began
    return 1 - (kept + unsaved) / elapsed, interval


def lost_time(site):
    dice = random.Random(1)
    gaps = [dice.expovariate(1) for _ in FAILURES]
    scale = MEAN_GAP / statistics.mean(gaps)
    kinds = dice.sample(FAILURES, len(FAILURES))
    failures = [(gap * scale, kind, dice.randrange(NODES)) for gap, kind in zip(gaps, kinds, strict=True)]
    bare = site.slow_store("bare")
    job = site.job(NODES).mount("--drain-every", 60, "--peer-timeout", 1, cache="1500M", apart=True)
    for store in bare, site.store:
        store.set(latency_us=1000, bandwidth=NODES * SHARD / STORE_SECONDS)
    with ThreadPoolExecutor() as pool:
        trainings = Training([bare.path] * NODES), TrainingOnCistern(job)
        (theirs, their_interval), (own, interval) = pool.map(lambda one: share_lost(one, failures), trainings)
    report("time lost, on the store alone", f"{theirs:.1%}", f"saving every {their_interval:.1f} s")
    report("time lost, through Cistern", f"{own:.1%}", f"saving every {interval:.1f} s")
    report("  over the store's", f"{own / theirs:.2f}", "", "up to 0.2", own <= theirs / 5)


def restart_pause(site):
    """From the kill until a file can be made again."""

    def kill(node):
        node.kill_daemon()
        (node / str(time.monotonic_ns())).touch()

    for nodes in 1, 3:
        job = site.job(nodes, site.store.disk).mount()
        pauses = []
        for turn in range(9):
            time.sleep(1)
            pauses.append(seconds_of(lambda node=job[turn % nodes]: kill(node)))
        detail = f"median {statistics.median(pauses):.2f} s"
        report(
            f"longest pause at a killed daemon, of {nodes}", f"{max(pauses):.2f} s", detail, "under 2", max(pauses) < 2
        )
        job.unmount()


def load_after_restart(site):
    """A checkpoint that has not drained, from SSD."""
    (node,) = site.job(1).mount("--drain-every", "1h", "--no-passthrough", cache="2G")
    files = site.store.disk / "plain", node / "saved"
    for file in files:
        file.write_bytes(blob("shard", 128 * MIB) * 2)
    rounds = []
    for _ in range(8):
        for file in *files, *node.blobs():
            evict(file, sync=True)
        rounds.append([timed("read", file) for file in files])
    ratios = Ratios(*zip(*rounds[1:], strict=True))
    report("loading it, over the local disk", f"{ratios.median:.2f}", ratios.range, "from 0.8", ratios.median >= 0.8)


EXPERIMENTS = [lost_time, restart_pause, load_after_restart]
