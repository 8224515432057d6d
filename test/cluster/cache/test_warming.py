"""`cistern warm`, and caches that pass from one job to the next."""

import errno
import json
import os
import subprocess
import time

import pytest

from harness import BUILD, MIB, Dataset, blob, cistern, wait_for


def warm(*arguments, **how):
    return json.loads(cistern("warm", "--json", *arguments, **how).stdout)


def next_job(plan_job, caches):
    job = plan_job(len(caches))
    for node, cache in zip(job, caches, strict=True):
        node.cache = cache
    return job.mount("--read-source", "peers")


def test_all_nodes_share_the_warming_and_everywhere_gives_each_a_copy(start, store):
    small, large = Dataset(store.disk, "data/small", 90, 30_000, 7), Dataset(store.disk, "data/large", 2, 9 * MIB)
    (store.disk / "data/link").symlink_to("small")
    (store.disk / "data/empty").touch()
    (store.disk / "data/dangling").symlink_to("nowhere")
    Dataset(store.disk, "other", 3, 1000)
    size = small.bytes + large.bytes
    job = start(3, "--read-source", "peers")
    tally = {"files": 93, "bytes": size, "loaded_bytes": size, "present_bytes": 0, "unfitting_bytes": 0}
    assert warm(job[1] / "data") == tally
    assert all(node.read_bytes("backing") > 0 for node in job)
    assert (job.total("read_bytes", "backing"), job.total("read_bytes", "peer")) == (size, 0)
    assert warm("--everywhere", "small", "large", cwd=job[0] / "data") == tally | {
        "files": 92,
        "loaded_bytes": 2 * size,
        "present_bytes": size,
    }
    for node in job:
        small.read(node)
        large.read(node)
    assert (job.total("read_bytes", "backing"), job.total("read_bytes", "peer")) == (size, 2 * size)


def test_warming_makes_room_says_what_did_not_fit_and_does_not_read_that(start, store):
    old, new = Dataset(store.disk, "old", 20, MIB), Dataset(store.disk, "new", 100, MIB)
    (node,) = start(1, cache="16M")
    old.read(node)
    done = cistern("warm", node / "new")
    assert "85.0 MiB did not fit" in done.stderr
    assert new.held(node, new.names) == 15
    assert node.read_bytes("backing") < old.bytes + 50 * MIB


def test_warming_takes_a_list_and_names_what_is_missing_or_fails(start, store, folder):
    data = Dataset(store.disk, "data", 6, 1000)
    (store.disk / "link").symlink_to(data.names[2])
    (node,) = start(1)
    (folder / "list").write_text(f"{data.names[0]}\n\ngone.bin\n{store.path / data.names[1]}\nlink\n")
    failed = cistern("warm", node.path, "--from-list", folder / "list", check=False)
    assert (failed.returncode, "list: line 3: gone.bin: No such file" in failed.stderr) == (1, True)
    assert warm("--from-list", "-", input=f"{node / data.names[3]}\n")["loaded_bytes"] == 1000
    assert node.read_bytes("backing") == 4000
    store.set(fail_read=errno.EIO)
    failed = cistern("warm", node / "data", check=False)
    store.set(fail_read=0)
    assert (failed.returncode, ".bin: read: Input/output error" in failed.stderr) == (1, True)
    assert "none of your Cistern mounts" in cistern("warm", folder, check=False).stderr
    assert cistern("warm", check=False).returncode == 2


@pytest.mark.parametrize("ranks", [(2, 0, 1), (3, 1, 2, 0)])
@pytest.mark.sampled(2)
def test_the_next_job_reads_no_contents_whatever_its_ranks_not_even_the_checkpoint(
    start, plan_job, store, folder, ranks
):
    small, large = Dataset(store.disk, "small", 60, 3000), Dataset(store.disk, "large", 2, 5 * MIB + 1)
    first = start(3)
    warm(first[0].path)
    shards = [blob(rank, 5 * MIB * rank + 77) for rank in range(3)]
    first.each(lambda node: (node / f"shard{node.rank}.tmp").write_bytes(shards[node.rank]))
    first.each(lambda node: (node / f"shard{node.rank}.tmp").rename(node / f"shard{node.rank}"))
    first.unmount()
    second = next_job(plan_job, [folder / f"cache{rank}" for rank in ranks])
    for node in second:
        small.read(node)
        large.read(node)
        assert [(node / f"shard{rank}").read_bytes() for rank in range(3)] == shards
    assert second.total("read_bytes", "backing") == 0


