"""A daemon that is killed, with its cache intact."""

import errno
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from checkpoints import audit_checkpoints, prepare_checkpoint, save, visible, visible_tree
from checks import QUICK, assert_all_agree, hidden_files, on_stores, write_synced
from harness import BUILD, MIB, blob, cistern, detach, snapshot, wait_for


def caches(*nodes):
    return [word for node in nodes for word in ("--cache", node.cache)]


def die_undrained(job, store, work):
    store.set(fail_create=errno.EIO)
    work()
    job.each(lambda node: node.kill())
    job.each(lambda node: (node.crash(), detach(node.path)))
    store.set(fail_create=0)


@pytest.mark.parametrize(("nodes", "rank"), [(1, 0), (3, 0), (3, 1), (3, 2)])
@pytest.mark.sampled(3)
def test_the_same_command_mounts_again_and_a_synced_file_is_whole_and_drains(start, store, nodes, rank):
    job = start(nodes, "--copies", 1, apart=True)
    node = job[rank]
    (node / "ck").mkdir()
    store.set(fail_write=errno.EIO)
    write_synced(node / "ck/file", blob("file", 5 * MIB))
    node.kill()
    node.mount_again()
    assert job.each(lambda reader: (reader / "ck/file").read_bytes() == blob("file", 5 * MIB)) == [True] * nodes
    store.set(fail_write=0)
    assert_all_agree(job, store)
    assert hidden_files(store) == []
    node.await_members(nodes)


@pytest.mark.parametrize("nodes", [1, 2])
def test_what_was_being_written_is_undone_and_the_old_file_stays(start, store, nodes):
    (store.disk / "model").write_bytes(b"good")
    job = start(nodes)
    node = job[-1]
    descriptors = [os.open(node / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) for name in ("model", "new")]
    for descriptor in descriptors:
        os.write(descriptor, b"half")
        os.close(os.dup(descriptor))
        os.write(descriptor, b" and more")
    node.crash()
    node.mount_again()
    for descriptor in descriptors:
        with pytest.raises(OSError):
            os.close(descriptor)
    assert (os.listdir(node.path), (node / "model").read_bytes()) == (["model"], b"good")
    assert_all_agree(job, store)


