"""Promises 1 and 2: the existing tree appears as it is, and is read from the backing store once."""

import ctypes
import errno
import mmap
import os
import random
import signal
import subprocess

import pytest

from checks import age
from harness import MIB, blob, cistern, evict, snapshot, wait_for


def make_dataset(root, small=120, large=2):
    files = {f"train/c{index % 6}/{index}.bin": blob(index, 1 + index * 997 % 150_000) for index in range(small)}
    files |= {f"shards/{index}.tar": blob(("large", index), 13 * MIB + index) for index in range(large)}
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return files


def read_epoch(node, files, seed=0):
    for name in random.Random(seed).sample(sorted(files), len(files)):
        assert (node / name).read_bytes() == files[name], name
        evict(node / name)


def disk_usage(path):
    return sum(file.lstat().st_blocks * 512 for file in path.rglob("*"))


@pytest.mark.parametrize("nodes", [1, 3])
def test_the_existing_tree_appears_as_it_is_with_nothing_preloaded(start, store, nodes):
    make_dataset(store.disk, small=30, large=1)
    (store.disk / "empty").touch(0o600)
    (store.disk / "link").symlink_to("train/c0/0.bin")
    (store.disk / os.fsdecode(b"odd \xff\n name")).write_bytes(b"odd")
    (store.disk / ("n" * 255)).mkdir()
    job = start(nodes)
    assert job.total("read_bytes", "backing") == 0
    for node in job:
        assert snapshot(node.path) == snapshot(store.disk)
        assert ".cistern" not in os.listdir(node.path)
    assert len({(node / "shards/0.tar").stat().st_ino for node in job}) == 1
    # `stat` asks for the birth time, with a request that some builds of libfuse never answer.
    subprocess.run(["stat", job[0] / "empty"], check=True, timeout=30)
    assert os.statvfs(job[0].path).f_blocks == os.statvfs(store.disk).f_blocks


def test_four_nodes_read_each_byte_and_listing_once_and_nothing_in_the_second_epoch(start, store):
    # Homes are as good as random, so a fair share takes many chunks.
    files = make_dataset(store.disk, small=300)
    size = sum(map(len, files.values()))
    job = start(4, "--read-source", "peers", apart=True)
    store.set(latency_us=1000)
    before = store.counts()
    job.each(lambda node: read_epoch(node, files))
    job.each(lambda node: list(os.walk(node.path)))
    first = store.counts()
    assert first["read_bytes"] - before["read_bytes"] == size
    assert first["readdir"] - before["readdir"] == 9
    assert job.total("read_bytes", "backing") == size
    assert job.total("read_bytes", "peer") == 3 * size
    assert all(node.status()["cache"]["home_bytes"] > size / 16 for node in job)
    assert job[1].status()["transport"] == "tcp"

    with store.paused():
        job.each(lambda node: read_epoch(node, files, seed=node.rank + 1))
    assert store.counts() == first
    assert job.total("read_bytes", "peer") == 3 * size


def test_data_that_fits_only_all_caches_together_is_still_read_once(start, store):
    files = {"huge": blob("huge", 72 * MIB)}
    (store.disk / "huge").write_bytes(files["huge"])
    job = start(4, "--read-source", "peers", cache="40M")
    for _ in range(2):
        job.each(lambda node: read_epoch(node, files))
    assert job.total("read_bytes", "backing") == 72 * MIB
    assert all(disk_usage(node.cache) <= 40 * MIB for node in job)


def test_a_full_cache_keeps_its_size_and_what_it_has_and_reads_go_on(start, store):
    files = make_dataset(store.disk, large=4)
    size = sum(map(len, files.values()))
    (node,) = start(1, cache="24M")
    for epoch in range(2):
        read_epoch(node, files, epoch)
        assert disk_usage(node.cache) <= 24 * MIB
    assert node.status()["read_bytes"]["backing"] <= 2 * size - 20 * MIB


