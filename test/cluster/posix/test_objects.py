"""Hard links, special files, extended attributes and names."""

import errno
import json
import os
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from checks import RENAME_EXCHANGE, RENAME_NOREPLACE, assert_all_agree, on_stores, refused, rename2
from harness import cistern


@on_stores()
@pytest.mark.parametrize("drains", [False, True])
@pytest.mark.sampled(7)
def test_a_link_keeps_the_first_bytes_when_the_other_name_is_replaced(start, store, drains):
    job = a, b = start(2)
    (a / "last").write_bytes(b"first")
    os.link(b / "last", b / "ck-0")
    assert (a / "last").stat().st_nlink == 2
    assert (a / "ck-0").stat().st_ino == (b / "last").stat().st_ino
    if drains:
        assert_all_agree(job, store)
        assert (store.disk / "ck-0").samefile(store.disk / "last")
    (a / "tmp").write_bytes(b"second")
    (a / "tmp").replace(a / "last")
    (b / "best").symlink_to("ck-0")
    assert_all_agree(job, store)
    for root in a, b, store.disk:
        assert ((root / "best").read_bytes(), (root / "last").read_bytes()) == (b"first", b"second")
        assert (root / "ck-0").stat().st_nlink == (root / "last").stat().st_nlink == 1


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_change_through_one_name_on_the_store_shows_under_those_that_nobody_has_looked_up(start, store, nodes):
    for name in "a", "b", "c":
        (store.disk / name).mkdir()
    (store.disk / "a/f").write_bytes(b"old")
    for name in "b/f", "c/f":
        os.link(store.disk / "a/f", store.disk / name)
    job = start(nodes)
    first, last = job[0], job[-1]
    assert (last / "b/f").read_bytes() == b"old"
    (first / "a/f").write_bytes(b"newer")
    (first / "a/f").unlink()
    with open(last / "b/f", "ab") as file:
        file.write(b"!")
    assert ((first / "c/f").read_bytes(), (first / "c/f").stat().st_nlink) == (b"newer!", 2)
    assert_all_agree(job, store)
    assert (store.disk / "b/f").samefile(store.disk / "c/f")


@pytest.mark.parametrize("drains", [False, True])
def test_a_file_is_written_and_read_after_the_only_name_that_the_job_knew_has_gone(start, store, drains):
    (store.disk / "d").mkdir()
    (store.disk / "a").write_bytes(b"old!")
    os.link(store.disk / "a", store.disk / "d/b")
    job = a, b = start(2)
    with open(a / "a", "r+b", buffering=0) as file:
        file.write(b"NEW")
        (a / "a").unlink()
        if drains:
            a.drain()
    a.drain()
    assert (store.disk / "d/b").read_bytes() == b"NEW!"
    (a / "d").rename(a / "e")
    assert (b / "e/b").read_bytes() == b"NEW!"
    assert_all_agree(job, store)


def test_inode_numbers_are_the_same_on_all_nodes_and_through_renames_and_drains(start, store):
    (store.disk / "old").touch()
    job = a, b = start(2)
    (a / "new").touch()
    numbers = {name: (a / name).stat().st_ino for name in ("old", "new")}
    (b / "d").mkdir()
    for name in numbers:
        (b / name).rename(b / "d" / name)
    (a / "old").touch()
    a.drain()
    a.refresh()
    for node in job:
        assert {entry.name: entry.inode() for entry in os.scandir(node / "d")} == numbers
        assert (node / "old").stat().st_ino not in numbers.values()


def test_pipes_sockets_and_plain_nodes_work_and_drain(start, store):
    job = a, b = start(2)
    os.mkfifo(a / "pipe", 0o640)
    os.mknod(a / "empty", stat.S_IFREG | 0o600)
    if os.geteuid() == 0:
        os.mknod(a / "null", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind(str(a / "socket"))
        server.listen()
        client.connect(str(a / "socket"))
    with open(b / "pipe", "r+b", buffering=0) as pipe:
        pipe.write(b"through")
        assert pipe.read(7) == b"through"
    assert (b / "socket").is_socket()
    assert_all_agree(job, store)


def test_a_rename_that_must_not_replace_has_one_winner(start, store):
    job = start(2)

    def publish(node):
        (node / str(node.rank)).write_text(str(node.rank))
        try:
            rename2(node / str(node.rank), node / "winner", RENAME_NOREPLACE)
        except FileExistsError:
            return False
        return True

    winner = job.each(publish).index(True)
    assert (job[0] / "winner").read_text() == str(winner)
    refused(errno.EINVAL, rename2, job[0] / str(1 - winner), job[0] / "winner", RENAME_EXCHANGE)
    assert_all_agree(job, store)


def xattrs(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path)}