@on_stores("plain", "lustre", "nfs", quick=["nfs"])
@pytest.mark.deadline(280)
def test_a_daemon_that_is_killed_after_every_call_on_the_store_still_finishes(start, store):
    prepare_checkpoint(store, 1)
    for name in "project1/tree", "project2":
        (store.disk / name).mkdir(parents=True)
    for name in "project1/tree/file", "log":
        (store.disk / name).write_bytes(b"old")
    job = (node,) = start(1)
    list(os.walk(node.path))
    store.set(fail_create=errno.EIO)
    save(job, 1)
    (node / "a").write_bytes(b"first")
    (node / "a").rename(node / "b")
    (node / "a").write_bytes(b"second")
    os.link(node / "a", node / "c")
    with open(node / "log", "ab") as log:
        log.write(b" line")
    (node / "project1/tree").rename(node / "project2/tree")
    wanted = snapshot(node.path, times=False)

    # An upload or a copy starts afresh, and so gets more calls each time until it shows.
    store.set(steps=0, fail_create=0)
    shown, calls, kills = None, 0, 0
    for kills in range(100):  # noqa: B007
        before, shown = shown, visible_tree(store.disk)
        calls = calls + 1 if shown == before else 0
        with subprocess.Popen([BUILD / "cistern", "drain", node.path], stderr=subprocess.DEVNULL) as drain:
            for _ in range(calls):
                if wait_for(lambda: drain.poll() is not None or store.counts()["held"], "a change") is not True:
                    before = store.counts()["changes"]
                    store.set(steps=1)
                    wait_for(lambda before=before: store.counts()["changes"] > before, "the change to end")
            if wait_for(lambda: drain.poll() is not None or store.counts()["held"], "a change") is True:
                break
            node.kill()
            store.set(steps=-1)  # It can't end while a call of its own is held.
            node.wait_for_exit()
        store.set(steps=0)
        audit_checkpoints(store, 1)
        node.mount_again()
    store.set(steps=-1)
    assert (drain.returncode, kills > 4) == (0, True)
    assert snapshot(store.disk, times=False) == wanted


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_whole_job_that_was_killed_goes_on_when_it_is_mounted_again(start, store, nodes):
    prepare_checkpoint(store, nodes)
    job = start(nodes, "--copies", 1, *QUICK)
    die_undrained(job, store, lambda: save(job, 1))
    job.each(lambda node: node.mount_again())
    assert_all_agree(job, store)
    assert audit_checkpoints(store, nodes) == 1


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize("purged", [False, True])
@pytest.mark.sampled(3)
def test_recover_drains_what_a_dead_job_left(start, store, nodes, purged):
    prepare_checkpoint(store, nodes)
    job = start(nodes, "--copies", 1, *QUICK)
    die_undrained(job, store, lambda: save(job, 1))
    if purged:
        shutil.rmtree(store.path / ".cistern", ignore_errors=True)
    result = cistern("drain", job[0].path, check=False)
    assert (result.returncode, f"recover --cache {job[0].cache}" in result.stderr) == (3, True)

    before = snapshot(store.disk)
    assert "write  ck-1/shard0 (1000 B from rank 0" in cistern("recover", "--list", *caches(*job)).stdout
    assert snapshot(store.disk) == before

    assert cistern("recover", *caches(*job)).stdout.count("\n") == nodes
    assert (audit_checkpoints(store, nodes), os.listdir(store.disk)) == (1, ["ck-1"])
    assert cistern("recover", *caches(*job)).stdout.count("nothing") == nodes
    assert [node.blobs() for node in job] == [[]] * nodes
    cistern("unmount", job[0].path)


def test_recover_needs_only_one_of_two_caches_and_frees_the_other_later(start, store):
    prepare_checkpoint(store, 2)
    job = a, b = start(2, *QUICK)
    die_undrained(job, store, lambda: (save(job, 1), a.await_copies()))
    cistern("recover", *caches(b))
    assert audit_checkpoints(store, 2) == 1
    shutil.rmtree(store.path / "ck-1")
    assert "nothing" in cistern("recover", *caches(a)).stdout
    assert visible(store.disk) == []


def test_recover_says_where_the_journal_is(start, store):
    job = start(3, *QUICK)
    die_undrained(job, store, lambda: (job[2] / "file").write_bytes(b"data"))
    result = cistern("recover", *caches(job[2]), "--meet-timeout", 0.5, check=False)
    assert (result.returncode, "rank 0 on" in result.stderr) == (3, True)
    assert job[2].blobs()

    assert "did not come" in cistern("recover", *caches(job[2]), "--meet-timeout", 0.5, "--give-up").stdout
    (aside,) = job[2].cache.iterdir()
    cistern("recover", *caches(job[0]), "--cache", aside)
    assert (store.disk / "file").read_bytes() == b"data"


@pytest.mark.parametrize("afterwards", ["ended", "ended and ran again", "died and ran again"])
@pytest.mark.sampled(2)
def test_the_journal_of_a_node_that_was_replaced_is_not_replayed(start, store, folder, afterwards):
    job = a, b = start(2, *QUICK, apart=True)
    store.set(fail_create=errno.EIO)
    (a / "STOP").write_bytes(b"stale")
    a.await_copies()
    a.crash()
    a.cache.rename(folder / "old")
    store.set(fail_create=0)
    a.mount_again()
    b.drain()
    (b / "STOP").unlink()
    b.drain()
    job.unmount() if afterwards.startswith("ended") else job.each(lambda node: node.crash(wipe=True))
    if afterwards.endswith("again"):
        start(2, apart=True).unmount()
    result = cistern("recover", "--cache", folder / "old", "--meet-timeout", 2, check=False)
    assert (result.returncode, visible(store.disk)) == (0 if afterwards.startswith("ended") else 3, [])


