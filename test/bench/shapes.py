"""The shapes of real jobs: four processes without passthrough, as ratios to the same calls on the cache disk.

The store is a plain directory, and all data is cached before the clock starts. Every pass is shuffled anew.
"""

import os
import random
import shutil
import statistics
import subprocess
import time

from harness import BUILD, MIB, blob

from .contenders import BYPASS, CISTERN, DISK, OLD_KERNEL, READ_ONLY, WORKERS, Bindfs, Cistern, Contender, peers_of
from .figures import Ratios, make_old, report
from .speed import take_turns

PROCESSES, KIB, LARGE = 4, 1024, 384 * MIB
OPTIONS = {
    CISTERN: (),
    OLD_KERNEL: ("--without", "all"),
    READ_ONLY: ("--read-only",),
    WORKERS: ("--workers", 4),
}

# For the plot: each row's Ratios, by contender.
rows = {}


def line_up(site, *variants, nodes=1, with_peers=True):
    """The cache disk comes first."""
    disk = site.store.disk
    make_old(disk)
    field = [Contender(DISK, disk, disk, nodes)]
    for name in CISTERN, *variants:
        if name == BYPASS:
            field.append(field[1].with_bypass())
        else:
            options = "--no-passthrough", "--job", f"job{len(field)}", *OPTIONS[name]
            field.append(Cistern(site, name, *options, nodes=nodes, backing=disk))
    if nodes == 1:
        field += [
            Bindfs(site),
            *(peers_of(site, disk, "--attr-timeout=1h", "--dir-cache-time=1h") if with_peers else ()),
        ]
    return field


def run(contender, arguments_for, processes=PROCESSES):
    """Starts the processes, divided among the contender's nodes. Returns the slowest node's seconds."""
    each = processes // len(contender.paths)
    commands = [
        [*contender.prefix, BUILD / "shapes", each, *arguments_for(node, path)]
        for node, path in enumerate(contender.paths)
    ]
    before = contender.cpu_seconds()
    started = [subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) for command in commands]
    printed = [process.communicate(timeout=800)[0] for process in started]
    assert all(printed), f"a call has failed on {contender.name}"
    seconds = max(map(float, printed))
    contender.last_cpu = [now - then for now, then in zip(contender.cpu_seconds(), before, strict=True)]
    return seconds


def compare(name, field, size, measure, targets, rounds=7):
    """`targets` are by contender; the first also holds for an old kernel and for four workers."""
    used = {contender.name: [] for contender in field}

    def with_cpu(contender):
        seconds = measure(contender)
        used[contender.name].append(contender.last_cpu)
        return seconds

    seconds = take_turns(field, with_cpu, rounds)
    row = rows[name] = {contender: Ratios(seconds[DISK], own) for contender, own in seconds.items()}
    rivals = [contender.name for contender in field if contender.is_rival]
    print(f"{name}; {DISK}: {size / statistics.median(seconds[DISK]) / 1e9:.2f} GB/s")
    for contender in field[1:]:
        ratios = row[contender.name]
        if not isinstance(contender, Cistern):
            report(f"  {contender.name}", f"{ratios.median:.2f}", ratios.range)
            continue
        target = targets.get(contender.name, targets[CISTERN])
        met = ratios.median >= target and all(ratios.median >= row[rival].median for rival in rivals)
        whole, control = map(sum, zip(*used[contender.name][1:], strict=True))
        detail = f"{ratios.range}; daemons {whole / rounds / size * 2**30:.2f} CPU s/GiB"
        report(f"  {contender.name}", f"{ratios.median:.2f}", detail, f"from {target}", met)
        # Else the data has not passed through the daemon.
        if contender.name == WORKERS and whole / rounds / size * 2**30 > 0.1:
            report("    its control thread's share", f"{control / whole:.1%}", "", "under 10%", control < 0.1 * whole)


