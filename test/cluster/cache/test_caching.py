"""What a cache keeps, and where reads come from."""

import os
import signal
import threading
import time

import pytest

from harness import MIB, Dataset, blob, cistern, evict, wait_for

SMALL = 100 * 1024


def settle(node):
    """Waits until the node has stopped fetching, and holds nothing in memory alone."""
    before = None
    while before != (before := node.status()["read_bytes"]):
        time.sleep(0.6)


def from_store(node, work):
    before = node.read_bytes("backing")
    work()
    settle(node)
    return node.read_bytes("backing") - before


@pytest.mark.slow
def test_a_full_cache_keeps_its_share_and_then_follows_the_job_to_another_dataset(start, store):
    old, new = Dataset(store.disk, "old", 150, 2 * SMALL), Dataset(store.disk, "new", 70, 2 * SMALL)
    (node,) = start(1, cache="16M")
    from_store(node, lambda: old.read(node, old.shuffled(0)))
    cached = node.status()["cache"]["home_bytes"]
    assert cached > 15 * MIB
    for epoch in 1, 2:
        assert from_store(node, lambda epoch=epoch: old.read(node, old.shuffled(epoch))) == old.bytes - cached
    for epoch in range(6):
        from_store(node, lambda epoch=epoch: new.read(node, new.shuffled(epoch)))
    assert new.held(node, new.names) == len(new.names)


def test_checkpoints_that_pile_up_take_the_room_of_two_and_leave_the_dataset(start, store):
    data = Dataset(store.disk, "data", 150, SMALL)
    a, _ = start(2, "--copies", 1, "--read-source", "peers", cache="32M")
    data.read(a)
    for index in range(20):
        (a / f"config{index}").write_bytes(b"read again")
    a.drain()
    for index in range(20):
        evict(a / f"config{index}")
        (a / f"config{index}").read_bytes()
    for step in range(8):
        (a / f"checkpoint-{step}").write_bytes(blob(step, 6 * MIB))
        a.drain()
    assert data.held(a, data.names) == len(data.names)
    assert from_store(a, lambda: (a / "checkpoint-7").read_bytes()) == 0


def test_small_files_are_packed_and_a_folder_is_filled_from_peers_many_at_a_time(start, store):
    data, untouched = Dataset(store.disk, "data", 600, 1000), Dataset(store.disk, "other", 20, 1000)
    a, _ = job = start(2, "--read-source", "peers")
    data.read(a, data.names[100:110])
    untouched.read(a, untouched.names[:2])
    wait_for(lambda: data.held(a, data.names) == 600, "the fill")
    assert job.total("read_bytes", "backing") == 602 * 1000
    assert a.status()["sources"]["peer_requests"] < 150
    assert len(os.listdir(a.cache / "cistern-cache/data")) <= 3
    assert a.status()["cache"]["home_bytes"] + a.status()["cache"]["copy_bytes"] < 800 * 1000
    before = a.read_bytes("peer")
    data.read(a)
    assert a.read_bytes("peer") == before


@pytest.mark.parametrize("options", [(), ("--no-fill",)])
def test_a_fill_stops_when_the_cache_is_full_and_can_be_turned_off(start, store, options):
    data = Dataset(store.disk, "data", 400, SMALL)
    (node,) = start(1, *options, cache="16M")
    fetched = from_store(node, lambda: data.read(node, data.names[:5]))
    assert fetched == 5 * SMALL if options else 15 * MIB < fetched < 20 * MIB


def test_a_fill_waits_while_a_program_waits_for_something_else(start, store):
    data = Dataset(store.disk, "data", 300, SMALL)
    (store.disk / "large").write_bytes(blob(0, 24 * MIB))
    (node,) = start(1)
    list(os.walk(node.path))
    store.set(bandwidth=12 * MIB)
    data.read(node, data.names[:4])
    (node / "large").read_bytes()
    assert node.read_bytes("backing") < 24 * MIB + data.bytes / 2
    store.set(bandwidth=0)
    wait_for(lambda: data.held(node, data.names) == 300, "the fill to go on")


def test_a_file_that_all_read_at_once_is_sent_only_twice_by_its_home(start, store):
    data = blob(0, 2 * MIB)
    (store.disk / "weights").write_bytes(data)
    job = start(6, "--read-source", "peers")
    job.each(lambda node: (node / "weights").stat())
    store.set(latency_us=200_000)
    assert job.each(lambda node: (node / "weights").read_bytes()) == [data] * 6
    store.set(latency_us=0)
    assert job.total("read_bytes", "backing") == len(data)
    served = sorted(node.status()["sources"]["served_bytes"] // len(data) for node in job)
    assert served == [0, 0, 0, 1, 2, 2]


@pytest.mark.parametrize("mode", ["auto", "peers"])
@pytest.mark.sampled(2)
def test_a_slow_peer_is_avoided_while_it_is_slow_unless_told_otherwise(slow_disk, plan_job, store, mode):
    data = Dataset(store.disk, "data", 900, 20_000)
    a, b = job = plan_job(2)
    b.cache = slow_disk.path / "cache"
    job.mount("--read-source", mode, "--no-fill", "--peer-timeout", 60)
    cistern("warm", a / "data")
    warmed = a.read_bytes("backing")
    slow_disk.set(latency_us=150_000)
    data.read(a, data.names[:60])
    slow_disk.set(latency_us=0)
    sources = a.status()["sources"]
    (peer,) = sources["peers"]
    assert peer["small"]["median_seconds"] > sources["backing"]["small"]["median_seconds"]
    assert peer["small"]["avoided"] == (a.read_bytes("backing") > warmed) == (mode == "auto")
    assert ("(avoided)" in cistern("status", a.path).stdout) == (mode == "auto")
    store.set(latency_us=3000)
    data.read(a, data.names[60:])
    store.set(latency_us=0)
    assert not a.status()["sources"]["peers"][0]["small"]["avoided"]


def test_a_read_that_a_peer_does_not_answer_is_hedged_within_the_allowance(start, store):
    data = Dataset(store.disk, "data", 400, 20_000)
    a, b = start(2, "--no-fill", "--peer-timeout", 60)
    cistern("warm", a / "data")
    name = next(name for name in data.names if data.held(b, [name]))
    (a / name).stat()
    with b.stopped():
        resume = threading.Timer(20, os.kill, (b.pid, signal.SIGCONT))
        resume.start()
        data.read(a, [name])
        assert resume.is_alive()
        resume.cancel()
    assert a.status()["sources"]["hedged_bytes"] == data.size


def test_no_read_is_hedged_while_its_home_waits_for_the_store(start, store):
    data, late = Dataset(store.disk, "data", 400, 20_000), Dataset(store.disk, "late", 6, 1000)
    a, _ = job = start(2, "--no-fill")
    cistern("warm", a / "data")
    list(os.walk(a.path))
    store.set(latency_us=100_000)
    late.read(a)
    store.set(latency_us=0)
    assert job.total("read_bytes", "backing") == data.bytes + late.bytes
