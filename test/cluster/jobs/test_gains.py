"""How users learn what Cistern has gained them, and what defeats it."""

import json
import subprocess
import time

import pytest

from checks import age
from harness import MIB, blob, cistern, evict, slurm_task, wait_for


def test_the_hit_rate_counts_a_cold_read_as_missed_for_the_node_that_made_it(start, store):
    (store.disk / "file").write_bytes(blob(0, 32 * MIB))
    one, other = start(2, "--no-passthrough", "--read-source", "peers")
    assert one.status()["hit_rate"] is None
    (one / "file").read_bytes()
    assert one.status()["hit_rate"] < 0.05
    assert "32.0 MiB by programs, with a hit rate of 0%" in cistern("status", one.path).stdout
    evict(one / "file")
    for node in one, other:
        (node / "file").read_bytes()
    assert [round(node.status()["hit_rate"], 1) for node in (one, other)] == [0.5, 1]
    assert "hit rate of 67%" in cistern("status", one.path, "--all").stdout
    assert round(json.loads(cistern("report", one.path, "--json").stdout)["hit_rate"], 2) == 0.67


def test_run_ends_with_two_lines_on_rank_0(tasks, store):
    (store.disk / "file").write_bytes(blob(0, 8 * MIB))
    age(store.disk / "file")
    script = "cat file > copy$SLURM_NODEID; sleep $((2 - SLURM_NODEID))"
    command = "cistern", "run", "--in-place", store.path, "--no-passthrough", "--", "sh", "-ec", script
    variables = [slurm_task(nodes=2, node=node, CISTERN_QUIET=0) for node in range(2)]
    started = [tasks.spawn(*command, env=one, cwd=store.path) for one in variables]
    first, second = (tasks.finish(task).stderr for task in started)
    spared, saving = first.splitlines()
    assert "spared at least 8.0 MiB of reads: it sent 8.0 MiB for the 16.0 MiB" in spared
    assert "saving 1 checkpoint (16.0 MiB) took" in saving and "the drain" in saving
    assert second == ""
    assert not tasks.run(
        "cistern", "run", "--quiet", "--in-place", store.path, "--", "true", env={"CISTERN_QUIET": "0"}
    ).stderr


@pytest.mark.parametrize(
    ("target", "is_told"),
    [
        ("{}/outside", True),
        ("../outside", True),
        ("/usr", False),
        ("{}/way-back", False),
        ("{}/outside/python", False),
        ("../store", False),
    ],
)
def test_a_link_that_leaves_the_store_is_named(tasks, store, folder, target, is_told):
    (folder / "outside").mkdir()
    (folder / "outside/python").touch(0o755)
    (folder / "way-back").symlink_to(store.path)
    (store.disk / "data").symlink_to(target.format(folder))
    said = tasks.run("cistern", "run", "--in-place", store.path, "--", "ls", "-L", store.path / "data").stderr
    assert ("store/data is a link to" in said) == is_told


def test_a_cache_that_is_of_no_use_and_an_unknown_variable_are_named(slow_disk, tasks, store):
    command = "cistern", "run", "--in-place", store.path, "--", "true"
    assert "shared file system" in tasks.run(*command, env={"CISTERN_CACHE": f"{slow_disk.path}:64M"}).stderr
    assert "its whole disk has" in tasks.run(*command, env={"CISTERN_CACHE": ":900T"}).stderr
    said = tasks.run(*command, env={"CISTERN_DRAIN_EVRY": "1h", "CISTERN_UCX_TLS": "tcp"}).stderr
    assert said.count("\n") == 1 and "CISTERN_DRAIN_EVRY is set" in said and "CISTERN_DRAIN_EVERY?" in said


def test_status_lists_the_users_mounts_and_a_stores_jobs(start, store, folder):
    def listed(*options, prefix=()):
        jobs = json.loads(cistern("status", "--json", *options, prefix=prefix).stdout)
        return [(job["job"], job["mount_point"]) for job in jobs if job["backing"] == str(store.path)]

    job = start(2, "--job", "sweep-1")
    assert listed() == [("sweep-1", str(node.path)) for node in job]
    wait_for((store.disk / ".cistern/sweep-1/status").exists, "the job's note")
    assert listed("--job-dir", store.path) == [("sweep-1", None)]
    assert f"--job-dir {store.path}/.cistern/sweep-1" in cistern("status", "--job-dir", store.path).stdout
    # A login node sees none of the job's sockets.
    elsewhere = "unshare", "-rm", "sh", "-c", 'mount -t tmpfs none /tmp/cistern-0; exec "$@"', "sh"
    wait_for(lambda: listed(prefix=elsewhere) == [("sweep-1", None)], "the job to be listed")
    job.unmount()
    assert listed() == []


def test_a_new_runs_logs_go_ahead_of_all_else_in_its_folder(start, store):
    (node,) = start(1)
    (node / "runs/7/tb").mkdir(parents=True)
    (node / "runs/7/weights").mkdir()
    (node / "runs/7/config").write_text("not a log")
    # A `sleep` would outlive the shell, and keep the logs open through the drain.
    script = "exec > out 2>> tb/events; while :; do echo line; printf x >&2; read -t 0.5; done"
    with subprocess.Popen(["bash", "-c", script], cwd=node / "runs/7", stdin=subprocess.PIPE) as program:
        began = time.monotonic()
        try:
            # All else waits for the pause of 30 s that ends a new directory's burst.
            wait_for(
                lambda: (store.disk / "runs/7/out").exists() and (store.disk / "runs/7/tb/events").exists(), "the logs"
            )
            early = sorted(str(path.relative_to(store.disk / "runs/7")) for path in store.disk.glob("runs/7/**/[!.]*"))
            assert early == ["out", "tb", "tb/events"], f"after {time.monotonic() - began:.0f} s"
        finally:
            program.kill()
    node.drain()
    assert (store.disk / "runs/7/config").read_text() == "not a log"
    assert (store.disk / "runs/7/out").read_bytes() == (node / "runs/7/out").read_bytes()