def test_recover_refuses_what_is_no_cache_or_is_in_use(start, folder):
    (node,) = start(1)
    for cache, cause in (folder / "missing", "no cache"), (node.cache, "in use"):
        result = cistern("recover", "--cache", cache, check=False)
        assert (result.returncode, cause in result.stderr, result.stderr.count("\n")) == (1, True, 1)
    assert not (folder / "missing").exists()


def test_another_mount_leaves_a_dead_daemons_data_alone(start, store, folder):
    job = (node,) = start(1)
    die_undrained(job, store, lambda: (node / "precious").write_bytes(b"precious"))
    (folder / "other").mkdir()
    result = cistern("mount", folder / "other", node.path, "--cache", node.cache, check=False)
    assert (result.returncode, "cistern recover" in result.stderr) == (1, True)
    assert [file.read_bytes() for file in node.blobs()] == [b"precious"]


def rewrite(root):
    (root / "latest").write_bytes(b"old job")


def patch(root):
    with open(root / "latest", "r+b") as file:
        file.write(b"O")


@on_stores("plain", "lustre")
@pytest.mark.parametrize(
    "change", [rewrite, patch, lambda root: (root / "latest").unlink()], ids=["rewrite", "patch", "delete"]
)
@pytest.mark.sampled(5)
def test_a_journal_that_is_found_later_neither_overwrites_nor_deletes_newer_work(start, store, change):
    prepare_checkpoint(store, 1)
    (store.disk / "latest").write_bytes(b"first")
    job = (node,) = start(1)
    die_undrained(job, store, lambda: (save(job, 1), change(node.path)))
    time.sleep(1.1)
    (store.path / "latest").write_bytes(b"newer")

    result = cistern("recover", *caches(node), check=False)
    assert (result.returncode, "latest" in result.stderr, "recover --give-up" in result.stderr) == (3, True, True)
    assert visible(store.disk) == ["ck-0", "latest"]
    assert (store.disk / ".cistern/rescue/default/ck-1/shard0").exists()

    cistern("recover", *caches(node), "--give-up")
    assert (visible(store.disk), (store.disk / "latest").read_bytes()) == (["ck-0", "ck-1", "latest"], b"newer")
    assert (audit_checkpoints(store, 1), hidden_files(store)) == (1, [])


@pytest.mark.parametrize("nodes", [1, 2])
def test_hidden_files_of_a_dead_job_are_removed_by_the_next_but_not_by_another(start, store, folder, nodes):
    (store.disk / "run").mkdir()
    job = start(nodes)
    (job[0] / "run/ck").mkdir()
    (job[0] / "run/ck/shard").write_bytes(b"data")
    left = wait_for(lambda: hidden_files(store), "the upload")

    cistern("mount", store.path, folder / "other", "--cache", folder / "other cache")
    try:
        assert os.listdir(folder / "other/run") == []
    finally:
        cistern("unmount", folder / "other")
    assert hidden_files(store) == left

    job.each(lambda node: node.crash(wipe=True))
    assert os.listdir(start(nodes)[0] / "run") == []
    assert hidden_files(store) == []


def test_an_append_that_is_recovered_later_goes_behind_a_later_jobs_lines(start, store):
    (store.disk / "log").write_bytes(b"first\n")
    (node,) = start(1)
    store.set(fail_write=errno.EDQUOT)
    with open(node / "log", "ab") as log:
        log.write(b"the dead job's\n")
    assert "quota" in cistern("drain", node.path, "--timeout", 1, check=False).stderr
    node.crash()
    store.set(fail_write=0)
    with open(store.path / "log", "ab") as log:
        log.write(b"later\n")
    cistern("recover", *caches(node))
    assert (store.disk / "log").read_bytes() == b"first\nlater\nthe dead job's\n"


