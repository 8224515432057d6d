"""Timing the workload, and printing a figure beside its target."""

import subprocess

from harness import BUILD

missed = []


def timed(*arguments):
    command = [BUILD / "workload", *map(str, arguments)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=120).stdout)


def report(name, figure, detail, target, met):
    print(f"{name:<48} {figure:>9}  {target:<12} {'ok' if met else 'MISSED':<7} {detail}", flush=True)
    if not met:
        missed.append(name)
