"""A random fault in the middle of checkpoints, on three hosts. The seed decides which, where and when.

CHAOS_CLIENT may name a further workload: a Python script with the commands `prepare STORE`, `run MOUNT MOUNT`
and `audit STORE`.
"""

import contextlib
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

from checkpoints import shard, visible
from checks import QUICK, hidden_files, write_synced
from harness import MIB, blob, cistern, snapshot

ROUNDS = [seed if seed < 4 else pytest.param(seed, marks=pytest.mark.slow) for seed in range(100)]
SIZE = MIB

# The other thread only waits for the deadline.
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")


class Trainer(multiprocessing.get_context("fork").Process):
    """Saves and rotates until a call fails. With `--fsync peer`, a save that has returned has its copies.

    It is a process, since a command that the test starts would close its copies of a thread's files, and so wait for
    a daemon that is stopped.
    """

    def __init__(self, job):
        super().__init__(daemon=True)
        self.job, self.last_step, self.ending = job, multiprocessing.Value("i"), multiprocessing.Event()

    @property
    def saved(self):
        return self.last_step.value

    def save(self, step):
        (self.job[step % 3] / f"run/{step}").mkdir()
        self.job.each(lambda node: write_synced(node / f"run/{step}/{node.rank}", shard(step, node.rank, SIZE)))
        write_synced(self.job[step % 3] / f"run/{step}/done", b"")
        self.last_step.value = step
        (self.job[0] / f"run/{step - 1}/done").unlink()
        shutil.rmtree(self.job[0] / f"run/{step - 1}")
        # So that faults meet the publishing too.
        cistern("drain", self.job[1].path, "--timeout", 0, check=False)

    def run(self):
        with contextlib.suppress(OSError):
            while not self.ending.wait(0.1):
                self.save(self.saved + 1)


def newest_whole(root):
    """None if it went while it was being read."""
    steps = [int(name) for name in visible(root / "run") if (root / "run" / name / "done").exists()]
    for step in steps:
        for rank in range(3):
            try:
                assert (root / f"run/{step}/{rank}").read_bytes() == shard(step, rank, SIZE)
            except FileNotFoundError:
                assert not (root / f"run/{step}/done").exists(), f"checkpoint {step} lacks shard {rank}"
    return max(steps, default=None)


def audit(store):
    newest = next((step for step in (newest_whole(store.disk) for _ in range(3)) if step is not None), None)
    assert newest is not None, "no checkpoint is left"
    if client := os.environ.get("CHAOS_CLIENT"):
        subprocess.run([sys.executable, client, "audit", store.disk], check=True)
    return newest


@contextlib.contextmanager
def further_workload(job):
    if not (client := os.environ.get("CHAOS_CLIENT")):
        yield
        return
    with subprocess.Popen([sys.executable, client, "run", job[1].path, job[2].path], start_new_session=True) as running:
        try:
            yield
            # Killed in the middle of rewriting a pointer, it would leave that empty, as on any disk.
            with contextlib.suppress(subprocess.TimeoutExpired):
                running.wait(20)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(running.pid, signal.SIGKILL)


@contextlib.contextmanager
def dead(node, wipe):
    node.crash(wipe)
    yield
    node.mount_again()


@pytest.mark.parametrize("seed", ROUNDS)
@pytest.mark.sampled(2)
def test_no_checkpoint_is_torn_and_none_is_lost_that_had_its_copies(hosts, start, store, seed):
    dice = random.Random(seed)
    (store.disk / "run/0").mkdir(parents=True)
    for name, content in {"done": b"", **{str(rank): shard(0, rank, SIZE) for rank in range(3)}}.items():
        (store.disk / "run/0" / name).write_bytes(content)
    for index in range(6):
        (store.disk / f"data{index}").mkdir()
        (store.disk / f"data{index}/file").write_bytes(blob(index, 10_000))
    if client := os.environ.get("CHAOS_CLIENT"):
        subprocess.run([sys.executable, client, "prepare", store.disk], check=True)
    job = start(3, *QUICK, "--fsync", "peer", hosts=hosts.add(3))
    store.set(latency_us=dice.choice([0, 1000, 3000]))
    victim = dice.choice([job[0], *job])
    survivor = dice.choice([node for node in job if node is not victim])
    faults = dead(victim, wipe=False), dead(victim, wipe=True), victim.stopped(), hosts.cut_off(victim.rank)

    trainer = Trainer(job)
    with further_workload(job):
        trainer.start()
        try:
            time.sleep(dice.uniform(0.2, 2.5))
            with faults[seed % 4]:
                audit(store)
                if dice.random() < 0.75:
                    for index in range(6):
                        assert (survivor / f"data{index}/file").read_bytes() == blob(index, 10_000)
                    survivor.await_members(2)
                time.sleep(dice.uniform(0, 1))
                audit(store)
            job.each(lambda node: node.await_members(3))
        finally:
            trainer.ending.set()
    trainer.join()
    assert trainer.exitcode == 0

    store.set(latency_us=0)
    drained = cistern("drain", survivor.path, check=False)
    audit(store)
    if drained.returncode != 0:
        assert seed % 4 == 1, "only a wipe loses anything"
        lost = survivor.status()["drain"]["lost"]
        assert lost and all(int(name.split("/")[1]) > trainer.saved for name in lost if name.startswith("run/"))
        cistern("drain", survivor.path, "--give-up")
    assert audit(store) >= trainer.saved
    assert snapshot(victim / "run", times=False) == snapshot(survivor / "run", times=False)
    job.unmount()
    assert (audit(store) >= trainer.saved, hidden_files(store)) == (True, [])
