"""Saves checkpoints through a job, and audits them on the store."""

import itertools
import os
import shutil
import time

from harness import blob, snapshot


def visible(directory):
    return sorted(name for name in os.listdir(directory) if not name.startswith(".cistern"))


def visible_tree(root):
    return {name: state for name, state in snapshot(root, times=False).items() if ".cistern" not in name}


def shard(step, rank, size):
    return blob((step, rank), 8) * (size // 8)


def save(job, step, size=1000, pause=0):
    """A checkpoint with no marker: a restart takes the highest number, whatever it holds."""
    (job[0] / f"ck-{step}").mkdir()
    for node in job:
        time.sleep(pause)
        (node / f"ck-{step}/shard{node.rank}").write_bytes(shard(step, node.rank, size))
    shutil.rmtree(job[0] / f"ck-{step - 1}")


def prepare_checkpoint(store, ranks, size=1000):
    (store.disk / "ck-0").mkdir()
    for rank in range(ranks):
        (store.disk / f"ck-0/shard{rank}").write_bytes(shard(0, rank, size))


def audit_checkpoints(store, ranks, size=1000):
    """Every checkpoint that shows is whole, and there is one. Returns the newest."""
    steps = [int(name[3:]) for name in visible(store.disk) if name.startswith("ck-")]
    assert steps, "no checkpoint is left"
    for step, rank in itertools.product(steps, range(ranks)):
        try:
            assert (store.disk / f"ck-{step}/shard{rank}").read_bytes() == shard(step, rank, size)
        except FileNotFoundError:
            assert not (store.disk / f"ck-{step}").exists(), f"checkpoint {step} lacks shard {rank}"
    return max(steps)
