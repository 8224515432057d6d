"""Checkpoints of many small files: what each file costs, and how fast a tree of them drains."""

import os
import statistics
import subprocess
import tempfile
import time

from harness import BUILD, cistern

from .figures import report, seconds_of

KIB = 1024
# Seconds: twice the default --recheck, and the pass itself.
PRUNED_AFTER = 70


def make(folder, files, size=16 * KIB, subfolders=1):
    """Four processes fill one subfolder after another. Returns their seconds."""
    seconds = 0
    for index in range(subfolders):
        (folder / str(index)).mkdir(parents=True)
        command = BUILD / "shapes", 4, "write", folder / str(index), files // subfolders, size, size
        seconds += float(subprocess.check_output([str(word) for word in command], timeout=800))
    return seconds


def remove(folder):
    subprocess.run(["rm", "-r", folder], check=True, timeout=800)


def life_of_a_file(site):
    """The store is a plain directory, whose calls count as the daemon's time. In memory, they take the least."""

    def live():
        cpu = [node.cpu_seconds()]
        for work in lambda: make(node / "tree", files), node.drain, lambda: remove(node / "tree"), node.drain:
            work()
            cpu.append(node.cpu_seconds())
        return [1e3 * (later - earlier) / files for earlier, later in zip(cpu, cpu[1:], strict=False)]

    files = 4000
    with tempfile.TemporaryDirectory(dir="/dev/shm") as store:
        (node,) = site.job(1, store).mount()
        rounds = [live() for _ in range(6)][1:]
        before = node.cpu_seconds()
        time.sleep(PRUNED_AFTER)
        pruning = 1e3 * (node.cpu_seconds() - before) / files / 6
        node.unmount()
    whole = statistics.median(map(sum, rounds)) + pruning
    detail = "to make, drain, delete and drain: " + ", ".join(
        f"{statistics.median(one):.2f}" for one in zip(*rounds, strict=True)
    )
    detail += f"; to prune the journal: {pruning:.2f}"
    report("the daemon's CPU time for a file of 16 KiB", f"{whole:.2f} ms", detail, "up to 0.7", whole <= 0.7)


def drain_of_a_tree(site):
    """The store takes nothing while the tree is made."""

    def drain(subfolders):
        with site.store.paused():
            make(node / "tree", files, KIB, subfolders)
            before = site.store.counts()
        seconds = seconds_of(node.drain)
        calls = site.store.counts() - before
        assert sum(len(names) for _, _, names in os.walk(site.store.disk / "tree")) == files
        remove(node / "tree")
        return files / seconds, calls, files / seconds_of(node.drain)

    files = 4000
    (node,) = site.job(1).mount(apart=True)
    os.listdir(node.path)
    site.store.set(latency_us=1000)
    for subfolders, least in (2, 400), (16, 400):
        rates, calls, removals = zip(*[drain(subfolders) for _ in range(3)], strict=True)
        rate, renames = statistics.median(rates), max(one["rename"] + one["link"] for one in calls)
        detail = f"at 1 ms a call; deleted: {statistics.median(removals):.0f} a second"
        report(
            f"files drained a second, over {subfolders} folders", f"{rate:.0f}", detail, f"from {least}", rate >= least
        )
        report("  renames and links on the store", renames, f"for {files} files", "1", renames == 1)


def growth(site):
    """One checkpoint, in folders of 2,000. The small one takes under a second, so its figures are medians of five."""

    def costs(files):
        (node,) = job = site.job(1, site.store.disk).mount(cache="3G")
        make(node / "warm", 2000, 100)
        node.drain()
        resting = node.memory("VmRSS")
        steps = [make(node / "tree", files, 100, files // 2000)]
        memory = node.memory("VmRSS") - resting
        for work in drain, lambda node: remove(node / "tree"), drain:
            steps.append(seconds_of(lambda work=work: work(node)))
        remove(node / "warm")
        job.unmount()
        return [1e6 * seconds / files for seconds in steps], memory

    def drain(node):
        cistern("drain", node.path, "--timeout", 290)

    few = [statistics.median(step) for step in zip(*(costs(2000)[0] for _ in range(5)), strict=True)]
    (_, half), (many, memory) = costs(100_000), costs(200_000)
    # Else what a daemon takes once, such as its databases' buffers, would count.
    each = (memory - half) / 100_000
    detail = f"200,000 take {memory / 2**20:.0f} MiB"
    report("memory for a further pending file", f"{each:.0f} B", detail, "under 2,048", each < 2048)
    for step, base, own in zip(("made", "drained", "deleted", "that drained"), few, many, strict=True):
        detail = f"{own:.0f} against {base:.0f} µs"
        report(
            f"time a file at 200,000 over 2,000: {step}", f"{own / base:.2f}", detail, "up to 1.5", own <= 1.5 * base
        )


EXPERIMENTS = [life_of_a_file, drain_of_a_tree, growth]
