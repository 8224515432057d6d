"""Who may do what: as the backing store would decide, and at once."""

import contextlib
import errno
import json
import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from checks import refused
from harness import NOBODY, as_user, cistern, snapshot

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to make other users' files")
OTHER = 1234
# Each is tried on a plain copy too, and must end alike. None lets a later one succeed by its failure.
ATTEMPTS = [
    "cat secret", "cat by-acl", "cat denied-by-acl", "echo x >> by-acl", "echo x >> writable-by-acl",
    "echo x > theirs", "echo x > new", "mkdir closed/d", "rm closed/f", "echo x >> closed/f", "ls blind", "cat blind/f",
    "cat locked/f", "echo x > shared/new", "mkdir shared/d", "echo x > shared/d/deeper", "rm sticky/theirs",
    "mv sticky/theirs sticky/mine", "echo x > sticky/new", "chmod 777 theirs", "chown 0 mine/f", "chgrp 0 mine/f",
    "touch writable-by-acl", "touch -d 2001-01-01 writable-by-acl", "test -w theirs", "test -r by-acl", "./program",
    "chmod 400 mine/f", "echo x > mine/f", "cat mine/d/f", "chmod 600 mine/d", "cat mine/d/f", "chmod 700 mine/d",
    "cp -a by-acl mine/copy", "echo x >> set-id", "mkdir mine/e && chmod 500 mine/e && mv mine/e mine/d/",
]  # fmt: skip


def acl(path, *, guest, kind="access"):
    """Gives the guest rights of their own, and the group and others those of the mode."""
    mode, anyone = path.stat().st_mode, 0xFFFFFFFF
    items = [(1, mode >> 6 & 7, anyone), (2, guest, NOBODY), (4, mode >> 3 & 7, anyone)]
    items += [(16, guest | mode >> 3 & 7, anyone), (32, mode & 7, anyone)]
    value = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *item) for item in items)
    os.setxattr(path, f"system.posix_acl_{kind}", value)


def make_mixed_tree(root):
    folders = {".": 0o755, "closed": 0o755, "blind": 0o711, "locked": 0o744, "shared": 0o2750, "sticky": 0o1777}
    files = {"secret": 0o640, "by-acl": 0o600, "denied-by-acl": 0o644, "writable-by-acl": 0o600, "theirs": 0o644}
    files |= {"closed/f": 0o666, "blind/f": 0o644, "locked/f": 0o644, "sticky/theirs": 0o666, "program": 0o744}
    folders |= {"mine": 0o755, "mine/d": 0o755}
    files |= {"mine/f": 0o644, "mine/d/f": 0o644, "set-id": 0o666}
    for name, mode in (folders | files).items():
        (root / name).mkdir() if name in folders else (root / name).write_text("#!/bin/sh\n")
        os.chown(root / name, *[NOBODY if name.startswith("mine") else OTHER] * 2)
        (root / name).chmod(mode)
    for name, rights in ("by-acl", 4), ("denied-by-acl", 0), ("writable-by-acl", 6), ("shared", 7):
        acl(root / name, guest=rights)
    acl(root / "shared", guest=7, kind="default")


def attempt_all(prefix, root):
    def attempt(command):
        script = f"cd {root} && {command}"
        result = subprocess.run([*prefix, "sh", "-c", script], capture_output=True, text=True, timeout=60, check=False)
        return command, result.returncode, result.stdout, result.stderr

    return [attempt(command) for command in ATTEMPTS]


def owners_and_acls(root):
    return {
        path.relative_to(root): (
            path.stat().st_uid,
            path.stat().st_gid,
            [os.getxattr(path, name) for name in sorted(os.listxattr(path))],
        )
        for path in root.rglob("*")
    }


@contextlib.contextmanager
def mounted_by(guest, job, *options, **how):
    (node,) = job
    node.path, node.cache = guest.home / "mount", guest.home / "cache"
    cistern("mount", job.backing, node.path, "--cache", f"{node.cache}:64M", *options, prefix=guest.prefix, **how)
    node.pid = json.loads(cistern("status", node.path, "--json", prefix=guest.prefix).stdout)["pid"]
    yield node
    cistern("unmount", node.path, prefix=guest.prefix, **how)
    node.wait_for_exit()


@needs_root
def test_a_user_without_privilege_may_do_just_what_the_store_would_let_them(plan_job, folder, guest):
    backing, plain = folder / "backing", folder / "plain"
    for root in backing, plain:
        make_mixed_tree(root)
    with mounted_by(guest, plan_job(1, backing)) as node:
        assert attempt_all(guest.prefix, node.path) == attempt_all(guest.prefix, plain)
    assert snapshot(backing, times=False) == snapshot(plain, times=False)
    assert owners_and_acls(backing) == owners_and_acls(plain)


