"""After a warning, or near the time limit, a save that has returned survives the node."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkpoints import audit_checkpoints, prepare_checkpoint, save
from checks import hidden_files
from harness import MIB, blob, wait_for

SAVE_ON_WARNING = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1])
print(flush=True)
signal.sigwait([signal.SIGTERM, signal.SIGUSR1])
os.mkdir("m/ck")
with open("m/ck/shard", "wb") as file:
    file.write(bytes(4 << 20))
print(flush=True)
input()
"""


def uploaded(store, name):
    """The bytes on the store, under hidden names or under `name`."""
    while True:
        try:
            files = {
                file.stat().st_ino: file.stat().st_size
                for file in store.disk.rglob("*")
                if file.is_file() and (file.name.startswith(".cistern-") or name in str(file))
            }
            return sum(files.values())
        except FileNotFoundError:
            continue


def warn(node, number=signal.SIGUSR1):
    os.kill(node.pid, number)
    wait_for(lambda: node.status()["ending"], "the warning")


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2])
@pytest.mark.sampled(2)
def test_a_warning_to_one_node_makes_close_wait_on_all_and_the_checkpoint_appears_whole(start, store, number):
    prepare_checkpoint(store, 3, 3 * MIB)
    job = start(3, apart=True)
    warn(job[2], number)
    wait_for(lambda: job[1].status()["ending"], "the others to hear")
    store.set(bandwidth=MIB)
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(save, job, 1, 3 * MIB)
        while not saving.done():
            audit_checkpoints(store, 3, 3 * MIB)
            time.sleep(0.05)
        saving.result()
    store.set(fail_write=errno.EIO)
    wait_for(lambda: audit_checkpoints(store, 3, 3 * MIB) == 1, "the checkpoint, with no further upload", 20)
    assert store.counts()["write_bytes"] == 9 * MIB
    store.set(fail_write=0)


def test_each_close_after_a_long_backlog_returns_with_all_before_it_uploaded(start, store):
    (node,) = start(1, apart=True)
    (node / "ck").mkdir()
    for index in range(600):
        (node / f"ck/early{index}").write_bytes(b"e")
    with open(node / "ck/late", "wb", buffering=0) as late:
        late.write(b"late")
        os.fsync(late.fileno())
        warn(node)
        for index in range(1, 111):
            (node / f"ck/shard{index}").write_bytes(b"s")
            assert store.counts()["write_bytes"] >= 600 + index
        late.write(bytes(MIB))
    assert store.counts()["write_bytes"] >= 710 + MIB


def test_unmount_after_a_signal_waits_for_the_daemon_although_a_file_is_open(start, store):
    (node,) = start(1)
    held = os.open(node / "open", os.O_WRONLY | os.O_CREAT)
    os.write(held, b"held")
    warn(node, signal.SIGTERM)
    try:
        node.unmount()
        assert (store.disk / "open").read_bytes() == b"held"
    finally:
        with contextlib.suppress(OSError):
            os.close(held)


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM])
def test_the_daemon_is_warned_before_the_command_is(tasks, store, number):
    store.set(bandwidth=2 * MIB)
    task = tasks.spawn("cistern", "run", store.path, "m", "--", sys.executable, "-c", SAVE_ON_WARNING)
    task.stdout.readline()
    task.send_signal(number)
    task.stdout.readline()
    assert uploaded(store, "shard") == 4 * MIB
    wait_for((store.disk / "ck/shard").exists, "the new directory, without its usual 30 s", 20)


def test_a_close_also_waits_for_what_was_closed_before_the_warning_and_for_a_file_that_was_renamed(start, store):
    (node,) = start(1)
    store.set(bandwidth=2 * MIB)
    (node / "shard0").write_bytes(blob(0, 4 * MIB))
    warn(node)
    with open(node / "partial", "wb", buffering=0) as file:
        file.write(blob(1, MIB))
        os.rename(node / "partial", node / "shard1")
    assert uploaded(store, "shard") == 5 * MIB