def test_a_linked_file_that_a_later_job_has_rewritten_is_left_alone(start, store):
    (store.disk / "last").write_bytes(b"first")
    os.link(store.disk / "last", store.disk / "best")
    job = (node,) = start(1)
    die_undrained(job, store, lambda: ((node / "ck").touch(), (node / "last").write_bytes(b"stale")))
    (store.path / "last").write_bytes(b"newer")
    assert cistern("recover", *caches(node), check=False).returncode == 3
    assert (store.disk / "best").read_bytes() == b"newer"


def test_recovering_one_dead_job_frees_no_cache_of_another_with_the_same_name(start, store, folder):
    for name in "first", "second":
        job = start(2, *QUICK)
        die_undrained(job, store, lambda job=job, name=name: (job[0] / name).write_bytes(b"data"))
        job[0].cache.rename(folder / name)
        shutil.rmtree(job[1].cache)
    shutil.rmtree(store.path / ".cistern")
    for name in "first", "second":
        cistern("recover", "--cache", folder / name)
    assert visible(store.disk) == ["first", "second"]


@pytest.mark.parametrize("harm", ["deleted", "damaged"])
def test_a_journal_that_is_missing_or_damaged_does_not_pass_for_an_empty_one(start, store, harm):
    job = (node,) = start(1, *QUICK)
    die_undrained(job, store, lambda: [(node / str(index)).write_bytes(b"data") for index in range(50)])
    journal = node.cache / "cistern-cache/journal"
    if harm == "deleted":
        shutil.rmtree(journal)
    for log in journal.glob("*.log"):
        with open(log, "r+b") as file:
            file.seek(1000)
            file.write(b"rot")
    result = cistern("recover", *caches(node), "--meet-timeout", 0.5, check=False)
    kept = sum(file.read_bytes().count(b"data") for file in node.blobs())
    assert (result.returncode != 0, "journal" in result.stderr, kept) == (True, True, 50)


def test_giving_up_on_a_journal_whose_end_is_damaged_drains_what_precedes_and_keeps_the_rest(start, store):
    def work():
        write_synced(node / "synced", b"synced")
        for index in range(200):
            (node / str(index)).write_bytes(b"data")

    job = (node,) = start(1, *QUICK)
    die_undrained(job, store, work)
    (log,) = (node.cache / "cistern-cache/journal").glob("*.log")
    with open(log, "r+b") as file:
        file.seek(-40_000, os.SEEK_END)
        file.write(b"rot")
    assert "--give-up" in cistern("recover", *caches(node), check=False).stderr
    assert "given-up-" in cistern("recover", *caches(node), "--give-up").stderr
    assert ((store.disk / "synced").read_bytes(), (store.disk / "199").exists()) == (b"synced", False)
    kept = b"".join(file.read_bytes() for file in node.cache.glob("given-up-*/cistern-cache/data/blob-*"))
    assert (kept.count(b"synced"), kept.count(b"data")) == (1, 200)


@pytest.mark.parametrize("other_holder", ["comes", "is gone"])
@pytest.mark.sampled(2)
def test_a_damaged_journal_is_cut_short_only_if_its_other_holder_does_not_come(start, store, other_holder):
    job = a, b = start(2, *QUICK, apart=True)
    die_undrained(job, store, lambda: [write_synced(a / str(index), b"data") for index in range(200)])
    (log,) = (a.cache / "cistern-cache/journal").glob("*.log")
    with open(log, "r+b") as file:
        file.seek(-40_000, os.SEEK_END)
        file.write(b"rot")
    if other_holder == "comes":
        cistern("recover", *caches(a, b), "--give-up")
    else:
        cistern("recover", *caches(a), "--give-up", "--meet-timeout", 4)
    assert ((store.disk / "0").read_bytes(), (store.disk / "199").exists()) == (b"data", other_holder == "comes")


