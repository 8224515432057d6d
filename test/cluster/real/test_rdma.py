"""Soft-RoCE between two guests, with an ordinary user's daemons."""

import itertools
import json
import re
import time

import pytest

from harness import MIB, wait_for
from jobs import MOUNT, WORK, cluster, mount_nfs, on_each, packets_received, start_rdma, status_of

# Emulation makes any source slow.
BY_PEERS = "--fsync peer --read-source peers"
RDMA_PAYLOAD = 4096
TRACING = "/sys/kernel/tracing"


@pytest.fixture(scope="module", params=["6.1", "6.12"])
def machines(request, tmp_path_factory):
    with cluster(tmp_path_factory, request.param) as machines:
        yield machines


@pytest.fixture(autouse=True)
def rdma(machines):
    start_rdma(machines[1:])


def bytes_over(machine, transport):
    return status_of(machine)["transport_bytes"].get(transport, {}).get("received", 0)


def count_registrations(machine):
    """From the first call on."""
    script = f"""mountpoint -q {TRACING} || mount -t tracefs none {TRACING}; cd {TRACING}
        grep -q pinned kprobe_events || {{ echo p:pinned ib_umem_get > kprobe_events; echo 1 > events/kprobes/enable; }}
        cat kprobe_profile"""
    return int(machine.as_root(script).split()[1])


