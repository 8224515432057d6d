"""Many files and many nodes, and what is remembered to make them quick."""

import os
import shutil
import time

import pytest

from checks import age, assert_all_agree
from harness import blob


def make_tree(root, count):
    root.mkdir()
    for index in range(count):
        (root / str(index)).write_bytes(b"%d" % index)
    age(root, *root.iterdir())


def list_twice(directory):
    """The second time, the daemon has the names at hand. A directory that has just changed grants no lease."""
    time.sleep(1.1)
    assert os.listdir(directory) == os.listdir(directory)


@pytest.mark.parametrize("changer", [0, 1])
def test_a_listing_that_is_repeated_shows_every_change_at_once(start, store, changer):
    make_tree(store.disk / "d", 500)
    job = start(2)
    held = os.open(job[0] / "d", os.O_RDONLY)
    try:
        for change in (
            lambda root: (root / "new").touch(),
            lambda root: (root / "7").unlink(),
            lambda root: (root / "8").rename(root / "nine"),
        ):
            list_twice(job[0] / "d")
            before = set(os.listdir(held))
            change(job[changer] / "d")
            assert before != set(os.listdir(job[0] / "d")) == set(os.listdir(held)) == set(os.listdir(job[1] / "d"))
    finally:
        os.close(held)
    list_twice(job[0] / "d")
    (store.path / "d/outside").mkdir()
    job[1].refresh("d")
    assert [entry.name for entry in os.scandir(job[0] / "d") if entry.is_dir()] == ["outside"]


def test_a_directory_that_one_node_is_filling_shows_each_change_by_another_at_once(start):
    def fill():
        (b / "d").mkdir()
        for index in range(20):
            (a / f"d/{index}").touch()

    a, b = start(2)
    fill()
    (b / "d/inner").mkdir()
    here, there = (a / "d").stat(), (b / "d").stat()
    assert (here.st_nlink, here.st_mtime_ns) == (3, there.st_mtime_ns)
    shutil.rmtree(b / "d")
    assert not (a / "d").exists()
    fill()
    (b / "d").chmod(0o700)
    assert (a / "d").stat().st_mode & 0o777 == 0o700
    (b / "d").rename(b / "e")
    assert not (a / "d/0").exists()
    assert len(os.listdir(a / "e")) == 20


def test_deleting_while_a_listing_is_repeated_skips_no_name(start, store):
    make_tree(store.disk / "d", 1200)
    (node,) = start(1)
    list_twice(node / "d")
    for entry in os.scandir(node / "d"):
        os.unlink(entry)
    assert os.listdir(node / "d") == []


@pytest.mark.slow
def test_files_beyond_those_that_are_kept_awake_or_leased_still_read_and_change(start, store):
    make_tree(store.disk / "few", 10)
    make_tree(store.disk / "many", 120_000)
    a, b = job = start(2)
    assert all((a / f"few/{index}").read_bytes() == b"%d" % index for index in range(10))
    assert len(os.listdir(a / "many")) == 120_000
    (b / "few/1").write_bytes(b"x")
    (b / "few/2").unlink()
    assert [(a / f"few/{index}").read_bytes() for index in (0, 1)] == [b"0", b"x"]
    assert not (a / "few/2").exists()
    for node in job:
        assert all((node / f"many/{index}").read_bytes() == b"%d" % index for index in range(0, 120_000, 499))


@pytest.mark.slow
def test_sixty_four_daemons_read_once_and_drain_a_checkpoint(start, store):
    make_tree(store.disk / "data", 64)
    (store.disk / "ck").mkdir()
    job = start(64, "--read-source", "peers", cache="32M")
    size = sum(job.each(lambda node: sum(len(file.read_bytes()) for file in (node / "data").iterdir()))) // 64
    assert job.total("read_bytes", "backing") == size
    job.each(lambda node: (node / f"ck/{node.rank}").write_bytes(blob(node.rank, 5000)))
    assert_all_agree(job, store)
    assert all(node.status()["control_messages"]["sent"] > 0 for node in job)
