"""The period of checkpoints, and how fast and in how many streams they drain."""

import json
import os
import threading
import time

import pytest

from harness import MIB, Dataset, Saver, blob, cistern, wait_for


def find_rhythm(job, period, size):
    saver = Saver(job, period, size)
    saver.save(4)
    wait_for(lambda: saver.checkpoints()["period_seconds"], "the period")
    return saver


def uploaded(saver):
    def last():
        return saver.checkpoints()["latest"][-1]

    wait_for(lambda: last()["uploaded"], "the upload")
    return last()


@pytest.mark.slow
def test_the_period_of_a_real_loop_is_found_among_logs_and_shown(start):
    def keep_logs():
        with open(a / "log", "a", buffering=1) as log:
            while not done.wait(0.13):
                log.write("loss 0.1\n")
                (b / "progress.json").write_text("{}" * 500)

    job = a, b = start(2)
    assert a.status()["checkpoints"]["period_seconds"] is None
    done = threading.Event()
    logger = threading.Thread(target=keep_logs)
    logger.start()
    try:
        saver = Saver(job, 4, 2 * MIB)
        saver.save(6)
        at_once = saver.checkpoints()
        last = uploaded(saver)
    finally:
        done.set()
        logger.join()
    checkpoints = b.status()["checkpoints"]
    assert checkpoints["period_seconds"] == pytest.approx(4, rel=0.05)
    assert checkpoints["confidence"] > 0.8
    assert checkpoints["next_at"] == pytest.approx(last["began_at"] + 4, abs=1)
    assert at_once["next_at"] == pytest.approx(at_once["latest"][-1]["began_at"] + 4, abs=1)
    assert (checkpoints["count"], checkpoints["behind"]) == (6, False)
    assert last["name"] in saver.names()
    assert 4 * MIB <= last["bytes"] < 4.1 * MIB
    assert 0 < last["stall_seconds"] < 2
    assert last["overlap"] == pytest.approx(last["drain_seconds"] / 4, rel=0.06)
    shown = cistern("status", b.path).stdout
    assert all(words in shown for words in ("6 so far; every", "the next", "written in", "of the interval")), shown


def test_a_short_period_is_found_and_outlasts_its_bursts_in_the_report(start):
    saver = Saver(start(2), 1.5, MIB)
    saver.save(6)
    wait_for(lambda: saver.checkpoints()["count"] == 6, "the first four to be told apart")
    wait_for(lambda: saver.checkpoints()["period_seconds"] is None, "the period to lapse")
    checkpoints = json.loads(cistern("report", saver.job[1].path, "--json").stdout)["checkpoints"]
    assert checkpoints["last_period_seconds"] == pytest.approx(1.5, rel=0.1)
    assert [item["bytes"] for item in checkpoints["latest"]] == [2 * MIB] * 6


@pytest.mark.slow
def test_a_periodic_checkpoint_is_spread_over_its_share_of_the_interval_until_someone_waits(start, store):
    job = start(2, "--drain-overlap", "80%")
    saver = find_rhythm(job, 6, 8 * MIB)
    saver.save()
    drain = job[1].status()["drain"]
    assert (drain["paced"], drain["unpaced_because"]) == (True, None)
    last = uploaded(saver)
    assert 0.4 < last["overlap"] < 0.8
    saver.save()
    job[1].drain()
    assert job[0].status()["drain"]["unpaced_because"] == "waited_for"
    assert uploaded(saver)["drain_seconds"] < 0.75 * last["drain_seconds"]
    assert [(store.disk / name).read_bytes() for name in saver.names()] == [saver.content] * 2


@pytest.mark.parametrize(("nodes", "options"), [(1, ()), (2, ("--copies", 1))])
@pytest.mark.slow
def test_data_without_a_second_copy_is_not_paced(start, nodes, options):
    saver = find_rhythm(start(nodes, "--drain-overlap", 1, *options), 4, 4 * MIB)
    saver.save()
    assert saver.job[0].status()["drain"]["unpaced_because"] == "one_copy"
    assert uploaded(saver)["overlap"] < 0.5


@pytest.mark.slow
def test_data_that_no_peer_has_room_for_is_not_paced(plan_job):
    job = a, b = plan_job(2)
    b.cache_size = "16M"
    saver = find_rhythm(job.mount("--drain-overlap", 1), 5, 10 * MIB)
    saver.save()
    assert uploaded(saver)["overlap"] < 0.5
    assert a.status()["checkpoints"]["period_seconds"]


@pytest.mark.slow
def test_space_is_freed_before_the_next_burst(start):
    def free(node):
        cache = node.status()["cache"]
        return cache["capacity_bytes"] - cache["written_bytes"] - cache["partner_bytes"]

    job = start(2, cache="40M")
    find_rhythm(job, 5, 8 * MIB)
    wait_for(lambda: all(free(node) >= 16 * MIB for node in job), "room for a shard and a copy", 8)


def save_beside(data, start, period, times):
    """The first node caches `data`, and has room beside it for two of its shards. Returns it and the saver."""
    job = a, _ = start(2, "--copies", 1, "--read-source", "peers", cache="32M")
    data.read(a)
    saver = Saver(job, period, 6 * MIB)
    for _ in range(times):
        saver.save()
        a.drain()
    return a, saver


@pytest.mark.slow
def test_no_room_is_made_for_a_burst_that_has_come_early(start, store):
    data = Dataset(store.disk, "data", 150, 110 * 1024)
    a, saver = save_beside(data, start, period=3, times=4)
    with open(a / "early", "wb", buffering=0) as file:
        file.write(saver.content)
        time.sleep(max(0, saver.due - time.monotonic()))
        assert saver.checkpoints()["period_seconds"]
        assert data.held(a, data.names) == len(data.names)


