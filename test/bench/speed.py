"""The same calls on every contender, as ratios to the cache disk's speed.

Contenders take turns, after a round to warm up; a figure is the median of the rounds' ratios.
"""

import itertools
import json
import random
import statistics
import time

from harness import MIB, blob, cistern

from .contenders import DISK, NO_PASSTHROUGH, PASSTHROUGH, STORE, line_up
from .figures import Ratios, make_old, report, timed

ROUNDS = 7
LARGE, SMALL, SMALL_FILES, LISTED_FILES = 400 * MIB, 110 * 1024, 1000, 5000
CHECKPOINT, TRICKLED, DATASET = 176 * MIB, 16 * MIB, 352 * MIB
STORE_CONDITIONS = {"latency_us": 250, "bandwidth": 400 * MIB}


def take_turns(field, measure, rounds=ROUNDS):
    """In another order each round."""
    results = {contender.name: [] for contender in field}
    for turn in range(rounds + 1):
        for contender in random.Random(turn).sample(field, len(field)):
            results[contender.name].append(measure(contender))
    return {name: measured[1:] for name, measured in results.items()}


def judge(name, seconds, work, unit, targets=(0, 0)):
    """`work` is how many units a round has. `targets` are those with passthrough and without."""
    row = {contender: Ratios(seconds[DISK], own) for contender, own in seconds.items()}
    print(f"{name}; {DISK}: {work / statistics.median(seconds[DISK]):.2f} {unit}")
    own = dict(zip((PASSTHROUGH, NO_PASSTHROUGH), targets, strict=True))
    peers = [contender for contender in row if contender not in (DISK, STORE, *own)]
    for contender, ratios in itertools.islice(row.items(), 1, None):
        if contender not in own:
            report(f"  {contender}", f"{ratios.median:.2f}", ratios.range)
            continue
        leads = {peer: Ratios(seconds[peer], seconds[contender]).median for peer in peers}
        detail = "; ".join([ratios.range, *(f"{lead:.2f} times {peer}" for peer, lead in leads.items())])
        met = ratios.median >= own[contender] and all(lead >= 0.95 for lead in leads.values())
        report(
            f"  {contender}", f"{ratios.median:.2f}", detail, f"from {own[contender]}" if own[contender] else "", met
        )


def enter(site):
    make_old(site.store.disk)
    field = line_up(site)
    site.store.set(**STORE_CONDITIONS)
    return field


def compare_reads(field, name, names, size, targets_from_ssd, targets_in_memory):
    def read(contender, from_ssd):
        files = [contender.path / name for name in names]
        contender.evict(files) if from_ssd else timed("read", *files)
        return timed("read", *files)

    for where, from_ssd, targets in ("from SSD", True, targets_from_ssd), ("in memory", False, targets_in_memory):
        seconds = take_turns(field, lambda contender, from_ssd=from_ssd: read(contender, from_ssd))
        judge(f"{name}, {where}", seconds, size * len(names) / 1e9, "GB/s", targets)


def large_file(site):
    with open(site.store.disk / "large", "wb") as file:
        for index in range(LARGE // MIB):
            file.write(blob(index, MIB))
    compare_reads(enter(site), "large cached file", ["large"], LARGE, (0.9, 0.65), (0.85, 0.6))


def small_files(site):
    names = [f"small/{index}" for index in range(SMALL_FILES)]
    (site.store.disk / "small").mkdir()
    for name in names:
        (site.store.disk / name).write_bytes(blob(name, SMALL))
    compare_reads(enter(site), "cached 110 KiB files", names, SMALL, (0.55, 0.55), (0.5, 0.5))


def listing(site):
    def second_pass(contender):
        timed("list", contender.path / "tree")
        return timed("list", contender.path / "tree")

    timed("fill", site.store.disk / "tree", LISTED_FILES, 100)
    field = enter(site)
    seconds = take_turns(field, second_pass)
    judge("stat and listing, second pass", seconds, LISTED_FILES / 1e6, "million files/s", (0.7, 0.7))

    # By then no kernel has the attributes any more.
    seconds = {contender.name: [] for contender in field}
    for _ in range(3):
        time.sleep(11)
        for contender in field:
            seconds[contender.name].append(timed("list", contender.path / "tree"))
    judge("stat and listing, 11 s after the last", seconds, LISTED_FILES / 1e6, "million files/s")


def writes(site, name, how, size, target):
    def write(contender):
        file = contender.path / f"written-{next(numbers)}"
        seconds = timed(how, file, size)
        file.unlink()
        contender.settle()
        return seconds

    numbers = itertools.count()
    judge(name, take_turns(enter(site), write), size / 1e9, "GB/s", (target, target))


def checkpoint(site):
    writes(site, "176 MiB checkpoint, open to close", "write", CHECKPOINT, 0.5)


def small_writes(site):
    writes(site, "sequential 4 KiB writes", "trickle", TRICKLED, 0.15)


def bench(directory, experiment, *options, size=DATASET):
    """What `cistern bench` finds there, on datasets that stay."""
    command = "bench", directory, "--only", experiment, "--size", size, "--keep", "--json", *options
    return json.loads(cistern(*command).stdout)


def compare_timings(site, experiment, *options):
    def measure(contender):
        contender.evict([])
        results = bench(contender.path, experiment, *options)
        contender.settle()
        return results

    bench(site.store.disk, experiment, *options)
    results = take_turns(enter(site), measure, 3)
    for index, first in enumerate(results[DISK][0]):
        found = {name: [result[index] for result in rounds] for name, rounds in results.items()}
        seconds = {name: [result["mean_seconds"] for result in rounds] for name, rounds in found.items()}
        size = first["file_bytes"]
        judge(f"cistern bench: {experiment}, {size // MIB} MiB", seconds, size / 1e9, "GB/s")
        for key in "mean", "spread", "p99":
            medians = (statistics.median(result[f"{key}_seconds"] for result in rounds) for rounds in found.values())
            print(f"  {key}, in ms: {', '.join(f'{1e3 * median:.2f}' for median in medians)}")


def bench_read(site):
    """Files that are read again within a round are in memory for all that keep copies, but not for the disk."""
    compare_timings(site, "read", "--repeats", 11, "--time", 1)


def bench_checkpoint(site):
    compare_timings(site, "checkpoint", "--repeats", 3)


def compare_training(site, shape):
    def slowness(contender):
        contender.evict([])
        return 1 / bench(contender.path, shape, "--epochs", 1)[0]["utilisation"][0]

    bench(site.store.disk, shape, "--epochs", 1)
    judge(f"cistern bench: {shape} utilisation", take_turns(enter(site), slowness, 5), 100, "%")


def unet3d(site):
    compare_training(site, "unet3d")


def resnet50(site):
    compare_training(site, "resnet50")


def cosmoflow(site):
    compare_training(site, "cosmoflow")


EXPERIMENTS = [large_file, small_files, listing, checkpoint, small_writes]
EXPERIMENTS += [bench_read, bench_checkpoint, unet3d, resnet50, cosmoflow]
