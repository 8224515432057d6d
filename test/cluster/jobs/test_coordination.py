"""Jobs that take turns at draining, with --coordinate."""

import json
import os
import threading
import time

import pytest

from harness import MIB, Job, blob, wait_for


@pytest.fixture
def board(folder):
    return folder / "turns/here"


@pytest.fixture
def rival(board):
    """rival(**fields) keeps an earlier request on the board until the test ends, or until `rival.stop()`."""
    stop = threading.Event()

    def keep(fields):
        request = {"format": 1, "requested_at": 1, "is_draining": True, "bytes_left": 10**12} | fields
        while not stop.is_set():
            (board / "rival.new").write_text(json.dumps(request))
            (board / "rival.new").rename(board / "rival.drain")
            stop.wait(0.2)

    def begin(**fields):
        board.mkdir(parents=True, exist_ok=True)
        threading.Thread(target=keep, args=[fields], daemon=True).start()
        wait_for((board / "rival.drain").exists, "the rival's request")

    begin.stop = stop.set
    yield begin
    stop.set()


def save(node, name="checkpoint", size=4 * MIB):
    (node / name).write_bytes(blob(name, size))


def await_waiting(node):
    wait_for(lambda: node.status()["drain"]["awaits_turn"], "the job to wait for its turn")


def test_jobs_drain_one_after_another_in_the_order_of_their_requests(folder, store, start, board):
    (first,) = start(1, "--coordinate", board)
    (folder / "other").mkdir()
    other = Job(folder / "other", store.path, 1)
    try:
        (second,) = other.mount("--coordinate", board)
        store.set(bandwidth=16 * MIB)
        save(first, "first", 32 * MIB)
        wait_for(lambda: [*board.glob("*.drain")], "the first request")
        save(second, "second")
        await_waiting(second)
        wait_for(lambda: (store.disk / "first").exists() and (store.disk / "second").exists(), "both drains")
        wait_for(lambda: not os.listdir(board), "the requests to be withdrawn")
        other.unmount()
    finally:
        other.close()


@pytest.mark.parametrize("cause", ["the rival dies", "someone waits", "the cache is full"])
def test_a_waiting_job_goes_when(start, store, board, rival, cause):
    rival()
    (node,) = start(1, "--coordinate", board, cache="32M")
    save(node)
    await_waiting(node)
    time.sleep(2.5)
    assert store.counts()["write_bytes"] < MIB
    if cause == "the rival dies":
        rival.stop()
    elif cause == "someone waits":
        node.drain()
    else:
        save(node, "more", 30 * MIB)
    wait_for((store.disk / "checkpoint").exists, "the drain")


@pytest.mark.slow
def test_a_new_log_does_not_wait_for_the_jobs_turn(start, store, board, rival):
    rival()
    (node,) = start(1, "--coordinate", board)
    for index in range(40):
        save(node, f"shard{index}", MIB)
    await_waiting(node)
    with open(node / "log", "a") as log:
        print("a line", file=log)
    wait_for((store.disk / "log").exists, "the log")
    assert not (store.disk / "shard0").exists()


def test_a_job_that_has_lost_its_copies_goes_at_once(start, store, board, rival):
    rival()
    job = start(2, "--coordinate", board, "--peer-timeout", 1)
    save(job[0])
    await_waiting(job[0])
    job[1].crash()
    wait_for((store.disk / "checkpoint").exists, "the drain")


@pytest.mark.slow
def test_a_rival_that_never_ends_delays_nobody_past_the_deadline(start, store, board, rival):
    rival(period_seconds=4)
    (node,) = start(1, "--coordinate", board, "--drain-overlap", 0.5)
    for step in range(8):
        save(node, f"step{step}")
        time.sleep(4)
    status = node.status()["checkpoints"]
    assert status["period_seconds"] and 1 < status["latest"][-1]["drain_seconds"] < 4


def test_garbled_entries_and_a_bad_budget_delay_nobody(start, store, board):
    board.mkdir(parents=True)
    os.mkfifo(board / "pipe.drain")
    (board / "folder.drain").mkdir()
    (board / "link.drain").symlink_to("/dev/zero")
    texts = "", "{", "[]", "[" * 4000, "x" * MIB, '{"format": 2}', '{"format": 1, "period_seconds": -1, "curve": 3}'
    for index, text in enumerate(texts):
        (board / f"{index}.drain").write_text(text)
    (board / "streams").write_text("many")
    (node,) = start(1, "--coordinate", board)
    save(node)
    wait_for((store.disk / "checkpoint").exists, "the drain")
    assert "one whole number" in node.status()["alerts"][0]["text"]


def test_a_directory_that_cannot_be_written_delays_nobody(start, store, folder):
    (folder / "file").touch()
    (node,) = start(1, "--coordinate", folder / "file/turns")
    save(node)
    wait_for((store.disk / "checkpoint").exists, "the drain")
    assert "can't use" in node.status()["alerts"][0]["text"]


def test_a_budget_limits_the_streams(start, store, board):
    board.mkdir(parents=True)
    (board / "streams").write_bytes(b"\xef\xbb\xbfStreams: 2\r\n")
    (node,) = start(1, "--coordinate", board, "--drain-streams", 8)
    store.set(bandwidth=64 * MIB)
    for index in range(12):
        save(node, f"shard{index}")
    wait_for((store.disk / "shard11").exists, "the drain")
    assert store.counts()["most_streams"] == 2