@needs_root
def test_the_helper_of_fuse_2_alone_is_enough(plan_job, folder, guest):
    helpers, backing = folder / "bin", folder / "backing"
    helpers.mkdir()
    backing.mkdir()
    (helpers / "fusermount").symlink_to(shutil.which("fusermount3"))
    for tool in "nsenter", "setpriv":
        (helpers / tool).symlink_to(shutil.which(tool))
    with mounted_by(guest, plan_job(1, backing), env=os.environ | {"PATH": str(helpers)}) as node:
        assert f" {node.path} " in Path(f"/proc/{node.pid}/mountinfo").read_text()
    assert f" {node.path} " not in Path(f"/proc/{guest.holder.pid}/mountinfo").read_text()


@needs_root
def test_the_systems_helper_is_used_though_one_that_is_not_setuid_comes_first(guest, plan_job, folder):
    for name in "bin", "backing":
        (folder / name).mkdir()
    shutil.copyfile(shutil.which("fusermount3"), folder / "bin/fusermount3")
    (folder / "bin/fusermount3").chmod(0o755)
    for tool in "nsenter", "setpriv":
        (folder / "bin" / tool).symlink_to(shutil.which(tool))
    with mounted_by(guest, plan_job(1, folder / "backing"), env=os.environ | {"PATH": str(folder / "bin")}) as node:
        assert f" {node.path} " in Path(f"/proc/{node.pid}/mountinfo").read_text()


@needs_root
def test_other_users_get_in_only_if_allowed_and_then_by_modes_and_acls(plan_job, folder):
    folder.chmod(0o755)
    backing, plain = folder / "backing", folder / "plain"
    for root in backing, plain:
        make_mixed_tree(root)
    job = (node,) = plan_job(1, backing).mount()
    assert subprocess.run([*as_user(NOBODY), "ls", node.path], capture_output=True, check=False).returncode != 0
    node.unmount()
    job.mount("--allow-other")
    assert attempt_all(as_user(NOBODY), node.path) == attempt_all(as_user(NOBODY), plain)
    node.drain()
    assert snapshot(backing, times=False) == snapshot(plain, times=False)
    assert owners_and_acls(backing) == owners_and_acls(plain)


def test_what_the_store_denies_even_to_root_is_refused_at_open(start, store):
    if os.geteuid() != 0:
        pytest.skip("only root can be squashed")
    (store.disk / "f").write_bytes(b"x")
    store.set(fail_access=errno.EACCES)
    (node,) = start(1)
    refused(errno.EACCES, open, node / "f", "ab")
    refused(errno.EACCES, open, node / "new", "wb")


def test_a_read_only_node_refuses_all_changes_and_sees_those_of_others(plan_job, store):
    (store.disk / "f").write_bytes(b"x")
    job = a, b = plan_job(2)
    place = "--nodes", 2, "--listen", "127.0.0.1"
    job.each(
        lambda node: node.mount(
            store.path, *place, "--rank", node.rank, "--cache", node.cache, *["--read-only"] * node.rank
        )
    )
    for call, *arguments in (open, b / "f", "ab"), (os.mkdir, b / "d"), (os.unlink, b / "f"), (os.chmod, b / "f", 0):
        refused(errno.EROFS, call, *arguments)
    assert os.statvfs(b.path).f_flag & os.ST_RDONLY
    (a / "f").write_bytes(b"new")
    assert (b / "f").read_bytes() == b"new"


def test_a_daemon_without_privilege_drains_into_directories_that_are_closed_to_writing(plan_job, folder):
    backing = folder / "plain"
    (backing / "closed").mkdir(parents=True)
    (backing / "open").mkdir()
    (backing / "closed/file").write_bytes(b"old")
    (backing / "closed").chmod(0o555)
    (node,) = plan_job(1, backing)
    # Root keeps only the right to mount, and so is bound by the mode bits of its own files.
    powerless = ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner"] if os.geteuid() == 0 else []
    node.mount(backing, "--cache", node.cache, prefix=powerless)
    (node / "closed/file").write_bytes(b"new")
    (node / "open/inner").mkdir()
    (node / "open").chmod(0o555)
    (node / "open/inner/file").write_bytes(b"data")
    node.drain()
    (node / "closed/file").write_bytes(b"newer")
    (node / "closed").chmod(0o755)
    with open(node / "open/inner/file", "rb"), open(node / "open/inner/late", "wb") as late:
        (node / "open/inner/file").unlink()
        (node / "open/inner").chmod(0o555)
        node.drain()
        late.write(b"closed after its directory")
    node.drain()
    assert snapshot(backing) == snapshot(node.path)
