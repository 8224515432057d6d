"""Data workers, which move large transfers beside the control thread."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from checks import assert_all_agree
from harness import MIB, blob, cistern, wait_for

SIZE = 24 * MIB


def pass_on(writer, reader, name):
    (writer / name).write_bytes(blob(name, SIZE))
    assert (reader / name).read_bytes() == blob(name, SIZE)


def await_channels(writer, reader):
    def is_on_workers():
        before = reader.status()["worker_bytes"]
        pass_on(writer, reader, f"file{before}")
        return reader.status()["worker_bytes"] - before >= SIZE

    wait_for(is_on_workers, "the workers to carry a whole file", 60)


@pytest.mark.parametrize("workers", [(1, 1), (4, 2)])
def test_they_carry_reads_and_copies(plan_job, store, workers):
    a, b = job = plan_job(2)
    a.options, b.options = (("--workers", count) for count in workers)
    job.mount()
    await_channels(a, b)
    await_channels(b, a)
    for node, count in zip(job, workers, strict=True):
        status = node.status()
        assert status["workers"] == count
        assert sum(status["transport_bytes"]["tcp"].values()) >= status["worker_bytes"] >= 2 * SIZE
    assert_all_agree(job, store)


def test_a_node_without_any_gets_along_with_one_that_has_some(plan_job):
    a, b = job = plan_job(2)
    a.options = "--workers", 0
    job.mount()
    pass_on(a, b, "there")
    pass_on(b, a, "back")
    assert [node.status()["worker_bytes"] for node in job] == [0, 0]


def test_they_find_a_peer_again_that_has_restarted(start):
    a, b = start(2, "--peer-timeout", 3, "--workers", 2)
    await_channels(b, a)
    b.drain()
    b.crash()
    b.mount_again()
    a.await_members(2)
    await_channels(b, a)


@pytest.mark.parametrize("number", ["17", "-1", "many"])
def test_a_wrong_number_is_refused(store, folder, number):
    refused = cistern("mount", store.path, folder / "m", "--workers", number, check=False)
    assert (refused.returncode, "--workers" in refused.stderr) == (2, True)


def test_a_node_may_leave_while_they_carry_its_chunks(start, store):
    (store.disk / "large").write_bytes(blob("large", 4 * SIZE))
    a, b = start(2, "--workers", 2)
    await_channels(b, a)
    b.drain()
    store.set(bandwidth=SIZE)
    before = a.read_bytes("peer")
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit((a / "large").read_bytes)
        wait_for(lambda: a.read_bytes("peer") > before, "the first chunks")
        b.unmount()
        assert reading.result() == blob("large", 4 * SIZE)
