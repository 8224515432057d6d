"""A node that is wiped, stopped or cut off."""

import contextlib
import errno
import fcntl
import os
import subprocess
import sys
import time

import pytest

from checkpoints import audit_checkpoints, prepare_checkpoint, save, shard, visible
from checks import QUICK, assert_all_agree, hidden_files, refused
from harness import MIB, blob, cistern, snapshot, wait_for

HOLD_LOCK = "import fcntl, sys; f = open(sys.argv[1]); fcntl.flock(f, fcntl.LOCK_EX); print(flush=True); input()"


@contextlib.contextmanager
def wiped(node):
    node.crash(wipe=True)
    yield
    node.mount_again()


@pytest.mark.parametrize("rank", [0, 1, 2], ids=["sequencer", "follower", "other"])
@pytest.mark.parametrize("fault", ["wiped", "stopped", "cut off"])
@pytest.mark.sampled(4)
def test_the_others_take_over_from_a_lost_node_and_it_can_come_back(hosts, start, store, fault, rank):
    prepare_checkpoint(store, 3, MIB)
    for index in range(12):
        (store.disk / f"data{index}").mkdir()
        (store.disk / f"data{index}/file").write_bytes(blob(index, 50_000))
    job = start(3, *QUICK, hosts=hosts.add(3), apart=True)
    victim = job[rank]
    one, other = (node for node in job if node is not victim)
    store.set(fail_write=errno.EIO)
    save(job, 1, MIB)
    (victim / "data0").rename(victim / "moved")
    victim.await_copies()
    assert (victim / "data1/file").read_bytes() == blob(1, 50_000)

    locker = subprocess.Popen([sys.executable, "-c", HOLD_LOCK, victim / "data2/file"], stdin=-1, stdout=-1)
    locker.stdout.readline()
    with {"wiped": wiped(victim), "stopped": victim.stopped(), "cut off": hosts.cut_off(rank)}[fault]:
        for index in range(1, 12):
            assert (one / f"data{index}/file").read_bytes() == blob(index, 50_000)
        assert (other / f"ck-1/shard{rank}").read_bytes() == shard(1, rank, MIB)
        with open(other / "data2/file") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
        one.await_members(2)
        assert one.status()["lost_ranks"] == [rank]
        store.set(fail_write=0)
        other.drain()
        assert (audit_checkpoints(store, 3, MIB), "moved" in visible(store.disk)) == (1, True)
        (one / "data1/file").write_bytes(b"changed while it was away")
        (one / "data3/file").unlink()
    locker.communicate(b"\n")

    victim.await_members(3)
    wait_for(lambda: (victim / "data1/file").read_bytes() == b"changed while it was away", "it to see the change")
    save(job, 2, MIB)
    assert_all_agree(job, store)
    job.unmount()
    assert (hidden_files(store), (job.folder / "job").exists()) == ([], fault == "wiped")


def test_a_sequencer_that_comes_back_from_a_stop_starts_no_stale_call(start, store):
    a, b = start(2, *QUICK, apart=True)
    for index in range(30):
        (a / f"file{index}").write_bytes(b"old")
    a.await_copies()
    store.set(latency_us=10_000)
    cistern("drain", a.path, "--timeout", 0, check=False)
    wait_for(lambda: visible(store.disk), "the publishing to begin")
    with a.stopped():
        assert len(visible(store.disk)) < 30
        store.set(latency_us=0)
        for index in range(30):
            (b / f"file{index}").write_bytes(b"new")
        b.drain()
        changes = store.counts()["changes"]
        settled = snapshot(store.disk)
    a.await_members(2)
    assert snapshot(store.disk) == settled
    assert store.counts()["changes"] == changes


@pytest.mark.slow
@pytest.mark.deadline(400)
def test_a_sequencer_with_a_long_backlog_is_given_longer_but_still_yields_to_the_majority(hosts, start, store):
    a, b, c = start(3, "--peer-timeout", 1, apart=True, hosts=hosts.add(3))
    (a / "tree").mkdir()
    with store.paused():
        # These give it 3.5 s.
        for change in range(70_000):
            os.utime(a / "tree", (change, change))
        time.sleep(1)
        with a.stopped():
            time.sleep(2)
        (c / "tree/file").write_bytes(b"data")
        assert not any("epoch 2" in node.log() for node in (a, b, c))
        with hosts.cut_off(0):
            wait_for(lambda: "epoch 2" in c.log(), "the next epoch")
            assert "epoch 2: 2 members, sequencer 1" in c.log()
    c.drain()
    assert (store.disk / "tree/file").read_bytes() == b"data"
    a.await_members(3)


