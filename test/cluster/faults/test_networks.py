"""A job starts on any network, or says why it can't."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from harness import MIB, blob, cistern, slurm_task, wait_for

EXCHANGE = """head -c 3M /dev/zero > $0/$SLURM_NODEID.tmp; mv $0/$SLURM_NODEID.tmp $0/$SLURM_NODEID.done
    until [ $(ls $0 | grep -c done) = 2 ]; do sleep 0.1; done; cat $0/*.done > /dev/null; cistern status $0 --json"""
FOR_MPI = {
    "UCX_NET_DEVICES": "mlx5_0:1,fast",
    "UCX_TLS": "rc,sm,self",
    "UCX_SOCKADDR_TLS_PRIORITY": "rdmacm",
    "UCX_TCP_TX_SEG_SIZE": "1m",
    "UCX_LOG_LEVEL": "error",
}


@pytest.fixture
def launch(hosts, store, tasks):
    """Starts a task on each of two hosts, each with its own options."""
    hosts.add(2)
    del tasks.environment["CISTERN_LISTEN"]

    def launch(*options, script=EXCHANGE, prefix=(), **variables):
        return [
            tasks.spawn(
                *hosts.prefix(node),
                *prefix,
                *("cistern", "run", store.path, f"m{node}", *own.split(), "--", "sh", "-ec", script, f"m{node}"),
                env=slurm_task(nodes=2, node=node) | variables,
            )
            for node, own in enumerate(options * (2 // len(options)))
        ]

    return launch


def addresses_of_a_quiet_job(tasks, started):
    results = [tasks.finish(task) for task in started]
    statuses = [json.loads(result.stdout) for result in results]
    assert [result.stderr for result in results] == ["", ""]
    assert all(status["transport_bytes"]["tcp"]["received"] >= 3 * MIB for status in statuses)
    return [status["address"].rpartition(":")[0] for status in statuses]


def test_a_sites_variables_for_mpi_and_a_network_that_drops_all_stop_nothing(hosts, launch, tasks):
    hosts.add_dead_network("fast")
    assert addresses_of_a_quiet_job(tasks, launch("--listen wire", **FOR_MPI)) == ["10.77.0.1", "10.77.0.2"]


def test_an_address_on_a_bridge_works_and_so_does_a_host_name_that_is_loopback(hosts, launch, tasks, folder):
    for index in range(2):
        bridge = "link add br0 up type bridge", "address flush wire", "link set wire master br0"
        hosts.configure(index, *bridge, f"address add 10.77.0.{index + 1}/24 dev br0")
    hosts.add_dead_network("aaa")
    hosts.configure(0, "route add default via 10.77.0.2")
    hosts.configure(1, "route add default via 10.77.0.1")
    (folder / "hosts").write_text("127.0.1.1 host0 host1\n")
    named = "sh", "-c", f'mount --make-rprivate /; mount --bind {folder}/hosts /etc/hosts; exec "$@"', "sh"
    assert addresses_of_a_quiet_job(tasks, launch("", prefix=named)) == ["10.77.0.1", "10.77.0.2"]


def test_a_network_of_ipv6_alone_works(hosts, launch, tasks):
    for index in range(2):
        hosts.configure(index, "address flush wire", f"address add fd77::{index + 1}/64 dev wire nodad")
    started = launch("--listen [fd77::1]:7000", "--listen wire")
    assert addresses_of_a_quiet_job(tasks, started) == ["[fd77::1]", "[fd77::2]"]


def test_a_node_of_the_other_family_of_addresses_says_so(hosts, launch, tasks):
    hosts.configure(0, "address add fd77::1/64 dev wire nodad")
    started = launch("--listen fd77::1 --meet-timeout 4", "--listen wire --meet-timeout 4")
    assert "IPv4 and IPv6 don't mix" in [tasks.finish(task, 1).stderr for task in started][1]


def test_nodes_that_all_fail_to_listen_say_that_though_each_clears_the_job_directory(store, tasks):
    for _ in range(5):
        command = "cistern", "mount", store.path, "--listen", "192.0.2.1", "--nodes", 4, "--rank"
        for task in [tasks.spawn(*command, rank, f"m{rank}") for rank in range(4)]:
            assert "--listen" in tasks.finish(task, 1).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [(("--listen fast",) * 2, "does not answer"), (("--listen wire", "--listen 127.0.0.1"), "wire is not enabled")],
    ids=["dead", "loopback"],
)
def test_nodes_that_cannot_reach_each_other_say_why_at_the_meet_timeout(hosts, launch, tasks, options, cause):
    hosts.add_dead_network("fast")
    # A daemon that waited for a peer instead would meet the test's deadline.
    started = launch(*(f"{own} --meet-timeout 4 --peer-timeout 600" for own in options))
    first, second = (tasks.finish(task, 1).stderr for task in started)
    assert ("nothing has come from there" in first, cause in second) == (True, True)
    assert "--listen" in first and "--listen" in second


def test_nodes_that_reach_each_other_only_one_way_do_not_start(hosts, launch, tasks):
    with hosts.filtered(1, "tcp dport 7000 reject"):
        for task in launch("--listen wire:7000 --meet-timeout 5"):
            assert "not the other way round" in tasks.finish(task, 1).stderr


def test_a_variable_that_ucx_refuses_is_named(tasks, store):
    errors = tasks.run("cistern", "run", store.path, "m", "--", "true", env={"UCX_SEG_SIZE": "x"}, status=1).stderr
    assert re.search("SEG_SIZE.*UCX_", errors)


def test_transfers_that_keep_failing_reach_the_status_the_log_and_the_job_once(hosts, store, tasks):
    """The third node's address is closed to the second alone, so all stay in the job."""
    hosts.add(3)
    for index in range(40):
        (store.disk / str(index)).write_bytes(blob(index, 5000))
    started = [
        tasks.spawn(
            *(*hosts.prefix(node), "cistern", "run", store.path, f"m{node}", "--listen", "wire:7000"),
            *("--read-source", "peers", "--no-fill", "--", "sh", "-c", "echo; cat"),
            env=slurm_task(nodes=3, node=node),
        )
        for node in range(3)
    ]
    for task in started:
        task.stdout.readline()
    with hosts.filtered(2, "ip saddr 10.77.0.2 tcp dport 7000 reject with tcp reset"):
        for index in range(40):
            assert (tasks.folder / f"m1/{index}").read_bytes() == blob(index, 5000)
            time.sleep(0.05)
        told = started[1].stderr.readline()
        assert re.search("host1: transfers from rank 2 on host2 keep failing: .*10.77.0.3:7000.*UCX: ", told)
        status = json.loads(tasks.run("cistern", "status", "m1", "--json").stdout)
        assert [alert["kind"] for alert in status["alerts"]] == ["transfer"]
        assert Path(status["log"]).read_text().count("keep failing") == 1
        assert "on rank 1: transfers" in tasks.run("cistern", "status", "m0", "--all").stdout
    for task in started:
        task.stdin.close()
    assert [(task.stderr.read(), task.wait(60)) for task in started] == [("", 0)] * 3


def test_two_nodes_that_have_lost_each_other_go_through_the_sequencer_and_say_so(hosts, store, tasks):
    hosts.add(3)
    for index in range(20):
        (store.disk / str(index)).mkdir()
    started = [
        tasks.spawn(
            *(*hosts.prefix(node), "cistern", "run", store.path, f"m{node}", "--listen", "wire:7000"),
            *("--peer-timeout", 3, "--", "sh", "-c", "echo; cat"),
            env=slurm_task(nodes=3, node=node),
        )
        for node in range(3)
    ]
    for task in started:
        task.stdout.readline()
    with hosts.filtered(2, "ip saddr 10.77.0.2 tcp dport 7000 reject with tcp reset"):
        for index in range(20):
            assert os.listdir(tasks.folder / f"m1/{index}") == []
            (tasks.folder / f"m2/{index}/new").write_bytes(blob(index, 5000))
            assert (tasks.folder / f"m1/{index}/new").read_bytes() == blob(index, 5000)
        assert "from rank 2 on host2 keep failing" in started[1].stderr.readline()
    for task in started:
        task.stdin.close()
    assert [task.wait(60) for task in started] == [0] * 3


def test_copies_that_keep_failing_are_told_to_the_next_command_that_waits(plan_job):
    job = writer, partner = plan_job(2)
    partner.cache_size = "16M"
    job.mount()
    (writer / "step").mkdir()
    (writer / "step/shard").write_bytes(bytes(12 * MIB))
    assert wait_for(lambda: partner.status()["alerts"], "the alert", pause=0.2)[0]["kind"] == "copy"
    assert ["larger --cache" in cistern("drain", partner.path).stderr for _ in range(2)] == [True, False]


def test_ucx_loads_no_gpu_driver_and_is_asked_for_lanes_that_wake_the_loop(tasks):
    verbose = {"CISTERN_UCX_LOG_LEVEL": "debug", "LD_DEBUG": "files"}
    printed = tasks.finish(tasks.spawn("cistern", "doctor", env=verbose, stderr=subprocess.STDOUT)).stdout
    tag_and_wakeup = 1 | 1 << 4
    assert int(re.search(r"created ucp context .* features (0x\w+)", printed)[1], 16) & tag_and_wakeup == tag_and_wakeup
    assert ("libuct_ib" in printed, re.findall(r"file=\S+_(?:cuda|gda|rocm)\.so", printed)) == (True, [])
