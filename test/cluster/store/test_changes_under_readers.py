"""A descriptor or mapping reads on through what is done to its file outside the job, as on the bare store."""

import errno
import os
import shutil
import subprocess
import sys
import threading
import time

import pytest

from checks import age
from harness import MIB, blob, cistern, evict, wait_for


def append(path, content=b"more"):
    with open(path, "ab") as file:
        file.write(content)


def replace(path):
    path.with_suffix(".new").write_bytes(b"another")
    path.with_suffix(".new").rename(path)


CHANGES = {
    "touch -a": lambda path: subprocess.run(["touch", "-a", path], check=True),
    "touch": os.utime,
    "same mode": lambda path: path.chmod(path.stat().st_mode),
    "new mode": lambda path: path.chmod(0o600),
    "link": lambda path: os.link(path, path.with_suffix(".link")),
    "append": append,
    "rename": lambda path: path.rename(path.with_suffix(".old")),
    "rename above": lambda path: path.parent.rename(path.parent.with_suffix(".old")),
    "replace": replace,
    "delete": os.unlink,
}

# In a process of its own, which a SIGBUS may end.
READ_ON = """
import hashlib, mmap, os, sys
file = os.open(sys.argv[1], os.O_RDONLY)
size = os.fstat(file).st_size
mapped = mmap.mmap(file, 0, prot=mmap.PROT_READ) if sys.argv[2] == "map" else None
read = lambda count: mapped[:count] if mapped else os.pread(file, count, 0)
read(4096)
print(flush=True)
input()
sys.stdout.buffer.write(read(size))
"""


@pytest.mark.parametrize(("nodes", "how"), [(1, "read"), (2, "map"), (2, "read")])
def test_the_bytes_that_were_there_can_still_be_read(plan_job, store, nodes, how):
    data = blob(0, 9 * MIB)
    for name in CHANGES:
        (store.disk / name).mkdir()
        (store.disk / name / "file").write_bytes(data)
    time.sleep(0.05)
    node = plan_job(nodes, store.disk).mount()[-1]
    for index, (name, change) in enumerate(CHANGES.items()):
        with subprocess.Popen(
            [sys.executable, "-c", READ_ON, node / name / "file", how], stdin=-1, stdout=-1
        ) as reader:
            reader.stdout.readline()
            change(store.disk / name / "file")
            if index % 2 == nodes % 2:
                node.refresh()
            assert (name, reader.communicate(b"\n")[0] == data) == (name, True)


def test_a_descriptor_that_may_write_reads_on_through_a_replacement(plan_job, store):
    (store.disk / "file").write_bytes(blob(0, 20 * MIB))
    (node,) = plan_job(1, store.disk).mount()
    with open(node / "file", "r+b") as file:
        first = file.read(10)
        replace(store.disk / "file")
        assert first + file.read() == blob(0, 20 * MIB)


def test_records_that_are_updated_anywhere_in_a_file_are_never_read_half_old(plan_job, store):
    (store.disk / "file").write_bytes(blob(0, 64 * MIB))
    time.sleep(0.05)
    (node,) = plan_job(1, store.disk).mount()
    with open(node / "file", "rb", buffering=0) as file, open(store.disk / "file", "r+b", buffering=0) as outside:
        file.read(10)
        for offset in MIB, 60 * MIB:
            os.pwrite(outside.fileno(), b"new", offset)
        with pytest.raises(OSError, match=r"Stale|Input/output"):
            os.pread(file.fileno(), 3, 60 * MIB)


@pytest.mark.parametrize("name", ["file", "link"])
def test_an_outside_change_shows_in_a_linked_file_that_the_job_has_written(plan_job, store, name):
    (store.disk / "file").write_bytes(b"first")
    os.link(store.disk / "file", store.disk / "link")
    a, b = plan_job(2, store.disk).mount()
    (a / "file").write_bytes(b"the job's")
    a.drain()
    assert (b / "link").read_bytes() == b"the job's"
    (store.disk / "file").write_bytes(b"someone else's")
    a.refresh(name)
    assert {(node / name).read_bytes() for node in (a, b)} == {b"someone else's"}


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_shorter_file_that_a_first_read_comes_upon_is_not_padded(plan_job, store, nodes):
    names = [str(index) for index in range(20)]
    for name in names:
        (store.disk / name).write_bytes(blob(0, MIB))
    time.sleep(0.05)
    node = plan_job(nodes, store.disk).mount("--no-fill")[-1]
    for name in names:
        (node / name).stat()
        replace(store.disk / name)
        assert (node / name).read_bytes() == b"another"


def test_a_descriptor_reads_on_when_the_store_refuses_new_ones(start, store):
    (store.disk / "file").write_bytes(blob(0, 64 * MIB))
    (node,) = start(1)
    with open(node / "file", "rb", buffering=0) as file:
        file.read(10)
        store.set(fail_open=errno.EACCES)
        assert os.pread(file.fileno(), 10, 60 * MIB) == blob(0, 64 * MIB)[60 * MIB :][:10]