def copy_a_file(job, size=4 * MIB):
    """Returns by which transports it has come."""
    writer, partner = job.nodes
    # A new directory stays undrained for a while.
    folder, before = f"{MOUNT}/new-{size}", status_of(partner)["cache"]["partner_bytes"]
    writer.run(f"mkdir {folder}; {WORK} write {folder}/file file {size} sync")
    status = status_of(partner)
    assert status["cache"]["partner_bytes"] in (size, before + size)
    partner.run(f"{WORK} verify {folder}/file file {size}")
    return {name for name, counts in status["transport_bytes"].items() if counts["received"] > size // 10}


def test_chunks_and_copies_cross_by_rdma_with_no_memory_registered_for_them(job):
    a, b = job.nodes
    job.server.run(f"{WORK} make_data {job.disk}/data 24")
    for node in job.nodes:
        count_registrations(node)
    assert job.mount(BY_PEERS) == ["", ""]
    # UCX registers its own buffers when it first needs them.
    assert copy_a_file(job) == {"rc_verbs"}
    registered = [count_registrations(node) for node in job.nodes]
    assert min(registered) > 0

    a.run(f"cistern warm {MOUNT}/data")
    before, peer_bytes = packets_received(b), status_of(b)["read_bytes"]["peer"]
    b.run(f"{WORK} read_data {MOUNT}/data 24")
    assert copy_a_file(job, 16 * MIB) == {"rc_verbs"}
    status, (rdma, tcp) = status_of(b), (now - then for now, then in zip(packets_received(b), before, strict=True))
    peer_bytes = status["read_bytes"]["peer"] - peer_bytes
    assert (peer_bytes > 8 * MIB, status["transport"], status["alerts"]) == (True, "rc_verbs", [])
    assert rdma * RDMA_PAYLOAD > peer_bytes + 16 * MIB and tcp < rdma / 10
    # Its own pools may still grow.
    assert all(count_registrations(node) <= then + 2 for node, then in zip(job.nodes, registered, strict=True))
    job.unmount()


def test_transfers_go_on_with_nothing_registered_for_them_once_the_buffers_have_run_out(machines):
    node = machines[1]
    registered, (packets, _) = count_registrations(node), packets_received(node)
    node.run("unit_tests [rdma]")
    # It sends 48 messages of each size, and the two largest are 2 MiB.
    assert (packets_received(node)[0] - packets) * RDMA_PAYLOAD > 48 * 4 * MIB
    assert count_registrations(node) - registered < 48


def test_data_workers_use_it_too(job):
    partner = job.nodes[1]
    job.mount(f"{BY_PEERS} --workers 2")
    sizes = itertools.count(8 * MIB)

    def is_on_workers():
        before = status_of(partner)["worker_bytes"]
        assert copy_a_file(job, next(sizes)) == {"rc_verbs"}
        return status_of(partner)["worker_bytes"] - before >= 8 * MIB

    wait_for(is_on_workers, "the workers to carry a whole file", 120)
    job.unmount()


def test_an_idle_daemon_sleeps(job):
    job.mount(BY_PEERS)
    copy_a_file(job)
    node, pid = job.nodes[0], status_of(job.nodes[0])["pid"]

    def ticks():
        return sum(map(int, node.run(f"cut -d ' ' -f 14,15 /proc/{pid}/stat").split()))

    before = ticks()
    time.sleep(10)
    assert ticks() - before < 300, "of the 1,000 that a loop which spins would take"
    job.unmount()


@pytest.mark.parametrize(
    ("interface", "options", "variables", "transport"),
    [
        ("eth0", "", {"UCX_NET_DEVICES": "rxe0:1", "UCX_TLS": "rc,sm,self", "UCX_RNDV_THRESH": "8k"}, "rc_verbs"),
        ("eth1", "", {"UCX_TLS": "^tcp", "UCX_SOCKADDR_TLS_PRIORITY": "rdmacm"}, "rc_verbs"),
        ("eth0", "--listen eth1", {}, "rc_verbs"),
        ("eth0", "", {"UCX_NET_DEVICES": "eth1"}, "tcp"),
    ],
    ids=["for MPI", "fabric apart", "listening apart", "no RDMA"],
)
def test_a_sites_settings_are_heeded_and_stop_nothing(job, interface, options, variables, transport):
    start_rdma(job.nodes, interface)
    assert job.mount(f"{BY_PEERS} {options}", **variables) == ["", ""]
    assert copy_a_file(job) == {transport}
    job.unmount()


@pytest.mark.parametrize("limits", [(8 * MIB, 8 * MIB), (65536, "unlimited")], ids=["both", "one"])
def test_too_little_locked_memory_means_tcp_and_a_note(job, limits):
    started = [node.spawn(job.mount_command(BY_PEERS), locked=n) for node, n in zip(job.nodes, limits, strict=True)]
    noted = ["`ulimit -l`" in mount.finish().stderr for mount in started]
    assert noted == [limit != "unlimited" for limit in limits]
    assert (copy_a_file(job), status_of(job.nodes[0])["alerts"][0]["kind"]) == ({"tcp"}, "rdma")
    job.unmount()


def test_the_locked_memory_that_it_asks_for_is_enough(job):
    note = job.nodes[0].spawn("cistern doctor", locked=65536).finish().stdout
    needed = int(re.search(r"(\d+) MiB of locked memory", note)[1]) * MIB
    assert job.mount(BY_PEERS, locked=needed) == ["", ""]
    assert copy_a_file(job, 16 * MIB) == {"rc_verbs"}
    job.unmount()


def test_a_fabric_that_carries_nothing_means_tcp_and_a_note(job):
    start_rdma(job.nodes, "eth1")
    drop = "nft add table cut; nft 'add chain cut in { type filter hook input priority 0; udp dport 4791 drop; }'"
    on_each(job.nodes, drop, root=True)
    try:
        assert all("instead of RDMA" in printed for printed in job.mount(BY_PEERS))
        assert copy_a_file(job) == {"tcp"}
        job.unmount()
    finally:
        on_each(job.nodes, "nft delete table cut", root=True)


def test_doctor_measures_the_fabric(job):
    first, second = on_each(job.nodes, f"cistern doctor {job.backing} {job.place} --json")
    network = [finding for finding in json.loads(first.stdout) if finding["check"] in ("network", "rdma")]
    assert [(one["host"], one["transport"]) for one in network] == [("node1", "rc_verbs"), ("node2", "rc_verbs")]
    assert (second.stdout, job.leftovers()) == ("", [])


@pytest.mark.parametrize("end", ["killed", "power cut"])
def test_a_peer_that_goes_in_mid_transfer_costs_no_byte(job, end):
    reader, victim = job.nodes
    size = 96 * MIB
    job.server.run(f"{WORK} write {job.disk}/data data {size}")
    job.mount("--fsync peer --drain-limit 4MB/s --read-source peers")
    victim.run(f"cistern warm {MOUNT}/data; {WORK} write {MOUNT}/saved saved {20 * MIB} sync")
    pid, (before, _) = status_of(victim)["pid"], packets_received(reader)
    reading = reader.spawn(f"cmp {MOUNT}/data {job.backing}/data")
    wait_for(lambda: packets_received(reader)[0] > before + 500, "the transfers to begin", 120)
    if end == "killed":
        victim.run(f"kill -KILL $(ps -o ppid= {pid})")
    else:
        victim.cut_power()
    assert not reading.ended.done()
    reading.finish()
    reader.run(f"{WORK} verify {MOUNT}/saved saved {20 * MIB}; cistern drain {MOUNT}")
    job.server.run(f"{WORK} verify {job.disk}/saved saved {20 * MIB}")

    if end == "power cut":
        job.machines.power_on(victim)
        mount_nfs([victim])
        start_rdma([victim])
    victim.run(job.mount_command("--fsync peer --read-source peers"))
    victim.run(f"{WORK} verify {MOUNT}/data data {size}")
    assert bytes_over(victim, "rc_verbs") > 8 * MIB
    job.unmount()
