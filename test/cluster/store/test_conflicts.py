"""Changes that can't drain hold the later ones back, but never for good, and overwrite nothing."""

import errno
import os
import shutil

import pytest

from checkpoints import visible
from checks import assert_all_agree, hidden_files
from harness import cistern, snapshot, wait_for

HOLD = "--on-conflict", "hold"


@pytest.mark.parametrize("change", ["create", "rewrite", "delete"])
def test_what_was_changed_outside_the_job_is_never_overwritten(start, store, change):
    if change != "create":
        (store.disk / "file").write_bytes(b"seen by the job")
    (node,) = start(1, *HOLD)
    os.listdir(node.path)
    (store.path / "file").write_bytes(b"someone else's")
    (node / "file").unlink() if change == "delete" else (node / "file").write_bytes(b"the job's")
    result = cistern("unmount", node.path, check=False)
    assert result.returncode == 3
    assert "file" in result.stderr and "move that away" in result.stderr
    assert (store.disk / "file").read_bytes() == b"someone else's"
    (store.path / "file").rename(store.path / "rescued")
    node.unmount()
    assert sorted(os.listdir(store.disk)) == (["rescued"] if change == "delete" else ["file", "rescued"])


def test_a_directory_that_was_purged_is_made_again(start, store):
    (store.disk / "a/b").mkdir(parents=True)
    (node,) = start(1)
    list(os.walk(node.path))
    shutil.rmtree(store.path / "a")
    (node / "a/b/file").write_bytes(b"data")
    node.drain()
    assert (store.disk / "a/b/file").read_bytes() == b"data"
    assert os.listdir(store.disk) == ["a"]


@pytest.mark.parametrize("shows_again", [False, True])
@pytest.mark.parametrize("vanishes", ["file", "file in a scaffold", "scaffold"])
def test_a_hidden_upload_that_has_vanished_is_uploaded_again_and_not_left_behind(start, store, shows_again, vanishes):
    def find_upload():
        return [file for file in store.disk.rglob("*") if file.is_file() and file.stat().st_mtime_ns == uploaded]

    if vanishes == "file":
        (store.disk / "ck").mkdir()
    (node,) = start(1)
    (node / "ck").mkdir(exist_ok=True)
    (node / "ck/shard").write_bytes(b"data")
    uploaded = (node / "ck/shard").stat().st_mtime_ns
    (upload,) = wait_for(find_upload, "the upload")
    hidden = store.path / (upload.parent if vanishes == "scaffold" else upload).relative_to(store.disk)
    hidden.rename(store.path / "aside")
    node.drain()
    assert (store.disk / "ck/shard").read_bytes() == b"data"
    if shows_again and hidden.parent.exists():
        (store.path / "aside").rename(hidden)
    node.unmount()
    assert hidden_files(store) == []


def test_changes_to_files_that_were_deleted_hold_nothing_up_and_written_bytes_are_kept(start, store):
    for name in "log", "old":
        (store.disk / name).write_bytes(b"abc")
    (node,) = start(1)
    os.listdir(node.path)
    for name in "log", "old":
        (store.path / name).unlink()
    with open(node / "log", "ab") as log:
        log.write(b"line")
    (node / "old").rename(node / "new")
    (node / "after").touch()
    node.drain()
    assert sorted(os.listdir(store.disk)) == ["after", "log.rescued-by-cistern"]
    assert (store.disk / "log.rescued-by-cistern").read_bytes() == b"\0\0\0line"


def test_deleting_a_tree_leaves_a_file_that_the_job_never_saw_where_it_is(start, store):
    (store.disk / "d/inner").mkdir(parents=True)
    (store.disk / "d/inner/seen").touch()
    a, b = start(2, *HOLD)
    list(os.walk(a.path))
    (store.path / "d/inner/theirs").touch()
    shutil.rmtree(b / "d")
    result = cistern("drain", b.path, check=False)
    assert (result.returncode, "d/inner" in result.stderr) == (3, True)
    assert cistern("unmount", a.path, check=False).returncode == 3, "the sequencer must stay"
    (store.path / "d/inner/theirs").unlink()
    b.drain()
    assert os.listdir(store.disk) == [".cistern"]


