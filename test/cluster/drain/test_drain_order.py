"""Promise 4: at every instant the backing store shows a prefix of what the job did, and no half checkpoint."""

import contextlib
import ctypes
import errno
import itertools
import mmap
import os
import shutil
import subprocess
import threading
import time

import pytest

from checkpoints import audit_checkpoints, prepare_checkpoint, save, shard, visible, visible_tree
from harness import BUILD, MIB, blob, cistern, snapshot, wait_for


@contextlib.contextmanager
def meanwhile(work, interval):
    """Repeats `work` on another thread, and passes its failure on."""
    done, failures = threading.Event(), []

    def repeat():
        try:
            while not done.wait(interval):
                work()
        except Exception as failure:
            failures.append(failure)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        if failures:
            raise failures[0]


def drain_step_by_step(node, store, audit):
    with subprocess.Popen([BUILD / "cistern", "drain", node.path]) as drain:
        try:
            steps = store.step_until(lambda: drain.poll() is not None, audit)
        finally:
            store.set(steps=-1)
    assert drain.returncode == 0
    return steps


def test_after_every_call_on_the_store_it_shows_a_prefix_of_all_nodes_changes(start, store, folder):
    changes = [
        lambda root: (root / "run/step1").mkdir(),
        lambda root: (root / "run/step1/shard0").write_bytes(blob(0, 100)),
        lambda root: (root / "run/step1/shard1").write_bytes(blob(1, 3 * MIB)),
        lambda root: (root / "run/step1/marker.tmp").write_bytes(b"done"),
        lambda root: (root / "run/step1/marker.tmp").rename(root / "run/step1/marker"),
        lambda root: (root / "run/latest").write_bytes(b"1"),
        lambda root: (root / "run/step0/shard").unlink(),
        lambda root: (root / "run/step0").rmdir(),
        lambda root: (root / "run/tmp").mkdir(),
        lambda root: (root / "run/tmp/shard0").write_bytes(blob(2, 2 * MIB)),
        lambda root: (root / "run/lock").touch(),
        lambda root: (root / "run/tmp/shard1").write_bytes(blob(3, 100)),
        lambda root: (root / "run/tmp").rename(root / "run/step2"),
        lambda root: (root / "run/lock").unlink(),
        lambda root: (root / "run/latest").write_bytes(b"2"),
        lambda root: (root / "run/best").symlink_to("step2"),
    ]
    for root in store.disk, folder / "plain":
        (root / "run/step0").mkdir(parents=True)
        (root / "run/step0/shard").write_bytes(b"old")
        (root / "run/latest").write_bytes(b"0")
    job = start(3)
    list(os.walk(job[0].path))
    store.set(steps=0)
    prefixes = [visible_tree(folder / "plain")]
    for change, node in zip(changes, itertools.cycle(job)):
        change(node.path)
        change(folder / "plain")
        prefixes.append(visible_tree(folder / "plain"))
    reached = [0]
    drain_step_by_step(job[1], store, lambda: reached.append(prefixes.index(visible_tree(store.disk), reached[-1])))
    assert reached[-1] == len(changes)
    assert len(set(reached)) > 8


def test_a_save_with_no_marker_that_pauses_between_its_files_appears_whole(start, store):
    prepare_checkpoint(store, 2)
    job = start(2)
    store.set(latency_us=5000)
    with meanwhile(lambda: audit_checkpoints(store, 2), 0.002):
        save(job, 1, pause=4)
        wait_for(lambda: visible(store.disk) == ["ck-1"], "the drain to get there by itself", 20)


@pytest.mark.slow
def test_a_new_directory_drains_by_itself_even_if_nothing_is_rotated(start, store):
    (node,) = start(1)
    (node / "ck").mkdir()
    (node / "ck/shard").write_bytes(b"data")
    wait_for(lambda: store.counts()["write_bytes"] == 4, "the upload, which waits for nothing", 15)
    assert visible(store.disk) == []
    wait_for(lambda: (store.disk / "ck").exists(), "the burst to end", 60)
    assert (store.disk / "ck/shard").read_bytes() == b"data"


