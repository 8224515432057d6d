"""Mounting, leaving, and every way to end."""

import os
import resource
import shutil
import signal
import subprocess
import time

import pytest

from harness import BUILD, MIB, blob, cistern, is_mounted, snapshot, wait_for


def end_by_unmount(node):
    node.unmount()


def end_by_fusermount(node):
    subprocess.run(["fusermount3", "-u", node.path], check=True)
    node.drain()
    node.wait_for_exit()
    node.drain()


def end_by_signal(node):
    os.kill(node.pid, signal.SIGTERM)
    node.wait_for_exit()


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize("end", [end_by_unmount, end_by_fusermount, end_by_signal])
@pytest.mark.sampled(3)
def test_ending_at_once_loses_nothing_and_leaves_only_what_is_cached(start, store, end, nodes):
    job = start(nodes)
    store.set(latency_us=3000)
    (job[0] / "out").mkdir()
    for index in range(100):
        (job[index % nodes] / f"out/{index}").write_bytes(blob(index, 20_000))
    written = snapshot(job[0].path)
    job.each(end)
    assert snapshot(store.disk) == written
    assert os.listdir(store.disk) == ["out"]
    for node in job:
        assert not is_mounted(node.path)
        left = {file.name.split("-")[0] for file in (node.cache / "cistern-cache").rglob("*")}
        assert left - {"data", "catalogue", "chunks", "locations", "segment"} == {
            "cisternd.log",
            "format",
            "id",
            "stderr.log",
        }


def test_a_signal_saves_even_a_file_that_is_still_open(start, store):
    (node,) = start(1)
    descriptor = os.open(node / "open", os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, b"written")
    end_by_signal(node)
    assert (store.disk / "open").read_bytes() == b"written"
    assert not is_mounted(node.path)
    with pytest.raises(OSError):
        os.close(descriptor)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 3, 0), (2, 0, 3)])
@pytest.mark.sampled(3)
def test_a_node_that_leaves_hands_over_its_roles_and_the_others_carry_on(start, store, order):
    for index in range(12):
        (store.disk / f"data{index}").mkdir()
        (store.disk / f"data{index}/file").write_bytes(blob(index, 50_000))
    job = start(4)
    nodes = list(job)
    for turn, leaver in enumerate(job[rank] for rank in order):
        for node in nodes:
            (node / f"data{turn}/from{node.rank}").write_bytes(blob(node.rank, 3 * MIB))
        (leaver / f"data{turn + 6}").rename(leaver / f"moved{turn}")
        nodes.remove(leaver)
        (nodes[0] / f"undrained{turn}").mkdir()
        (nodes[0] / f"undrained{turn}/file").write_bytes(b"not the leaver's")
        before = snapshot(leaver.path)
        leaver.unmount()
        assert (store.disk / f"data{turn}/from{leaver.rank}").read_bytes() == blob(leaver.rank, 3 * MIB)
        for node in nodes:
            assert node.status()["members"] == len(nodes)
            assert node.status()["sequencer"] in [other.rank for other in nodes]
            assert snapshot(node.path) == before
        (nodes[0] / f"data{turn + 3}/file").unlink()
        assert not (nodes[-1] / f"data{turn + 3}/file").exists()
    final = snapshot(nodes[0].path)
    nodes[0].unmount()
    assert snapshot(store.disk) == final
    assert not (store.disk / ".cistern").exists()


def test_work_goes_on_without_an_error_while_the_sequencer_leaves(start, store):
    job = start(3)

    def work(node):
        if node.rank == 0:
            wait_for(lambda: (node / "1-20").exists(), "the others to get going")
            return node.unmount()
        index = 0
        while job[0].alive() or index < 40:
            (node / f"{node.rank}-{index}").mkdir()
            (node / f"{node.rank}-{index}/file").write_bytes(blob(index, 1000))
            assert (job[3 - node.rank] / f"{node.rank}-{index}/file").read_bytes() == blob(index, 1000)
            index += 1

    job.each(work)
    job[1].drain()
    assert snapshot(store.disk) == snapshot(job[2].path)


def test_one_node_needs_no_options_and_can_be_mounted_again(plan_job, store, folder):
    (node,) = plan_job(1)
    (folder / "scratch").mkdir()
    for turn in range(2):
        node.mount(store.path, env=os.environ | {"TMPDIR": str(folder / "scratch")})
        assert node.status()["cache"]["path"].startswith(str(folder / "scratch"))
        (node / str(turn)).touch()
        assert "rank 0" in cistern("status", ".", cwd=node.path).stdout
        node.unmount()
    assert sorted(os.listdir(store.disk)) == ["0", "1"]


def test_the_default_cache_is_never_on_a_network_file_system(plan_job, store, folder):
    (folder / "plain").mkdir()
    (node,) = plan_job(1)
    node.mount(folder / "plain", env=os.environ | {"TMPDIR": str(store.path)})
    cache = node.status()["cache"]["path"]
    node.unmount()
    shutil.rmtree(os.path.dirname(cache))
    assert os.listdir(store.disk) == []


def test_a_cache_in_memory_takes_at_most_a_quarter_of_it(plan_job, store, folder):
    (node,) = plan_job(1)
    cache = f"/dev/shm/{folder.name}"
    try:
        node.mount(store.path, env=os.environ | {"CISTERN_CACHE": cache})
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
        assert 0 < node.status()["cache"]["capacity_bytes"] <= memory / 4
        node.unmount()
    finally:
        shutil.rmtree(cache)


def test_a_daemon_that_runs_out_of_descriptors_carries_on(start):
    (node,) = start(1)
    limits = resource.prlimit(node.pid, resource.RLIMIT_NOFILE)
    taken = set(map(int, os.listdir(f"/proc/{node.pid}/fd")))
    resource.prlimit(node.pid, resource.RLIMIT_NOFILE, (min(set(range(10_000)) - taken), limits[1]))
    with subprocess.Popen([BUILD / "cistern", "status", node.path]) as status:
        time.sleep(0.5)
        resource.prlimit(node.pid, resource.RLIMIT_NOFILE, limits)
    assert status.returncode == 0


def test_a_busy_mount_stays_mounted_and_says_so(start):
    (node,) = start(1)
    with open(node / "open", "w"):
        result = cistern("unmount", node.path, check=False)
    assert result.returncode == 1
    assert "busy" in result.stderr
    assert is_mounted(node.path)


@pytest.mark.parametrize("wipe", [False, True])
def test_a_job_starts_over_what_a_killed_one_left(start, store, wipe):
    start(2).each(lambda node: node.crash(wipe))
    a, b = start(2)
    (a / "file").write_bytes(b"data")
    assert (b / "file").read_bytes() == b"data"


def test_nodes_in_separate_network_namespaces_work_together(hosts, start, store):
    (store.disk / "data").write_bytes(blob("data", 20 * MIB))
    job = a, b = start(2, hosts=hosts.add(2))
    assert job.each(lambda node: (node / "data").read_bytes() == blob("data", 20 * MIB)) == [True, True]
    assert job.total("read_bytes", "backing") == job.total("read_bytes", "peer") == 20 * MIB
    (b / "new").write_bytes(blob("new", 5 * MIB))
    assert (a / "new").read_bytes() == blob("new", 5 * MIB)
    assert b.status()["address"].startswith("10.77.0.2:")
