"""Several nodes at one file at once."""

import os
import subprocess
import sys
import time

import pytest

from checks import assert_all_agree, on_any_kernel
from harness import MIB, blob, cistern, snapshot, wait_for


def test_all_nodes_append_to_one_log_and_no_line_is_lost(start, store):
    job = start(3, apart=True)

    def log(node):
        for index in range(100):
            with open(node / "log", "a") as file:
                file.write(f"{node.rank} {index}\n")

    job.each(log)
    assert_all_agree(job, store)
    lines = (store.disk / "log").read_text().splitlines()
    assert sorted(lines) == sorted(f"{rank} {index}" for rank in range(3) for index in range(100))
    assert store.counts()["write_bytes"] < 2 * (store.disk / "log").stat().st_size


def test_a_reader_follows_a_large_log_that_the_job_writes(start):
    (node,) = start(1)
    with open(node / "log", "ab") as log:
        for _ in range(6):
            log.write(bytes(MIB // 2))
            os.fsync(log.fileno())
    with open(node / "log", "rb") as follower:
        follower.seek(0, os.SEEK_END)
        with open(node / "log", "ab") as log:
            log.write(b"line")
        assert follower.read() == b"line"


def in_processes(script, *argument_lists):
    processes = [subprocess.Popen([sys.executable, "-c", script, *map(str, words)]) for words in argument_lists]
    assert [process.wait() for process in processes] == [0] * len(processes)


@on_any_kernel
@pytest.mark.sampled(2)
def test_interleaved_records_from_two_nodes_are_all_whole(start, store, kernel):
    job = start(2, *kernel)
    script = """import os, sys
rank, file = int(sys.argv[1]), os.open(sys.argv[2], os.O_RDWR | os.O_CREAT)
for index in range(rank, 1200, 4): os.pwrite(file, bytes([index % 251]) * 1001, index * 1001)"""
    in_processes(script, *((rank, job[rank % 2] / "f") for rank in range(4)))
    expected = b"".join(bytes([index % 251]) * 1001 for index in range(1200))
    assert job.each(lambda node: (node / "f").read_bytes()) == [expected] * 2
    assert_all_agree(job, store)
    with open(job[1] / "f", "ab") as file:
        file.write(b"after the drain")
    assert (job[0] / "f").read_bytes() == expected + b"after the drain"
    assert_all_agree(job, store)


@on_any_kernel
@pytest.mark.sampled(2)
def test_lines_appended_through_open_descriptors_stay_whole_while_others_read(start, store, kernel):
    job = start(2, *kernel)
    script = """import os, sys
file = os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
for index in range(300):
    os.write(file, f"{sys.argv[1]} {index} {'x' * 700}\\n".encode())
    os.stat(sys.argv[2])"""
    in_processes(script, *((rank, job[rank % 2] / "log") for rank in range(4)))
    assert_all_agree(job, store)
    lines = (store.disk / "log").read_text().splitlines()
    for rank in range(4):
        assert [line for line in lines if line[0] == str(rank)] == [f"{rank} {i} {'x' * 700}" for i in range(300)]


def test_each_of_two_nodes_that_truncate_on_open_keeps_what_the_other_writes_later(start, store):
    (store.disk / "f").write_bytes(b"old" * 10)
    job = a, b = start(2)
    with open(a / "f", "wb", buffering=0) as first, open(b / "f", "wb", buffering=0) as second:
        first.write(b"aaaa")
        os.pwrite(second.fileno(), b"bb", 4)
        second.close()
    assert (b / "f").read_bytes() == b"aaaabb"
    assert_all_agree(job, store)


@pytest.mark.parametrize("preexisting", [False, True])
def test_a_file_is_read_on_one_node_while_another_writes_it(start, store, preexisting):
    if preexisting:
        (store.disk / "f").touch()
    a, b = start(2)
    snapshot(b.path)
    with open(a / "f", "ab", buffering=0) as writer, open(b / "f", "rb", buffering=0) as follower:
        for line in b"one\n", b"two\n", blob(0, 3 * MIB):
            writer.write(line)
            assert follower.read() == line
            assert (b / "f").stat().st_size == writer.tell()


def test_reading_a_half_written_file_elsewhere_does_not_publish_it(start, store):
    (store.disk / "f").write_bytes(b"old")
    job = a, b = start(2)
    with open(a / "f", "wb", buffering=0) as writer:
        writer.write(b"half")
        assert (b / "f").read_bytes() == b"half"
        b.drain()
        assert (store.disk / "f").read_bytes() == b"old"
        writer.write(b" and half")
    assert_all_agree(job, store)


def test_a_line_a_second_reaches_readers_and_the_store_though_the_log_never_closes(start, store):
    a, b = start(2)
    with open(a / "log", "ab", buffering=0) as log:
        (a / "other").write_bytes(b"x")
        for count in range(1, 60):
            log.write(b"line\n")
            assert (b / "log").read_bytes() == b"line\n" * count
            time.sleep(1)
            if (store.disk / "log").exists():
                break
        assert (store.disk / "log").read_bytes().startswith(b"line\n")
        assert (store.disk / "other").read_bytes() == b"x"


@pytest.mark.parametrize("appends", [400, pytest.param(10_000, marks=pytest.mark.slow)])
def test_a_log_that_is_reopened_for_every_line_costs_its_own_bytes(start, store, appends):
    job = a, _ = start(2, apart=True)
    for index in range(appends):
        with open(a / "events", "ab") as file:
            file.write(b"%99d\n" % index)
        if index % (appends // 5) == 0:
            a.drain()
    # The first lines are in a pack.
    assert len(list((a.cache / "cistern-cache/data").iterdir())) == 2
    assert_all_agree(job, store)
    assert store.counts()["write_bytes"] <= 1.05 * 100 * appends


def test_a_rename_on_one_node_completes_a_file_that_another_has_flushed_and_holds_open(start, store):
    (store.disk / "ck-1").write_bytes(b"old")
    a, b = start(2)
    with open(a / "tmp", "wb", buffering=0) as file:
        file.write(b"new")
        os.close(os.dup(file.fileno()))
        (b / "tmp").rename(b / "ck-2")
        (b / "ck-1").unlink()
        b.drain()
        assert (store.disk / "ck-2").read_bytes() == b"new"


def test_a_truncation_comes_after_what_another_node_has_written(start):
    a, b = start(2)
    with open(b / "f", "wb") as cutter, open(a / "f", "r+b", buffering=0) as writer:
        writer.write(b"earlier")
        cutter.truncate(0)
    assert (a / "f").read_bytes() == b""


def test_an_append_beside_a_patch_does_not_overwrite_that_of_another_node(start, store):
    (store.disk / "f").write_bytes(b"head ")
    a, b = start(2)
    with open(a / "f", "r+b", buffering=0) as patcher, open(a / "f", "ab", buffering=0) as appender:
        patcher.write(b"HEAD")
        with open(b / "f", "ab", buffering=0) as other:
            appender.write(b"a ")
            other.write(b"b ")
    assert sorted((b / "f").read_bytes().split()) == [b"HEAD", b"a", b"b"]


@pytest.mark.parametrize("linked", [False, True])
def test_the_limit_on_separate_ranges_starts_anew_with_each_drain(start, store, linked):
    job = (node,) = start(1)
    (node / "f").touch()
    if linked:
        os.link(node / "f", node / "g")
    with open(node / "f", "wb", buffering=0) as file:
        for index in range(300):
            os.pwrite(file.fileno(), b"x", 2 * index)
    node.drain()
    # Its ranges have become its base, which the writer's node does not hold.
    wait_for(lambda: "on no node" in cistern("where", node / "f").stdout, "the file to be rebased")
    assert (node / "f").read_bytes() == b"x\0" * 299 + b"x"
    assert_all_agree(job, store)