@pytest.mark.parametrize("preexisting", [False, True])
def test_a_writer_that_forks_in_the_middle_of_a_file_never_shows_half_of_it(start, store, preexisting):
    if preexisting:
        (store.disk / "model").write_bytes(b"old")
    a, b = start(2)
    with open(a / "model", "wb", buffering=0) as file:
        file.write(b"first half ")
        subprocess.run(["true"], pass_fds=[file.fileno()], check=True)
        (b / "other").write_bytes(b"not held back")
        wait_for(lambda: (store.disk / "other").exists(), "the other file")
        a.drain()
        assert (store.disk / "model").read_bytes() == b"old" if preexisting else not (store.disk / "model").exists()
        file.write(b"second half")
    a.drain()
    assert (store.disk / "model").read_bytes() == b"first half second half"


def test_a_version_whose_last_descriptor_closes_late_drains_then(start, store):
    (node,) = start(1)
    with open(node / "model", "wb") as file:
        file.write(b"whole")
        file.flush()
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[file.fileno()])
    (node / "model").chmod(0o600)
    node.drain()
    assert visible(store.disk) == []
    child.communicate()
    wait_for(lambda: os.listdir(store.disk) == ["model"], "the file, under that name alone")
    assert snapshot(store.disk) == snapshot(node.path)


def test_a_log_and_a_database_held_open_all_job_hold_nothing_back(start, store):
    prepare_checkpoint(store, 2)
    job = a, b = start(2)
    store.set(latency_us=2000)
    with open(a / "log", "ab", buffering=0) as log, open(b / "db", "w+b", buffering=0) as database:
        counter = itertools.count()

        def keep_busy():
            index = next(counter)
            log.write(b"line %d\n" % index)
            os.pwrite(database.fileno(), blob(index, 4096), index % 7 * 4096)
            os.fsync(database.fileno())

        with meanwhile(keep_busy, 0.05), meanwhile(lambda: audit_checkpoints(store, 2), 0.002):
            for step in 1, 2:
                save(job, step, pause=0.3)
                wait_for(lambda step=step: audit_checkpoints(store, 2) == step, f"checkpoint {step}", 20)
            wait_for(lambda: (store.disk / "log").exists() and (store.disk / "db").exists(), "the log", 40)
            assert (store.disk / "log").read_bytes().startswith(b"line 0\nline 1\n")
            assert (b / "log").read_bytes().startswith(b"line 0\nline 1\n")
    a.drain()
    assert snapshot(store.disk) == snapshot(a.path)


@pytest.mark.slow
def test_a_job_that_always_has_some_file_open_still_drains(start, store):
    (store.disk / "samples").mkdir()
    job = start(2)
    counter, files = itertools.count(), []

    def open_the_next_before_closing_the_last():
        files.append(open(job[1] / f"samples/{next(counter)}", "wb", buffering=0))  # noqa: SIM115
        files[-1].write(b"begin ")
        while len(files) > 1:
            files[0].write(b"end")
            files.pop(0).close()

    def audit():
        assert all(
            (store.disk / "samples" / name).read_bytes() == b"begin end" for name in visible(store.disk / "samples")
        )
        done = (store.disk / "ck/done").exists()
        assert not done or all((store.disk / f"ck/{rank}").read_bytes() == blob(rank, MIB) for rank in range(2))
        return done

    store.set(latency_us=2000)
    with meanwhile(open_the_next_before_closing_the_last, 0.3), meanwhile(audit, 0.002):
        (job[0] / "ck").mkdir()
        for node in job:
            time.sleep(1)
            (node / f"ck/{node.rank}").write_bytes(blob(node.rank, MIB))
        (job[0] / "ck/done").touch()
        wait_for(lambda: audit() and visible(store.disk / "samples"), "the checkpoint", 60)
    files[0].close()


@pytest.mark.slow
def test_checkpoints_that_come_faster_than_the_store_takes_them_are_skipped_whole(start, store):
    size, step = 4 * MIB, 0
    prepare_checkpoint(store, 2, size)
    job = start(2)
    store.set(bandwidth=2 * MIB, latency_us=1000)
    seen = set()
    with meanwhile(lambda: seen.add(audit_checkpoints(store, 2, size)), 0.02):
        while len(seen) < 4:
            step += 1
            assert step < 100, "the drain stalled while the job ran"
            save(job, step, size, pause=0.2)
        job[0].drain()
    assert sorted(os.listdir(store.disk)) == [".cistern", f"ck-{step}"]
    assert store.counts()["write_bytes"] < step * size, "not even half of them were skipped"