def test_the_next_job_gets_nothing_that_has_changed_on_the_store_or_in_the_cache(start, store):
    names = "same", "rewritten", "disguised", "damaged", "written"
    for name in names[:-1]:
        (store.disk / name).write_bytes(blob(name, 3 * MIB))
    time.sleep(0.05)
    (node,) = start(1)
    warm(node.path)
    (node / "written").write_bytes(blob("written", 3 * MIB))
    node.unmount()
    for name in "rewritten", "disguised", "written":
        before = (store.path / name).stat()
        with open(store.path / name, "r+b") as file:
            file.write(b"new")
        if name != "rewritten":
            os.utime(store.path / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    for file in (node.cache / "cistern-cache/data").glob("chunks-*"):
        if file.read_bytes() == blob("damaged", 3 * MIB):
            os.truncate(file, 2 * MIB + 5)
    node.mount_again()
    for name in names:
        assert (node / name).read_bytes() == (store.disk / name).read_bytes()
    assert node.read_bytes("backing") == 10 * MIB


def test_a_killed_job_leaves_its_cache_too_and_a_smaller_size_holds(start, plan_job, store):
    data = Dataset(store.disk, "data", 30, MIB)
    (node,) = start(1)
    warm(node.path)
    catalogue = node.cache / "cistern-cache/data/catalogue"
    wait_for(lambda: catalogue.exists() and catalogue.stat().st_size > 30 * 55, "the catalogue")
    node.crash()
    (node,) = plan_job(1).mount("--no-fill", cache="16M")
    assert sum(file.stat().st_blocks * 512 for file in node.cache.rglob("*")) <= 16 * MIB
    kept = [name for name in data.names if data.held(node, [name])]
    data.read(node, kept)
    assert (len(kept), node.read_bytes("backing")) == (15, 0)


def test_a_default_cache_ends_with_its_job(tasks, store):
    Dataset(store.disk, "data", 3, MIB)
    tasks.run("cistern", "run", store.path, "m", "--", "cistern", "warm", "m")
    assert not list(tasks.scratch.rglob("data"))


def test_warming_follows_links_to_files(start, store):
    data = Dataset(store.disk, "blobs", 3, 1000)
    (store.disk / "snapshot").mkdir()
    (store.disk / "snapshot/model").symlink_to(f"../{data.names[0]}")
    (node,) = start(1)
    assert warm(node / "snapshot")["loaded_bytes"] == 1000


def test_warming_gets_over_a_lost_node(start, store):
    data = Dataset(store.disk, "data", 40, MIB)
    a, _, c = start(3, "--peer-timeout", 2)
    store.set(bandwidth=10 * MIB)
    with subprocess.Popen([BUILD / "cistern", "warm", a.path]) as warming:
        wait_for(lambda: c.read_bytes("backing"), "the loading to begin")
        c.crash(wipe=True)
        store.set(bandwidth=0)
    assert (warming.returncode, warm(a.path)["present_bytes"]) == (0, data.bytes)


def test_a_file_under_another_path_is_not_taken_from_an_earlier_job(start, store):
    """Some stores number their inodes anew at each mount, so the rest of its key can repeat."""
    data = Dataset(store.disk, "data", 1, 1000)
    (node,) = start(1)
    data.read(node)
    node.unmount()
    (store.path / "data").rename(store.path / "other")
    node.mount_again()
    assert warm(node.path)["loaded_bytes"] == 1000
