"""A job of several daemons on this machine."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .support import BUILD, detach, is_mounted, wait_for


def cistern(*arguments, check=True, prefix=(), **options):
    command = [*prefix, BUILD / "cistern", *(str(argument) for argument in arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False, **options)
    assert not check or result.returncode == 0, f"{arguments}: exit {result.returncode}: {result.stderr}"
    return result


def parent_of(process):
    return int(Path(f"/proc/{process}/status").read_text().split("PPid:")[1].split()[0])


def notifier_of(daemon):
    supervisor = parent_of(daemon)
    children = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()
    return next(int(child) for child in children if Path(f"/proc/{child}/comm").read_text() == "cistern-notify\n")


class Node:
    """`node / "name"` is a path in its mount."""

    def __init__(self, folder, rank):
        self.rank = rank
        self.path = folder / f"mount{rank}"
        self.cache = folder / f"cache{rank}"
        self.options = ()
        # Instead of the job's.
        self.cache_size = None
        self.backing = None
        self.pid = None
        self.supervisor = None
        self.command = None

    def __truediv__(self, name):
        return self.path / name

    def mount(self, backing, *options, **how):
        cistern("mount", backing, self.path, *options, **how)
        self.pid = self.status()["pid"]
        self.supervisor = parent_of(self.pid)
        self.command = backing, options, how

    def mount_again(self):
        """With the same command."""
        backing, options, how = self.command
        self.mount(backing, *options, **how)

    def status(self):
        return json.loads(cistern("status", self.path, "--json").stdout)

    def read_bytes(self, source):
        return self.status()["read_bytes"][source]

    def drain(self):
        cistern("drain", self.path)

    def refresh(self, name="."):
        cistern("refresh", self / name)

    def unmount(self):
        cistern("unmount", self.path)
        assert not is_mounted(self.path)

    def alive(self):
        return self.runs_as(self.pid) or self.runs_as(self.supervisor)

    def runs_as(self, process):
        """Whether that id is still this node's."""
        try:
            return os.fsencode(self.path) in Path(f"/proc/{process}/cmdline").read_bytes().split(b"\0")
        except OSError:
            return False

    def wait_for_exit(self):
        wait_for(lambda: not self.alive(), f"rank {self.rank} to exit", 90)

    def kill(self):
        """With its supervisor, so that no other daemon follows."""
        for process in self.supervisor, self.pid:
            if self.runs_as(process):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)

    def kill_daemon(self):
        """Returns once its successor answers. It starts no process before, whose exit would flush open files."""
        os.kill(self.pid, signal.SIGKILL)
        wait_for(lambda: not self.runs_as(self.pid), "the daemon to die")
        self.pid = self.status()["pid"]

    def crash(self, wipe=False):
        self.kill()
        self.wait_for_exit()
        if wipe:
            shutil.rmtree(self.cache)

    @contextlib.contextmanager
    def stopped(self):
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def cpu_seconds(self, thread="*"):
        """The control thread has the daemon's own id."""
        threads = Path(f"/proc/{self.pid}/task").glob(str(thread))
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9

    def memory(self, field="VmHWM"):
        """The daemon's resident bytes; by default the most that they have been."""
        return 1024 * int(Path(f"/proc/{self.pid}/status").read_text().split(f"{field}:")[1].split()[0])

    def holds_open(self, path):
        """Also after it has been deleted."""
        for descriptor in Path(f"/proc/{self.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(descriptor).removesuffix(" (deleted)") == str(path):
                    return True
        return False

    def blobs(self):
        return sorted((self.cache / "cistern-cache/data").glob("blob-*"))

    def await_members(self, count, timeout=30):
        def is_settled():
            status = self.status()
            return status["members"] == count and status["in_touch"] and (count == 1 or status["follower"] is not None)

        wait_for(is_settled, f"rank {self.rank} to be one of {count}", timeout)

    def await_copies(self):
        wait_for(lambda: self.status()["drain"]["job_unprotected_bytes"] == 0, "the copies")

    def log(self, name="cisternd.log"):
        path = self.cache / "cistern-cache" / name
        return path.read_text(errors="replace") if path.exists() else ""


class Job:
    def __init__(self, folder, backing, nodes):
        self.folder, self.backing = folder, backing
        self.nodes = [Node(folder, rank) for rank in range(nodes)]

    def __iter__(self):
        return iter(self.nodes)

    def __getitem__(self, rank):
        return self.nodes[rank]

    def each(self, work):
        """Runs `work(node)` on all nodes at once."""
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            return list(pool.map(work, self.nodes))

    def mount(self, *options, cache="1G", hosts=None, apart=False):
        """With `apart`, the job directory does not share the store's faults."""
        if apart:
            options = *options, "--job-dir", self.folder / "job"

        def mount(node):
            place = ["--nodes", len(self.nodes), "--rank", node.rank, "--listen", "wire" if hosts else "127.0.0.1"]
            prefix = hosts.prefix(node.rank) if hosts else ()
            place += "--cache", f"{node.cache}:{node.cache_size or cache}"
            node.mount(node.backing or self.backing, *place, *node.options, *options, prefix=prefix)

        self.each(mount)
        return self

    def unmount(self):
        self.each(lambda node: node.alive() and node.unmount())

    def cpu_seconds(self):
        """Of the daemons, and of their control threads."""
        return sum(node.cpu_seconds() for node in self), sum(node.cpu_seconds(node.pid) for node in self)

    def total(self, group, key):
        return sum(node.status()[group][key] for node in self)

    def close(self):
        for node in self:
            node.kill()
        for node in self:
            detach(node.path)
