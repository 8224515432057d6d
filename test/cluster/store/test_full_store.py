"""A store that holds one checkpoint, but not two."""

import os
import shutil
import subprocess
import time

import pytest

from checkpoints import visible
from checks import assert_all_agree, hidden_files
from harness import BUILD, MIB, SlowStore, blob, cistern, wait_for

SHARD = 4 * MIB


@pytest.fixture
def store(mount_tmpfs, folder):
    store = SlowStore(mount_tmpfs(folder / "small", "12m"))
    yield store
    store.close()


def save(folder, step):
    folder.mkdir(exist_ok=True)
    for name in "ab":
        (folder / f"{name}.{folder.name}").write_bytes(blob((step, name), SHARD))


def holds(folder, step):
    return [(folder / name).read_bytes() for name in visible(folder)] == [blob((step, name), SHARD) for name in "ab"]


def await_error(node):
    return wait_for(lambda: node.status()["drain"]["error"], "the drain to be held up")


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("layout", ["directories", "files"])
@pytest.mark.sampled(3)
def test_a_checkpoint_that_is_saved_after_the_last_was_deleted_drains(start, store, nodes, layout):
    save(store.disk / "0", 0)
    job = start(nodes, apart=True)
    node = job[-1]
    for step in 1, 2, 3:
        if layout == "directories":
            shutil.rmtree(node / str(step - 1))
        else:
            for file in (node / "0").iterdir():
                file.unlink()
        save(node / (str(step) if layout == "directories" else "0"), step)
    assert_all_agree(job, store)
    assert holds(store.disk / ("3" if layout == "directories" else "0"), 3)


def test_the_checkpoint_before_the_one_that_does_not_fit_is_published_and_no_half_of_that(start, store):
    (node,) = start(1)
    for step in 1, 2:
        save(node / str(step), step)
    result = cistern("drain", node.path, "--timeout", 0, check=False)
    wait_for(lambda: visible(store.disk) and "2/" in str(node.status()["drain"]["error"]), "the first to drain")
    assert (result.returncode, visible(store.disk), holds(store.disk / "1", 1)) == (3, ["1"], True)
    assert "--make-room" not in await_error(node)
    refusal = cistern("drain", node.path, "--make-room", "--force", check=False)
    assert (refusal.returncode, "nothing that could go first" in refusal.stderr) == (3, True)
    shutil.rmtree(node / "2")


@pytest.mark.parametrize("old", ["overwritten", "deleted"])
def test_making_room_lets_the_old_checkpoint_go_first_and_shows_no_half_of_it(start, store, old):
    save(store.disk / "0", 0)
    job = a, b = start(2, apart=True)
    new = "0" if old == "overwritten" else "1"
    save(b / new, 1)
    if old == "deleted":
        shutil.rmtree(b / "0")
    cistern("drain", b.path, "--timeout", 0, check=False)
    assert "`cistern drain --make-room`" in await_error(a)
    assert holds(store.disk / "0", 0)

    def audit():
        assert old == "overwritten" or all(holds(store.disk / name, int(name)) for name in visible(store.disk))

    store.set(steps=0)
    with subprocess.Popen([BUILD / "cistern", "drain", b.path, "--make-room"], stdout=-1, text=True) as making:
        store.step_until(lambda: making.poll() is not None, audit)
        named = making.stdout.read()
    assert (making.returncode, named.split(": ")[1]) == (0, "0/\n" if old == "deleted" else "0/a.0, 0/b.0\n")
    assert (visible(store.disk), holds(store.disk / new, 1), hidden_files(store)) == ([new], True, [])
    assert_all_agree(job, store)


@pytest.mark.parametrize("command", ["drain", "recover"])
def test_making_room_needs_force_while_there_is_one_copy_and_spares_other_peoples_files(start, store, command):
    save(store.disk / "0", 0)
    (node,) = start(1)
    os.listdir(node / "0")
    (store.disk / "0/score").write_bytes(b"theirs")
    save(node / "1", 1)
    shutil.rmtree(node / "0")
    words = [command, node.path]
    if command == "recover":
        node.crash()
        words = [command, "--cache", node.cache]
    refusal = cistern(*words, "--make-room", check=False)
    assert (refusal.returncode, "--force" in refusal.stderr, len(visible(store.disk / "0"))) == (3, True, 3)
    result = cistern(*words, "--make-room", "--force", check=False)
    # A recovery waits for someone to see to a conflict.
    assert (result.returncode, "0/" in result.stdout + result.stderr) == (0 if command == "drain" else 3, True)
    assert (os.listdir(store.disk / "0"), holds(store.disk / "1", 1)) == (["score"], True)


def test_no_room_is_made_for_what_would_not_fit_anyway(start, store):
    save(store.disk / "0", 0)
    (node,) = start(1)
    (node / "huge").write_bytes(blob(0, 13 * MIB))
    shutil.rmtree(node / "0")
    refusal = cistern("drain", node.path, "--make-room", "--force", check=False)
    assert (refusal.returncode, "room for only" in refusal.stderr, holds(store.disk / "0", 0)) == (3, True, True)
    (node / "huge").unlink()


def test_an_overwritten_checkpoint_of_several_folders_loses_its_marker_first(start, store):
    def write(root, step):
        for name in "model/a", "optimizer/b", "done":
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_bytes(blob((step, name), 10 if name == "done" else SHARD))
            time.sleep(0.02)

    write(store.disk, 0)
    (node,) = start(1)
    write(node.path, 1)

    def audit():
        if (store.disk / "done").exists():
            step = int((store.disk / "done").read_bytes() == blob((1, "done"), 10))
            assert all(
                (store.disk / name).read_bytes() == blob((step, name), SHARD) for name in ("model/a", "optimizer/b")
            )

    store.set(steps=0)
    with subprocess.Popen([BUILD / "cistern", "drain", node.path, "--make-room", "--force"]) as making:
        store.step_until(lambda: making.poll() is not None, audit)
    assert making.returncode == 0
