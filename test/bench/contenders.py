"""The file systems that are compared. Each shows what the site's store had when it was made."""

import copy
import json
import os
import shutil
import socket
import subprocess

from harness import BUILD, MIB, detach, evict, is_mounted, wait_for

BINDFS = "bindfs", "--multithreaded", "-o", "kernel_cache,entry_timeout=3600,attr_timeout=3600"


class Contender:
    """`path` shows the files, and `storage` holds their bytes on the cache disk. `paths` has one for each node."""

    # What a program is started behind.
    prefix = ()
    # Cistern must not be behind it.
    is_rival = False
    # What `cpu_seconds` grew by in its last timed run.
    last_cpu = 0, 0

    def __init__(self, name, path, storage, nodes=1):
        self.name, self.path, self.storage, self.paths = name, path, storage, [path] * nodes

    def cpu_seconds(self):
        """Of Cistern's daemons, and of their control threads."""
        return 0, 0

    def evict(self, files):
        for file in [*files, *(path for path in self.storage.rglob("*") if path.is_file())]:
            try:
                evict(file, sync=True)
            except FileNotFoundError:
                continue

    def settle(self):
        """Returns once it has nothing left to do in the background."""


def run_beside(site, command, mount=None):
    """Nothing of the user's own configuration applies."""
    with open(site.folder / "peers.log", "ab") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=site.folder, env=bare_environment(site))
    site.cleanup.callback(lambda: (process.kill(), process.wait(), mount and detach(mount)))
    if mount:
        wait_for(lambda: is_mounted(mount) or process.poll() is not None, f"{command[0]} to mount", 60)
        assert is_mounted(mount), (site.folder / "peers.log").read_text()


def bare_environment(site):
    return {"PATH": os.environ["PATH"], "HOME": str(site.folder), "TMPDIR": str(site.folder)}


class Cistern(Contender):
    def __init__(self, site, name, *options, nodes=1, backing=None):
        self.job = site.job(nodes, backing).mount(*options, cache="2G")
        self.node = self.job[0]
        super().__init__(name, self.node.path, self.node.cache / "cistern-cache/data")
        self.paths = [node.path for node in self.job]

    def with_bypass(self):
        """The same mount, for programs that `cistern run --bypass` starts."""
        twin = copy.copy(self)
        twin.name, twin.prefix = BYPASS, (BUILD / "cistern", "run", "--bypass", self.job.backing, self.path, "--")
        return twin

    def cpu_seconds(self):
        return self.job.cpu_seconds()

    def settle(self):
        self.node.drain()


class Bindfs(Contender):
    """It caches nothing and forwards to the cache disk, so it shows what plain FUSE gives."""

    def __init__(self, site):
        super().__init__("bindfs", site.folder / "bindfs", site.store.disk)
        self.path.mkdir()
        run_beside(site, [*BINDFS, "-f", self.storage, self.path], self.path)


class Rclone(Contender):
    is_rival = True

    def __init__(self, site, *options, backing=None):
        super().__init__("rclone", site.folder / "rclone", site.folder / "rclone-cache")
        self.path.mkdir()
        self.program, self.control = f"{os.environ['PEERS']}/rclone", site.folder / "rclone.socket"
        mount = self.program, "mount", backing or site.store.path, self.path, "--config=", "--vfs-cache-mode=full"
        control = "--rc", "--rc-no-auth", f"--rc-addr=unix://{self.control}"
        run_beside(site, [*mount, f"--cache-dir={self.storage}", *control, *options], self.path)

    def settle(self):
        def is_idle():
            asked = subprocess.check_output(
                [self.program, "rc", "--config=", f"--unix-socket={self.control}", "vfs/stats"]
            )
            cache = json.loads(asked)["diskCache"]
            return cache["uploadsInProgress"] + cache["uploadsQueued"] == 0

        wait_for(is_idle, "rclone's uploads", 120, pause=0.3)


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


class SeaweedFS(Contender):
    """It has a format of its own, on the cache disk, and so never meets the slow store."""

    is_rival = True

    def __init__(self, site):
        super().__init__("SeaweedFS", site.folder / "seaweedfs", site.folder / "seaweedfs-data")
        for folder in self.path, self.storage / "server", self.storage / "cache":
            folder.mkdir(parents=True)
        program = f"{os.environ['PEERS']}/weed"
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        server = "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-filer"
        places = f"-dir={self.storage}/server", f"-filer.localSocket={site.folder}/filer.socket"
        numbers = (f"-{name}={port}" for name, port in ports.items())
        run_beside(site, [program, *server, *places, *numbers, "-master.volumeSizeLimitMB=1024", "-volume.max=32"])

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", ports["filer.port.grpc"])) == 0

        wait_for(listens, "the filer", 90, pause=0.2)
        filer = f"-filer=127.0.0.1:{ports['filer.port']}.{ports['filer.port.grpc']}"
        cache = f"-cacheDir={self.storage}/cache", "-cacheCapacityMB=2048", f"-localSocket={site.folder}/weed.socket"
        run_beside(
            site,
            [program, "mount", filer, f"-dir={self.path}", "-allowOthers=false", "-writebackCache", *cache],
            self.path,
        )
        wait_for(lambda: self.has_copied(site.store.disk), "SeaweedFS to take the files", 90, pause=0.5)

    def has_copied(self, source):
        """Writes fail in its first seconds."""
        try:
            (self.path / "probe").write_bytes(os.urandom(16 * MIB))
            shutil.copytree(
                source, self.path, dirs_exist_ok=True, ignore=lambda *_: [".cistern"], copy_function=shutil.copyfile
            )
        except OSError:
            return False
        (self.path / "probe").unlink()
        return True


DISK, STORE, PASSTHROUGH, NO_PASSTHROUGH = "the cache disk", "the slow store", "Cistern", "Cistern, no passthrough"
CISTERN, OLD_KERNEL, BYPASS, READ_ONLY, WORKERS = "Cistern", "--without all", "--bypass", "--read-only", "--workers 4"


def peers_of(site, backing, *rclones_options):
    if "PEERS" not in os.environ:
        print("rclone and SeaweedFS are not measured: they come with the conda-forge toolchain")
        return []
    # Its manual advises that over a local directory.
    return [Rclone(site, "--vfs-fast-fingerprint", *rclones_options, backing=backing), SeaweedFS(site)]


def line_up(site):
    """The cache disk comes first."""
    store = site.store
    field = [Contender(DISK, store.disk, store.disk), Contender(STORE, store.path, store.disk)]
    field += [Cistern(site, PASSTHROUGH), Cistern(site, NO_PASSTHROUGH, "--no-passthrough")]
    if not (status := field[2].node.status())["passthrough"]:
        print(f"passthrough is not measured: {status['passthrough_reason']}")
        field.pop(2).node.unmount()
    # rclone's manual advises that where nothing else changes the files.
    return [*field, *peers_of(site, store.path, "--attr-timeout=10s")]
