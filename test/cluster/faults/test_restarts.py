"""A daemon that is killed under a mount, which its supervisor keeps."""

import contextlib
import errno
import fcntl
import functools
import itertools
import json
import mmap
import os
import pathlib
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from checks import assert_all_agree, hidden_files, on_any_kernel, refused
from harness import MIB, blob, cistern, evict, slurm_task, wait_for

# The sequencer alone; then the sequencer, the follower and a plain member of three.
on_any_role = pytest.mark.parametrize(("nodes", "rank"), [(1, 0), (3, 0), (3, 1), (3, 2)])


def is_locked(path, lock):
    """By another process, since a process's own locks of `fcntl` never stand in its way."""
    script = f"import fcntl, sys; fcntl.{lock}(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    result = subprocess.run(
        [sys.executable, "-c", script, path], capture_output=True, text=True, check=False, timeout=60
    )
    assert result.returncode == 0 or "BlockingIOError" in result.stderr
    return result.returncode != 0


@on_any_role
def test_descriptors_mappings_locks_and_working_directories_go_on(start, store, nodes, rank):
    data = blob("data", 5 * MIB)
    (store.disk / "set").mkdir()
    for name in "read", "mapped", "flock", "range":
        (store.disk / "set" / name).write_bytes(data)
    job = start(nodes)
    node, other = job[rank], job[rank - 1]
    (node / "made/deep").mkdir(parents=True)
    (node / "made/gone").write_bytes(b"deleted, but open")
    with contextlib.ExitStack() as stack:
        read, mapped = (stack.enter_context(open(node / "set" / name, "rb", 0)) for name in ("read", "mapped"))
        flocked, ranged = (stack.enter_context(open(node / "set" / name, "r+b")) for name in ("flock", "range"))
        gone = stack.enter_context(open(node / "made/gone", "rb", 0))
        written = stack.enter_context(open(node / "made/written", "wb", 0))
        mapping = stack.enter_context(mmap.mmap(mapped.fileno(), 0, prot=mmap.PROT_READ))
        shell = stack.enter_context(
            subprocess.Popen(
                ["sh", "-ec", "read go; echo > here; /bin/pwd"], cwd=node / "made/deep", stdin=-1, stdout=-1
            )
        )
        fcntl.flock(flocked, fcntl.LOCK_EX)
        fcntl.lockf(ranged, fcntl.LOCK_EX, 10)
        (node / "made/gone").unlink()
        (node / "made").rename(node / "moved")
        assert read.read(100) == data[:100]
        for part in range(2):
            written.write(data[part * MIB : (part + 1) * MIB])
            node.kill_daemon()
        written.write(data[2 * MIB :])
        assert (read.read(), mapping[:], gone.read()) == (data[100:], data, b"deleted, but open")
        assert shell.communicate(b"\n", timeout=60)[0].decode() == f"{node.path}/moved/deep\n"
        assert (is_locked(other / "set/flock", "flock"), is_locked(other / "set/range", "lockf")) == (True, True)
    assert (is_locked(other / "set/flock", "flock"), is_locked(other / "set/range", "lockf")) == (False, False)
    assert_all_agree(job, store)
    assert (store.disk / "moved/written").read_bytes() == data
    assert sorted(os.listdir(store.disk / "moved")) == ["deep", "written"]
    assert (node.status()["restarts"], hidden_files(store)) == (2, [])


def kill_while(job, work, kills):
    """Runs each of `work` with an event that ends it. Returns their results."""
    dice, stop = random.Random(kills), threading.Event()
    with ThreadPoolExecutor(len(work)) as pool:
        running = [pool.submit(one, stop) for one in work]
        try:
            for _ in range(kills):
                time.sleep(dice.uniform(0.3, 0.8))
                dice.choice(job.nodes).kill_daemon()
        finally:
            stop.set()
    return [one.result() for one in running]


