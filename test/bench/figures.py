"""Timing the workload, and printing a figure beside its target."""

import os
import statistics
import subprocess
import time

from harness import BUILD

missed = []


def timed(*arguments):
    command = [BUILD / "workload", *map(str, arguments)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=800).stdout)


def seconds_of(work):
    began = time.monotonic()
    work()
    return time.monotonic() - began


def make_old(root):
    """As datasets are. What has changed lately is checked against the store more often."""
    last_year = time.time() - 365 * 86400
    for directory, folders, files in os.walk(root):
        for name in folders + files:
            os.utime(os.path.join(directory, name), (last_year, last_year))


class Ratios:
    """Of speeds, round by round, from the seconds that each took."""

    def __init__(self, baseline, seconds):
        ratios = [theirs / own for theirs, own in zip(baseline, seconds, strict=True)]
        self.median, self.low, self.high = statistics.median(ratios), min(ratios), max(ratios)
        self.range = f"{self.low:.2f} to {self.high:.2f}"


def report(name, figure, detail, target="", met=True):
    verdict = "MISSED" if not met else "ok" if target else ""
    print(f"{name:<52} {figure:>9}  {target:<12} {verdict:<7} {detail}", flush=True)
    if not met:
        missed.append(name)