def test_a_sequential_reader_is_read_ahead_of_and_a_random_one_is_not(start, store):
    for name in "sequential", "random":
        (store.disk / name).write_bytes(blob(name, 32 * MIB))
    (node,) = start(1)
    with open(node / "random", "rb", buffering=0) as file:
        os.pread(file.fileno(), 100, 20 * MIB)
    assert node.status()["read_bytes"]["backing"] == 2 * MIB
    with open(node / "sequential", "rb", buffering=0) as file:
        file.read(3 * MIB)
        wait_for(lambda: node.status()["read_bytes"]["backing"] >= 12 * MIB, "read-ahead")


@pytest.mark.parametrize("options", [(), ("--no-passthrough",)])
@pytest.mark.parametrize("mebibytes", [9, 33])
@pytest.mark.sampled(3)
def test_mapped_and_random_reads_give_the_right_bytes(start, store, options, mebibytes):
    data = blob("mapped", mebibytes * MIB + 123)
    (store.disk / "file").write_bytes(data)
    job = start(2, *options)
    for node in (*job, *job):
        with open(node / "file", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            for offset in 2 * MIB - 5, 9 * MIB, 17, len(data) + 1:
                assert os.pread(file.fileno(), 70_000, offset) == data[offset : offset + 70_000]
            assert mapped[:] == data


def test_the_kernel_reads_a_large_cached_file_by_itself_where_status_says_so(start, store):
    data = blob("large", 8 * MIB)
    (store.disk / "file").write_bytes(data)
    (node,) = start(1)
    assert (node / "file").read_bytes() == data
    wait_for(lambda: node.status()["cache"]["home_bytes"] == len(data), "the chunks to be stored")
    evict(node / "file")
    before = node.status()
    with open(node / "file", "rb") as old:
        assert old.read() == data
        served = node.status()["read_bytes"]["local"] - before["read_bytes"]["local"]
        assert served == (0 if before["passthrough"] else len(data))
        # All opens of one inode must agree, so a writer needs another.
        with open(node / "file", "r+b") as new:
            new.write(b"changed")
            assert os.fstat(new.fileno()).st_ino == os.fstat(old.fileno()).st_ino
        assert (node / "file").read_bytes() == b"changed" + data[7:]


def test_status_says_why_passthrough_is_off(start):
    status = start(1, "--no-passthrough")[0].status()
    assert status["passthrough"] is False
    assert "--no-passthrough" in status["passthrough_reason"]


def test_a_large_directory_lists_each_name_once_while_it_changes(start, store):
    names = {f"{index:05}" for index in range(2500)}
    (store.disk / "big").mkdir()
    for name in names:
        (store.disk / "big" / name).touch()
    a, b = start(2)
    assert all((b / "big" / name).exists() for name in random.Random(1).sample(sorted(names), 50))
    seen = []
    for entry in os.scandir(b / "big"):
        seen.append(entry.name)
        if len(seen) % 100 == 0:
            os.unlink(a / "big" / entry.name)
            (a / "big" / f"new{len(seen)}").touch()
    assert sorted(name for name in seen if name in names) == sorted(names)


def test_one_lookup_does_not_wait_for_a_long_listing(start, store):
    (store.disk / "big").mkdir()
    for index in range(1000):
        (store.disk / "big" / str(index)).write_bytes(b"x")
    (node,) = start(1)
    store.set(latency_us=20_000)
    assert (node / "big/777").read_bytes() == b"x"
    assert store.counts()["getattr"] < 500
    store.set(latency_us=0)


def test_a_read_error_is_passed_on_and_not_remembered(start, store):
    (store.disk / "file").write_bytes(b"data")
    job = start(2)
    store.set(fail_read=errno.EIO)
    for node in job:
        with pytest.raises(OSError, match="Input/output"):
            (node / "file").read_bytes()
    store.set(fail_read=0)
    assert [(node / "file").read_bytes() for node in job] == [b"data"] * 2


def test_a_file_that_changed_outside_the_job_is_never_read_as_a_mixture(start, store):
    (store.disk / "file").write_bytes(blob("old", 8 * MIB))
    (node,) = start(1)
    with open(node / "file", "rb", buffering=0) as file:
        file.read(10)
        (store.path / "file").write_bytes(blob("new", 8 * MIB))
        with pytest.raises(OSError, match="Stale"):
            os.pread(file.fileno(), 10, 7 * MIB)


def test_the_backing_directory_is_reached_only_through_its_descriptor(plan_job, folder):
    (folder / "plain").mkdir()
    (folder / "plain/file").write_bytes(b"data")
    (node,) = plan_job(1, folder / "plain").mount()
    (folder / "plain").rename(folder / "moved")
    (node / "copy").write_bytes((node / "file").read_bytes())
    node.drain()
    assert (folder / "moved/copy").read_bytes() == b"data"


def test_a_program_that_waits_for_a_hung_store_can_be_killed(start, store):
    (store.disk / "unseen").mkdir()
    (node,) = start(1)
    os.listdir(node.path)
    with store.paused():
        calls = store.counts().total()
        lister = subprocess.Popen(["ls", node / "unseen"])
        wait_for(lambda: store.counts().total() > calls, "the listing to begin")
        lister.terminate()
        assert lister.wait(30) == -signal.SIGTERM


def test_a_cache_file_that_was_cut_short_is_an_error_and_not_the_end_of_the_file(start, store):
    (node,) = start(1)
    (node / "file").write_bytes(blob(1, MIB))
    node.drain()
    (stored,) = (node.cache / "cistern-cache/data").iterdir()
    os.truncate(stored, 5000)
    evict(node / "file")
    with pytest.raises(OSError, match="Input/output"):
        (node / "file").read_bytes()


@pytest.mark.parametrize("how", ["read", "map"])
def test_a_large_file_that_is_read_twice_comes_from_memory_the_second_time(start, store, how):
    def read(name):
        with open(node / name, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            assert (file.read() if how == "read" else mapped[:]) == data
        return node.read_bytes("local")

    def is_read_once(name):
        (store.disk / name).write_bytes(data)
        node.refresh()
        return read(name) == read(name)

    data = blob(0, 40 * MIB)
    (node,) = start(1, "--no-passthrough")
    # A kernel may reclaim pages at any time, even with memory to spare.
    assert any(is_read_once(f"file{attempt}") for attempt in range(5))


def test_a_mapping_of_a_file_that_the_job_wrote_sees_what_another_mapping_stores(start):
    (node,) = start(1)
    (node / "array").write_bytes(bytes(4 * MIB))
    node.drain()
    with open(node / "array", "rb") as old, mmap.mmap(old.fileno(), 0, prot=mmap.PROT_READ) as first:
        with open(node / "array", "r+b") as new, mmap.mmap(new.fileno(), 0) as second:
            second[3 * MIB] = 7
        assert first[3 * MIB] == 7


def share_in_memory(path):
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as mapped:
        pages = ctypes.create_string_buffer(-(-len(mapped) // mmap.PAGESIZE))
        failed = ctypes.CDLL(None).mincore(ctypes.byref(ctypes.c_char.from_buffer(mapped)), len(mapped), pages)
    assert not failed
    return sum(page & 1 for page in pages.raw) / len(pages)


@pytest.mark.parametrize("way", ["read", "mapped backwards"])
def test_a_large_file_from_the_caches_disk_is_in_memory_only_once(start, store, way):
    data = blob("large", 41 * MIB + 123)
    (store.disk / "large").write_bytes(data)
    age(store.disk / "large")
    (node,) = start(1, "--no-passthrough")
    cistern("warm", node / "large")
    cached = max((node.cache / "cistern-cache/data").iterdir(), key=lambda path: path.stat().st_size)
    evict(cached, sync=True)
    if way == "read":
        assert (node / "large").read_bytes() == data
    else:
        with open(node / "large", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            for offset in reversed(range(0, len(data), 4096)):
                assert mapped[offset : offset + 4096] == data[offset : offset + 4096]
    assert share_in_memory(cached) < 0.5
