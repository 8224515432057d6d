"""A mount that root makes for a user, as a prolog does."""

import contextlib
import json
import os
import re
from pathlib import Path

import pytest

from harness import MIB, NOBODY, Guest, as_user, blob, is_mounted, notifier_of, slurm_task

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture
def mount(tasks, store, guest):
    """Where /dev/fuse may be closed to the user."""
    os.chown(store.disk, NOBODY, NOBODY)
    return lambda at, **how: tasks.run("cistern", "mount", "--user", "nobody", store.disk, at, **how)


def test_the_daemon_has_passthrough_and_nothing_else_that_the_user_lacks(tasks, store, guest, folder, mount):
    (store.disk / "large").write_bytes(blob(0, 16 * MIB))
    for name, group, mode in ("roots", 0, 0o600), ("roots group", 0, 0o660), ("shared", NOBODY, 0o640):
        (store.disk / name).write_text(name)
        os.chown(store.disk / name, 0, group)
        (store.disk / name).chmod(mode)
    at = guest.home / "m"
    mount(at)
    user = as_user(NOBODY)
    for _ in range(3):
        tasks.run(*user, "cmp", at / "large", store.disk / "large")
    for name in "roots", "roots group":
        assert "denied" in tasks.run(*user, "cat", at / name, status=1).stderr
    tasks.run(*user, "cp", at / "shared", at / "copy")

    status = json.loads(tasks.run(*guest.prefix, "cistern", "status", at, "--json").stdout)
    assert status["passthrough"] or "CAP_SYS_ADMIN" not in status["passthrough_reason"]
    assert not status["passthrough"] or status["read_bytes"]["local"] < 32 * MIB
    for process, kept in (status["pid"], 1 << 21), (notifier_of(status["pid"]), 0):
        for thread in Path(f"/proc/{process}/task").iterdir():
            facts = dict(re.findall(r"(\w+):\s*(.*)", (thread / "status").read_text()))
            assert set(f"{facts['Uid']} {facts['Gid']} {facts['Groups']}".split()) == {str(NOBODY)}
            assert (int(facts["CapEff"], 16), int(facts["CapPrm"], 16)) == (0, kept)

    run = "cistern", "run", store.disk, at, "--", "test", "-e", at / "copy"
    # The first guest's namespace is older than the mount.
    assert "does not show here" in tasks.run(*guest.prefix, *run, env=slurm_task(), status=1).stderr
    (folder / "later").mkdir()
    with contextlib.closing(Guest(folder / "later")) as later:
        tasks.run(*later.prefix, *run, env=slurm_task())
    tasks.run("cistern", "unmount", "--user", NOBODY, at)
    assert (is_mounted(at), (store.disk / "copy").stat().st_uid) == (False, NOBODY)


def test_it_covers_no_directory_but_the_users_own_and_opens_no_store_that_the_user_cannot(
    tasks, store, guest, folder, mount
):
    (folder / "roots").mkdir(0o777)
    (guest.home / "link").symlink_to(folder / "roots")
    for at in folder / "roots", guest.home / "link":
        assert "user's own" in mount(at, status=1).stderr
    os.chown(store.disk, 0, 0)
    store.disk.chmod(0o750)
    assert "denied" in mount(guest.home / "m", status=1).stderr


def test_the_same_command_clears_the_dead_mount(tasks, guest, mount):
    mount(guest.home / "m")
    tasks.kill_mounts()
    mount(guest.home / "m")
    tasks.run("cistern", "unmount", "--user", "nobody", guest.home / "m")


def test_only_root_can_and_only_for_a_user_that_exists(tasks, store, guest):
    assert (
        "only root" in tasks.run(*guest.prefix, "cistern", "mount", "--user", "root", store.disk, "m", status=1).stderr
    )
    assert "no user" in tasks.run("cistern", "mount", "--user", "no-such-user", store.disk, "m", status=1).stderr
