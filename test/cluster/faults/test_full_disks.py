"""A cache or a store that is full, failing or hung."""

import errno
import os
import shutil
import subprocess

import pytest

from checks import assert_all_agree, hidden_files, on_stores, refused, write_synced
from harness import MIB, blob, cistern, wait_for


def space_taken(node):
    return sum(file.stat().st_blocks * 512 for file in node.cache.rglob("*"))


@on_stores("plain", "nfs", quick=["nfs"])
@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.sampled(2)
def test_a_small_cache_reads_and_writes_files_larger_than_itself_within_its_limit(start, store, nodes):
    for index in range(8):
        (store.disk / f"part{index}").write_bytes(blob(index, MIB) * 32)
    large = blob("large", 8 * MIB) * 25
    (store.disk / "large").write_bytes(large)
    job = start(nodes, cache="64M")
    node = job[-1]
    for index in [*range(8)] * 2:
        assert (node / f"part{index}").read_bytes() == blob(index, MIB) * 32
    assert (node / "large").read_bytes() == large
    with open(node / "written", "w+b") as file:
        file.write(large)
        file.seek(150 * MIB)
        file.write(b"patched")
        file.seek(150 * MIB - 1)
        assert file.read(8) == large[150 * MIB - 1 :][:1] + b"patched"
        assert space_taken(node) <= 64 * MIB
    wanted = large[: 150 * MIB] + b"patched" + large[150 * MIB + 7 :]
    assert (job[0] / "written").read_bytes() == wanted
    node.drain()
    assert (store.disk / "written").read_bytes() == (node / "written").read_bytes() == wanted
    assert hidden_files(store) == []


def test_a_checkpoint_larger_than_the_cache_still_appears_whole(start, store):
    (node,) = start(1, cache="16M")
    (node / "ck").mkdir()
    for index in range(5):
        (node / f"ck/{index}").write_bytes(blob(index, 8 * MIB))
    assert not (store.disk / "ck").exists()
    node.crash()
    node.mount_again()
    node.drain()
    assert all((store.disk / f"ck/{index}").read_bytes() == blob(index, 8 * MIB) for index in range(5))
    assert hidden_files(store) == []


def test_with_the_cache_and_the_store_both_full_a_write_fails_and_nothing_else_is_lost(start, store):
    (store.disk / "data").write_bytes(blob("data", 30 * MIB))
    job = (node,) = start(1, cache="16M")
    store.set(fail_write=errno.ENOSPC)
    (node / "kept").write_bytes(blob("kept", 10 * MIB))
    assert (node / "data").read_bytes() == blob("data", 30 * MIB)
    refused(errno.ENOSPC, (node / "too much").write_bytes, bytes(10 * MIB))
    store.set(fail_write=0)
    assert_all_agree(job, store)
    assert (store.disk / "kept").read_bytes() == blob("kept", 10 * MIB)


def test_writes_spill_when_the_cache_disk_fails(start, store):
    job = a, b = start(2)
    shutil.rmtree(b.cache / "cistern-cache/data")
    (b / "file").write_bytes(blob("file", 3 * MIB))
    assert (a / "file").read_bytes() == (b / "file").read_bytes() == blob("file", 3 * MIB)
    assert_all_agree(job, store)
    assert "spills to the backing store" in b.log()


@pytest.fixture
def small_disk(folder):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    (folder / "cache0").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", folder / "cache0"], check=True)
    yield folder / "cache0"
    subprocess.run(["umount", "--lazy", folder / "cache0"], check=False)


@pytest.mark.parametrize("filler", ["the job", "someone else"])
@pytest.mark.sampled(2)
def test_a_cache_disk_that_fills_before_the_cache_does_loses_nothing(small_disk, start, store, filler):
    job = (node,) = start(1, cache="256M")
    (node / "first").write_bytes(b"first")
    if filler == "someone else":
        refused(errno.ENOSPC, (small_disk / "theirs").write_bytes, bytes(40 * MIB))
        for index in range(100):
            (node / f"directory{index}").mkdir()
    (node / "large").write_bytes(blob("large", 60 * MIB))
    for index in range(100):
        (node / f"small{index}").write_bytes(blob(index, 1000))
    assert_all_agree(job, store)
    assert (store.disk / "large").read_bytes() == blob("large", 60 * MIB)


def test_a_hung_store_is_named_and_cached_reads_go_on(start, store):
    (store.disk / "data").write_bytes(blob("data", 5 * MIB))
    job = a, b = start(2, "--peer-timeout", 2)
    job.each(lambda node: (node / "data").read_bytes())
    with store.paused():
        (b / "file").write_bytes(b"data")
        wait_for(lambda: "file: the backing store does not answer" in str(a.status()["drain"]["error"]), "the cause")
        result = cistern("drain", b.path, "--timeout", 1, check=False)
        assert (result.returncode, "file: the backing store does not answer" in result.stderr) == (3, True)
        assert (a / "data").read_bytes() == blob("data", 5 * MIB)
        assert a.status()["epoch"] == 1
    assert_all_agree(job, store)


def test_drain_waits_for_a_spill_that_is_being_removed(start, store):
    def is_removing():
        return node.status()["drain"]["pending_records"] == 0 and store.counts()["held"]

    (node,) = start(1, cache="16M")
    (node / "large").write_bytes(bytes(20 * MIB))
    store.set(steps=0)
    while wait_for(lambda: store.counts()["held"], "the next change") and not is_removing():
        store.step()
    assert cistern("drain", node.path, "--timeout", 1, check=False).returncode == 3
    store.set(steps=-1)
    node.drain()
    assert os.listdir(store.disk) == ["large"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount a small disk")
def test_a_cache_of_the_default_size_gives_way_to_other_users_of_its_disk(plan_job, store, request):
    (store.disk / "data").write_bytes(blob("data", MIB) * 64)
    (node,) = plan_job(1)
    node.cache.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=100M", "tmpfs", node.cache], check=True)
    request.addfinalizer(lambda: subprocess.run(["umount", "--lazy", node.cache], check=True))
    node.mount(store.path, "--cache", node.cache)
    cistern("warm", node / "data")
    assert shutil.disk_usage(node.cache).free < 40 * MIB
    for part in range(4):
        wait_for(lambda: shutil.disk_usage(node.cache).free > 17 * MIB, "room")
        (node.cache / f"other-{part}").write_bytes(bytes(17 * MIB))
    assert (node / "data").read_bytes() == blob("data", MIB) * 64


def test_an_fsync_drains_another_nodes_closed_file_if_that_nodes_disk_cannot_sync_it(slow_disk, plan_job, store):
    job = a, _, c = plan_job(3)
    c.cache = slow_disk.path / "cache"
    job.mount("--copies", 1)
    (c / "step").mkdir()
    (c / "step/first").write_bytes(b"first")
    syncs = slow_disk.counts()["fsync"]
    write_synced(a / "step/second", b"second")
    assert (slow_disk.counts()["fsync"] > syncs, (store.disk / "step").exists()) == (True, False)
    slow_disk.set(fail_fsync=errno.EIO)
    (c / "step/third").write_bytes(b"third")
    write_synced(a / "step/marker", b"marker")
    assert sorted(os.listdir(store.disk / "step")) == ["first", "marker", "second", "third"]
