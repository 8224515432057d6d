"""Where a checkpoint goes that its node's disk has no room for."""

import errno
import json
import os
import subprocess

import pytest

from checks import assert_all_agree
from harness import BUILD, MIB, blob, cistern, wait_for

CONTENT = blob("checkpoint", 64 * MIB)


def start_with_small_writer(plan_job, nodes, *options, peers_cache=None):
    """The last node is the writer."""
    job = plan_job(nodes)
    job[-1].cache_size = "16M"
    if peers_cache:
        job[0].cache = peers_cache
    job.mount(*options, apart=True)
    job.each(lambda node: os.listdir(node.path))
    return job


@pytest.mark.parametrize("nodes", [2, 3])
@pytest.mark.sampled(2)
def test_it_goes_to_peers_when_the_store_is_slow(plan_job, store, nodes):
    job = start_with_small_writer(plan_job, nodes)
    store.set(bandwidth=2 * MIB)
    with open(job[-1] / "ck", "w+b", buffering=0) as file:
        file.write(CONTENT)
        os.fsync(file.fileno())
        assert os.pread(file.fileno(), len(CONTENT), 0) == CONTENT
    overflow = job[-1].status()["overflow"]
    assert overflow["peer_bytes"] > 40 * MIB
    assert 0 < overflow["backing_bytes"] <= 2 * MIB
    assert overflow["peer_bytes_per_second"] > overflow["backing_bytes_per_second"]
    assert (job[0] / "ck").read_bytes() == CONTENT
    store.set(bandwidth=0)
    assert_all_agree(job, store)


def test_one_file_goes_to_peers_whose_caches_are_no_larger(start, store):
    job = start(3, cache="56M", apart=True)
    os.listdir(job[2].path)
    store.set(bandwidth=2 * MIB)
    (job[2] / "ck").write_bytes(CONTENT)
    overflow = job[2].status()["overflow"]
    store.set(bandwidth=0)
    assert (overflow["peer_bytes"] > 10 * MIB, overflow["backing_bytes"]) == (True, 0)
    assert_all_agree(job, store)


@pytest.mark.slow
def test_on_two_nodes_a_closed_file_keeps_both_its_copies(plan_job, store):
    a, b = start_with_small_writer(plan_job, 2, "--peer-timeout", 3)
    store.set(fail_create=errno.EIO)
    (b / "first").write_bytes(CONTENT[: 6 * MIB])
    b.await_copies()
    with open(b / "second", "wb", buffering=0) as file:
        file.write(CONTENT[: 24 * MIB])
        assert b.status()["overflow"]["peer_bytes"] > 0
        assert len(json.loads(cistern("where", b / "first", "--json").stdout)[0]["nodes"]) == 2
    store.set(fail_create=0)
    assert_all_agree([a, b], store)


def test_peers_that_hold_a_dead_writers_file_stay_until_it_has_drained(plan_job, store):
    job = start_with_small_writer(plan_job, 5, "--peer-timeout", 3)
    store.set(bandwidth=MIB)
    (job[4] / "ck").write_bytes(CONTENT[: 20 * MIB])
    job[4].await_copies()
    job[4].crash(wipe=True)
    job[0].await_members(4)
    job[0].await_copies()
    store.set(bandwidth=4 * MIB)
    job.each(lambda node: node.rank in (1, 2, 3) and node.unmount())
    job[0].drain()
    assert (store.disk / "ck").read_bytes() == CONTENT[: 20 * MIB]


def test_it_goes_to_the_store_when_the_peers_disk_is_slow(slow_disk, plan_job, store):
    job = start_with_small_writer(plan_job, 2, peers_cache=slow_disk.path / "cache")
    slow_disk.set(bandwidth=4 * MIB)
    (job[1] / "ck").write_bytes(CONTENT)
    overflow = job[1].status()["overflow"]
    slow_disk.set(bandwidth=0)
    assert overflow["backing_bytes"] > 28 * MIB
    assert 0 < overflow["peer_bytes"] <= 16 * MIB
    assert_all_agree(job, store)
    assert (store.disk / "ck").read_bytes() == CONTENT


@pytest.mark.parametrize("lost", [0, 1, 2])
@pytest.mark.sampled(3)
def test_what_peers_took_outlives_any_one_node(plan_job, store, lost):
    job = start_with_small_writer(plan_job, 3, "--peer-timeout", 3)
    store.set(bandwidth=MIB)
    (job[2] / "ck").write_bytes(CONTENT)
    job[2].await_copies()
    assert job[2].status()["overflow"]["peer_bytes"] > 40 * MIB
    job[lost].crash(wipe=True)
    store.set(bandwidth=0)
    survivor = job[(lost + 1) % 3]
    survivor.await_members(2)
    survivor.drain()
    assert (store.disk / "ck").read_bytes() == CONTENT


def test_fsync_peer_never_leaves_it_on_one_node(plan_job, store):
    job = start_with_small_writer(plan_job, 2, "--fsync", "peer")
    (job[1] / "ck").write_bytes(CONTENT)
    assert job[1].status()["overflow"]["peer_bytes"] == 0
    assert_all_agree(job, store)


def test_a_peer_that_holds_part_of_an_open_file_stays_until_that_has_drained(plan_job, store):
    a, b = start_with_small_writer(plan_job, 2)
    store.set(bandwidth=2 * MIB)
    with open(b / "ck", "wb", buffering=0) as file:
        file.write(CONTENT)
        store.set(bandwidth=0)
        leaving = subprocess.Popen([BUILD / "cistern", "unmount", a.path])
        with pytest.raises(subprocess.TimeoutExpired):
            leaving.wait(3)
    assert leaving.wait(60) == 0
    b.drain()
    assert (store.disk / "ck").read_bytes() == CONTENT


def test_a_file_that_peers_took_stays_readable_once_it_is_deleted(plan_job, store):
    _, b = start_with_small_writer(plan_job, 2)
    store.set(bandwidth=2 * MIB)
    (b / "ck").write_bytes(CONTENT)
    with open(b / "ck", "rb") as file:
        (b / "ck").unlink()
        store.set(bandwidth=0)
        b.drain()
        assert file.read() == CONTENT
    wait_for(lambda: os.listdir(store.disk) == [], "its hidden name to go")
