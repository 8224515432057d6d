"""Promises 1, 3 and 5: changes work as on a local disk, show on every node at once, and never wait for the store."""

import contextlib
import errno
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from checks import assert_all_agree, refused
from harness import MIB, blob, cistern, snapshot


@pytest.mark.parametrize("preexisting", [False, True])
def test_each_change_shows_on_another_node_as_soon_as_it_returns(start, store, preexisting):
    def prepare(root):
        (root / "d").mkdir()
        (root / "d/f").write_bytes(b"first")
        (root / "d/gone").write_bytes(b"x")

    if preexisting:
        prepare(store.disk)
    job = a, b = start(2)
    if not preexisting:
        prepare(a.path)
    snapshot(b.path)
    (a / "d/f").write_bytes(b"again")
    assert (b / "d/f").read_bytes() == b"again"
    with open(a / "d/f", "ab") as file:
        file.write(b" and more")
    assert (b / "d/f").read_bytes() == b"again and more"
    os.truncate(a / "d/f", 3)
    assert (b / "d/f").read_bytes() == b"aga"
    os.chmod(a / "d/f", 0o640)
    os.utime(a / "d/f", ns=(1, 1_234_567_890_123))
    assert ((b / "d/f").stat().st_mode & 0o777, (b / "d/f").stat().st_mtime_ns) == (0o640, 1_234_567_890_123)
    assert not (b / "d/link").exists()
    (a / "d/link").symlink_to("f")
    assert (b / "d/link").read_bytes() == b"aga"
    assert (b / "d").stat().st_mtime_ns == (a / "d").stat().st_mtime_ns
    (a / "d/gone").unlink()
    assert not (b / "d/gone").exists()
    (a / "d").rename(a / "e")
    assert not (b / "d").exists()
    assert sorted(os.listdir(b / "e")) == ["f", "link"]
    assert_all_agree(job, store)


def test_changes_are_refused_as_a_local_disk_would(start, store):
    (store.disk / "full/sub").mkdir(parents=True)
    (store.disk / "file").touch()
    a, b = start(2)
    (a / "made").mkdir()
    (a / "made/inner").touch()
    refused(errno.EEXIST, os.mkdir, b / "made")
    refused(errno.EEXIST, os.open, b / "made/inner", os.O_CREAT | os.O_EXCL)
    refused(errno.ENOTEMPTY, os.rmdir, b / "full")
    refused(errno.ENOTEMPTY, os.rmdir, b / "made")
    refused(errno.ENOTEMPTY, os.rename, b / "made", b / "full")
    refused(errno.EISDIR, os.rename, b / "file", b / "made")
    refused(errno.ENAMETOOLONG, os.mkdir, b / ("n" * 256))
    refused(errno.EPERM, os.mkdir, b / ".cistern")
    refused(errno.EPERM, os.link, b / "full", b / "hard")


def test_a_checkpoint_is_written_and_read_elsewhere_while_the_store_is_paused(start, store):
    (store.disk / "run/old").mkdir(parents=True)
    (store.disk / "run/old/shard").write_bytes(b"old")
    (store.disk / "run/log").write_bytes(b"line\n")
    job = start(3)
    list(os.walk(job[0].path))
    with store.paused():
        (job[0] / "run/new.tmp").mkdir()
        for node in job:
            with open(node / f"run/new.tmp/shard{node.rank}", "wb") as file:
                file.write(blob(node.rank, 5 * MIB))
                file.flush()
                os.fsync(file.fileno())
            with open(node / "run/log", "ab") as log:
                log.write(b"saved\n")
        (job[1] / "run/new.tmp").rename(job[1] / "run/new")
        shutil.rmtree(job[2] / "run/old")
        shutil.disk_usage(job[0].path)
        for node in job:
            assert all((node / f"run/new/shard{rank}").read_bytes() == blob(rank, 5 * MIB) for rank in range(3))
        assert job[1].status()["drain"]["pending_bytes"] == 5 * MIB + 6
        assert cistern("drain", job[0].path, "--timeout", 0.2, check=False).returncode == 3
        assert sorted(os.listdir(store.disk / "run")) == ["log", "old"]
    assert_all_agree(job, store)
    assert job.total("drain", "pending_bytes") == job.total("drain", "pending_records") == 0


