"""Several hosts on a private network, each a network namespace with a host name of its own. Needs root."""

import contextlib
import os
import subprocess


def run(*command, **options):
    subprocess.run(command, check=True, text=True, timeout=30, **options)


class Hosts:
    """Mounts that they make below `folder` are seen from here."""

    def __init__(self, folder):
        self.folder = folder
        self.switch = f"cistern-{os.getpid()}-switch"
        self.names = []
        run("mount", "--bind", "--make-shared", folder, folder)
        run("ip", "netns", "add", self.switch)
        run("ip", "-n", self.switch, "-batch", "-", input="link add hub type bridge\nlink set hub up\n")

    def add(self, count):
        for index in range(count):
            name = f"cistern-{os.getpid()}-{index}"
            self.names.append(name)
            run("ip", "netns", "add", name)
            run(
                "ip", "link", "add", "wire", "netns", name, "type", "veth", "peer", f"port{index}", "netns", self.switch
            )
            run("ip", "-n", self.switch, "link", "set", f"port{index}", "master", "hub", "up")
            setup = f"addr add 10.77.0.{index + 1}/24 dev wire\nlink set wire up\nlink set lo up\n"
            run("ip", "-n", name, "-batch", "-", input=setup)
        return self

    def prefix(self, index):
        """Runs a command there. UCX finds its devices in /sys, so that must be the namespace's own."""
        own = f'mount --make-rprivate /sys && mount -t sysfs none /sys && hostname host{index} && exec "$@"'
        private = ["unshare", "--mount", "--uts", "--propagation=unchanged", "sh", "-c", own, "-"]
        return ["nsenter", f"--net=/run/netns/{self.names[index]}", *private]

    @contextlib.contextmanager
    def cut_off(self, index):
        """Drops all that the host sends or is sent, in silence."""
        nft = ["nsenter", f"--net=/run/netns/{self.names[index]}", "nft"]
        rules = """table ip cut {
            chain incoming { type filter hook prerouting priority 0; iifname "wire" drop; }
            chain outgoing { type filter hook postrouting priority 0; oifname "wire" drop; }
        }
        """
        run(*nft, "-f", "-", input=rules)
        try:
            yield
        finally:
            run(*nft, "delete", "table", "ip", "cut")

    def close(self):
        subprocess.run(["umount", "--lazy", self.folder], check=False)
        for name in *self.names, self.switch:
            subprocess.run(["ip", "netns", "delete", name], check=False)
