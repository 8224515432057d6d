"""Running short of descriptors or space slows or spills, and the store is asked for about what is used."""

import contextlib
import errno
import json
import mmap
import os
import random
import resource
import socket
from pathlib import Path

import pytest

from checks import assert_all_agree, hidden_files, refused
from harness import MIB, Dataset, blob, cistern, evict, wait_for


@pytest.mark.parametrize("cache", ["1G", "failing"])
@pytest.mark.sampled(2)
def test_a_program_may_have_more_files_open_than_the_daemon_has_descriptors(plan_job, store, cache):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    job = (node,) = plan_job(1, store.disk)
    node.mount(store.disk, "--cache", f"{node.cache}:1G", prefix=["prlimit", "--nofile=256"])
    if cache == "failing":
        (node.cache / "cistern-cache/data").rmdir()
    paths = [node / str(index) for index in range(400)]
    files = [os.open(path, os.O_WRONLY | os.O_CREAT) for path in paths]
    for part in b"one", b"two":
        for file in files:
            os.write(file, part)
    for file in files:
        os.close(file)
    files = [os.open(path, os.O_RDONLY) for path in paths]
    assert {os.read(file, 10) for file in files} == {b"onetwo"}
    for file in files:
        os.close(file)
    assert_all_agree(job, store)
    assert ("spills" in node.log(), hidden_files(store)) == (cache == "failing", [])


def test_a_write_spills_if_someone_fills_the_disk_under_an_empty_cache_which_then_grows_back(
    mount_tmpfs, plan_job, store
):
    (store.disk / "data").write_bytes(blob("data", 10 * MIB))
    job = _, node = plan_job(2)
    mount_tmpfs(node.cache, "80m")
    job.mount(cache="64M")
    refused(errno.ENOSPC, (node.cache / "theirs").write_bytes, bytes(80 * MIB))
    (node / "file").write_bytes(blob("file", 4 * MIB))
    node.drain()
    assert (store.disk / "file").read_bytes() == blob("file", 4 * MIB)
    (node.cache / "theirs").unlink()

    def is_cached():
        (node / "data").read_bytes()
        evict(node / "data")
        cache = node.status()["cache"]
        return cache["home_bytes"] + cache["copy_bytes"] == 10 * MIB

    wait_for(is_cached, "the cache to take data again", pause=0.3)


@pytest.mark.parametrize("code", [errno.EAGAIN, errno.ENOSPC], ids=["EAGAIN", "ENOSPC"])
def test_a_spill_that_fails_to_sync_is_an_error_of_its_file_alone(start, store, code):
    job = (node,) = start(1, cache="16M")
    (node / "ck").mkdir()
    (node / "ck/first").write_bytes(b"first")
    file = os.open(node / "ck/large", os.O_WRONLY | os.O_CREAT)
    for _ in range(20):
        os.write(file, bytes(MIB))
    store.set(fail_fsync=code)
    told = errno.ENOSPC if code == errno.ENOSPC else errno.EIO
    refused(told, os.fsync, file)
    store.set(fail_fsync=0)
    refused(told, os.write, file, b"more")
    refused(told, os.close, file)
    assert not (store.disk / "ck").exists()
    (node / "ck/large").unlink()
    assert_all_agree(job, store)
    assert hidden_files(store) == []


def test_the_last_node_clears_away_the_spill_of_a_daemon_that_was_killed(start, store):
    job = _, node = start(2, "--peer-timeout", 2, "--fsync", "peer", cache="16M")
    file = os.open(node / "large", os.O_WRONLY | os.O_CREAT)
    while not hidden_files(store):
        os.write(file, bytes(MIB))
    node.crash()
    with contextlib.suppress(OSError):
        os.close(file)
    node.mount_again()
    job.unmount()
    assert hidden_files(store) == []


