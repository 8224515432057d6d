"""A cache disk that stops for longer than the peer timeout, or refuses a write."""

import contextlib
import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from checks import assert_all_agree
from harness import MIB, blob, cistern


@pytest.fixture
def ext4(folder):
    """It must come before `plan_job` among a test's arguments."""
    if os.geteuid() != 0 or not os.path.exists("/dev/loop-control"):
        pytest.skip("needs root and loop devices, to freeze a file system")
    image, path = folder / "image", folder / "ext4"
    path.mkdir()
    subprocess.run(["mkfs.ext4", "-q", image, "256M"], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", image, path], check=True)
    yield path
    subprocess.run(["umount", "--lazy", path], check=False)


@contextlib.contextmanager
def frozen(path):
    """Another process thaws it, even if this one is killed."""
    script = f"fsfreeze --freeze {path}; echo; timeout 120 cat; fsfreeze --unfreeze {path}"
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as freezer:
        freezer.stdout.readline()
        yield


def start_writer(path):
    """In a process of its own, since each child of this one would wait to close the file."""
    script = f"import sys; file = open('{path}', 'wb', 0); print(flush=True); file.write(sys.stdin.buffer.read())"
    writer = subprocess.Popen([sys.executable, "-c", script + "; file.close()"], stdin=-1, stdout=-1)
    writer.stdout.readline()
    return writer


@pytest.mark.parametrize("seconds", [6, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("rank", "kind"), [(0, "writes"), (1, "writes"), (0, "all calls")])
@pytest.mark.sampled(3)
def test_it_excludes_no_node_and_stalls_no_lookup(ext4, slow_disk, plan_job, store, rank, kind, seconds):
    for index in range(40):
        (store.disk / f"folder{index}").mkdir()
        (store.disk / f"folder{index}/file").write_bytes(blob(index, 1000))
    (store.disk / "large").write_bytes(blob("large", 20 * MIB))
    job = plan_job(3)
    node, other = job[rank], job[2]
    node.cache = (ext4 if kind == "writes" else slow_disk.path) / "cache"
    job.mount("--peer-timeout", 4, "--no-passthrough", cache="64M")
    cistern("warm", node / "large")
    (node / "out").mkdir()
    (node / "out/old").write_bytes(blob("old", MIB))
    node.drain()
    epoch = node.status()["epoch"]
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(24) as pool:
        writers = [stack.enter_context(start_writer(node / f"out/{index}")) for index in range(12)]
        with frozen(ext4) if kind == "writes" else slow_disk.paused():
            held = [pool.submit(writer.communicate, blob(index, MIB)) for index, writer in enumerate(writers)]
            held += [pool.submit((node / "out/old").unlink), pool.submit((other / "out/new").mkdir)]
            reading = [pool.submit((reader / "large").read_bytes) for reader in (node, other)]
            assert not wait(held, seconds).done
            for looker in node, other:
                sizes = pool.submit(lambda at=looker: [(at / f"folder{n}/file").stat().st_size for n in range(40)])
                assert sizes.result(15) == [1000] * 40
                status = pool.submit(looker.status).result(15)
                assert (status["members"], status["epoch"], status["in_touch"]) == (3, epoch, True)
        assert [call.exception() for call in held] == [None] * 14
        assert [writer.returncode for writer in writers] == [0] * 12
        assert all(read.result() == blob("large", 20 * MIB) for read in reading)
    assert_all_agree(job, store)
    assert (store.disk / "out/11").read_bytes() == blob(11, MIB)


def test_on_an_old_kernel_a_write_that_it_has_held_waits_for_no_name_to_be_forgotten(slow_disk, plan_job, store):
    """The write holds its file, the `unlink` their directory, and the other node's deletes wait for that."""
    names = [f"other{index}" for index in range(8)]
    for name in "file", *names:
        (store.disk / name).write_bytes(b"old")
    other, _, node = job = plan_job(3)
    node.cache = slow_disk.path / "cache"
    job.mount("--without", "all", cache="64M")
    assert [(node / name).stat().st_size for name in names] == [3] * 8
    script = f"""import os, sys; reader = open('{node / "file"}'); reader.read()
writer = os.open(reader.name, os.O_WRONLY); print(flush=True); os.write(writer, sys.stdin.buffer.read())"""
    with (
        ThreadPoolExecutor(12) as pool,
        subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1) as writer,
    ):
        writer.stdout.readline()
        with slow_disk.paused():
            held = [pool.submit(writer.communicate, b"new")]
            assert not wait(held, 1).done
            held.append(pool.submit((node / "file").unlink))
            assert not wait(held, 1).done
            held += [pool.submit((other / name).unlink) for name in names]
            wait(held, 2)
        assert [call.exception() for call in held] == [None] * 10
    assert (writer.returncode, os.listdir(node.path)) == (0, [])


def test_a_change_that_the_sequencers_disk_refuses_is_answered_by_its_follower(slow_disk, plan_job, store):
    sequencer, _, node = job = plan_job(3)
    sequencer.cache = slow_disk.path / "cache"
    job.mount("--peer-timeout", 3, cache="64M")
    (node / "before").mkdir()
    slow_disk.set(fail_write=errno.EIO)
    (node / "after").mkdir()
    assert sorted(os.listdir(node.path)) == ["after", "before"]
    sequencer.crash()
    node.drain()
    assert (store.disk / "after").is_dir()
