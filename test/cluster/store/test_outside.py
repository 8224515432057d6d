"""Changes made outside the job, and the commands that take paths."""

import contextlib
import errno
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from checks import age, assert_all_agree, on_any_kernel, on_stores
from harness import MIB, blob, cistern, snapshot, wait_for


def change_everything(root):
    (root / "d/appeared").write_bytes(b"new")
    (root / "d/deleted").unlink()
    (root / "d/edited").write_bytes(b"other")
    (root / "d/tmp").write_bytes(b"successor")
    (root / "d/tmp").rename(root / "d/replaced")
    (root / "d/link").unlink()
    (root / "d/link").symlink_to("replaced")
    (root / "d/chmodded").chmod(0o600)
    (root / "d/retyped").unlink()
    (root / "d/retyped").mkdir()
    shutil.rmtree(root / "d/tree")
    (root / "d/tree/again").mkdir(parents=True)


def prepare(root):
    (root / "d/tree/inner").mkdir(parents=True)
    for name in "deleted", "edited", "replaced", "chmodded", "retyped", "tree/inner/f":
        (root / "d" / name).write_bytes(b"first")
    (root / "d/link").symlink_to("edited")


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("by_the_job", [False, True], ids=["found", "made"])
@pytest.mark.parametrize("how", ["refresh", "time"])
@pytest.mark.sampled(3)
def test_every_kind_of_change_from_outside_appears(plan_job, store, how, by_the_job, nodes):
    if not by_the_job:
        prepare(store.disk)
    job = plan_job(nodes, store.disk).mount("--recheck", 1 if how == "time" else 1000)
    if by_the_job:
        prepare(job[0].path)
    assert_all_agree(job, store)
    assert not any((node / "d/appeared").exists() for node in job)
    change_everything(store.disk)

    def agrees(node):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            return snapshot(node.path) == snapshot(store.disk)

    if how == "refresh":
        job[0].refresh()
    else:
        wait_for(lambda: all(map(agrees, job)), "the changes to show")
    for node in job:
        assert snapshot(node.path) == snapshot(store.disk)
        assert (node / "d/link").read_bytes() == b"successor"
    (job[-1] / "d/edited").write_bytes(b"no conflict")
    (job[-1] / "d/replaced").unlink()
    assert_all_agree(job, store)


@on_stores()
def test_refresh_sees_a_rewrite_that_keeps_size_and_second(start, store):
    (store.disk / "f").write_bytes(b"one")
    a, b = start(2)
    assert (b / "f").read_bytes() == b"one"
    was = (store.disk / "f").stat()
    (store.disk / "f").write_bytes(b"two")
    os.utime(store.disk / "f", ns=(was.st_atime_ns, was.st_mtime_ns))
    a.refresh("f")
    assert (b / "f").read_bytes() == b"two"


def test_a_polled_flag_and_an_old_config_are_seen_while_an_old_dataset_costs_nothing(start, store):
    (store.disk / "data").mkdir()
    samples = [f"data/{index}" for index in range(100)]
    for name in *samples, "config":
        (store.disk / name).write_bytes(b"old")
        age(store.disk / name)
    time.sleep(1.1)  # until the store's kernel has forgotten, and the times have settled
    (node,) = start(1, "--recheck", 1)

    def epoch():
        assert all((node / name).read_bytes() == b"old" for name in samples)
        time.sleep(0.1)
        return (node / "config").read_bytes(), (node / "stop").exists()

    for _ in range(5):
        assert epoch() == (b"old", False)
    before = store.counts()
    with open(store.disk / "config", "r+b") as file:
        file.write(b"new")
    wait_for(lambda: epoch()[0] == b"new", "the config")
    (store.disk / "stop").touch()
    wait_for(lambda: epoch()[1], "the flag")
    after = store.counts()
    assert after["read_bytes"] - before["read_bytes"] == 3
    assert after["getattr"] - before["getattr"] < len(samples)


def test_checks_that_fall_due_while_the_store_hangs_stall_nobody(start, store):
    for index in range(50):
        (store.disk / str(index)).write_bytes(b"x")
    (node,) = start(1, "--recheck", 0.2)
    seen = snapshot(node.path)
    with store.paused():
        time.sleep(0.5)
        assert snapshot(node.path) == seen
        (node / "written").write_bytes(b"x")


