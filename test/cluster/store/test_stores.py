"""The habits of Lustre, BeeGFS and NFS, as the test store imitates them."""

import errno
import os
import time

import pytest

from checks import assert_all_agree, on_stores, refused
from harness import blob, cistern


@on_stores("lustre")
def test_a_tree_that_moves_between_projects_is_copied_and_stays_readable(start, store):
    for name in "project1/tree/inner", "project2":
        (store.disk / name).mkdir(parents=True)
    for name in "tree/inner/unread", "tree/patched", "file":
        (store.disk / "project1" / name).write_bytes(blob(name, 5000))
    os.setxattr(store.disk / "project1/tree/patched", "user.name", b"value")
    (store.disk / "project1/tree/link").symlink_to("patched")
    job = a, b = start(2)
    refused(errno.EXDEV, os.rename, store.path / "project1/file", store.path / "project2/file")
    with open(b / "project1/tree/inner/unread", "rb") as held:
        for name in "tree", "file":
            (a / "project1" / name).rename(a / "project2" / name)
        (a / "project2/tree/later").write_bytes(b"new")
        a.drain()
        assert held.read() == blob("tree/inner/unread", 5000)
    with open(b / "project2/tree/patched", "r+b") as file:
        file.write(b"patch")
    assert_all_agree(job, store)
    assert os.getxattr(store.disk / "project2/tree/patched", "user.name") == b"value"


@on_stores("lustre")
def test_links_are_still_known_after_their_directory_has_been_copied(start, store):
    (store.disk / "project").mkdir()
    job = (node,) = start(1)
    (node / "d").mkdir()
    (node / "d/symbolic").symlink_to("hard")
    (node / "f").touch()
    os.link(node / "f", node / "d/hard")
    time.sleep(1.1)  # so that the store's times differ from the job's
    node.drain()
    (node / "f").write_bytes(b"later")
    (node / "d").rename(node / "project/d")
    node.drain()
    for name in "symbolic", "hard":
        (node / "project/d" / name).unlink()
    assert_all_agree(job, store)


@on_stores("beegfs")
def test_a_file_that_the_store_holds_open_is_renamed_by_a_copy(start, store):
    (store.disk / "f").write_bytes(b"data")
    job = start(1)
    with open(store.path / "f", "rb"):
        refused(errno.EBUSY, os.rename, store.path / "f", store.path / "g")
        (job[0] / "f").rename(job[0] / "g")
        assert_all_agree(job, store)


@on_stores("beegfs")
def test_a_link_that_the_store_refuses_becomes_a_copy_that_follows_later_writes(start, store):
    job = (node,) = start(1)
    (node / "d").mkdir()
    (node / "f").write_bytes(b"one")
    os.link(node / "f", node / "d/g")
    node.drain()
    node.refresh()
    (node / "f").rename(node / "e")
    os.link(node / "d/g", node / "f")
    (node / "e").unlink()
    with open(node / "f", "ab") as file:
        file.write(b" two")
    assert_all_agree(job, store)
    assert "refused a hard link" in node.log()


@on_stores("nfs")
def test_names_that_a_client_remembers_as_absent_and_lost_replies_are_no_conflict(start, store):
    job = start(3)
    for step in range(6):
        for node in job:
            node.refresh(f"ck-{step}/{node.rank}")
        (job[0] / f"ck-{step}").mkdir()
        job[0].drain()
        for node in job:
            (node / f"ck-{step}/{node.rank}").write_bytes(blob(step, 100))
            (node / f"ck-{step}/{node.rank}").rename(node / f"ck-{step}/shard{node.rank}")
        assert_all_agree(job, store)
    assert not any("held up" in node.log() for node in job)


@pytest.mark.parametrize("call", ["close", "fsync"])
def test_a_quota_that_is_reported_late_holds_the_drain_back(start, store, call):
    (store.disk / "old").write_bytes(b"old")
    job = (node,) = start(1)
    store.set(**{f"fail_{call}": errno.EDQUOT})
    (node / "new").write_bytes(b"new")
    (node / "old").unlink()
    result = cistern("drain", node.path, "--timeout", 1, check=False)
    assert result.returncode == 3 and "quota" in result.stderr
    assert (store.disk / "old").exists() and not (store.disk / "new").exists()
    store.set(**{f"fail_{call}": 0})
    assert_all_agree(job, store)


def test_an_attribute_that_the_store_refuses_is_reported_and_skipped(start, store):
    (node,) = start(1)
    store.set(fail_setxattr=errno.ENOSPC)
    (node / "f").write_bytes(b"data")
    os.setxattr(node / "f", "user.name", b"value")
    node.drain()
    assert (store.disk / "f").read_bytes() == b"data"
    assert "refused the attributes" in node.log()


@on_stores("lustre")
@pytest.mark.parametrize("made_by", ["the job", "someone before"])
def test_links_of_one_name_stay_apart_when_the_directory_of_some_is_copied(start, store, made_by):
    def make(root):
        for folder in "project", "tree/inner/deep", "stays":
            (root / folder).mkdir(parents=True)
        (root / "tree/f").write_bytes(b"one")
        for folder in "tree/inner/deep", "stays":
            os.link(root / "tree/f", root / folder / "f")

    if made_by != "the job":
        make(store.disk)
    (node,) = start(1)
    if made_by == "the job":
        make(node.path)
    assert len(list(node.path.rglob("f"))) == 3
    node.drain()
    (node / "tree").rename(node / "project/tree")
    node.drain()
    names = "stays/f", "project/tree/f", "project/tree/inner/deep/f"
    for name in names:
        (node / name).rename(node / f"{name}2")
    with open(node / "stays/f2", "ab") as file:
        file.write(b" two")
    node.drain()
    assert [(store.disk / f"{name}2").read_bytes() for name in names] == [b"one two"] * 3
    assert not list(store.disk.rglob("f"))


def test_nodes_meet_and_drain_on_a_store_without_hard_links(start, store):
    store.set(fail_link=errno.EPERM)
    job = a, b = start(2)
    (b / "file").write_bytes(b"data")
    assert_all_agree(job, store)
    b.unmount()
    b.mount_again()
    job.unmount()
    assert os.listdir(store.disk) == ["file"]


def test_nodes_whose_clients_differ_on_birth_times_agree_on_every_file(plan_job, store):
    """The disk gives them, and its slow view does not."""
    (store.disk / "folder").mkdir()
    for index in range(8):
        (store.disk / f"folder/{index}").write_bytes(blob(index, 5000))
    job = a, b = plan_job(2)
    a.backing = store.disk
    job.mount()
    for index in range(4):
        (job[index % 2] / f"folder/{index}").write_bytes(b"new")
    assert_all_agree(job, store)


def test_a_node_whose_client_gives_no_birth_times_cannot_join_a_job_that_knows_files_by_them(plan_job, store):
    _, b = plan_job(2, store.disk).mount()
    b.unmount()
    result = cistern("mount", store.path, b.path, *b.command[1], check=False)
    assert (result.returncode, "birth times" in result.stderr) == (1, True)
