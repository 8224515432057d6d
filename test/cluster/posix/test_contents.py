"""A file's bytes, holes and times, changed in all the ways that a local disk allows."""

import contextlib
import errno
import fcntl
import mmap
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from checks import (
    COLLAPSE_RANGE,
    KEEP_SIZE,
    PUNCH_HOLE,
    ZERO_RANGE,
    age,
    assert_all_agree,
    copy_file_range,
    fallocate,
    on_any_kernel,
    on_stores,
    refused,
)
from harness import MIB, blob, snapshot


def test_a_change_in_place_copies_nothing(start, store):
    with open(store.disk / "huge", "wb") as file:
        file.truncate(1 << 40)
    (node,) = start(1)
    with open(node / "huge", "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"patch", 1 << 39)
    with open(node / "sparse", "wb") as file:
        file.truncate(1 << 40)
        file.write(b"head")
    node.drain()
    assert (store.counts()["read_bytes"], store.counts()["write_bytes"]) == (0, 9)
    with open(store.disk / "huge", "rb") as file:
        assert os.pread(file.fileno(), 7, (1 << 39) - 1) == b"\0patch\0"
    assert (store.disk / "sparse").stat().st_size == 1 << 40
    assert (node / "sparse").stat().st_blocks == 8


def test_stores_to_a_shared_mapping_arrive(start, store):
    job = a, b = start(2)
    with open(a / "map", "w+b") as file:
        file.truncate(MIB)
        with mmap.mmap(file.fileno(), MIB) as mapped:
            mapped[5000:5005] = b"store"
    assert (b / "map").read_bytes() == bytes(5000) + b"store" + bytes(MIB - 5005)
    assert_all_agree(job, store)


def test_a_file_written_out_of_order_cut_and_patched_is_as_on_a_local_disk(start, store, folder):
    job = a, b = start(2)
    for root in a.path, folder:
        with open(root / "f", "wb", buffering=0) as file:
            os.pwrite(file.fileno(), blob(1, 3000), 15_584)
            os.pwrite(file.fileno(), blob(2, 100), 0)
            file.truncate(17_000)
        with open(root / "f", "r+b") as file:
            file.write(b"header")
    assert (b / "f").read_bytes() == (folder / "f").read_bytes()
    assert_all_agree(job, store)


def test_patches_to_an_uncached_file_leave_its_other_bytes(start, store):
    old = blob(0, 300)
    (store.disk / "f").write_bytes(old)
    job = a, b = start(2)
    with open(a / "f", "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"a" * 100, 0)
        os.pwrite(file.fileno(), b"b" * 72, 200)
    assert (b / "f").read_bytes() == b"a" * 100 + old[100:200] + b"b" * 72 + old[272:]
    assert_all_agree(job, store)


@on_any_kernel
def test_a_cached_file_that_is_cut_and_grown_again_has_zeros_everywhere(start, store, kernel):
    (store.disk / "f").write_bytes(blob(0, 8 * MIB))
    job = a, b = start(2, *kernel)
    assert (b / "f").read_bytes() == (b / "f").read_bytes() == blob(0, 8 * MIB)
    with open(a / "f", "wb", buffering=0) as file:
        file.write(b"abcdef")
        file.truncate(3)
        file.truncate(1_234_567)
    assert (b / "f").read_bytes() == b"abc" + bytes(1_234_564)
    assert_all_agree(job, store)


def data_ranges(path):
    ranges = []
    with open(path, "rb") as file, contextlib.suppress(OSError):
        while True:
            first = os.lseek(file.fileno(), ranges[-1][1] if ranges else 0, os.SEEK_DATA)
            ranges.append((first, os.lseek(file.fileno(), first, os.SEEK_HOLE)))
    return ranges


def test_holes_stay_holes_in_the_mount_the_cache_and_the_store(start, store):
    def write(path):
        with open(path, "wb") as file:
            file.truncate(1 << 40)
            os.pwrite(file.fileno(), blob(1, MIB), 1 << 30)

    write(store.disk / "old")
    job = a, b = start(2)
    write(a / "new")
    for name in "old", "new":
        with open(b / name, "r+b") as file:
            assert file.read(20 * MIB) == bytes(20 * MIB)
            fallocate(file.fileno(), PUNCH_HOLE | KEEP_SIZE, (1 << 30) + 8192, 4096)
            refused(errno.ENXIO, os.lseek, file.fileno(), 1 << 31, os.SEEK_DATA)
    a.drain()
    expected = [(1 << 30, (1 << 30) + 8192), ((1 << 30) + 12288, (1 << 30) + MIB)]
    for path in (root / name for root in (a, b, store.disk) for name in ("old", "new")):
        assert data_ranges(path) == expected
        assert path.stat().st_blocks * 512 <= 2 * MIB
    cached = [file for node in job for file in (node.cache / "cistern-cache/data").iterdir()]
    assert sum(file.stat().st_blocks for file in cached) * 512 <= 2 * MIB


@pytest.mark.parametrize("store_has_holes", [True, False])
def test_fallocate_grows_and_zeroes_and_refuses_what_it_cannot_do(start, store, store_has_holes):
    (store.disk / "f").write_bytes(b"x" * 10_000)
    store.set(fail_fallocate=0 if store_has_holes else errno.EOPNOTSUPP)
    job = a, b = start(2)
    with open(a / "f", "r+b") as file:
        os.posix_fallocate(file.fileno(), 0, 12_000)
        fallocate(file.fileno(), KEEP_SIZE, 0, 50_000)
        fallocate(file.fileno(), ZERO_RANGE, 10, 20)
        fallocate(file.fileno(), PUNCH_HOLE | KEEP_SIZE, 9000, 90_000)
        refused(errno.EOPNOTSUPP, fallocate, file.fileno(), COLLAPSE_RANGE, 0, 4096)
        refused(errno.ENOSPC, os.posix_fallocate, file.fileno(), 0, shutil.disk_usage(store.disk).total + MIB)
        refused(errno.EFBIG, file.truncate, 1 << 50)
        refused(errno.EFBIG, os.pwrite, file.fileno(), b"x", 1 << 50)
        refused(errno.ENOTTY, fcntl.ioctl, file, 0x4008669A, bytes(8))
    assert (b / "f").read_bytes() == b"x" * 10 + bytes(20) + b"x" * 8970 + bytes(3000)
    assert_all_agree(job, store)


def test_a_fork_and_a_duplicate_in_the_middle_of_a_file_leave_one_whole_file(start, store):
    job = a, b = start(2)
    with open(a / "f", "wb", buffering=0) as file:
        file.write(b"one ")
        subprocess.run(["true"], pass_fds=[file.fileno()], check=True)
        os.close(os.dup(file.fileno()))
        file.write(b"two")
    assert (b / "f").read_bytes() == b"one two"
    assert_all_agree(job, store)


@on_any_kernel
def test_stores_to_a_mapping_after_close_reach_other_nodes_and_the_store(start, store, kernel):
    (store.disk / "f").write_bytes(blob(0, 3 * MIB))
    job = a, b = start(2, *kernel)
    job.each(lambda node: (node / "f").read_bytes())
    with open(a / "f", "r+b") as file:
        mapped = mmap.mmap(file.fileno(), 0)
    with mapped:
        mapped[:5] = b"first"
        mapped.flush()
        assert (b / "f").read_bytes()[:5] == b"first"
        mapped[-4:] = b"last"
    assert (b / "f").read_bytes() == b"first" + blob(0, 3 * MIB)[5:-4] + b"last"
    assert_all_agree(job, store)


@on_any_kernel
def test_direct_io_reads_and_writes(start, store, kernel):
    job = a, b = start(2, *kernel)
    with mmap.mmap(-1, 3 * MIB) as written, mmap.mmap(-1, 3 * MIB) as read:
        written.write(blob(0, 3 * MIB))
        with open(os.open(a / "f", os.O_RDWR | os.O_CREAT | os.O_DIRECT), "r+b", buffering=0) as file:
            assert file.write(written) == 3 * MIB
        for node in a, b, b:
            with open(os.open(node / "f", os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
                assert file.readinto(read) == 3 * MIB
            assert read[:] == written[:]
    assert_all_agree(job, store)


@on_any_kernel
def test_copies_of_a_file_that_is_still_being_written_have_its_bytes(start, store, folder, kernel):
    job = a, b = start(2, *kernel)
    data = blob(0, 300_000)
    with open(a / "source", "wb", buffering=0) as writer:
        writer.write(data)
        for node in job:
            with open(node / "source", "rb") as source, open(node / f"range{node.rank}", "wb") as copy:
                while copy_file_range(source.fileno(), copy.fileno(), MIB):
                    continue
            with open(node / "source", "rb") as source, open(node / f"sent{node.rank}", "wb") as copy:
                while os.sendfile(copy.fileno(), source.fileno(), None, MIB):
                    continue
    (folder / "outside").write_bytes(data)
    os.setxattr(folder / "outside", "user.origin", b"elsewhere")
    shutil.copy2(folder / "outside", b / "copied")
    shutil.move(folder / "outside", b / "moved")
    assert all(path.read_bytes() == data for path in a.path.iterdir())
    assert os.getxattr(a / "moved", "user.origin") == b"elsewhere"
    assert_all_agree(job, store)


@on_stores()
@pytest.mark.sampled(3)
def test_times_are_at_the_granularity_of_the_store_and_the_drain_leaves_them(start, store):
    (store.disk / "rewritten").touch()
    age(store.disk / "rewritten")
    job = a, b = start(2)
    (a / "plain").write_bytes(b"x")
    (a / "rewritten").write_bytes(b"x")
    with open(a / "past", "wb", buffering=0) as file:
        file.write(b"x")
        os.utime(file.fileno(), ns=(5, 1_234_567_890_123))
    assert (b / "past").stat().st_mtime_ns == 1_234_567_890_123 // store.tick_ns * store.tick_ns
    before = snapshot(b.path)
    assert_all_agree(job, store)
    b.refresh()
    assert snapshot(b.path) == before
    assert all(path.stat().st_mtime_ns % store.tick_ns == 0 for path in b.path.iterdir())


def test_a_rewritten_file_does_not_get_its_old_access_time_back(start, store):
    (store.disk / "f").touch()
    age(store.disk / "f")
    (node,) = start(1)
    (node / "f").write_bytes(b"x")
    (node / "f").chmod(0o600)
    node.drain()
    assert (store.disk / "f").stat().st_atime > 1e9


def test_free_space_is_the_stores_however_full_the_cache(start, store):
    (store.disk / "f").write_bytes(bytes(40 * MIB))
    (node,) = start(1, cache="16M")
    (node / "f").read_bytes()
    shown, real = os.statvfs(node.path), os.statvfs(store.disk)
    assert (shown.f_blocks * shown.f_frsize, shown.f_files) == (real.f_blocks * real.f_frsize, real.f_files)
    assert shown.f_bavail * shown.f_frsize > 100 * MIB and shown.f_favail > 0


@pytest.mark.parametrize("reopened", [False, True])
def test_a_file_grows_past_the_size_of_the_cache_if_it_is_closed_or_synced_on_the_way(start, store, reopened):
    job = (node,) = start(1, cache="16M")
    with open(node / "f", "ab", buffering=0) as kept:
        for index in range(40):
            with open(node / "f", "ab") if reopened else contextlib.nullcontext(kept) as file:
                file.write(blob(index, MIB))
            if not reopened:
                os.fsync(kept.fileno())
            if index % 8 == 0:
                node.drain()
    assert_all_agree(job, store)


@on_any_kernel
def test_a_reader_sees_each_write_of_a_descriptor_that_can_only_write(start, kernel):
    (node,) = start(1, *kernel)
    subprocess.run(
        [sys.executable, Path(__file__).parents[1] / "real/workloads.py", "mix_writes", node.path], check=True
    )


@on_any_kernel
@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.sampled(3)
def test_the_pieces_of_a_long_direct_append_stay_in_order(start, kernel, nodes):
    node = start(nodes, *kernel)[-1]
    (node / "f").touch()
    size = 2 * MIB + 4096
    with mmap.mmap(-1, size) as record:
        for index in range(16):
            record[:] = blob(index, size)
            with open(os.open(node / "f", os.O_RDWR | os.O_APPEND | os.O_DIRECT), "r+b", buffering=0) as file:
                assert file.write(record) == size
    assert (node / "f").read_bytes() == b"".join(blob(index, size) for index in range(16))
