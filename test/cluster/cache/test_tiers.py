"""Several caches on one node."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import MIB, Dataset, blob, cistern, wait_for


@pytest.fixture
def memory():
    path = Path(tempfile.mkdtemp(prefix="cistern-test-", dir="/dev/shm"))
    yield path
    shutil.rmtree(path)


def test_the_fastest_tier_comes_to_hold_what_is_read_most(memory, slow_disk, plan_job, store):
    data = Dataset(store.disk, "data", 60, MIB // 2)
    (node,) = job = plan_job(1)
    node.options = "--cache", f"{memory}:16M"
    node.cache = slow_disk.path / "cache"
    slow_disk.set(latency_us=1000)
    job.mount("--no-fill", cache="64M")
    slow_disk.set(latency_us=0)
    tiers = node.status()["cache"]["tiers"]
    assert [(tier["level"], tier["takes_writes"]) for tier in tiers] == [(1, True), (0, False)]
    assert node.status()["cache"]["capacity_bytes"] == 80 * MIB
    data.read(node)
    hot = data.names[-10:]
    assert data.held(node, hot, tier=1) == 0
    wait_for(lambda: data.read(node, hot) or data.held(node, hot, tier=1) == 10, "the hot files to move")
    data.read(node)
    assert node.read_bytes("backing") == data.bytes
    assert sum(file.stat().st_blocks * 512 for file in memory.rglob("*")) <= 16 * MIB
    assert "tier 1" in cistern("status", node.path).stdout


def test_equal_devices_share_the_load_and_serve_the_next_job(plan_job, store, folder):
    data = Dataset(store.disk, "data", 100, MIB // 4)
    (node,) = job = plan_job(1)
    node.options = "--cache", f"{folder / 'second'}:64M"
    job.mount(cache="64M")
    cistern("warm", node.path)
    assert all(abs(tier["used_bytes"] - data.bytes / 2) < 2 * MIB for tier in node.status()["cache"]["tiers"])
    node.unmount()
    node.mount_again()
    data.read(node)
    assert node.read_bytes("backing") == 0


@pytest.mark.parametrize("rebooted", [True, False])
def test_writes_go_to_the_tier_that_outlasts_a_reboot(memory, plan_job, store, folder, rebooted):
    (node,) = job = plan_job(1)
    node.cache, node.options = memory / "cache", ("--cache", f"{folder / 'ssd'}:64M")
    job.mount(cache="64M")
    assert Path(node.status()["log"]).is_relative_to(memory)
    node.refresh()
    store.set(fail_create=5)
    (node / "checkpoint").write_bytes(blob(0, MIB))
    (where,) = json.loads(cistern("where", "--json", node / "checkpoint").stdout)
    assert [place["tier"] for place in where["nodes"]] == [1]
    node.crash(wipe=rebooted)
    store.set(fail_create=0)
    cistern("recover", "--cache", f"{folder / 'ssd'}:64M", *([] if rebooted else ["--cache", node.cache]))
    assert (store.disk / "checkpoint").read_bytes() == blob(0, MIB)


def test_a_cache_with_undrained_data_is_refused_as_a_further_tier_and_so_is_one_named_twice(start, store, folder):
    (node,) = start(1)
    store.set(fail_create=5)
    (node / "file").write_bytes(b"precious")
    node.crash()
    store.set(fail_create=0)
    for first, cause in (folder / "first", "undrained data"), (f"{node.cache}/", "named twice"):
        refused = cistern("mount", store.path, folder / "m", "--cache", first, "--cache", node.cache, check=False)
        assert (refused.returncode, cause in refused.stderr) == (1, True), refused.stderr
    node.mount_again()
    assert (node / "file").read_bytes() == b"precious"


def test_a_failing_device_does_not_keep_the_others_from_filling(slow_disk, plan_job, store):
    data = Dataset(store.disk, "data", 60, MIB // 2)
    (node,) = job = plan_job(1)
    node.cache, node.options = slow_disk.path / "first", ("--cache", f"{slow_disk.path}/second:64M")
    job.mount("--no-fill", cache="64M")
    (slow_disk.disk / "second/cistern-cache/data").rmdir()
    data.read(node)
    assert data.held(node, data.names, tier=0) >= 55


@pytest.fixture
def two_disks(plan_job, folder):
    """A node with two equal caches of 32 MiB. The first has the journal."""
    (node,) = job = plan_job(1)
    node.options = "--cache", f"{folder / 'further'}:32M"
    job.mount(cache="32M")
    return node


def crash_with_undrained_shards(node, store, count):
    node.refresh()
    store.set(fail_create=5)
    for index in range(count):
        (node / f"shard{index}").write_bytes(blob(index, MIB))
    node.crash()
    store.set(fail_create=0)


def further_blobs(folder):
    return list((folder / "further/cistern-cache/writes").iterdir())


def test_writes_are_spread_over_equal_disks_and_one_file_may_need_both(two_disks, store, folder):
    node = two_disks
    assert [tier["takes_writes"] for tier in node.status()["cache"]["tiers"]] == [True, True]
    node.refresh()
    store.set(fail_create=5)
    for index in range(8):
        (node / f"shard{index}").write_bytes(blob(index, MIB))
    (where,) = json.loads(cistern("where", "--json", node.path).stdout)
    assert [(place["tier"], place["written_bytes"]) for place in where["nodes"]] == [(0, 4 * MIB), (1, 4 * MIB)]
    (node / "large").write_bytes(blob("large", 45 * MIB))
    assert (node / "large").read_bytes() == blob("large", 45 * MIB)
    store.set(fail_create=0)
    node.unmount()
    assert (store.disk / "large").read_bytes() == blob("large", 45 * MIB)
    assert (node.blobs(), further_blobs(folder)) == ([], [])


@pytest.mark.parametrize("way", ["mount", "mount without it", "recover", "recover by it"])
def test_what_a_further_disk_holds_outlasts_the_daemon(two_disks, store, folder, way):
    node = two_disks
    crash_with_undrained_shards(node, store, 4)
    assert len(further_blobs(folder)) == 2
    for caches in ["further"], ["elsewhere", "further"]:
        options = [f"--cache={folder / cache}:32M" for cache in caches]
        refused = cistern("mount", store.path, folder / "m", *options, check=False)
        assert (refused.returncode, f"recover --cache {node.cache}" in refused.stderr) == (1, True), refused.stderr
    if way == "mount":
        node.mount_again()
    elif way == "mount without it":
        node.mount(store.path, *node.command[1][:-2])
    else:
        cistern("recover", "--cache", node.cache if way == "recover" else folder / "further")
    if node.alive():
        node.unmount()
    assert [(store.disk / f"shard{index}").read_bytes() for index in range(4)] == [blob(n, MIB) for n in range(4)]
    assert further_blobs(folder) == []


def test_a_further_disk_keeps_its_writes_while_the_main_one_is_away(two_disks, store, folder):
    node = two_disks
    crash_with_undrained_shards(node, store, 2)
    node.cache.rename(folder / "away")
    refused = cistern("mount", store.path, node.path, *node.command[1], check=False)
    assert (refused.returncode, "undrained data" in refused.stderr) == (1, True), refused.stderr
    shutil.rmtree(node.cache)
    (folder / "away").rename(node.cache)
    cistern("recover", "--cache", node.cache)
    assert [(store.disk / f"shard{index}").read_bytes() for index in range(2)] == [blob(0, MIB), blob(1, MIB)]


def test_a_further_disk_that_fails_takes_no_more_writes(two_disks, store, folder):
    (folder / "further/cistern-cache/writes").rmdir()
    for index in range(8):
        (two_disks / f"shard{index}").write_bytes(blob(index, MIB))
    assert two_disks.status()["overflow"]["backing_bytes"] <= MIB
    two_disks.drain()
    assert [(store.disk / f"shard{index}").read_bytes() for index in range(8)] == [blob(n, MIB) for n in range(8)]


def test_a_copy_goes_straight_to_a_disk_that_has_room_for_it(plan_job, store, folder):
    writer, partner = job = plan_job(2)
    partner.options = "--cache", f"{folder / 'further'}:16M"
    job.mount(cache="256M", apart=True)
    assert [tier["takes_writes"] for tier in partner.status()["cache"]["tiers"]] == [True, True]
    writer.refresh()
    store.set(fail_create=5)
    for index in range(3):
        (writer / f"shard{index}").write_bytes(blob(index, 20 * MIB))
        writer.await_copies()
    assert partner.status()["transport_bytes"]["tcp"]["received"] < 62 * MIB
    store.set(fail_create=0)