def test_a_lock_that_was_lost_with_the_node_fails_its_writer(start, store):
    a, b = start(2, *QUICK)
    (a / "db").write_bytes(b"first")
    descriptor = os.open(b / "db", os.O_RDWR)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    # A child would close its copy of the descriptor, and so wait for the stopped daemon.
    with b.stopped(), open(a / "db", "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(b"other")
    b.await_members(2)
    refused(errno.EIO, os.write, descriptor, b"stale")
    with contextlib.suppress(OSError):
        os.close(descriptor)
    assert (b / "db").read_bytes() == b"other"


@pytest.mark.slow
def test_a_node_that_is_lost_while_the_store_is_full_is_got_over_when_there_is_room(start, store):
    a, b = start(2, *QUICK)
    store.set(fail_write=errno.EDQUOT)
    (a / "file").write_bytes(b"data")
    a.await_copies()
    a.crash(wipe=True)
    wait_for(lambda: "quota" in str(b.status()["drain"]["error"]), "the cause")
    result = cistern("unmount", b.path, check=False)
    assert (result.returncode, "quota" in result.stderr, b.alive()) == (3, True, True)
    store.set(fail_write=0)
    b.await_members(1)
    b.drain()
    assert (store.disk / "file").read_bytes() == b"data"


@pytest.mark.parametrize("marker", ["ckpt-2.index", "ckpt-2/done"])
def test_giving_up_publishes_no_marker_of_what_is_lost(start, store, marker):
    (store.disk / "out").mkdir()
    a, b = start(2, "--copies", 1, *QUICK, apart=True)
    (a / "out/ckpt-2").mkdir()
    a.drain()
    store.set(fail_write=errno.EIO)
    (b / "out" / marker).with_suffix(".data").write_bytes(b"lost")
    (a / "out" / marker).write_bytes(b"marker")
    (a / "out/notes").write_bytes(b"notes")
    b.crash(wipe=True)
    store.set(fail_write=0)
    cistern("drain", a.path, "--give-up")
    assert sorted(snapshot(store.disk / "out")) == ["ckpt-2", "notes"]


def test_a_log_that_has_partly_drained_outlives_its_writer(start, store):
    a, b = start(2, *QUICK, apart=True)
    for line in b"drained\n", b"copied\n":
        a.drain()
        store.set(fail_write=errno.EIO if line == b"copied\n" else 0)
        with open(b / "log", "ab") as log:
            log.write(line)
    a.await_copies()
    b.crash(wipe=True)
    assert (a / "log").read_bytes() == b"drained\ncopied\n"
    store.set(fail_write=0)
    a.drain()
    assert (store.disk / "log").read_bytes() == b"drained\ncopied\n"


@pytest.fixture
def bereaved(start, store):
    """Rank 0 of a job that has lost a shard of ck-1, after it had deleted ck-0."""
    prepare_checkpoint(store, 2)
    for name in "latest", "log":
        (store.disk / name).write_bytes(b"0")
    job = a, b = start(2, "--copies", 1, *QUICK)
    store.set(fail_write=errno.EIO)
    (a / "before").write_bytes(b"before")
    save(job, 1)
    (a / "latest").write_bytes(b"1")
    (a / "after").write_bytes(b"after")
    with open(a / "log", "ab") as log:
        log.write(b" line")
    b.crash()
    b.cache.rename(b.cache.with_name("away"))
    store.set(fail_write=0)
    return job


def test_data_with_no_copy_left_holds_the_store_at_the_last_good_point_until_it_is_given_up(bereaved, store):
    node = bereaved[0]
    refused(errno.EIO, (node / "ck-1/shard1").read_bytes)
    for command in "drain", "unmount":
        result = cistern(command, node.path, check=False)
        assert (result.returncode, "ck-1/shard1" in result.stderr, "--give-up" in result.stderr) == (3, True, True)
    assert node.status()["drain"]["lost"] == ["ck-1/shard1"]
    assert ", lost:" in cistern("where", node / "ck-1").stdout
    assert visible(store.disk) == ["before", "ck-0", "latest", "log"]
    assert (store.disk / "log").read_bytes() == b"0 line"

    account = cistern("drain", node.path, "--give-up").stdout
    assert "1 lost: ck-1/shard1; 1 published; 2 set aside in .cistern/rescue/default: ck-1/shard0, latest;" in account
    assert visible(store.disk) == ["after", "before", "ck-0", "latest", "log"]
    assert (audit_checkpoints(store, 2), (store.disk / "latest").read_bytes()) == (0, b"0")
    assert sorted(snapshot(store.disk / ".cistern/rescue/default")) == ["ck-1", "ck-1/shard0", "latest"]
    assert snapshot(node.path, times=False) == snapshot(store.disk, times=False)

    bereaved[1].mount_again()
    save(bereaved, 1)
    assert_all_agree(bereaved, store)
    assert hidden_files(store) == []


def test_deleting_the_damaged_checkpoint_does_not_cost_the_last_good_one(bereaved, store):
    node = bereaved[0]
    subprocess.run(["rm", "-r", node / "ck-1"], check=True)
    assert cistern("drain", node.path, check=False).returncode == 3
    cistern("drain", node.path, "--give-up")
    assert audit_checkpoints(store, 2) == 0


@pytest.mark.parametrize("way", ["mount", "recover"])
def test_data_that_seemed_lost_drains_when_its_cache_comes_back(bereaved, store, way):
    a, b = bereaved
    assert cistern("drain", a.path, check=False).returncode == 3
    b.cache.with_name("away").rename(b.cache)
    b.mount_again() if way == "mount" else cistern("recover", "--cache", b.cache)
    a.drain()
    assert audit_checkpoints(store, 2) == 1
    wait_for(lambda: not (store.disk / ".cistern/rescue").exists(), "the rescue copies to go")


def test_a_log_that_is_open_in_a_checkpoint_that_is_given_up_holds_nothing_back(bereaved, store):
    node = bereaved[0]
    with open(node / "ck-1/out.log", "ab", buffering=0) as log:
        log.write(b"before")
        cistern("drain", node.path, "--give-up")
        log.write(b"after")
    (node / "next").write_bytes(b"next")
    assert_all_agree([node], store)
    assert "next" in visible(store.disk)


def test_giving_up_publishes_a_linked_checkpoint_and_no_pointer_at_a_lost_one(bereaved, store):
    node = bereaved[0]
    (node / "ck-2").mkdir()
    (node / "ck-2/weights").write_bytes(b"good")
    os.link(node / "ck-2/weights", node / "best")
    for name, target in ("bad", "ck-1"), ("good", "ck-2"):
        (node / name).symlink_to(target)
    assert "2 with changes dropped: bad, best;" in cistern("drain", node.path, "--give-up").stdout
    assert ((store.disk / "good/weights").read_bytes(), "bad" in visible(store.disk)) == (b"good", False)
    (node / "ck-2/weights").write_bytes(b"better")
    node.drain()
    assert snapshot(node.path, times=False) == snapshot(store.disk, times=False)


@pytest.mark.parametrize("timeout", [1, 3])
def test_a_job_directory_that_hangs_is_named_when_a_node_is_lost(start, store, timeout):
    """With the longer one, the follower looks there for a newer epoch before it tries to claim one."""
    a, b = start(2, "--peer-timeout", timeout)
    with store.paused():
        a.crash()
        wait_for(lambda: "job directory" in str(b.status()["drain"]["error"]), "the cause")


def test_after_giving_up_the_mounts_show_a_linked_file_under_the_name_that_it_has_on_the_store(start, store):
    (store.disk / "b").write_bytes(b"linked")
    a, lost = start(2, *QUICK, "--copies", 1, apart=True)
    store.set(fail_write=errno.EIO)
    (lost / "data").write_bytes(b"lost")
    os.link(a / "b", a / "c")
    (a / "b").unlink()
    lost.crash(wipe=True)
    store.set(fail_write=0)
    cistern("drain", a.path, "--give-up")
    assert (visible(store.disk), os.listdir(a.path), (a / "b").read_bytes()) == (["b"], ["b"], b"linked")


@pytest.mark.parametrize("other_losses", [False, True])
def test_giving_up_covers_a_file_that_a_lost_node_had_open_with_another(start, store, other_losses):
    script = "import os, sys; os.pwrite(os.open(sys.argv[1], 65), b'x', int(sys.argv[2]))"
    script += "; print(flush=True); sys.stdin.read()"
    job = a, lost = start(2, *QUICK, "--copies", 1, apart=True)
    writers = []
    for node in job:
        writers.append(
            subprocess.Popen([sys.executable, "-c", script, node / "both", str(node.rank)], stdin=-1, stdout=-1)
        )
        writers[-1].stdout.readline()
    assert (a / "both").read_bytes() == b"xx"
    if other_losses:
        store.set(fail_write=errno.EIO)
        (lost / "data").write_bytes(b"lost")
    lost.crash(wipe=True)
    store.set(fail_write=0)
    a.await_members(1)
    assert "both" in cistern("drain", a.path, "--give-up").stdout
    for writer in writers:
        writer.communicate()
    (a / "next").write_bytes(b"next")
    assert_all_agree([a], store)
    assert visible(store.disk) == ["next"]
