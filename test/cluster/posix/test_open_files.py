"""Files that outlive their names."""

import mmap
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from checks import assert_all_agree, on_any_kernel, on_stores
from harness import MIB, blob, wait_for


def test_a_deleted_or_replaced_file_stays_usable_through_its_descriptor(start, store):
    job = (node,) = start(1)
    (node / "m").write_bytes(b"old")
    with open(node / "m", "rb", buffering=0) as old, open(node / "scratch", "w+b", buffering=0) as scratch:
        with open(node / ".t", "wb", buffering=0) as new:
            new.write(b"new")
            os.fchmod(new.fileno(), 0o600)
            (node / ".t").rename(node / "m")
        (node / "scratch").unlink()
        scratch.write(b"unnamed")
        os.fsync(scratch.fileno())
        node.drain()
        os.posix_fadvise(scratch.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert (old.read(), os.pread(scratch.fileno(), 99, 0)) == (b"old", b"unnamed")
        assert os.fstat(scratch.fileno()).st_nlink == 0
    assert_all_agree(job, store)
    assert os.listdir(store.disk) == ["m"]


@on_stores()
@pytest.mark.parametrize("ending", ["deleted", "replaced", "deleted with its directory"])
@pytest.mark.parametrize("origin", ["on the store", "buffered", "patched"])
@pytest.mark.sampled(5)
def test_an_unread_file_stays_readable_on_another_node_until_it_is_closed(start, store, origin, ending):
    data = blob(0, 3 * MIB)
    (store.disk / "d").mkdir()
    if origin != "buffered":
        (store.disk / "d/f").write_bytes(data if origin == "on the store" else bytes(10) + data[10:])
    job = a, b = start(2)
    if origin != "on the store":
        with open(a / "d/f", "wb" if origin == "buffered" else "r+b") as file:
            file.write(data if origin == "buffered" else data[:10])
    with open(b / "d/f", "rb") as held:
        if ending == "replaced":
            (a / "d/new").write_bytes(b"new")
            (a / "d/new").rename(a / "d/f")
        else:
            (a / "d/f").unlink()
        if ending == "deleted with its directory":
            (a / "d").rmdir()
        a.drain()
        # The patch and the new file share a pack.
        assert a.status()["cache"]["written_bytes"] <= (8192 if (origin, ending) == ("patched", "replaced") else 4096)
        assert held.read() == data
        assert os.fstat(held.fileno()).st_nlink == 0
    assert_all_agree(job, store)


def test_a_mapped_checkpoint_is_read_after_its_writer_has_rotated_it_away_and_left(start, store):
    a, b = start(2)
    (a / "ck").write_bytes(blob(0, 5 * MIB))
    with open(b / "ck", "rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    with mapped:
        (a / "ck").unlink()
        a.unmount()
        assert mapped[:] == blob(0, 5 * MIB)
    b.unmount()
    assert os.listdir(store.disk) == []


def test_a_file_is_written_and_synced_after_its_directory_has_gone_and_frees_its_space_at_close(start, store):
    job = a, b = start(2, apart=True)
    sent = store.counts()["write_bytes"]
    (a / "run").mkdir()
    with open(a / "run/log", "w+b", buffering=0) as file:
        (b / "run/log").unlink()
        (b / "run").rmdir()
        file.write(blob(0, MIB))
        os.fsync(file.fileno())
        a.drain()
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), MIB, 0) == blob(0, MIB)
        assert os.fstat(file.fileno()).st_nlink == 0
    assert_all_agree(job, store)
    assert (a.status()["cache"]["written_bytes"], store.counts()["write_bytes"]) == (0, sent)


@on_any_kernel
@pytest.mark.slow
def test_a_looping_reader_always_finds_a_whole_version_of_a_file_that_is_being_replaced(start, store, kernel):
    (store.disk / "m").write_bytes(bytes(5000))
    job = a, _ = start(2, *kernel)
    done = threading.Event()

    def read(node):
        while not done.is_set():
            data = (node / "m").read_bytes()
            assert data == data[:1] * 5000

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read, node) for node in job]
        try:
            for version in range(200):
                with open(a / ".t", "wb", buffering=0) as new:
                    new.write(bytes([version]) * 5000)
                    os.fchmod(new.fileno(), 0o600)
                    (a / ".t").rename(a / "m")
                if version % 50 == 0:
                    a.drain()
        finally:
            done.set()
    for reader in readers:
        reader.result()
    assert_all_agree(job, store)


@pytest.mark.parametrize("uploading", [False, True])
def test_a_file_that_is_renamed_before_or_during_its_upload_arrives_under_its_last_name(start, store, uploading):
    job = (node,) = start(1)
    store.set(steps=2 if uploading else 0)
    (node / "x.part").write_bytes(blob(0, 6 * MIB))
    wait_for(lambda: store.counts()["held"] and (store.counts()["changes"] or not uploading), "the upload")
    (node / "x.part").rename(node / "x")
    store.set(steps=-1)
    assert_all_agree(job, store)
    assert os.listdir(store.disk) == ["x"]
