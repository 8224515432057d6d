"""Jobs on guests: node0 serves the store over NFS, and the others are the job's nodes."""

import contextlib
import json
from pathlib import Path

import pytest

from harness import UNPACKED, Machines

WORK = f"python3 -IS {Path(__file__).with_name('workloads.py')}"
MOUNT = "/home/runner/mount"
RDMA_COUNTERS = "/sys/class/infiniband/rxe0/ports/1/hw_counters"
SERVE_NFS = """
    install -d -o runner -g runner /store/project
    mkdir -p /var/lib/nfs/v4recovery /run/rpcbind && touch /etc/exports /var/lib/nfs/{etab,rmtab}
    modprobe nfsd && mount -t nfsd nfsd /proc/fs/nfsd && rpcbind
    exportfs -o rw,sync,root_squash,no_subtree_check,fsid=0 10.0.0.0/24:/store
    rpc.mountd && rpc.nfsd --grace-time 10 8"""
# Version 3 has no lock daemon here.
NFS_MOUNTS = {"3": "vers=3,nolock node0:/store", "4.2": "vers=4.2 node0:/"}


def boot(folders, series, count):
    if not (UNPACKED / f"linux-{series}/packages").exists():
        pytest.skip("needs root, and the kernels and QEMU that `tools/dev test --real` installs")
    return Machines(folders.mktemp("guests"), series, count)


def on_each(machines, script, status=0, **how):
    return [started.finish(status) for started in [machine.spawn(script, **how) for machine in machines]]


def mount_nfs(machines, version="4.2"):
    on_each(machines, f"umount -l /nfs || true; mount -t nfs -o {NFS_MOUNTS[version]} /nfs", root=True)


def start_rdma(machines, interface="eth0"):
    script = f"""modprobe -a crc32_generic ib_uverbs rdma_ucm rdma_rxe
        rdma link delete rxe0 || true; rdma link add rxe0 type rxe netdev {interface}"""
    on_each(machines, script, root=True)


@contextlib.contextmanager
def cluster(folders, series):
    with boot(folders, series, 3) as machines:
        machines[0].as_root(SERVE_NFS)
        mount_nfs(machines[1:])
        yield machines


def status_of(machine, path=MOUNT):
    return json.loads(machine.run(f"cistern status {path} --json"))


def packets_received(machine):
    """By the RDMA device, and by TCP."""
    printed = machine.run(f"cat {RDMA_COUNTERS}/rcvd_pkts; awk '/^Tcp: [0-9]/ {{ print $11 }}' /proc/net/snmp")
    return [int(count) for count in printed.split()]


class GuestJob:
    """In a folder of its own, which is `disk` on the server and `backing` on the nodes."""

    def __init__(self, machines, name):
        self.machines, self.name = machines, name
        self.server, self.nodes = machines[0], machines[1:]
        self.disk, self.backing = f"/store/project/{name}", f"/nfs/project/{name}"
        self.place = f"--job {name} --nodes {len(self.nodes)} --rank $((NODE - 1))"
        self.server.run(f"mkdir {self.disk}")

    def mount_command(self, options=""):
        return f"cistern mount {self.backing} {MOUNT} {self.place} --cache /ssd/{self.name}:1G {options}"

    def mount(self, options="", **how):
        """Returns what each node has printed on standard error."""
        return [result.stderr for result in on_each(self.nodes, self.mount_command(options), **how)]

    def unmount(self):
        on_each(self.nodes, f"cistern unmount {MOUNT}")

    def assert_all_agree(self):
        self.nodes[0].run(f"cistern drain {MOUNT} --timeout 200")
        stored = self.server.run(f"{WORK} tree {self.disk}")
        assert [shown.stdout for shown in on_each(self.nodes, f"{WORK} tree {MOUNT}")] == [stored] * len(self.nodes)

    def leftovers(self):
        return self.server.run(f"find {self.disk} -name '.nfs*' -o -name '.cistern*'").split()

    def close(self):
        """Whatever has failed, the next job finds the machines free."""
        script = f"""pkill -KILL -u runner || true; umount -l {MOUNT} 2> /dev/null || true
            tail -n 40 /ssd/{self.name}/cistern-cache/*.log || true; rm -rf /ssd/{self.name}"""
        printed = "\n".join(
            result.stdout for result in on_each(filter(lambda n: n.is_on(), self.nodes), script, root=True)
        )
        print(printed)
        assert "Sanitizer" not in printed and "runtime error" not in printed