def test_reads_that_are_under_way_are_repeated_and_leak_no_pipe(start):
    """The leak shows under the sanitizer, when the job ends."""

    def read(stop):
        with open(job[0] / "file", "rb", 0) as file:
            while not stop.is_set():
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                assert os.pread(file.fileno(), len(data), 0) == data

    data, job = blob("data", 4 * MIB), start(1, "--drain-every", "1h")
    (job[0] / "file").write_bytes(data)
    kill_while(job, [read] * 4, 2)


def save_and_check(root, name, stop):
    """Any call that is lost, fails or is made twice shows. Returns the number of steps."""
    step = 0
    for step in range(10**6):
        draft = root / f"{name}-{step}.tmp"
        draft.mkdir()
        with open(draft / "shard", "xb", 0) as shard:
            for part in range(4):
                shard.write(blob((name, step, part), 100_000))
        os.link(draft / "shard", draft / "link")
        (draft / "latest").symlink_to("shard")
        with open(root / "log", "a") as log:
            print(name, step, file=log)
        done = draft.rename(draft.with_suffix(""))
        assert (done / "latest").read_bytes() == b"".join(blob((name, step, part), 100_000) for part in range(4))
        assert sorted(os.listdir(done)) == ["latest", "link", "shard"]
        if step > 0:
            shutil.rmtree(root / f"{name}-{step - 1}")
        evict(root / f"sample{step % 8}")
        assert (root / f"sample{step % 8}").read_bytes() == blob(step % 8, 300_000)
        if stop.is_set():
            break
    return step + 1


@pytest.mark.parametrize(("nodes", "kills"), [(1, 4), (2, 4), pytest.param(3, 40, marks=pytest.mark.slow)])
@on_any_kernel
@pytest.mark.sampled(3)
def test_no_call_is_lost_or_made_twice(start, store, nodes, kills, kernel):
    for index in range(8):
        (store.disk / f"sample{index}").write_bytes(blob(index, 300_000))
    job = start(nodes, *kernel)
    savers = [functools.partial(save_and_check, job[index % nodes].path, name) for index, name in enumerate("abc")]
    counts = kill_while(job, savers, kills)
    lines = [f"{name} {step}" for name, count in zip("abc", counts, strict=True) for step in range(count)]
    assert_all_agree(job, store)
    assert sorted((store.disk / "log").read_text().splitlines()) == sorted(lines)


