"""More nodes, more files and larger ones."""

import os
import statistics
import subprocess
import time

from harness import BUILD, MIB, Dataset, blob, wait_for

from .figures import make_old, report, timed

SHARDS = 8


def save_and_drain(site, job):
    """The marker must not show on the store before every shard does."""

    def shards_of(node):
        return {f"ck/{node.rank}-{index}": blob((node.rank, index), 64 << 10) for index in range(SHARDS)}

    def save(node):
        for name, content in shards_of(node).items():
            (node / name).write_bytes(content)

    job.each(save)
    (job[0] / "ck/done").write_text("done")
    drain = subprocess.Popen([BUILD / "cistern", "drain", job[0].path, "--timeout", "120"])
    wait_for((site.store.disk / "ck/done").exists, "the marker", 120, pause=0.001)
    assert len([name for name in os.listdir(site.store.disk / "ck") if "." not in name]) == len(job.nodes) * SHARDS + 1
    assert drain.wait() == 0
    for node in job:
        for name, content in shards_of(node).items():
            assert (site.store.disk / name).read_bytes() == content


def run_job(site, data, nodes):
    """Returns the seconds to mount, the store's counts for an epoch, and plain members' control messages by phase."""

    def messages(work):
        def count(node):
            return sum(node.status()["control_messages"].values())

        before, began = [count(node) for node in plain], time.monotonic()
        work()
        return [count(node) - earlier for node, earlier in zip(plain, before, strict=True)], time.monotonic() - began

    def read_twice():
        """A directory that is still in use after a second is checked once more, and few nodes need less."""
        for pause in 0, 1.5:
            time.sleep(pause)
            job.each(lambda node: data.read(node, data.shuffled(node.rank)))

    began = time.monotonic()
    job = site.job(nodes).mount("--read-source", "peers", "--recheck", 3600, cache="64M", apart=True)
    mounted = time.monotonic() - began
    status = job[0].status()
    plain = [node for node in job if node.rank not in (status["sequencer"], status["follower"])]
    before = site.store.counts()
    phases = {"two epochs": messages(read_twice)}
    reads = site.store.counts() - before
    phases["a checkpoint"] = messages(lambda: save_and_drain(site, job))
    phases["10 idle seconds"] = messages(lambda: time.sleep(10))
    job.unmount()
    for file in (site.store.disk / "ck").iterdir():
        file.unlink()
    return mounted, reads, phases


def many_nodes(site):
    data = Dataset(site.store.disk, "data", 128, 110 * 1024, 16)
    (site.store.disk / "ck").mkdir()
    make_old(site.store.disk)
    (few_mounted, few_reads, few), (mounted, reads, many) = (run_job(site, data, nodes) for nodes in (4, 64))
    report("mount of 4 daemons", f"{few_mounted:.2f} s", "until all answer `status`", "under 2", few_mounted < 2)
    report("mount of 64 daemons", f"{mounted:.1f} s", "until all answer `status`", "under 20", mounted < 20)
    for count in "read_bytes", "read", "readdir":
        assert few_reads[count] > 0
        detail = f"with 4 nodes: {few_reads[count]}"
        report(f"the store's {count} with 64 nodes", reads[count], detail, "the same", reads[count] == few_reads[count])
    for phase in many:
        # Two heartbeats a second go on meanwhile, and 64 daemons on one machine take longer.
        (base, _), (mean, most) = (
            (statistics.mean(counts) - beats, max(counts) - beats)
            for counts, seconds in (few[phase], many[phase])
            for beats in [0 if "idle" in phase else 2 * seconds]
        )
        detail = f"with 4 nodes: {base:.0f}; the busiest of 64: {most:.0f}"
        report(f"control messages a node, {phase}", f"{mean:.0f}", detail, "up to 1.5 of 4", mean <= 1.5 * base)


def many_files(site):
    """Else the store's disk would be read for the larger tree, and memory for the smaller."""

    def epochs(files):
        tree = f"tree{files}"
        timed("hollow", site.store.disk / tree, files, 100)
        make_old(site.store.disk / tree)
        os.sync()
        (node,) = job = site.job(1, site.store.disk).mount("--no-passthrough")
        seconds = [timed("epoch", node / tree) / files for _ in range(2)]
        memory = node.memory() / MIB
        job.unmount()
        return seconds, memory

    (few, few_memory), (many, memory) = epochs(100_000), epochs(1_000_000)
    report("a million files: memory", f"{memory:.0f} MiB", f"100,000: {few_memory:.0f} MiB", "up to 500", memory <= 500)
    for epoch, (base, own) in enumerate(zip(few, many, strict=True), 1):
        detail = f"{1e6 * own:.0f} against {1e6 * base:.0f} µs"
        report(
            f"time a file over that at 100,000, epoch {epoch}",
            f"{own / base:.2f}",
            detail,
            "up to 1.3",
            own <= 1.3 * base,
        )


def sparse_file(site):
    def memory(size):
        (node,) = job = site.job(1, site.store.disk).mount()
        offsets = range(0, size, size // 16)
        with open(node / "sparse", "wb", buffering=0) as file:
            for offset in offsets:
                os.pwrite(file.fileno(), blob(offset, 4096), offset)
        node.drain()
        writers = node.memory()
        job.unmount()
        (node,) = job = site.job(1, site.store.disk).mount()
        with open(node / "sparse", "r+b", buffering=0) as file:
            assert all(os.pread(file.fileno(), 4096, offset) == blob(offset, 4096) for offset in offsets)
            os.pwrite(file.fileno(), b"end", size)
        node.drain()
        most = max(writers, node.memory()) / MIB
        job.unmount()
        return most

    small, huge = memory(64 * MIB), memory(100 << 30)
    detail = f"one of 64 MiB: {small:.0f} MiB"
    report("a sparse file of 100 GiB: memory", f"{huge:.0f} MiB", detail, "no more", huge <= 1.05 * small)


def simulated_nodes(_site):
    def median_requests(nodes):
        printed = subprocess.check_output([BUILD / "simulation", "--crowd", str(nodes)], text=True, timeout=850)
        print(printed)
        return {line[:12].strip(): int(line[12:].split()[1]) for line in printed.splitlines()[2:]}

    few, many = median_requests(64), median_requests(1024)
    # The drain takes longer with more files, and each node asks after it twice a second.
    for phase in [phase for phase in many if phase != "drain"]:
        detail = f"with 64 nodes: {few[phase]:.0f}"
        report(
            f"requests of the median of 1,024, {phase}",
            f"{many[phase]:.0f}",
            detail,
            "up to 1.5 of 64",
            many[phase] <= 1.5 * few[phase],
        )


EXPERIMENTS = [many_nodes, many_files, sparse_file, simulated_nodes]