def make_files(site, count, size):
    names = [f"data/{index % max(1, count // 1000)}/{index}" for index in range(count)]
    part = blob(size, min(size, 8 * MIB))
    for name in names:
        (site.store.disk / name).parent.mkdir(parents=True, exist_ok=True)
        (site.store.disk / name).write_bytes(part * (size // len(part)))
    return names


def warm(site, field, names):
    (site.folder / "all").write_text("\n".join(names))
    for contender in field:
        run(contender, lambda _, path: ("files", path, site.folder / "all"))


def reading(names, arguments_for, from_ssd=False):
    def measure(contender):
        if from_ssd:
            contender.evict([path / name for path in contender.paths for name in names])
        return run(contender, arguments_for)

    return measure


def epoch(site, names, nodes=1, from_ssd=False):
    read = reading(names, lambda node, path: ("files", path, site.folder / f"list{node}"), from_ssd)

    def measure(contender):
        random.shuffle(names)
        for node in range(nodes):
            (site.folder / f"list{node}").write_text("\n".join(names[node::nodes]))
        return read(contender)

    return measure


def stream(site):
    names = make_files(site, PROCESSES, LARGE // PROCESSES)
    field = line_up(site, OLD_KERNEL, WORKERS, BYPASS)
    warm(site, field, names)
    for where, from_ssd, least in ("in memory", False, 0.85), ("from SSD", True, 0.7):
        measure = in_memory(epoch(site, names)) if not from_ssd else epoch(site, names, from_ssd=True)
        compare(f"stream, {where}", field, LARGE, measure, {CISTERN: least, BYPASS: 0.9})


def in_memory(measure):
    """Two contenders may share a mount, and others' turns may have pushed pages out."""
    return lambda contender: (measure(contender), measure(contender))[1]


def slices_and_mappings(site):
    (name,) = names = make_files(site, 1, LARGE)
    field = line_up(site, OLD_KERNEL, WORKERS, BYPASS)
    warm(site, field, names)
    for row, size, from_ssd, least, (mode, *arguments) in (
        ("slices of 8 KiB, in memory", 800_000 * KIB, False, 0.85, ("slices", 8 * KIB, 100_000)),
        ("map, in memory", LARGE, False, 0.5, ("map",)),
        ("slices of 128 KiB, from SSD", 192_000 * KIB, True, 0.6, ("slices", 128 * KIB, 1500)),
        ("map, from SSD", LARGE, True, 0.7, ("map",)),
    ):
        measure = reading(names, lambda _, path, mode=mode, more=arguments: (mode, path / name, *more), from_ssd)
        compare(row, field, size, measure if from_ssd else in_memory(measure), {CISTERN: least, BYPASS: 0.9})


def samples(site):
    names = make_files(site, 3000, 110 * KIB)
    size = len(names) * 110 * KIB
    field = line_up(site, OLD_KERNEL, WORKERS, READ_ONLY)
    warm(site, field, names)
    compare("samples, in memory", field, size, in_memory(epoch(site, names)), {CISTERN: 0.5, READ_ONLY: 0.85}, 9)
    compare("samples, from SSD", field, size, epoch(site, names, from_ssd=True), {CISTERN: 0.6}, 5)


def samples_on_two_nodes(site):
    names = make_files(site, 3000, 110 * KIB)
    field = line_up(site, OLD_KERNEL, READ_ONLY, nodes=2)
    warm(site, field, names)
    targets = {CISTERN: 0.35, READ_ONLY: 0.8}
    compare("samples, on two nodes", field, len(names) * 110 * KIB, epoch(site, names, 2), targets, 15)


def many_samples(site):
    """rclone and SeaweedFS would take most of an hour."""
    names = make_files(site, 250_000, 4 * KIB)
    field = line_up(site, with_peers=False)
    warm(site, field, names)
    compare("250,000 samples of 4 KiB", field, len(names) * 4 * KIB, epoch(site, names), {CISTERN: 0.2}, 5)


def saving(site, name, size, part, least, nodes=1, files=PROCESSES):
    def save(contender):
        folders = [path / f"save-{time.monotonic_ns()}" for path in contender.paths]
        for folder in folders:
            folder.mkdir()
        seconds = run(contender, lambda node, _: ("write", folders[node], files // nodes, size, part))
        contender.settle()
        for folder in folders:
            shutil.rmtree(folder)
        contender.settle()
        os.sync()
        return seconds

    # Small files pass through the control thread, whatever the workers.
    field = line_up(site, OLD_KERNEL, *([WORKERS] if files == PROCESSES else []), nodes=nodes)
    compare(name, field, files * size, save, {CISTERN: least}, 5)


def save(site):
    saving(site, "save", 64 * MIB, 4 * MIB, 0.6)


def save_on_two_nodes(site):
    saving(site, "save, on two nodes", 96 * MIB, 4 * MIB, 0.6, nodes=2)


def save_in_small_writes(site):
    saving(site, "save, in writes of 4 KiB", 16 * MIB, 4 * KIB, 0.2)


def create(site):
    saving(site, "create files of 16 KiB", 16 * KIB, 16 * KIB, 0.15, files=4000)


def create_on_two_nodes(site):
    saving(site, "create, on two nodes", 16 * KIB, 16 * KIB, 0.05, nodes=2, files=4000)


EXPERIMENTS = [stream, slices_and_mappings, samples, samples_on_two_nodes, many_samples]
EXPERIMENTS += [save, save_on_two_nodes, save_in_small_writes, create, create_on_two_nodes]