@pytest.mark.slow
def test_one_large_checkpoint_does_not_have_as_much_room_made_for_the_next(start, store):
    data = Dataset(store.disk, "data", 150, 110 * 1024)
    job = a, _ = start(2, "--copies", 1, "--read-source", "peers", cache="32M")
    saver = find_rhythm(job, 5, 8 * MIB)
    saver.save(2)
    saver.content *= 2
    saver.save()
    a.drain()
    for shard in a.path.glob("ck*"):
        shard.unlink()
    a.drain()
    data.read(a)
    time.sleep(max(0, saver.due - time.monotonic()))
    assert saver.checkpoints()["period_seconds"]
    assert data.held(a, data.names) == len(data.names)


@pytest.mark.slow
def test_checkpoints_in_quick_succession_have_room_made_for_one_and_not_for_all(start, store):
    data = Dataset(store.disk, "data", 150, 100 * 1024)
    a, _ = save_beside(data, start, period=0.16, times=12)
    assert data.held(a, data.names) == len(data.names)


@pytest.mark.slow
def test_prefetch_pauses_during_a_burst(start, store, folder):
    data = Dataset(store.disk, "data", 400, 50_000, 4)
    job = a, _ = start(2, "--read-source", "backing")
    saver = find_rhythm(job, 8, 2 * MIB)
    (folder / "list").write_text("\n".join(data.shuffled(0)))
    # Only writes within a fifth of the period of when it is due count as the burst.
    time.sleep(max(0, saver.due - time.monotonic() - 1))
    done, writes = threading.Event(), threading.Event()

    def write_slowly():
        with open(a / "slow", "wb", buffering=0) as file:
            while not done.wait(0.01):
                file.write(bytes(4096))
                writes.set()

    writer = threading.Thread(target=write_slowly)
    writer.start()
    try:
        assert writes.wait(10)
        before = store.counts()
        cistern("plan", a.path, folder / "list")
        time.sleep(0.3)
        during = (store.counts() - before)["read_bytes"]
    finally:
        done.set()
        writer.join()
    assert during == 0
    wait_for(lambda: a.read_bytes("backing") + a.read_bytes("peer") >= 400 * 50_000, "the prefetch")


@pytest.mark.slow
def test_it_warns_when_the_drain_falls_behind(start, store):
    job = start(2)
    saver = find_rhythm(job, 3, 2 * MIB)
    uploaded(saver)
    store.set(bandwidth=MIB // 2)
    saver.save(2)
    assert saver.checkpoints()["behind"]
    assert "the drain is behind" in cistern("status", job[1].path).stdout
    wait_for(lambda: "fallen behind" in job[0].log(), "the warning")
    assert "had not drained when the next began" in cistern("report", job[1].path, "-o", "-").stdout


@pytest.mark.parametrize(("files", "size"), [(1, 8 * MIB), (64, MIB // 8)])
def test_the_limit_caps_the_whole_job_even_while_someone_waits(start, store, files, size):
    def save(node):
        for index in range(files):
            (node / f"{node.rank}-{index}").write_bytes(blob(index, size))

    job = start(3, "--drain-limit", "6 MiB/s", apart=True)
    began = time.monotonic()
    job.each(save)
    job[1].drain()
    assert store.counts()["write_bytes"] == 24 * MIB
    assert time.monotonic() - began > 3.9


def test_a_file_that_is_deleted_stops_waiting_for_its_turn(start, store):
    (node,) = start(1, "--drain-limit", "1K")
    (node / "large").write_bytes(bytes(8 * MIB))
    wait_for(lambda: node.status()["drain"]["activity"] == "uploading", "the upload")
    (node / "large").unlink()
    cistern("drain", node.path, "--timeout", 30)
    assert os.listdir(store.disk) == []


def test_streams_are_counted_for_the_job_and_go_to_the_node_with_most_left(start, store):
    def uploads():
        return sorted(path.stat().st_size for path in store.disk.glob(".cistern-*"))

    job = start(3, "--drain-streams", 2, "--copies", 1, apart=True)
    job.each(lambda node: os.listdir(node.path))
    store.set(bandwidth=16 * MIB, paused=1)
    for index in range(6):
        (job[2] / f"heavy{index}").write_bytes(bytes(8 * MIB))
    for node in job[0], job[1]:
        (node / f"light{node.rank}").write_bytes(bytes(3 * MIB))
    store.set(paused=0)
    wait_for(lambda: store.counts()["write_bytes"] >= 16 * MIB, "a part")
    assert 3 * MIB not in uploads()
    job[0].drain()
    assert store.counts()["most_streams"] == 2


def test_the_streams_fall_to_the_few_that_a_store_likes(start, store):
    job = start(2, "--copies", 1, apart=True)
    store.set(bandwidth=32 * MIB, best_streams=1)
    for index in range(24):
        (job[index % 2] / str(index)).write_bytes(bytes(8 * MIB))
    wait_for(lambda: job[1].status()["drain"]["streams"] == 1, "one stream", 60)


@pytest.mark.parametrize(
    ("option", "value"),
    [("--drain-limit", "fast"), ("--drain-limit", "0"), ("--drain-limit", "1G/h"), ("--drain-overlap", "10")]
    + [("--drain-overlap", "0"), ("--drain-overlap", "nan"), ("--drain-streams", "0"), ("--metrics", "ib0")]
    + [("--drain-limit", "10Gb/s"), ("--metrics", "99999")],
)
def test_a_bad_setting_is_refused_at_once(folder, option, value):
    result = cistern("mount", folder, folder / "mount", option, value, check=False)
    assert (result.returncode, result.stderr.count("\n"), option in result.stderr) == (2, 1, True)