@on_any_kernel
def test_a_descriptor_keeps_its_version_or_fails_while_a_new_one_gets_the_next(start, store, kernel):
    for name in "cached", "half read", "unread":
        (store.disk / name).write_bytes(blob(0, 20 * MIB))
    (node,) = start(1, *kernel)
    (node / "cached").read_bytes()
    with open(node / "cached", "rb") as cached, open(node / "half read", "rb") as half:
        assert cached.read(10) == half.read(10)
        for name in "cached", "half read", "unread":
            (store.disk / name).write_bytes(blob(1, 21 * MIB))
        assert (node / "unread").read_bytes() == blob(1, 21 * MIB)
        with pytest.raises(OSError):
            half.read()
        node.refresh()
        assert (node / "cached").read_bytes() == (node / "half read").read_bytes() == blob(1, 21 * MIB)
        assert cached.read() == blob(0, 20 * MIB)[10:]


def test_a_name_that_the_job_has_not_used_of_a_file_that_it_has_is_seen_to_go(start, store):
    (store.disk / "a").write_bytes(b"x")
    os.link(store.disk / "a", store.disk / "b")
    (node,) = start(1)
    (node / "a").chmod(0o600)
    node.drain()
    (store.disk / "b").unlink()
    node.refresh()
    assert os.listdir(node.path) == ["a"]


def test_lines_that_the_job_and_someone_else_add_to_a_log_all_stay(start, store):
    (store.disk / "log").write_text("first\n")
    job = (node,) = start(1)
    for _ in range(2):
        store.set(steps=0)
        with open(node / "log", "a") as log:
            log.write("job\n")
        with open(store.disk / "log", "a") as log:
            log.write("outside\n")
        store.set(steps=-1)
        node.drain()
    node.refresh()
    assert (node / "log").read_text() == "first\n" + "outside\njob\n" * 2
    assert_all_agree(job, store)


@pytest.mark.parametrize("deleted", ["f", "g"])
def test_a_linked_file_lives_on_when_one_name_is_deleted_from_outside(start, store, deleted):
    job = (node,) = start(1)
    (node / "f").write_bytes(b"x")
    os.link(node / "f", node / "g")
    node.drain()
    (store.disk / deleted).unlink()
    node.refresh()
    (left,) = node.path.iterdir()
    assert left.stat().st_nlink == 1
    left.write_bytes(b"more")
    assert_all_agree(job, store)


def test_a_link_to_a_file_that_was_deleted_from_outside_goes_too(start, store):
    (store.disk / "f").write_bytes(b"x")
    (node,) = start(1)
    (node / "f").stat()
    (store.disk / "f").unlink()
    os.link(node / "f", node / "g")
    node.drain()
    node.refresh()
    assert os.listdir(node.path) == []


@pytest.mark.parametrize("recreated", [False, True])
def test_lines_for_a_log_that_was_rotated_from_outside_are_rescued(start, store, recreated):
    (node,) = start(1)
    with open(node / "log", "ab", buffering=0) as log:
        log.write(b"one")
        os.fsync(log.fileno())
        node.drain()
        (store.disk / "log").rename(store.disk / "log.1")
        if recreated:
            (store.disk / "log").touch()
        node.refresh()
        log.write(b"two")
    node.drain()
    assert (store.disk / "log.rescued-by-cistern").read_bytes() == b"\0\0\0two"


def test_a_mode_and_an_edit_from_either_side_both_stay(start, store):
    for name in "edited", "chmodded", "patched":
        (store.disk / name).write_bytes(b"old")
    job = (node,) = start(1)
    snapshot(node.path)
    (store.disk / "chmodded").chmod(0o600)
    for name in "edited", "patched":
        (store.disk / name).write_bytes(b"outside")
    (node / "chmodded").write_bytes(b"job")
    (node / "edited").chmod(0o600)
    with open(node / "patched", "r+b") as file:
        file.write(b"O")
    node.drain()
    node.refresh()
    assert [(node / name).stat().st_mode & 0o777 for name in ("edited", "chmodded")] == [0o600] * 2
    assert [(node / name).read_bytes() for name in ("edited", "chmodded", "patched")] == [
        b"outside",
        b"job",
        b"Outside",
    ]
    assert_all_agree(job, store)


def test_a_refresh_loses_nothing_that_has_yet_to_drain(start, store):
    prepare(store.disk)
    job = a, b = start(2)
    store.set(fail_write=errno.EIO)
    change_everything(a.path)
    with open(a / "open", "wb", buffering=0) as file:
        file.write(b"x")
        seen = snapshot(b.path)
        b.refresh()
        assert snapshot(b.path) == seen
    store.set(fail_write=0)
    assert_all_agree(job, store)