def test_a_drain_that_has_fallen_behind_keeps_pointer_and_checkpoint_together(start, store):
    size = 3 * MIB
    prepare_checkpoint(store, 2, size)
    (store.disk / "latest").write_text("0")
    job = start(2)
    list(os.walk(job[0].path))
    store.set(steps=0)
    for step in range(1, 6):
        (job[0] / f"ck-{step}").mkdir()
        job.each(
            lambda node, step=step: (node / f"ck-{step}/shard{node.rank}").write_bytes(shard(step, node.rank, size))
        )
        (job[1] / "latest").write_text(str(step))
        shutil.rmtree(job[0] / f"ck-{step - 1}")

    def audit():
        audit_checkpoints(store, 2, size)
        assert (store.disk / f"ck-{(store.disk / 'latest').read_text()}").exists()

    drain_step_by_step(job[0], store, audit)
    assert sorted(os.listdir(store.disk)) == [".cistern", "ck-5", "latest"]


@pytest.mark.parametrize("call", ["create", "write", "fsync", "rename", "mkdir"])
@pytest.mark.sampled(3)
def test_a_failing_store_holds_the_drain_back_and_loses_nothing(start, store, call):
    prepare_checkpoint(store, 2)
    job = start(2)
    store.set(**{f"fail_{call}": errno.ENOSPC})
    save(job, 1)
    result = cistern("drain", job[1].path, "--timeout", 2, check=False)
    assert result.returncode == 3
    assert "ck-1" in result.stderr and "No space left" in result.stderr
    assert "No space left" in job[1].status()["drain"]["error"]
    assert visible(store.disk) == ["ck-0"]
    store.set(**{f"fail_{call}": 0})
    job[1].drain()
    assert snapshot(store.disk) == snapshot(job[0].path)
    assert job[1].status()["drain"]["error"] is None


def test_no_step_follows_one_that_a_power_cut_of_the_store_could_still_undo(start, store):
    for name in "a", "b":
        (store.disk / name).touch()
    (node,) = start(1)
    store.set(fail_fsync=errno.EIO)
    for name in "a", "b":
        (node / name).rename(node / f"{name}.moved")
    assert "can't sync" in cistern("drain", node.path, "--timeout", 2, check=False).stderr
    assert visible(store.disk) == ["a.moved", "b"]
    store.set(fail_fsync=0)
    node.drain()
    assert visible(store.disk) == ["a.moved", "b.moved"]


def test_a_file_filled_through_a_mapping_after_close_never_shows_as_zeros(start, store):
    (store.disk / "model").write_bytes(b"old")
    (node,) = start(1)
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    with open(node / "model", "w+b") as file:
        file.truncate(3)
        # Python's own mapping would keep a descriptor open.
        address = libc.mmap(None, 3, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, file.fileno(), 0)
    node.drain()

    def audit():
        assert (store.disk / "model").read_bytes() in (b"old", b"new")

    with meanwhile(audit, 0.002):
        ctypes.memmove(address, b"new", 3)
        libc.munmap(ctypes.c_void_p(address), 3)
        wait_for(lambda: (store.disk / "model").read_bytes() == b"new", "the new version")


def test_a_name_in_a_hidden_directory_is_given_out_again_only_once_the_store_has_synced_that_it_is_free(start, store):
    def uploads():
        return {file.name: file.read_bytes() for file in store.disk.rglob("*") if file.is_file()}

    (node,) = start(1, apart=True)
    (node / "ck").mkdir()
    (node / "ck/a").write_bytes(b"first")
    wait_for(lambda: uploads() == {"a": b"first"}, "the first upload")
    (node / "ck/a").rename(node / "ck/b")
    (node / "ck/a").write_bytes(b"second")
    wait_for(lambda: b"second" in uploads().values() and node.status()["drain"]["bytes_to_upload"] == 0, "the second")
    store.set(fail_fsync=errno.EIO)
    assert cistern("drain", node.path, "--timeout", 1, check=False).returncode != 0
    assert uploads().get("a") != b"second"
    store.set(fail_fsync=0)
    node.drain()
    assert uploads() == {"a": b"second", "b": b"first"}
