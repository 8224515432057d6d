"""`flock` and `fcntl` locks, on one node and across nodes."""

import contextlib
import errno
import fcntl
import os
import sqlite3
import struct
import subprocess
import sys
import threading

import pytest

from checks import assert_all_agree, on_any_kernel, on_stores, refused
from harness import MIB

both_kinds = pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf], ids=["flock", "fcntl"])
on_one_and_two = pytest.mark.parametrize("nodes", [1, 2])
AT_ONCE = fcntl.LOCK_EX | fcntl.LOCK_NB


@contextlib.contextmanager
def process(script, *arguments):
    """Runs a script up to its first line of output. It then waits to be killed."""
    whole = f"import fcntl, os, sys, time\n{script}\ntime.sleep(100)"
    with subprocess.Popen([sys.executable, "-uc", whole, *map(str, arguments)], stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline()
            yield child
        finally:
            child.kill()


def holder(path, lock, how="fcntl.LOCK_EX"):
    return process(f"file = open(sys.argv[1], 'a+'); fcntl.{lock.__name__}(file, {how}); print()", path)


@both_kinds
@on_one_and_two
@pytest.mark.sampled(3)
def test_a_lock_is_refused_until_its_holder_is_killed(start, lock, nodes):
    job = start(nodes)
    for _ in range(5):
        with open(job[-1] / "lock", "a") as file:
            with holder(job[0] / "lock", lock):
                refused(errno.EAGAIN, lock, file, AT_ONCE)
            lock(file, AT_ONCE)


@both_kinds
def test_a_lock_is_free_on_another_node_as_soon_as_its_file_is_closed(start, lock):
    job = start(2)
    for index in range(200):
        with open(job[index % 2] / "lock", "a") as file:
            lock(file, AT_ONCE)


@both_kinds
def test_a_wait_for_a_lock_ends_by_a_signal_or_with_the_lock(start, lock):
    a, b = start(2)
    script = f"""import signal
def stop(*_): raise TimeoutError
signal.signal(signal.SIGALRM, stop); signal.setitimer(signal.ITIMER_REAL, 0.3)
file = open(sys.argv[1], 'a')
try: fcntl.{lock.__name__}(file, fcntl.LOCK_EX)
except TimeoutError: print()
fcntl.{lock.__name__}(file, fcntl.LOCK_EX); print('granted')"""
    with holder(a / "lock", lock) as first:
        with process(script, b / "lock"):
            pass  # Killed while it waits.
        with process(script, b / "lock") as waiter:
            first.kill()
            assert waiter.stdout.readline() == b"granted\n"


def test_ranges_conflict_only_where_they_overlap_and_can_be_asked_about(start):
    a, b = start(2)
    with holder(a / "f", fcntl.lockf, "fcntl.LOCK_SH, 10, 20") as child, open(b / "f", "r+") as far:
        fcntl.lockf(far, AT_ONCE, 20, 0)
        fcntl.lockf(far, fcntl.LOCK_SH | fcntl.LOCK_NB, 5, 22)
        refused(errno.EAGAIN, fcntl.lockf, far, AT_ONCE, 1, 29)
        fcntl.flock(far, AT_ONCE)
        with open(a / "f") as near:
            layout = "hhqqi4x"
            answer = fcntl.fcntl(near, fcntl.F_GETLK, struct.pack(layout, fcntl.F_WRLCK, 0, 28, 0, 0))
            assert struct.unpack(layout, answer) == (fcntl.F_RDLCK, 0, 20, 10, child.pid)


@both_kinds
@on_any_kernel
@pytest.mark.parametrize("mapped", [False, True], ids=["written", "mapped"])
@pytest.mark.sampled(7)
def test_a_new_holder_sees_what_the_last_one_wrote(start, store, lock, kernel, mapped):
    (store.disk / "counter").write_bytes(b"%8d" % 0)
    job = start(2, *kernel)
    script = f"""import fcntl, mmap, os, sys
file = os.open(sys.argv[1], os.O_RDWR); view = mmap.mmap(file, 8)
for _ in range(50):
    fcntl.{lock.__name__}(file, fcntl.LOCK_EX)
    if {mapped}: view[:] = b"%8d" % (int(view[:]) + 1)
    else: os.pwrite(file, b"%8d" % (int(os.pread(file, 8, 0)) + 1), 0)
    fcntl.{lock.__name__}(file, fcntl.LOCK_UN)"""
    workers = [subprocess.Popen([sys.executable, "-c", script, node / "counter"]) for node in (*job, *job)]
    assert [worker.wait() for worker in workers] == [0] * 4
    assert_all_agree(job, store)
    assert int((store.disk / "counter").read_bytes()) == 200


def test_locks_outlast_the_departure_of_the_node_that_granted_them(start):
    a, b, c = start(3)
    with contextlib.ExitStack() as stack:
        for index in range(20):
            fcntl.flock(stack.enter_context(open(b / str(index), "a")), AT_ONCE)
        a.unmount()
        for index in range(20):
            with open(c / str(index)) as file:
                refused(errno.EAGAIN, fcntl.flock, file, AT_ONCE)


@pytest.mark.parametrize("rounds", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_each_race_to_create_exclusively_has_one_winner(start, rounds):
    job, barrier = start(2), threading.Barrier(2, timeout=30)

    def race(node):
        won = []
        for index in range(rounds):
            barrier.wait()
            with contextlib.suppress(FileExistsError):
                os.close(os.open(node / str(index), os.O_CREAT | os.O_EXCL))
                won.append(index)
        return won

    assert sorted(sum(job.each(race), [])) == list(range(rounds))


@on_one_and_two
def test_sqlite_counts_right_through_connections_that_stay_open(start, store, nodes):
    with contextlib.closing(sqlite3.connect(store.disk / "db")) as database, database:
        database.execute("create table t as select 0 as count")
        database.execute("create table ballast as select zeroblob(3000000)")
    job = start(nodes)
    (job[-1] / "db").read_bytes()
    script = """import sqlite3, sys
database = sqlite3.connect(sys.argv[1], timeout=100, isolation_level=None)
for _ in range(20): database.executescript("begin immediate; update t set count = count + 1; commit")"""
    with contextlib.closing(sqlite3.connect(f"file:{job[-1] / 'db'}?mode=ro", uri=True)) as reader:
        assert reader.execute("select * from t").fetchall() == [(0,)]
        workers = [subprocess.Popen([sys.executable, "-c", script, node / "db"]) for node in (job[0], job[-1])]
        assert [worker.wait() for worker in workers] == [0, 0]
        assert reader.execute("select * from t").fetchall() == [(40,)]
    assert_all_agree(job, store)


@on_stores("lustre")
def test_holders_of_a_lock_stay_in_step_when_a_young_file_is_checked_again(start, store):
    (store.disk / "counter").write_bytes(b"0")
    (node,) = start(1)
    with open(node / "counter", "r+b", buffering=0) as first:
        first.read()
        node.refresh()
        with open(node / "counter", "r+b", buffering=0) as second:
            for file in first, second, first, second:
                fcntl.flock(file, AT_ONCE)
                os.pwrite(file.fileno(), b"%d" % (int(os.pread(file.fileno(), 1, 0)) + 1), 0)
                fcntl.flock(file, fcntl.LOCK_UN)
    assert (node / "counter").read_bytes() == b"4"


def test_a_lock_is_refused_to_a_descriptor_that_is_left_with_an_older_version(start, store):
    (store.disk / "f").write_bytes(b"old")
    (node,) = start(1)
    with open(node / "f", "rb") as file:
        file.read()
        (store.disk / "f").write_bytes(b"newer")
        node.refresh()
        assert (node / "f").read_bytes() == b"newer"
        refused(errno.ESTALE, fcntl.flock, file, AT_ONCE)


def test_the_lock_of_an_open_file_survives_the_release_of_the_one_before_it(start, store):
    (store.disk / "f").write_bytes(bytes(16 * MIB))
    a, b = start(2)
    whole = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
    with open(b / "f", "r+b") as far:
        for _ in range(20):
            with open(a / "f", "r+b") as near:
                fcntl.fcntl(near, fcntl.F_OFD_SETLKW, whole)
                near.read()
                refused(errno.EAGAIN, fcntl.fcntl, far, fcntl.F_OFD_SETLK, whole)


def test_a_deleted_file_stays_in_step_under_its_lock(start):
    a, b = start(2)
    with open(a / "f", "w+b", buffering=0) as near, open(b / "f", "r+b", buffering=0) as far:
        (b / "f").unlink()
        for _ in range(2):
            near.write(b"x")
            fcntl.flock(far, AT_ONCE)
            assert far.read() == b"x"
            a.drain()