def test_where_names_the_nodes_that_hold_a_file_and_whether_it_has_drained(start, store):
    def where(path):
        (found,) = json.loads(cistern("where", path, "--json").stdout)
        return found["state"], {node["rank"]: (node["written_bytes"], node["cached_bytes"]) for node in found["nodes"]}

    (store.disk / "cold").write_bytes(b"x")
    a, b = start(2)
    assert where(a / "cold") == ("drained", {})
    store.set(steps=0)
    (b / "d").mkdir()
    (b / "d/f").write_bytes(bytes(1000))
    b.await_copies()
    assert where(a / "d/f") == ("copied", {0: (1000, 0), 1: (1000, 0)})
    # In a process of its own, since each command that this one starts would close its copy of the file.
    script = "import sys; file = open(sys.argv[1], 'wb', 0); file.write(b'x'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", script, b / "d/open"], stdin=-1, stdout=-1) as unfinished:
        unfinished.stdout.readline()
        assert (a / "d/open").read_bytes() == b"x"
        b.await_copies()
        state, nodes = where(a / "d/open")
        assert (state, nodes[1]) == ("buffered", (1, 0))
    (b / "d/open").unlink()
    store.set(steps=-1)
    a.drain()
    (a / "d/f").read_bytes()
    wait_for(lambda: where(a / "d") == ("drained", {0: (0, 1000), 1: (1000, 0)}), "the copy to be stored")
    assert "rank 1" in cistern("where", "f", cwd=a / "d").stdout


def test_a_path_that_is_in_no_mount_or_missing_is_named(start, store):
    (node,) = start(1)
    for command, path in ("where", store.disk), ("refresh", store.disk), ("where", node / "missing"):
        result = cistern(command, path, node.path, check=False)
        assert result.returncode == 1
        assert str(path) in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("nodes", [1, 2])
def test_the_kernel_keeps_a_datasets_attributes_between_epochs_and_stat_alone_still_finds_a_change(start, store, nodes):
    samples = [str(index) for index in range(40)]
    for name in samples:
        (store.disk / name).write_bytes(b"old")
        age(store.disk / name)
    time.sleep(1.1)  # until the store's kernel has forgotten, and the times have settled
    node = start(nodes, "--recheck", 1)[-1]

    def is_known_without_the_daemon():
        for _ in range(5):
            assert all((node / name).read_bytes() == b"old" for name in samples)
            time.sleep(0.1)
        with ThreadPoolExecutor(1) as pool, node.stopped():
            time.sleep(1)
            return bool(wait([pool.submit(os.stat, node / "7")], 0.5).done)

    wait_for(is_known_without_the_daemon, "the attributes to be kept")
    time.sleep(3)  # beyond the last check that those epochs have called for
    (store.disk / "new").write_bytes(b"longer")
    (store.disk / "new").rename(store.disk / "7")
    wait_for(lambda: (node / "7").stat().st_size == 6, "the new file")


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_name_that_the_job_freed_long_ago_can_be_taken_from_outside(plan_job, store, nodes):
    """By then the journal has forgotten it."""
    job = plan_job(nodes, store.disk).mount("--recheck", 1)
    for change in lambda path: path.write_bytes(b"the job's"), lambda path: path.unlink():
        for name in "a", "b":
            change(job[0] / name)
        job[0].drain()
    time.sleep(3)
    (store.disk / "a").write_bytes(b"from outside")
    for node in job:
        wait_for(lambda node=node: os.listdir(node.path) == ["a"], "the new file")
        assert ((node / "a").read_bytes(), (node / "b").exists()) == (b"from outside", False)
    (job[-1] / "b").write_bytes(b"again")
    assert_all_agree(job, store)


def test_a_deleted_name_of_a_linked_file_stays_free_though_it_is_written_long_after(plan_job, store):
    (store.disk / "a").write_bytes(b"old")
    os.link(store.disk / "a", store.disk / "b")
    job = (node,) = plan_job(1, store.disk).mount("--recheck", 0.5)
    with open(node / "a", "r+b", buffering=0) as file:
        (node / "a").unlink()
        node.drain()
        time.sleep(2)
        file.write(b"new")
    with open(node / "a", "xb") as file:
        file.write(b"another")
    assert_all_agree(job, store)
    assert ((store.disk / "a").read_bytes(), (store.disk / "b").read_bytes()) == (b"another", b"new")