def test_a_log_does_not_wait_and_a_forked_childs_close_publishes_nothing(start, store):
    (node,) = start(1)
    os.listdir(node.path)
    warn(node)
    with store.paused(), open(node / "log", "ab") as log:
        log.write(b"line")
    with open(node / "file", "wb", buffering=0) as file:
        file.write(b"half")
        os.close(os.dup(file.fileno()))
        node.drain()
        assert not (store.disk / "file").exists()
        file.write(b" and the rest")
    node.drain()
    assert ((store.disk / "file").read_bytes(), hidden_files(store)) == (b"half and the rest", [])


def test_a_close_outlasts_a_full_store_and_fails_for_a_conflict(start, store):
    (node,) = start(1, "--on-conflict", "hold")
    warn(node)
    store.set(fail_write=errno.ENOSPC)
    with ThreadPoolExecutor() as pool:
        saving = pool.submit((node / "file").write_bytes, b"data")
        wait_for(lambda: store.counts()["write"] > 2, "some retries")
        assert not saving.done()
        store.set(fail_write=0)
        saving.result()
    (store.path / "file").write_bytes(b"theirs")
    wait_for(lambda: node.status()["drain"]["error"], "the conflict")
    with pytest.raises(OSError, match="Input/output"):
        (node / "next").write_bytes(b"data")
    (store.path / "file").unlink()
    node.drain()


def test_the_end_is_near_when_the_time_left_is_under_twice_the_drains(start, store):
    a, b = start(2, "--time-left", "2m", apart=True)
    (a / "small").write_bytes(blob(0, MIB))
    a.drain()
    assert not b.status()["ending"]
    store.set(bandwidth=MIB)
    (b / "large").write_bytes(bytes(150 * MIB))
    wait_for(lambda: b.status()["ending"], "the endgame")


def test_slurms_limit_is_read_from_the_environment_or_asked_for(tasks, store, folder):
    (folder / "squeue").write_text("#!/bin/sh\necho 78 1-00:00:00; echo 77 0:20")
    (folder / "squeue").chmod(0o755)
    script = "until cistern status m | grep -q ^ending; do sleep 0.1; done"
    for way in {"SLURM_JOB_END_TIME": str(int(time.time()) + 20)}, {"PATH": f"{folder}:{tasks.environment['PATH']}"}:
        tasks.run(
            "cistern", "run", store.path, "m", "--", "timeout", 30, "sh", "-c", script, env={"SLURM_JOB_ID": "77"} | way
        )


def test_an_squeue_that_hangs_and_ignores_signals_does_not_keep_the_job(tasks, store, folder):
    (folder / "squeue").write_text(f"#!/bin/sh\ntrap '' TERM; touch {folder}/asked; sleep 1000")
    (folder / "squeue").chmod(0o755)
    where = {"SLURM_JOB_ID": "77", "PATH": f"{folder}:{tasks.environment['PATH']}"}
    tasks.run("cistern", "run", store.path, "m", "--", "sh", "-c", "until [ -e asked ]; do sleep 0.1; done", env=where)
    assert tasks.processes() == []


def test_closes_that_come_at_once_each_wait_for_their_own_file(start, store):
    job = start(3, apart=True)
    warn(job[0])
    job.each(lambda node: wait_for(lambda: node.status()["ending"], "the warning"))
    store.set(latency_us=2000)

    def save_and_find(index):
        (job[index % 3] / f"shard{index}").write_bytes(blob(index, 1000 + index))
        while True:
            with contextlib.suppress(FileNotFoundError):
                sizes = [file.stat().st_size for _ in range(2) for file in store.disk.iterdir()]
                return 1000 + index in sizes

    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(save_and_find, range(120)))


@pytest.mark.parametrize("when", ["closing", "still open"])
def test_a_writer_can_be_killed_while_the_store_is_full(start, store, when):
    (node,) = start(1)
    warn(node)
    store.set(fail_write=errno.EDQUOT)
    script = "import sys; file = open(sys.argv[1], 'wb', 0); file.write(b'x'); print(flush=True); input(); file.close()"
    with subprocess.Popen([sys.executable, "-c", script, node / "file"], stdin=-1, stdout=-1, bufsize=0) as writer:
        writer.stdout.readline()
        if when == "closing":
            writer.stdin.write(b"\n")
            wait_for(lambda: store.counts()["write"], "the upload")
        writer.kill()
        writer.wait(20)
    store.set(fail_write=0)