@pytest.mark.parametrize(
    ("name", "failure", "code"),
    [("closed/file", "fail_closed", errno.EACCES), ("n" * 200, "fail_long", errno.ENAMETOOLONG)],
    ids=["EACCES", "ENAMETOOLONG"],
)
@pytest.mark.parametrize("end", ["mended", "given up"])
def test_a_change_that_the_store_refuses_is_rescued_and_holds_back_the_later_ones(
    start, store, name, failure, code, end
):
    (store.disk / "closed").mkdir()
    (store.disk / "old").write_bytes(b"old")
    job = a, b = start(2)
    store.set(**{failure: code})
    (b / name).write_bytes(b"refused")
    (a / "old").unlink()
    (a / "later").write_bytes(b"later")
    result = cistern("drain", b.path, check=False)
    assert (result.returncode, name in result.stderr, os.strerror(code) in result.stderr) == (3, True, True)
    assert visible(store.disk) == ["closed", "old"]

    def rescued():
        return sorted(path.read_bytes() for path in (store.disk / ".cistern/rescue").rglob("*") if path.is_file())

    assert rescued() == [b"later", b"refused"]
    if end == "mended":
        store.set(**{failure: 0})
        assert_all_agree(job, store)
        wait_for(lambda: not (store.disk / ".cistern/rescue").exists(), "the rescue copies to go")
    else:
        assert "1 published; 1 set aside" in cistern("drain", a.path, "--give-up").stdout
        assert (visible(store.disk), rescued()) == (["closed", "later", "old"], [b"refused"])
        assert snapshot(b.path, times=False) == snapshot(store.disk, times=False)


def test_a_conflict_late_in_a_burst_is_found_before_any_of_it_is_published(start, store):
    (node,) = start(1, *HOLD)
    os.listdir(node.path)
    (store.path / "ck").mkdir()
    (store.path / "ck/shard1").write_bytes(b"another job's")
    (node / "ck").mkdir()
    for name in "shard0", "shard1":
        (node / "ck" / name).write_bytes(b"this job's")
    assert cistern("drain", node.path, check=False).returncode == 3
    cistern("drain", node.path, "--give-up")
    assert os.listdir(store.disk / "ck") == os.listdir(node / "ck") == ["shard1"]
    assert sorted(os.listdir(store.disk / ".cistern/rescue/default/ck")) == ["shard0", "shard1"]


def test_a_give_up_that_fails_leaves_the_drain_able_to_go_on(start, store):
    (node,) = start(1, *HOLD)
    os.listdir(node.path)
    (store.path / "file").write_bytes(b"someone else's")
    (node / "file").write_bytes(b"the job's")
    store.set(fail_mkdir=errno.EACCES)
    result = cistern("drain", node.path, "--give-up", check=False)
    assert (result.returncode, "rescue copies" in result.stderr) == (3, True)
    (store.path / "file").unlink()
    node.drain()
    assert (store.disk / "file").read_bytes() == b"the job's"


def test_rescue_copies_follow_names_that_change_between_file_and_directory(start, store):
    def rescued():
        assert "are also in" in cistern("drain", node.path, check=False).stderr
        return {path.read_bytes() for path in (store.disk / ".cistern/rescue").rglob("*") if path.is_file()}

    (node,) = start(1, *HOLD)
    os.listdir(node.path)
    (store.path / "taken").write_bytes(b"someone else's")
    (node / "taken").write_bytes(b"the job's")
    (node / "a/b").mkdir(parents=True)
    (node / "a/b/c").write_bytes(b"inner")
    assert rescued() == {b"the job's", b"inner"}
    shutil.rmtree(node / "a")
    (node / "a").write_bytes(b"linked")
    assert rescued() == {b"the job's", b"linked"}
    os.link(node / "a", node / "other")
    (node / "a").unlink()
    (node / "a").mkdir()
    (node / "a/d").write_bytes(b"below")
    assert rescued() == {b"the job's", b"linked", b"below"}
    (store.path / "taken").unlink()


def test_a_give_up_that_found_nothing_to_do_does_not_settle_a_later_conflict(start, store):
    (node,) = start(1, *HOLD)
    os.listdir(node.path)
    cistern("drain", node.path, "--give-up")
    (store.path / "file").write_bytes(b"someone else's")
    (node / "file").write_bytes(b"the job's")
    assert [cistern("drain", node.path, check=False).returncode for _ in range(2)] == [3, 3]
    (store.path / "file").unlink()
    node.drain()
    assert (store.disk / "file").read_bytes() == b"the job's"