def test_a_small_file_that_stays_open_unread_outlasts_its_deletion(plan_job, store):
    (store.disk / "file").write_bytes(b"bytes")
    (node,) = plan_job(1, store.disk).mount()
    with open(node / "file", "rb") as file:
        wait_for(lambda: node.holds_open(store.disk / "file"), "the file to be opened on the store")
        (store.disk / "file").unlink()
        assert file.read() == b"bytes"
    wait_for(lambda: not node.holds_open(store.disk / "file"), "it to be closed there")


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_file_that_is_appended_to_all_the_time_can_be_read_afresh_all_the_time(plan_job, store, nodes):
    data, stop = blob(0, 20 * MIB), threading.Event()
    (store.disk / "log").write_bytes(data)
    node = plan_job(nodes, store.disk).mount("--recheck", 0.5)[-1]

    def keep_appending():
        while not stop.wait(0.005):
            append(store.disk / "log", b"x")

    threading.Thread(target=keep_appending).start()
    try:
        for _ in range(8):
            assert (node / "log").read_bytes().rstrip(b"x") == data.rstrip(b"x")
    finally:
        stop.set()


def test_a_follower_sees_the_lines_that_someone_else_adds(plan_job, store):
    (store.disk / "log").write_bytes(b"one\n")
    (node,) = plan_job(1, store.disk).mount("--recheck", 0.5)
    with open(node / "log", "rb", buffering=0) as log:
        assert log.read() == b"one\n"
        for line in b"two\n", b"three\n":
            append(store.disk / "log", line)
            assert wait_for(log.read, "the line") == line


@pytest.mark.parametrize("change", ["touch -a", "new mode", "link"])
def test_a_change_that_cannot_have_touched_the_bytes_leaves_them_cached(plan_job, store, change):
    (store.disk / "file").write_bytes(blob(0, 5 * MIB))
    time.sleep(0.05)
    (node,) = plan_job(1, store.disk).mount()
    (node / "file").read_bytes()
    CHANGES[change](store.disk / "file")
    time.sleep(0.05)
    node.refresh()
    evict(node / "file")
    assert ((node / "file").read_bytes() == blob(0, 5 * MIB), node.read_bytes("backing")) == (True, 5 * MIB)


@pytest.mark.skipif(
    not shutil.which("mksquashfs") or not shutil.which("squashfuse_ll"), reason="needs squashfs-tools and squashfuse"
)
@pytest.mark.parametrize("nodes", [1, 2])
def test_images_with_the_same_inode_numbers_and_times_give_their_own_bytes(plan_job, store, folder, request, nodes):
    for image in "train", "val":
        (folder / image).mkdir()
        (folder / image / "sample").write_bytes(blob(image, 1000))
        (folder / image / "linked").write_bytes(blob((image, 2), 1000))
        (folder / image / f"z-{image}").write_bytes(blob((image, 3), 1000))
        os.link(folder / image / "linked", folder / image / "twice")
        age(folder / image, *(folder / image).iterdir())
        (store.disk / image).mkdir()
        subprocess.run(["mksquashfs", folder / image, folder / f"{image}.img", "-quiet", "-no-progress"], check=True)
        subprocess.run(["squashfuse_ll", folder / f"{image}.img", store.disk / image], check=True)
        request.addfinalizer(
            lambda image=image: subprocess.run(["fusermount3", "-uz", store.disk / image], check=False)
        )
    assert len({(store.disk / image / "sample").stat().st_ino for image in ("train", "val")}) == 1
    for node in (job := plan_job(nodes, store.disk).mount()):
        for name in "sample", "linked", "twice":
            for image in "train", "val":
                assert (node / image / name).read_bytes() == (folder / image / name).read_bytes()
        assert not (node / "train/linked").samefile(node / "val/linked")
        assert (node / "val/linked").samefile(node / "val/twice")

    if os.geteuid() == 0:
        (folder / "merged").mkdir()
        layers = f"lowerdir={store.disk}/train:{store.disk}/val,xino=off"
        subprocess.run(["mount", "-t", "overlay", "-o", layers, "overlay", folder / "merged"], check=True)
        request.addfinalizer(lambda: subprocess.run(["umount", "-l", folder / "merged"], check=False))
        job.unmount()
        for node in plan_job(nodes, folder / "merged").mount("--job-dir", folder / "meet"):
            for image in "train", "val":
                assert (node / f"z-{image}").read_bytes() == blob((image, 3), 1000)


def test_a_link_that_an_earlier_job_made_into_its_mount_stays_in_this_one(start, store):
    (node,) = start(1)
    (node / "runs/1").mkdir(parents=True)
    (node / "runs/1/state").write_bytes(b"old")
    (node / "latest").symlink_to(node / "runs/1")
    node.unmount()
    node.mount_again()
    (node / "runs/1/state").write_bytes(b"new")
    assert (node / "latest/state").read_bytes() == b"new"
    assert (node / "latest").lstat().st_size == len(os.readlink(node / "latest"))
    cistern("drain", node.path)
    assert os.readlink(store.disk / "latest") == str(store.path / "runs/1")
