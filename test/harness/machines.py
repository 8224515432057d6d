"""QEMU guests with Debian's kernel, in a network namespace of their own. Needs root.

Each sees this machine's files read-only, under a writable layer in its memory, and has:
  /ssd, /store   two ext4 disks of its own, which outlast a power cut
  /share         a folder of this machine that all guests can write
  eth0, eth1     10.0.0.N+1, named nodeN, and 10.1.0.N+1; both lead only to the other guests
  runner         a user without privileges, who is in the group team
"""

import contextlib
import itertools
import json
import os
import re
import socket
import subprocess
import threading
from concurrent.futures import Future
from pathlib import Path

from .machine_image import MachineImage
from .support import BUILD

KERNEL_OPTIONS = (
    "console=ttyS0 loglevel=4 panic=-1 mitigations=off tsc=reliable no_timer_check cryptomgr.notests "
    "init_on_alloc=0 apparmor=0 nowatchdog"
)
AS_RUNNER = "setpriv", "--reuid=runner", "--regid=runner", "--init-groups"
ENVIRONMENT = {
    "PATH": f"{BUILD}:/usr/sbin:/usr/bin",
    "HOME": "/home/runner",
    "TMPDIR": "/ssd",
    "PYTHONDONTWRITEBYTECODE": "1",
    "ASAN_OPTIONS": "detect_container_overflow=0",
    # Emulation on a busy host stalls for many seconds.
    "CISTERN_PEER_TIMEOUT": "30",
}


def host_khz():
    """A guest's time stamp counter is the host's, and it can't measure that on a busy host."""
    return round(500 * float(re.search(r"bogomips\s*: (\S+)", Path("/proc/cpuinfo").read_text())[1]))


class Script:
    def __init__(self, machine, text, ended):
        self.machine, self.text, self.ended = machine, text, ended

    def finish(self, status=0, timeout=300):
        """With a status of None, any will do."""
        answer = self.ended.result(timeout)
        result = subprocess.CompletedProcess(self.text, answer["status"], *answer["printed"])
        assert status in (None, result.returncode), f"on node{self.machine.number}: {result}"
        return result


class Machine:
    def __init__(self, group, number):
        self.group, self.number = group, number
        self.console = group.folder / f"console-{number}"
        self.disks = [group.folder / f"{name}-{number}" for name in ("ssd", "store")]
        for disk in self.disks:
            subprocess.run(["mkfs.ext4", "-q", "-E", "lazy_itable_init=0,lazy_journal_init=0", disk, "4G"], check=True)
        self.process, self.ids = None, itertools.count(1)

    def command(self, port):
        group, image = self.group, self.group.image
        settings = f"NODE={self.number} NODES={group.count} HOST_HOME={Path.home()}"
        settings += f" BOOT_SCRIPT={Path(__file__).with_name('machine_boot.sh')} tsc_early_khz={host_khz()}"
        words = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot", "-accel", "tcg"]
        words += ["-cpu", "Westmere,+rdrand", "-m", "2048", "-kernel", image.kernel, "-initrd", image.initramfs]
        words += ["-append", f"{KERNEL_OPTIONS} {settings}", "-serial", f"file:{self.console}"]
        words += ["-chardev", f"socket,id=agent,fd={port.fileno()}", "-device", "virtio-serial-pci"]
        words += ["-device", "virtserialport,chardev=agent,nr=1"]
        shared = {tag: f"{path},readonly=on" for tag, path in image.layers.items()} | {"share": group.share}
        for tag, path in shared.items():
            words += ["-virtfs", f"local,mount_tag={tag},security_model=none,multidevs=remap,path={path}"]
        for disk in self.disks:
            words += ["-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"]
        for network in 0, 1:
            # At this speed, UCX by itself would prefer TCP to soft-RoCE.
            card = f"virtio-net-pci,romfile=,duplex=full,speed=10000,mac=52:54:00:00:0{network}:{self.number:02x}"
            words += ["-netdev", f"tap,id=net{network},ifname=tap{network}-{self.number},script=no,downscript=no"]
            words += ["-device", f"{card},netdev=net{network}"]
        return ["nsenter", f"--net=/run/netns/{group.network}", "setpriv", "--pdeathsig", "KILL", *words]

    def power_on(self):
        """From the main thread, with which it ends."""
        self.port, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(self.command(theirs), pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL)
        self.waiting = {0: Future()}
        self.booted = Script(self, "boot", self.waiting[0])
        threading.Thread(target=self.take_answers, args=(self.port, self.waiting), daemon=True).start()

    def take_answers(self, port, waiting):
        with port, contextlib.suppress(OSError, ValueError):
            for answer in map(json.loads, port.makefile("rb")):
                waiting.pop(answer["id"]).set_result(answer)
        for ended in waiting.values():
            ended.set_exception(ConnectionError(f"node{self.number} is off"))

    def cut_power(self):
        """What its kernel has not written is lost."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def is_on(self):
        return self.process.poll() is None

    def spawn(self, script, root=False, locked="unlimited", **variables):
        """Runs it in bash, as runner unless `root`. `locked` is its limit on locked memory."""
        number = next(self.ids)
        command = ["prlimit", f"--memlock={locked}", *(() if root else AS_RUNNER), "bash", "-eo", "pipefail", "-c"]
        variables = ENVIRONMENT | {"NODE": self.number} | variables
        request = {"id": number, "command": [*command, script], "env": {k: str(v) for k, v in variables.items()}}
        ended = self.waiting[number] = Future()
        self.port.sendall(json.dumps(request).encode() + b"\n")
        return Script(self, script, ended)

    def run(self, script, status=0, **how):
        return self.spawn(script, **how).finish(status).stdout

    def as_root(self, script, **how):
        return self.run(script, root=True, **how)


class Machines:
    def __init__(self, folder, series, count):
        self.folder, self.count, self.image = folder, count, MachineImage(series)
        self.share = folder / "share"
        self.share.mkdir()
        self.share.chmod(0o777)
        self.network = f"cistern-{os.getpid()}-{folder.name}"
        self.all = [Machine(self, number) for number in range(count)]

    def __getitem__(self, number):
        return self.all[number]

    def __enter__(self):
        lines = []
        for network in 0, 1:
            lines += [f"link add hub{network} mtu 9000 up type bridge"]
            for tap in (f"tap{network}-{number}" for number in range(self.count)):
                lines += [f"tuntap add {tap} mode tap", f"link set {tap} mtu 9000 master hub{network} up"]
        with contextlib.ExitStack() as undo:
            undo.push(self)
            subprocess.run(["ip", "netns", "add", self.network], check=True)
            subprocess.run(["ip", "-n", self.network, "-batch", "-"], input="\n".join(lines), text=True, check=True)
            self.power_on(*self.all)
            undo.pop_all()
        return self

    def __exit__(self, *_):
        for machine in self.all:
            machine.cut_power()
            if machine.console.exists():
                print(f"--- node{machine.number}", machine.console.read_text(errors="replace")[-3000:], sep="\n")
        subprocess.run(["ip", "netns", "delete", self.network], check=False)

    @staticmethod
    def power_on(*machines):
        for machine in machines:
            machine.power_on()
        for machine in machines:
            machine.booted.finish()
