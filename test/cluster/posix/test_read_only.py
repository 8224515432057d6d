"""A job in which no node writes, whose kernels open files without asking."""

import fcntl
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from checks import on_any_kernel
from harness import MIB, blob, cistern, wait_for

QUIET = "the kernel opens files by itself"
READ_ONLY = "--read-only", "--no-passthrough"


def is_locked(path):
    return subprocess.run(["flock", "-n", path, "true"], check=False).returncode == 1


@on_any_kernel
def test_files_that_have_been_read_are_read_again_without_the_daemon(start, store, kernel):
    (store.disk / "sample").write_bytes(blob(0, 100_000))
    node, _ = start(2, *READ_ONLY, "--recheck", 600, *kernel)
    assert QUIET in node.status()["passthrough_reason"]
    assert node.status()["read_only"] and "read-only" in cistern("status", node.path).stdout

    def read():
        descriptor = os.open(node / "sample", os.O_RDONLY)
        data = os.read(descriptor, 100_000)
        os.close(descriptor)
        return data

    def is_read_without_the_daemon():
        assert read() == read() == blob(0, 100_000)
        with ThreadPoolExecutor(1) as pool, node.stopped():
            return [again.result() for again in wait([pool.submit(read)], 2).done] == [blob(0, 100_000)]

    # A kernel may reclaim pages at any time, even with memory to spare.
    assert any(is_read_without_the_daemon() for _ in range(3))
    with pytest.raises(OSError, match="Read-only"):
        (node / "sample").write_bytes(b"")


def test_a_node_that_writes_or_the_option_keeps_opens_seen(plan_job, store):
    a, _ = job = plan_job(2)
    a.options = READ_ONLY
    job.mount()
    assert QUIET not in a.status()["passthrough_reason"]
    job.unmount()
    job.mount("--read-only", "--without", "no-open")
    assert QUIET not in a.status()["passthrough_reason"]


@pytest.mark.parametrize("size", [1000, 7 * MIB])
@pytest.mark.parametrize("how", ["replaced", "rewritten"])
@pytest.mark.parametrize("told", [True, False], ids=["refresh", "by itself"])
@pytest.mark.sampled(3)
def test_a_change_from_outside_shows(start, store, size, how, told):
    (store.disk / "file").write_bytes(blob("old", size))
    job = start(2, *READ_ONLY, "--recheck", 600 if told else 1)
    for node in job:
        assert (node / "file").read_bytes() == blob("old", size)
    (store.disk / ("new" if how == "replaced" else "file")).write_bytes(blob("new", size))
    if how == "replaced":
        (store.disk / "new").rename(store.disk / "file")
    if told:
        job[0].refresh()

    def is_new(node):
        descriptor = os.open(node / "file", os.O_RDONLY)
        start = os.read(descriptor, 100)
        os.close(descriptor)
        return start == blob("new", size)[:100]

    for node in job:
        wait_for(lambda node=node: is_new(node), "the new bytes", 0 if told else 30)
        assert (node / "file").read_bytes() == blob("new", size)


def test_a_descriptor_reads_on_after_its_file_has_been_replaced(plan_job, store):
    (store.disk / "file").write_bytes(blob("old", 40 * MIB))
    (node,) = plan_job(1, store.disk).mount(*READ_ONLY)
    with open(node / "file", "rb", buffering=0) as old:
        first = old.read(100)
        wait_for(lambda: node.holds_open(store.disk / "file"), "the daemon to open it")
        (store.disk / "new").write_bytes(b"new")
        (store.disk / "new").rename(store.disk / "file")
        node.refresh()
        assert ((node / "file").read_bytes(), os.fstat(old.fileno()).st_size) == (b"new", 40 * MIB)
        assert first + old.read() == blob("old", 40 * MIB)
    wait_for(lambda: not node.holds_open(store.disk / "file"), "the daemon to close it")


def test_a_log_that_grows_outside_can_be_followed(start, store):
    (store.disk / "log").write_bytes(b"one\n")
    (node,) = start(1, *READ_ONLY, "--recheck", 1)
    with open(node / "log", "rb", buffering=0) as log:
        assert log.read() == b"one\n"
        for line in b"two\n", b"three\n":
            with open(store.disk / "log", "ab") as writer:
                writer.write(line)
            assert wait_for(log.read, "the next line") == line


@pytest.mark.parametrize("holder", [0, 1], ids=["same node", "other node"])
def test_a_lock_holds_until_its_file_is_closed_or_its_process_ends(start, store, holder):
    (store.disk / "file").write_bytes(b"data")
    job = start(2, *READ_ONLY)
    there, here = job[holder] / "file", job[0] / "file"
    for _ in range(2):
        with open(there, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            with open(there, "rb") as second, pytest.raises(BlockingIOError):
                fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
            assert is_locked(here)
        assert not is_locked(here)
    script = f"exec 9< {there}; flock 9; echo; read line"
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        assert is_locked(here)
        waiter = subprocess.Popen(["flock", here, "true"])
        with pytest.raises(subprocess.TimeoutExpired):
            waiter.wait(1.5)
        shell.kill()
        assert waiter.wait(20) == 0


def test_the_bypass_works_there_too(tasks, start, store):
    (store.disk / "large").write_bytes(blob(0, 4 * MIB))
    (node,) = start(1, *READ_ONLY)
    cistern("warm", node.path)
    copy = "dd", f"if={node / 'large'}", "of=copy", "bs=1M"
    tasks.run("cistern", "run", "--read-only", "--bypass", store.path, node.path, "--", *copy)
    assert (tasks.folder / "copy").read_bytes() == blob(0, 4 * MIB)
    assert node.status()["bypass"]["read_bytes"] == 4 * MIB