def test_writes_that_are_under_way_together_through_one_descriptor_are_all_made(start, store):
    job, threads, size = start(1), 8, 64 << 10
    descriptor = os.open(job[0] / "file", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
    os.ftruncate(descriptor, threads * size)

    def rewrite(place, stop):
        block, found = mmap.mmap(-1, size), mmap.mmap(-1, size)
        for step in itertools.takewhile(lambda _: not stop.is_set(), itertools.count(1)):
            block[:8] = step.to_bytes(8)
            os.pwrite(descriptor, block, place * size)
            os.preadv(descriptor, [found], place * size)
            assert int.from_bytes(found[:8]) == step
            time.sleep(0.002)

    try:
        kill_while(job, [functools.partial(rewrite, place) for place in range(threads)], 4)
    finally:
        os.close(descriptor)


@pytest.mark.parametrize("kills", [4, pytest.param(40, marks=pytest.mark.slow)])
def test_a_name_that_nodes_take_in_turn_is_never_removed_twice(start, kills):
    job = start(2)

    def take_turns(node, stop):
        while not stop.is_set():
            with contextlib.suppress(FileExistsError):
                os.symlink(str(node.rank), node / "lock")
                time.sleep(0.002)
                assert os.readlink(node / "lock") == str(node.rank)
                os.unlink(node / "lock")

    kill_while(job, [functools.partial(take_turns, node) for node in job.nodes], kills)


def test_a_file_that_was_closed_just_before_is_not_overtaken_by_its_marker(start, store):
    (store.disk / "step").mkdir()
    job = start(3)
    with open(job[2] / "step/shard", "wb", 0) as shard:
        shard.write(b"whole")
        # Its FLUSH is that of a `close`, and its release has yet to come.
        os.close(os.dup(shard.fileno()))
        job[2].kill_daemon()
        (job[0] / "step/done").touch()
    wait_for((store.disk / "step/done").exists, "the marker")
    assert (store.disk / "step/shard").read_bytes() == b"whole"


def test_a_daemon_that_dies_after_the_jobs_warning_has_a_successor(tasks, store):
    script = "trap '' TERM; echo; read go; echo saved > file"
    task = tasks.spawn("cistern", "run", "--in-place", store.path, "--", "sh", "-ec", script, cwd=store.path)
    task.stdout.readline()
    (daemon,) = tasks.daemons()
    os.kill(int(pathlib.Path(f"/proc/{daemon}/stat").read_text().split()[3]), signal.SIGTERM)
    time.sleep(0.2)
    os.kill(daemon, signal.SIGKILL)
    print(file=task.stdin, flush=True)
    tasks.finish(task)
    assert (store.disk / "file").read_text() == "saved\n"


def test_a_temporary_file_outlasts_its_drain_and_its_daemon(start):
    (node,) = start(1)
    with tempfile.TemporaryFile(dir=node.path) as file:
        file.write(blob("temporary", 3 * MIB))
        file.flush()
        os.fsync(file)
        node.drain()
        for _ in range(2):
            node.kill_daemon()
            node.drain()
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), 4 * MIB, 0) == blob("temporary", 3 * MIB)


@pytest.mark.slow
def test_restarts_do_not_put_a_finished_checkpoint_off(start, store):
    (node,) = start(1)
    for step in range(12):
        (node / f"{step}").mkdir()
        (node / f"{step}/shard").write_bytes(b"saved")
        time.sleep(4)
        node.kill_daemon()
    assert (store.disk / "0/shard").read_bytes() == b"saved"


def test_a_call_that_was_waiting_is_answered(start, store):
    (store.disk / "file").write_bytes(b"from the store")
    (node,) = start(1, apart=True)
    with open(node / "file", "rb") as holder, open(node / "file", "rb") as waiter, ThreadPoolExecutor() as pool:
        fcntl.flock(holder, fcntl.LOCK_EX)
        locking = pool.submit(fcntl.flock, waiter, fcntl.LOCK_EX)
        time.sleep(0.3)
        node.kill_daemon()
        assert not locking.done()
        fcntl.flock(holder, fcntl.LOCK_UN)
        locking.result(30)


def test_a_listing_goes_on_where_it_was(start, store):
    names = {f"{index:04}" for index in range(3000)}
    for name in names:
        (store.disk / name).touch()
    (node,) = start(1)
    with os.scandir(node.path) as listing:
        seen = [next(listing).name for _ in range(200)]
        for name in seen:
            (node / name).unlink()
        node.kill_daemon()
        seen += [entry.name for entry in listing]
    assert sorted(seen) == sorted(names)


def test_a_file_whose_bytes_are_lost_fails_and_never_drains(start, store):
    (store.disk / "model").write_bytes(b"good")
    (node,) = start(1)
    descriptor = os.open(node / "model", os.O_WRONLY | os.O_TRUNC)
    os.write(descriptor, bytes(MIB))
    for lost in node.blobs():
        lost.unlink()
    node.kill_daemon()
    refused(errno.EIO, os.write, descriptor, b"more")
    refused(errno.EIO, os.close, descriptor)
    node.drain()
    assert (store.disk / "model").read_bytes() == (node / "model").read_bytes() == b"good"