def test_extended_attributes_are_read_changed_and_kept_through_a_rewrite(start, store):
    (store.disk / "f").write_bytes(b"old")
    for name in "user.kept", "user.gone":
        os.setxattr(store.disk / "f", name, b"from the store")
    a, b = start(2)
    (a / "f").write_bytes(b"new")
    os.setxattr(a / "f", "user.new", b"\0\xff")
    os.removexattr(b / "f", "user.gone")
    (a / "d").mkdir()
    os.setxattr(b / "d", "user.empty", b"")
    refused(errno.EEXIST, os.setxattr, b / "f", "user.kept", b"", os.XATTR_CREATE)
    refused(errno.ENODATA, os.setxattr, b / "f", "user.gone", b"", os.XATTR_REPLACE)
    refused(errno.ENODATA, os.getxattr, a / "f", "user.gone")
    refused(errno.ENOSPC, os.setxattr, a / "f", "user.huge", bytes(10_000))
    refused(errno.EOPNOTSUPP, os.setxattr, a / "f", "other.name", b"")
    a.drain()
    for root in a, b, store.disk:
        assert xattrs(root / "f") == {"user.kept": b"from the store", "user.new": b"\0\xff"}
        assert xattrs(root / "d") == {"user.empty": b""}


@on_stores("beegfs")
def test_extended_attributes_are_refused_where_the_store_has_none(start, store):
    (node,) = start(1)
    (node / "f").touch()
    refused(errno.EOPNOTSUPP, os.setxattr, node / "f", "user.name", b"x")
    assert os.listxattr(node / "f") == []


def test_any_name_that_linux_allows_works_in_the_mount_and_in_commands(start, store):
    names = [b"\xff\xfe", b"new\nline", b" ", b"-n", b"a\\b", b"...", b"\x01", b"n" * 255, "é".encode(), b".cistern-x"]
    job = a, b = start(2)
    for name in map(os.fsdecode, names):
        (a / name).mkdir()
        (a / name / name).write_bytes(b"x")
        b.refresh(name)
        (found,) = json.loads(cistern("where", b / name / name, "--json").stdout)
        assert found["bytes"] == 1 and found["path"].isprintable()
    assert sorted(os.listdir(os.fsencode(b.path))) == sorted(names)
    assert_all_agree(job, store)


def test_a_tree_deeper_than_a_path_can_be_long_drains(plan_job, store):
    (node,) = plan_job(1, store.disk).mount()

    def descend(root, make):
        directory = os.open(root, os.O_RDONLY)
        for _ in range(30):
            if make:
                os.mkdir("d" * 200, dir_fd=directory)
            above, directory = directory, os.open("d" * 200, os.O_RDONLY, dir_fd=directory)
            os.close(above)
        os.close(os.open("f", os.O_CREAT if make else os.O_RDONLY, dir_fd=directory))
        os.close(directory)

    descend(node.path, True)
    node.drain()
    descend(store.disk, False)


@pytest.mark.slow
@pytest.mark.deadline(900)
def test_a_million_names_list_once_each_while_they_change_in_bounded_memory(plan_job, folder):
    count, backing = 1_000_000, folder / "plain"
    (backing / "d").mkdir(parents=True)
    for index in range(count):
        os.mknod(f"{backing}/d/{index:07}")
    job = a, b = plan_job(2, backing).mount()
    seen, deleted = [], set()
    for entry in os.scandir(b / "d"):
        seen.append(entry.name)
        if len(seen) % 5000 == 0:
            deleted.add(victim := f"{len(seen) * 7 % count + len(seen) // 5000:07}")
            (a / "d" / victim).unlink()
            (a / "d" / f"{victim}.new").touch()
    assert len(seen) == len(set(seen))
    assert {name for name in seen if "." not in name} | deleted == {f"{index:07}" for index in range(count)}
    for node in job:
        status = dict(line.split(":") for line in Path(f"/proc/{node.pid}/status").read_text().splitlines())
        assert int(status["VmHWM"].split()[0]) < 400 * 1024


@pytest.mark.parametrize(
    "script",
    [
        "big x; ln x y; big z; rm y; mv x y; big y; rm z; mv y z; rm z",
        "ln old y; big z; big z; rm y; mv old y; rm z",
        "big z; big z; mv outer/inner .; mv outer inner/; mv inner/outer .; rmdir inner; rm z",
    ],
    ids=["a version under a name that is yet to move", "a move onto another name of the file", "a move into a child"],
)
def test_a_drain_that_is_behind_and_holds_deletes_back_ends_up_right(start, store, script):
    (store.disk / "outer/inner").mkdir(parents=True)
    (store.disk / "old").touch()
    job = (node,) = start(1)
    subprocess.run(["sh", "-ec", f"big() {{ head -c 5M /dev/zero >$1; }}; {script}"], cwd=node.path, check=True)
    assert_all_agree(job, store)
