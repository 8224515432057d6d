"""--drain-every, and where copies go."""

import os
import shutil
import signal
import time

from checks import QUICK, assert_all_agree, hidden_files
from harness import MIB, blob, cistern, snapshot, wait_for

HOUR = "--drain-every", "1h"


def save(job, step, size=MIB):
    (job[0] / f"run/step-{step}").mkdir(parents=True)
    for node in job:
        (node / f"run/step-{step}/shard{node.rank}").write_bytes(blob((step, node.rank), size))


def test_twelve_saves_that_keep_the_last_two_cost_the_store_those_two(start, store):
    job = start(2, *HOUR, apart=True)
    before = store.counts()
    for step in range(12):
        save(job, step, 100_000)
        if step >= 2:
            shutil.rmtree(job[0] / f"run/step-{step - 2}")
        time.sleep(0.25)
    time.sleep(2.5)
    drain = job[1].status()["drain"]
    assert (os.listdir(store.disk), drain["activity"]) == ([], "awaiting_interval")
    assert 5 < drain["seconds_at_risk"] < 3600 and drain["next_at"] > time.time()
    assert "of work, if all nodes were lost" in cistern("status", job[1].path).stdout
    assert_all_agree(job, store)
    assert sorted(os.listdir(store.disk / "run")) == ["step-10", "step-11"]
    assert (store.counts() - before)["write_bytes"] == 4 * 100_000
    assert job[1].status()["drain"]["seconds_at_risk"] == 0


def test_logs_and_their_directories_go_ahead_and_nothing_else_does(start, store):
    for name in "old", "replaced.log":
        (store.disk / name).write_bytes(b"old")
    job = (node,) = start(1, *HOUR)
    save(job, 0)
    (node / "old").unlink()
    (node / "replaced.log").unlink()
    (node / "run/logs").mkdir()
    for count in 1, 2:
        for name in "run/logs/train.log", "replaced.log":
            with open(node / name, "a") as log:
                print("a line", file=log)
        log = store.disk / "run/logs/train.log"
        wait_for(lambda log=log, count=count: log.exists() and log.read_text() == "a line\n" * count, "the line")
    assert set(snapshot(store.disk)) == {"old", "replaced.log", "run", "run/logs", "run/logs/train.log"}
    assert (store.disk / "replaced.log").read_bytes() == b"old"
    assert_all_agree(job, store)
    assert hidden_files(store) == []


def test_it_drains_by_itself_when_the_time_is_up(start, store):
    (node,) = start(1, "--drain-every", 6)
    (node / "model").write_bytes(b"saved")
    due = node.status()["drain"]["next_at"]
    wait_for((store.disk / "model").exists, "the drain")
    assert time.time() >= due


def test_it_drains_at_a_warning(start, store):
    (node,) = start(1, *HOUR)
    (node / "model").write_bytes(b"saved")
    os.kill(node.supervisor, signal.SIGUSR1)
    wait_for((store.disk / "model").exists, "the drain")


def test_it_drains_when_a_copy_cannot_be_restored(start, store):
    a, b = start(2, *HOUR, *QUICK)
    (b / "model").write_bytes(b"saved")
    b.await_copies()
    b.crash()
    wait_for((store.disk / "model").exists, "the drain", 60)
    assert a.status()["members"] == 1


def test_it_drains_when_space_runs_short(start, store):
    job = start(1, *HOUR, cache="32M")
    for step in range(5):
        save(job, step, 10 * MIB)
    assert (store.disk / "run/step-0/shard0").read_bytes() == blob((0, 0), 10 * MIB)


def test_copies_and_the_journal_go_to_another_rack(plan_job):
    job = plan_job(4)
    for node, rack in zip(job, "aabb", strict=True):
        node.options = "--failure-domain", rack
    job.mount(*HOUR)
    for index in range(6):
        (job[0] / str(index)).write_bytes(bytes(MIB))
    job[0].await_copies()
    assert job.each(lambda node: node.status()["cache"]["partner_bytes"]) == [0, 0, 3 * MIB, 3 * MIB]
    assert (job[0].status()["follower"], job[3].status()["failure_domain"]) == (2, "b")