@pytest.mark.parametrize("nodes", [1, 2])
def test_scattered_reads_that_the_cache_cannot_keep_fetch_about_what_they_ask(plan_job, store, nodes):
    block = blob(0, MIB + 4096)
    with open(store.disk / "large", "wb") as file:
        for _ in range(256):
            file.write(block)
    job = plan_job(nodes, store.disk).mount(cache=f"{32 // nodes}M")
    dice = random.Random(1)
    with open(job[-1] / "large", "rb", buffering=0) as file:
        for _ in range(1000):
            offset = dice.randrange(256 * MIB // 4096) * 4096
            assert os.pread(file.fileno(), 4096, offset) == block[offset % len(block) :][:4096]
    assert job.total("read_bytes", "backing") <= 20 * 1000 * 4096


@pytest.mark.parametrize("nodes", [1, 2])
def test_opening_a_few_files_of_a_large_folder_costs_the_store_about_those(start, store, nodes):
    data = Dataset(store.disk, "data", 3000, 10)
    node = start(nodes, "--recheck", 1, apart=True)[-1]
    data.read(node, data.names[:10])
    assert not (node / "data/0/absent").exists()
    assert (store.counts()["getattr"] < 200, store.counts()["read_bytes"]) == (True, 100)

    (store.disk / "data/0/absent").write_bytes(b"new")
    (store.disk / "data/0/absent").rename(store.disk / data.names[0])
    (store.disk / data.names[1]).unlink()
    wait_for(lambda: (node / data.names[0]).read_bytes() == b"new" and not (node / data.names[1]).exists(), "changes")
    (store.disk / data.names[1]).write_bytes(b"back")
    wait_for((node / data.names[1]).exists, "the name to be back")
    (store.disk / data.names[2]).unlink()
    assert sorted(os.listdir(node / "data/0")) == sorted(os.listdir(store.disk / "data/0"))


@pytest.mark.slow
def test_a_fill_that_nobody_uses_stops_and_goes_on_with_further_misses(start, store):
    data = Dataset(store.disk, "data", 1000, 10)
    (node,) = start(1)
    last = sorted(data.names, reverse=True)
    for misses in 4, 5:
        data.read(node, last[:misses])
        wait_for(lambda misses=misses: data.held(node, data.names) == 161 * misses, "the fill")
    assert node.read_bytes("backing") == 161 * 5 * 10


def test_a_damaged_chunk_does_not_leave_its_node_and_is_read_from_the_store_again(start, store):
    data = blob(0, 32 * MIB)
    (store.disk / "large").write_bytes(data)
    small = Dataset(store.disk, "small", 20, 1000)
    a, b = start(2, "--read-source", "peers", "--no-fill")
    cistern("warm", a.path)
    for file in (a.cache / "cistern-cache/data").glob("[cs][he][ug]*"):
        with open(file, "r+b") as damaged, mmap.mmap(damaged.fileno(), 0) as mapped:
            for offset in range(7, len(mapped), 500):
                mapped[offset] ^= 1
    assert (b / "large").read_bytes() == data
    small.read(b)
    assert ("damaged" in a.log(), (a / "large").read_bytes() == data) == (True, True)


@pytest.mark.parametrize("command", ["drain", "task"])
def test_a_request_with_fields_of_the_wrong_type_gets_an_answer(start, command):
    (node,) = start(1)
    sockets = {os.readlink(descriptor) for descriptor in Path(f"/proc/{node.pid}/fd").iterdir()}
    listed = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    (path,) = {fields[7] for fields in listed if len(fields) > 7 and f"socket:[{fields[6]}]" in sockets}
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)
        client.sendall(json.dumps({"command": command, "timeout": "soon", "backing": 1}).encode() + b"\n")
        assert json.loads(client.makefile().readline())["exit"] == 2
    node.drain()


def test_too_low_a_limit_on_descriptors_is_named(store, folder):
    result = cistern("mount", store.path, folder / "m", prefix=("prlimit", "--nofile=32"), check=False)
    assert (result.returncode, "ulimit -Hn" in result.stderr) == (1, True)
