"""Undrained data is on several nodes."""

import errno
import os
import threading

import pytest

from checks import QUICK, assert_all_agree, write_synced
from harness import MIB, blob, cistern, wait_for


def held_for_others(job):
    return [node.status()["cache"]["partner_bytes"] for node in job]


def test_copies_go_to_the_least_loaded_node_ahead_of_the_drain_and_end_with_it(start, store):
    job = start(4)
    os.listdir(job[0].path)
    with store.paused():
        for index, size in enumerate([3 * MIB, 2 * MIB, MIB, 1000]):
            (job[0] / str(index)).write_bytes(blob(index, size))
            job[0].await_copies()
        assert held_for_others(job) == [0, 3 * MIB, 2 * MIB, MIB + 1000]
        assert job[0].status()["drain"]["unprotected_bytes"] == 0
    assert_all_agree(job, store)
    assert held_for_others(job) == [0, 0, 0, 0]
    assert [node.blobs() for node in job.nodes[1:]] == [[], [], []]


@pytest.mark.parametrize("copies", [1, 3])
def test_as_many_nodes_hold_a_file_as_were_asked_for(start, store, copies):
    job = start(3, "--copies", copies)
    store.set(fail_create=errno.EIO)
    (job[1] / "file").write_bytes(b"data")
    job[1].await_copies()
    assert sum(len(node.blobs()) for node in job) == copies
    store.set(fail_create=0)


def test_a_lost_copy_is_made_again_and_then_stands_in_for_its_writer(start, store):
    job = start(4, *QUICK, apart=True)
    writer = job[3]
    (writer / "ck").mkdir()
    writer.drain()
    store.set(fail_write=errno.EIO)
    (writer / "ck/file").write_bytes(blob("file", 5 * MIB))
    writer.await_copies()
    (partner,) = (node for node in job if node is not writer and node.blobs())
    others = [node for node in job if node not in (writer, partner)]
    partner.crash(wipe=True)
    wait_for(lambda: any(node.status()["cache"]["partner_bytes"] for node in others), "another copy")
    writer.await_members(3)
    writer.crash(wipe=True)
    assert (others[0] / "ck/file").read_bytes() == blob("file", 5 * MIB)
    store.set(fail_write=0)
    others[1].drain()
    assert (store.disk / "ck/file").read_bytes() == blob("file", 5 * MIB)


def test_what_no_partner_has_room_for_counts_as_unprotected(plan_job, store):
    job = a, b = plan_job(2)
    b.cache_size = "32M"
    job.mount()
    store.set(fail_create=errno.EIO)
    (a / "large").write_bytes(bytes(20 * MIB))
    (a / "small").write_bytes(b"data")
    wait_for(lambda: b.status()["cache"]["partner_bytes"] == 4, "the small copy")
    assert (a.status()["drain"]["unprotected_bytes"], b.status()["drain"]["unprotected_bytes"]) == (20 * MIB, 0)
    store.set(fail_create=0)


@pytest.mark.slow
def test_copies_of_tiny_files_leave_a_node_half_of_its_cache(plan_job, store):
    job = a, b = plan_job(2)
    b.cache_size = "32M"
    job.mount()
    store.set(fail_create=errno.EIO)
    for index in range(6000):
        (a / str(index)).write_bytes(b"x")
    wait_for(lambda: b.status()["cache"]["partner_bytes"] > 3000, "the copies")
    (b / "own").write_bytes(bytes(10 * MIB))
    assert b.status()["cache"]["partner_bytes"] <= 16 * MIB // 4096
    store.set(fail_create=0)


def test_fsync_can_wait_for_a_peer(start, store):
    job = a, b, c = start(3, "--fsync", "peer", "--peer-timeout", 60)
    os.listdir(a.path)
    with store.paused():
        write_synced(c / "file", blob("file", 30 * MIB))
        assert held_for_others(job) == [30 * MIB, 0, 0]


@pytest.mark.parametrize(("nodes", "level"), [(2, "backing"), (1, "PEER")])
def test_fsync_can_wait_for_the_store_and_does_where_there_is_no_peer(start, store, nodes, level):
    node = start(nodes, "--fsync", level)[-1]
    (node / "ck").mkdir()
    store.set(fail_write=errno.EDQUOT)
    syncing = threading.Thread(target=write_synced, args=(node / "ck/file", b"data"))
    syncing.start()
    wait_for(lambda: node.status()["drain"]["error"], "the drain to be held up")
    assert syncing.is_alive()
    store.set(fail_write=0)
    syncing.join()
    assert (store.disk / "ck/file").read_bytes() == b"data"


def damage(path):
    with open(path, "r+b") as file:
        file.seek(MIB)
        file.write(b"rot")


@pytest.mark.parametrize(
    "harm", [damage, os.unlink, lambda path: os.truncate(path, 100)], ids=["bits", "gone", "short"]
)
def test_a_damaged_buffer_is_replaced_from_its_copy(start, store, harm):
    a, b = start(2)
    store.set(fail_create=errno.EIO)
    (b / "file").write_bytes(blob("file", 3 * MIB))
    b.await_copies()
    harm(*b.blobs())
    assert (a / "file").read_bytes() == blob("file", 3 * MIB)
    store.set(fail_create=0)
    a.drain()
    assert (store.disk / "file").read_bytes() == (b / "file").read_bytes() == blob("file", 3 * MIB)
    assert "is damaged" in b.log()


@pytest.mark.parametrize("nodes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_damage_to_a_small_file_spares_the_others_in_its_pack(start, store, nodes):
    node, *_ = start(nodes)
    store.set(fail_create=errno.EIO)
    files = {name: blob(name, 5000) for name in ("before", "damaged", "after")}
    for name, data in files.items():
        (node / name).write_bytes(data)
    node.await_copies()
    (pack,) = node.blobs()
    with open(pack, "r+b") as file:
        os.pwrite(file.fileno(), b"rot", file.read().index(files["damaged"]) + 100)
    store.set(fail_create=0)
    if nodes == 1:
        assert "no intact copy is left of damaged;" in cistern("drain", node.path, check=False).stderr
        assert (node / "after").read_bytes() == files["after"]
        cistern("drain", node.path, "--give-up")
        assert (store.disk / "before").read_bytes() == files["before"]
        assert not (store.disk / "damaged").exists()
    else:
        node.drain()
        assert {name: (store.disk / name).read_bytes() for name in files} == files


def test_a_partner_that_leaves_takes_no_last_good_copy_with_it(start, store):
    a, b = start(2, apart=True)
    store.set(fail_create=errno.EIO)
    (a / "file").write_bytes(blob("file", 3 * MIB))
    a.await_copies()
    damage(*a.blobs())
    b.unmount()
    store.set(fail_create=0)
    a.drain()
    assert (store.disk / "file").read_bytes() == blob("file", 3 * MIB)


def test_a_damaged_buffer_without_a_copy_is_never_published(start, store):
    (store.disk / "file").write_bytes(b"good")
    (node,) = start(1)
    store.set(fail_create=errno.EIO)
    (node / "file").write_bytes(blob("file", 3 * MIB))
    damage(*node.blobs())
    store.set(fail_create=0)
    result = cistern("drain", node.path, check=False)
    assert (result.returncode, "no intact copy is left of file" in result.stderr) == (3, True)
    cistern("drain", node.path, "--give-up")
    assert (store.disk / "file").read_bytes() == (node / "file").read_bytes() == b"good"