@pytest.mark.slow
@pytest.mark.skipif("LAST_RELEASE" not in os.environ, reason="needs LAST_RELEASE, which `tools/dev test --full` sets")
@pytest.mark.parametrize("how", ["mount", "recover"])
def test_what_the_last_release_left_undrained_or_cached_is_taken_over(plan_job, store, monkeypatch, how):
    def work():
        job.each(lambda node: (node / "data").read_bytes())
        wait_for(
            lambda: len(list(store.disk.parent.glob("cache*/cistern-cache/data/catalogue"))) == 2, "the catalogues"
        )
        for node in job:
            write_synced(node / f"file{node.rank}", blob(node.rank, 3 * MIB))
        (job[0] / "data").rename(job[0] / "renamed")

    (store.disk / "data").write_bytes(blob("data", 8 * MIB))
    with monkeypatch.context() as patch:
        patch.setattr("harness.job.BUILD", Path(os.environ["LAST_RELEASE"]))
        job = plan_job(2).mount(*QUICK, apart=True)
        assert "alerts" not in job[0].status()
        die_undrained(job, store, work)
    if how == "recover":
        cistern("recover", *caches(*job))
    job.each(lambda node: node.mount_again())
    assert_all_agree(job, store)
    wanted = {"file0": blob(0, 3 * MIB), "file1": blob(1, 3 * MIB), "renamed": blob("data", 8 * MIB)}
    assert {file.name: file.read_bytes() for file in store.disk.iterdir()} == wanted
    assert {(node.cache / "cistern-cache/format").read_text() for node in job} == {"cistern cache format 2\n"}


def test_the_cache_of_a_node_that_was_killed_as_it_left_is_free(start, store, folder):
    a, b = start(2, *QUICK, apart=True)
    store.set(fail_create=errno.EIO)
    (a / "STOP").write_bytes(b"stale")
    a.await_copies()
    with b.stopped():
        shutil.copytree(b.cache, folder / "as it was")
    b.unmount()
    store.set(fail_create=0)
    (a / "STOP").unlink()
    a.drain()
    assert "nothing" in cistern("recover", "--cache", folder / "as it was").stdout
    assert visible(store.disk) == []


@pytest.mark.parametrize(("placed", "renames"), [(0, False), (1, False), (0, True)])
def test_a_half_built_directory_that_was_cleared_away_is_built_again(start, store, placed, renames):
    def half_built():
        return [path for path in store.disk.glob(".cistern-*") if path.is_dir() and len(os.listdir(path)) > placed]

    (node,) = start(1)
    os.listdir(node.path)
    store.set(steps=0)
    (node / "ck").mkdir()
    if renames:
        (node / "ck/draft").mkdir()
        (node / "ck/draft").rename(node / "ck/final")
    for index in range(4):
        (node / f"ck/{index}").write_bytes(blob(index, 1000))
    cistern("drain", node.path, "--timeout", 0, check=False)
    while not half_built():
        wait_for(lambda: store.counts()["held"], "the next change")
        store.step()
    wait_for(lambda: store.counts()["held"], "the change after that")
    node.kill()
    store.set(steps=-1)
    node.wait_for_exit()
    for path in store.disk.glob(".cistern-*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    cistern("recover", "--cache", node.cache)
    assert [(store.disk / f"ck/{index}").read_bytes() for index in range(4)] == [blob(i, 1000) for i in range(4)]
    assert (store.disk / "ck/final").is_dir() == renames


def test_ucx_prints_no_warning_among_what_recover_says(start, store):
    (node,) = start(1)
    store.set(fail_create=errno.EIO)
    (node / "file").write_bytes(b"data")
    node.crash()
    store.set(fail_create=0)
    result = cistern("recover", "--cache", node.cache, env=os.environ | {"UCX_NO_SUCH_SETTING": "1"})
    assert ("UCX" in result.stdout, "UCX_NO_SUCH_SETTING" in result.stderr) == (False, True)
