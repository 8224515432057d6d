"""`cistern doctor`, on a node and on a job."""

import errno
import json
import os

import pytest

from harness import slurm_task


def findings(tasks, *command, status=0, **how):
    found = json.loads(tasks.run(*command, "--json", status=status, **how).stdout)
    assert all((finding["remedy"] is None) == (finding["level"] == "ok") for finding in found)
    return {finding["check"]: finding for finding in found}


def test_doctor_checks_all_and_agrees_with_a_real_mount(tasks, store):
    found = findings(tasks, "cistern", "doctor")
    assert set(found) == {
        "cache",
        "fuse",
        "passthrough",
        "in place",
        "network",
        "address",
        "open files",
        "locked memory",
    }
    status = json.loads(tasks.run("cistern", "run", store.path, "m", "--", "cistern", "status", "m", "--json").stdout)
    assert ((found["passthrough"]["level"] == "ok"), "tcp/lo" in found["network"]["finding"]) == (
        status["passthrough"],
        True,
    )


def test_doctor_names_what_is_amiss(tasks, store, guest):
    limited = *guest.prefix, "--no-new-privs", "prlimit", "--nofile=1000"
    found = findings(tasks, *limited, "cistern", "doctor", "--cache", "/dev/shm")
    assert [found[check]["level"] for check in ("cache", "fuse", "in place", "open files")] == [
        "note",
        "note",
        "ok",
        "note",
    ]
    assert "--in-place" in found["fuse"]["remedy"]

    hidden = "unshare", "--mount", "sh", "-c", 'mount --bind /dev/null /dev/fuse; exec "$@"', "sh"
    found = findings(
        tasks, *hidden, "cistern", "doctor", "--cache", "/proc/x", env={"CISTERN_LISTEN": "nowhere:x"}, status=1
    )
    assert [found[check]["level"] for check in ("cache", "fuse", "network")] == ["problem"] * 3
    assert "remedy: " in tasks.run(*hidden, "cistern", "doctor", status=1).stdout


@pytest.mark.parametrize(
    ("call", "code", "cause"), [("rename", errno.EOPNOTSUPP, "rename"), ("fsync", errno.EDQUOT, "quota")]
)
def test_doctor_names_what_the_store_cannot_do_and_leaves_nothing_there(tasks, store, call, code, cause):
    store.set(**{f"fail_{call}": code})
    found = findings(tasks, "cistern", "doctor", store.path, status=1)["store"]
    assert (found["level"], cause in found["finding"], os.listdir(store.disk)) == ("problem", True, [])


def examine(hosts, tasks, store, *options, own=()):
    """With two tasks on each host, as a step of srun has them. `own` are further options for the last host."""
    nodes = len(hosts.names)
    return [
        tasks.spawn(
            *(*hosts.prefix(node), "cistern", "doctor", store.path, "--listen", "wire:7000", *options),
            *(own if node == nodes - 1 else ()),
            env=slurm_task(nodes=nodes, node=node, tasks=2, SLURM_LOCALID=local),
        )
        for local in range(2)
        for node in range(nodes)
    ]


def test_doctor_checks_a_whole_job_and_reports_once(hosts, store, tasks):
    printed = [tasks.finish(task).stdout for task in examine(hosts.add(3), tasks, store, "--json")]
    found = json.loads(printed.pop(0))
    network = [(one["host"], one["transport"]) for one in found if one.get("bytes_per_second")]
    assert network == [(f"host{node}", "tcp") for node in range(3)]
    assert [one["level"] for one in found if one["check"] == "store"] == ["ok"] * 3
    assert (set(printed), os.listdir(store.disk)) == ({""}, [])


def test_doctor_names_the_pair_that_cannot_talk_and_the_cache_that_is_not_local(hosts, store, tasks, slow_disk):
    with hosts.add(3).filtered(2, "ip saddr 10.77.0.2 tcp dport 7000 reject with tcp reset"):
        started = examine(hosts, tasks, store, own=("--cache", slow_disk.path))
        printed = [tasks.finish(task, 1 if index < 3 else 0).stdout for index, task in enumerate(started)]
    lines = [" ".join(line.split()) for line in printed[0].splitlines()]
    assert lines[0] == "on host0, host1, host2:"
    assert any(line.startswith("problem network host1: no bytes come from rank 2 on host2") for line in lines)
    assert any(line.startswith("note cache host2: ") and "network file system" in line for line in lines)