@pytest.mark.parametrize("make", [os.mkdir, os.mknod])
@pytest.mark.sampled(2)
def test_a_rename_that_another_node_makes_between_its_two_lookups_fails(start, make):
    """The loser starts later each time, so that some of its calls straddle the winner's."""
    job = start(2)
    for turn in range(150):
        make(job[0] / f"tmp{turn}")

        def rename(node, turn=turn):
            time.sleep(node.rank * turn % 50 * 1e-4)
            with contextlib.suppress(FileNotFoundError):
                os.rename(node / f"tmp{turn}", node / f"done{turn}")
                return True
            return False

        assert sorted(job.each(rename)) == [False, True]


def test_one_of_two_nodes_wins_a_race_to_rename_a_directory_with_both_their_files(start, store):
    job = start(2)
    (job[0] / "tmp").mkdir()
    job.each(lambda node: (node / f"tmp/{node.rank}").write_bytes(blob(node.rank, MIB)))

    def rename(node):
        try:
            os.rename(node / "tmp", node / "ck")
        except FileNotFoundError:
            return False
        return True

    assert sorted(job.each(rename)) == [False, True]
    assert_all_agree(job, store)
    assert all((store.disk / f"ck/{rank}").read_bytes() == blob(rank, MIB) for rank in range(2))


def test_two_nodes_delete_in_one_directory_without_deadlock_or_stale_names(start, store):
    (store.disk / "d").mkdir()
    for index in range(200):
        (store.disk / f"d/{index}").touch()
    job = start(2)
    job.each(lambda node: snapshot(node.path))

    def delete(node):
        for index in range(node.rank, 200, 2):
            (node / f"d/{index}").unlink()
            assert not (job[1 - node.rank] / f"d/{index}").exists()

    job.each(delete)
    assert_all_agree(job, store)


def test_uncached_files_are_found_while_their_renames_drain(start, store):
    (store.disk / "a/sub").mkdir(parents=True)
    for index in range(3):
        (store.disk / f"a/sub/{index}").write_bytes(blob(index, 1000))
    a, b = start(2)
    store.set(steps=0)
    (a / "a").rename(a / "b")
    (a / "a/sub").mkdir(parents=True)
    assert (b / "b/sub/0").read_bytes() == blob(0, 1000)
    with open(b / "b/sub/1", "rb") as held:
        (a / "b/sub").rename(a / "c")
        store.set(steps=-1)
        a.drain()
        assert held.read() == blob(1, 1000)
    assert (b / "c/2").read_bytes() == blob(2, 1000)


def test_a_tree_copied_with_its_attributes_keeps_them(start, store, folder):
    source = folder / "source"
    (source / "inner").mkdir(parents=True)
    (source / "inner/file").write_bytes(blob(1, 300_000))
    (source / "inner/file").chmod(0o444)
    (source / "link").symlink_to("inner/file")
    for path in source / "inner/file", source / "inner":
        os.utime(path, (1e9, 1e9))
    job = start(2)
    subprocess.run(["cp", "-a", source, job[1] / "copy"], check=True)
    assert snapshot(job[0] / "copy") == snapshot(source)
    assert_all_agree(job, store)


def test_a_link_into_the_mount_drains_as_one_into_the_backing_directory(start, store):
    (node,) = start(1)
    (node / "latest").symlink_to(node / "ck-1")
    (node / "beside").symlink_to(f"{node.path}x")
    node.drain()
    assert os.readlink(store.disk / "latest") == str(store.path / "ck-1")
    assert os.readlink(store.disk / "beside") == f"{node.path}x"


def test_more_can_be_written_than_the_cache_holds(start, store):
    job = a, _ = start(2, cache="24M")
    for index in range(8):
        (a / f"part{index}").write_bytes(blob(index, 9 * MIB))
    assert_all_agree(job, store)
    assert all((store.disk / f"part{index}").read_bytes() == blob(index, 9 * MIB) for index in range(8))


def test_writers_that_compete_for_a_full_cache_all_get_their_turn(start, store):
    (node,) = start(1, cache="24M")
    with ThreadPoolExecutor(3) as writers:
        list(writers.map(lambda index: (node / str(index)).write_bytes(blob(index, 6 * MIB)), range(9)))
    node.drain()
    assert all((store.disk / str(index)).read_bytes() == blob(index, 6 * MIB) for index in range(9))


def test_a_drained_checkpoint_is_still_read_locally_and_a_deleted_one_frees_its_space(start, store):
    (node,) = start(1, "--no-passthrough")
    (node / "ck").write_bytes(blob(1, 3 * MIB))
    node.drain()
    with store.paused():
        assert (node / "ck").read_bytes() == blob(1, 3 * MIB)
    (node / "ck").unlink()
    node.drain()
    assert node.status()["cache"]["written_bytes"] == 0
