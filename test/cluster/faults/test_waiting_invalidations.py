"""A daemon dies while the kernel makes an invalidation wait for a call that only a daemon can answer."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import notifier_of, wait_for


def waits_in(process, function):
    """Whether one of its threads does, in the kernel."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return any(function in (thread / "wchan").read_text() for thread in Path(f"/proc/{process}/task").iterdir())
    return False


@contextlib.contextmanager
def waiting_invalidation(start, store):
    """Yields a node, an `rmdir` that holds a directory there, and the other node's `rm` of a name in it."""
    (store.disk / "folder/unlisted").mkdir(parents=True)
    (store.disk / "folder/name").touch()
    node, other = start(2, apart=True)
    assert (node / "folder/name").exists()
    assert (other / "folder/name").exists()
    assert (node / "folder/unlisted").exists()
    notifier = notifier_of(node.pid)
    with store.paused():
        holder = subprocess.Popen(["rmdir", node / "folder/unlisted"], stderr=subprocess.PIPE, text=True)
        wait_for(lambda: waits_in(holder.pid, "request_wait_answer"), "the call")
        remover = subprocess.Popen(["rm", other / "folder/name"])
        wait_for(lambda: waits_in(notifier, "fuse_reverse_inval_entry"), "the invalidation")
        yield node, holder, remover
    if not node.alive():
        other.crash()


def test_its_successor_answers_the_call(start, store):
    with waiting_invalidation(start, store) as (node, holder, remover):
        os.kill(node.pid, signal.SIGKILL)
        store.set(paused=0)
        wait_for(lambda: not Path(f"/proc/{node.pid}").exists(), "the daemon to be gone")
        assert (holder.communicate(timeout=60), holder.returncode, remover.wait(60)) == ((None, ""), 0, 0)
        assert os.listdir(node / "folder") == []


@pytest.mark.parametrize("with_notifier", [False, True], ids=["the daemon and its supervisor", "the whole job"])
def test_without_a_successor_no_process_is_left_that_cannot_be_killed(start, store, with_notifier):
    with waiting_invalidation(start, store) as (node, holder, remover):
        notifier = notifier_of(node.pid)
        if with_notifier:
            os.kill(notifier, signal.SIGKILL)
        node.kill()
        store.set(paused=0)
        assert "failed to remove" in holder.communicate(timeout=60)[1]
        wait_for(lambda: not waits_in(notifier, "fuse") and not node.runs_as(notifier), "the notifier to end")
        remover.kill()


def test_names_are_still_invalidated_once_the_notifier_has_been_killed(start, store):
    for name in "before", "after":
        (store.disk / name).touch()
    node, other = start(2)
    for name in "before", "after":
        assert (node / name).exists()
        (other / name).unlink()
        assert not (node / name).exists()
        if name == "before":
            os.kill(notifier_of(node.pid), signal.SIGKILL)
    wait_for(lambda: "cistern-notify has been killed" in node.log(), "the warning")


def test_the_notifier_keeps_to_the_daemons_cpus(start):
    cpu = max(os.sched_getaffinity(0))
    (node,) = start(1, "--cpus", cpu)
    wait_for(lambda: os.sched_getaffinity(notifier_of(node.pid)) == {cpu}, "it to move")