def test_a_reader_never_gets_a_mix_with_what_was_written_outside_meanwhile(start, store):
    (store.disk / "file").write_bytes(bytes(8 * MIB))
    (node,) = start(1, "--no-passthrough")
    with open(node / "file", "rb", 0) as old:
        assert old.read(100) == bytes(100)
        (store.path / "new").write_bytes(b"x" * 8 * MIB)
        (store.path / "new").rename(store.path / "file")
        node.kill_daemon()
        with pytest.raises(OSError):
            os.pread(old.fileno(), 100, 7 * MIB)
        assert (node / "file").read_bytes() == b"x" * 8 * MIB


def test_a_read_only_job_whose_kernel_opens_files_by_itself_goes_on(start, store):
    (store.disk / "file").write_bytes(blob(0, 5 * MIB))
    (node,) = start(1, "--read-only", "--no-passthrough")
    with open(node / "file", "rb", 0) as holder, open(node / "file", "rb") as other:
        fcntl.flock(holder, fcntl.LOCK_EX)
        node.kill_daemon()
        assert holder.read() == blob(0, 5 * MIB)
        with pytest.raises(BlockingIOError):
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize("place", ["--in-place", "m"])
def test_the_tasks_of_run_go_on_and_hear_of_it(tasks, store, place):
    root = store.path if place == "--in-place" else place
    script = f"cd {root}; exec 3> $$; echo one >&3; echo; read go; echo two >&3; cistern status --json $PWD"
    command = "cistern", "run", store.path, place, "--", "sh", "-ec", script
    started = [tasks.spawn(*command, env=slurm_task(tasks=2)) for _ in range(2)]
    for task in started:
        task.stdout.readline()
    os.kill(*tasks.daemons(), signal.SIGKILL)
    for task in started:
        print(file=task.stdin, flush=True)
    results = [tasks.finish(task) for task in started]
    assert [json.loads(result.stdout)["restarts"] for result in results] == [1, 1]
    assert sum("died of signal 9" in result.stderr for result in results) == 1
    assert [file.read_text() for file in store.disk.glob("[0-9]*")] == ["one\ntwo\n"] * 2
    wait_for(lambda: not tasks.processes(), "all to end")


def test_a_command_that_waits_for_the_drain_goes_on_waiting(start, store):
    (node,) = start(1, apart=True)
    store.set(fail_create=errno.EIO)
    (node / "file").write_bytes(b"saved")
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(node.drain)
        wait_for(lambda: node.status()["drain"]["error"], "the drain to fail")
        node.kill_daemon()
        store.set(fail_create=0)
        draining.result(60)
    assert (store.disk / "file").read_bytes() == b"saved"


def test_after_repeated_crashes_it_gives_up_says_why_and_leaves_nobody_hanging(start, store):
    (node,) = start(1)
    children = f"/proc/{node.supervisor}/task/{node.supervisor}/children"
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        while node.alive():
            with open(children) as file:
                for child in file.read().split():
                    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                        # LeakSanitizer's helper is a child too, which an ending process would await for ever.
                        if pathlib.Path(f"/proc/{child}/comm").read_text() == "cisternd\n":
                            os.kill(int(child), signal.SIGKILL)
    node.wait_for_exit()
    refused(errno.ENOTCONN, (node / "file").touch)
    result = cistern("drain", node.path, check=False)
    assert result.returncode == 3
    assert "died 10 times in a row, last of signal 9" in result.stderr
    assert "cistern recover" in result.stderr
    node.mount_again()


def test_the_daemon_is_in_its_supervisors_process_group_and_dies_with_it(start):
    (node,) = start(1)
    node.kill_daemon()
    assert os.getpgid(node.pid) == os.getpgid(node.supervisor)
    os.kill(node.supervisor, signal.SIGKILL)
    node.wait_for_exit()


def test_repeating_a_live_mounts_command_changes_nothing(start):
    (node,) = start(1)
    before = node.pid
    node.mount_again()
    backing, options, _ = node.command
    assert "busy" in cistern("mount", backing, node.path, *options, "--read-only", check=False).stderr
    assert node.status()["pid"] == before
