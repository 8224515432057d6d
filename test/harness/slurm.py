"""A real Slurm of two nodes, on the loopback of a network namespace of its own. Needs root."""

import contextlib
import os
import re
from pathlib import Path

from .guest import NOBODY
from .support import BUILD, wait_for

NODES = "node0", "node1"
SCRIPTS = Path(__file__).parents[2] / "tools/slurm"
FREEZER = Path("/sys/fs/cgroup/freezer")

CONFIGURATION = """
ClusterName=test
SlurmctldHost=head(127.0.0.1)
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n/pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log

ProctrackType=proctrack/{tracking}
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MpiDefault=none
MailProg=/bin/true
KillWait=30
PrologFlags=Alloc
Prolog={folder}/prolog
Epilog={folder}/epilog
NodeName=node0 NodeAddr=127.0.0.1 Port=17001 CPUs={cpus}
NodeName=node1 NodeAddr=127.0.0.1 Port=17002 CPUs={cpus}
PartitionName=all Nodes=ALL Default=YES MaxTime=INFINITE OverSubscribe=FORCE:4
"""


class Slurm:
    """Each node has its own name, mounts and scratch. That is wiped after a job, unless the prolog has mounted."""

    def __init__(self, folder, tasks, guest):
        self.folder, self.tasks, self.home = folder / "slurm", tasks, guest.home
        self.folder.mkdir()
        self.configure()
        for name in "CISTERN_SCRATCH", "CISTERN_CACHE", "CISTERN_LISTEN":
            del tasks.environment[name]
        tasks.environment |= {
            "SLURM_CONF": str(self.folder / "slurm.conf"),
            "HOME": str(guest.home),
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
        }
        # Slurm resolves no IPv4 name on a host that has only a loopback address.
        setup = "hostname head; ip link set lo up; ip address add 10.0.0.1/32 dev lo; "
        setup += f"mount --bind {self.folder}/hosts /etc/hosts; echo; exec cat"
        holder = tasks.spawn(*guest.as_root, "unshare", "--net", "--uts", "--mount", "sh", "-ec", setup)
        assert holder.stdout.readline(), holder.stderr.read()
        self.as_root = ["nsenter", f"--target={holder.pid}", "--net", "--uts", "--mount"]
        self.as_user = [*self.as_root, *guest.prefix[len(guest.as_root) :], "env", f"--chdir={guest.home}"]
        self.start_daemons()

    def configure(self):
        # Only a control group kills all that a step has started.
        tracking = "cgroup" if os.access(FREEZER, os.W_OK) else "linuxproc"
        files = {
            "slurm.conf": CONFIGURATION.format(folder=self.folder, tracking=tracking, cpus=os.cpu_count()),
            "cgroup.conf": "CgroupPlugin=cgroup/v1\n" if tracking == "cgroup" else "",
            "hosts": f"127.0.0.1 localhost head {' '.join(NODES)}\n",
            "settings": f"cistern={BUILD}/cistern mounts={self.folder}/$SLURMD_NODENAME/mounts epilog_seconds=8\n"
            f"export TEST_FOLDER={self.tasks.folder} CISTERN_CACHE=:256M\n",
        }
        wipe = f'[ -n "$SLURM_JOB_COMMENT" ] || rm -rf /tmp/cistern-{NOBODY}/*'
        for script, more in ("prolog", ""), ("epilog", wipe):
            files[script] = f"#!/bin/sh -e\nCISTERN_SETTINGS={self.folder}/settings {SCRIPTS}/{script}\n{more}\n"
        for name, text in files.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o755)
        (self.folder / "munge.key").write_bytes(os.urandom(128))
        (self.folder / "munge.key").chmod(0o600)
        for name in "state", *(f"{node}/spool" for node in NODES):
            (self.folder / name).mkdir(parents=True)

    def start_daemons(self):
        quiet = {"stdout": -3, "stderr": -3}
        munge = [
            f"--{name}={self.folder}/munge.{name.split('-')[0]}"
            for name in ("socket", "key-file", "pid-file", "log-file", "seed-file")
        ]
        self.tasks.spawn(*self.as_root, "munged", "--foreground", "--force", *munge, **quiet)
        wait_for((self.folder / "munge.socket").exists, "munge")
        self.tasks.spawn(*self.as_root, "slurmctld", "-D", **quiet)
        for node in NODES:
            # The mount points outlast the test, so they are made as Cistern would make them.
            private = "".join(
                f"install -d -m 700 -o {NOBODY} {place}; mount -t tmpfs -o mode=700,uid={NOBODY} tmpfs {place}; "
                for place in (f"/tmp/cistern-{NOBODY}", f"/run/cistern-{NOBODY}")
            )
            script = f"hostname {node}; {private} exec slurmd -D -N {node}"
            self.tasks.spawn(*self.as_root, "unshare", "--uts", "--mount", "sh", "-ec", script, **quiet)
        self.await_idle()

    def run(self, *command, **how):
        return self.tasks.run(*self.as_user, *command, **how).stdout

    def await_idle(self):
        wait_for(
            lambda: self.run("sinfo", "--noheader", "--format=%t %D") == "idle 2\n", "both nodes to be idle", 90, 0.3
        )

    def submit(self, *arguments, script=None, env=None):
        """Returns the job's id. `script` is the text of a batch script."""
        if script:
            (self.home / "script").write_text(f"#!/bin/bash\n{script}\n")
        return int(self.run("sbatch", "--parsable", *arguments, *(["script"] if script else []), env=env))

    def output(self, job):
        path = self.home / f"slurm-{job}.out"
        return path.read_text() if path.exists() else ""

    def await_output(self, job, pattern):
        return wait_for(lambda: re.search(pattern, self.output(job)), f"job {job} to print {pattern}", 180, 0.1)

    def fact(self, job, name):
        return re.search(rf"\b{name}=(\S+)", self.run("scontrol", "show", "job", job))[1]

    def await_end(self, job, state="COMPLETED"):
        ongoing = "PENDING", "RUNNING", "COMPLETING"
        wait_for(lambda: self.fact(job, "JobState") not in ongoing, f"job {job} to end", 240, 0.3)
        assert self.fact(job, "JobState") == state, self.output(job)
        self.await_idle()
        return self.output(job)

    def mounts(self):
        """Cistern's, on any node."""
        tables = [Path(f"/proc/{node}/mounts").read_text() for node in self.tasks.processes("slurmd")]
        assert len(tables) == len(NODES)
        return [
            line
            for table in tables
            for line in table.splitlines()
            if " fuse.cistern " in line and str(self.tasks.folder) in line
        ]

    def close(self):
        for log in *self.folder.rglob("*.log"), *self.home.glob("slurm-*.out"):
            print(f"--- {log.name}", *log.read_text(errors="replace").splitlines()[-15:], sep="\n")
        self.tasks.kill()
        for node in NODES:
            for group, _, _ in os.walk(FREEZER / f"slurm_{node}", topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(group)
