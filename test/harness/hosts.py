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

    def configure(self, index, *commands):
        run("ip", "-n", self.names[index], "-batch", "-", input="\n".join(commands))

    def add_dead_network(self, name):
        """Its links are up, and all that is sent to another host is lost."""
        for index in range(len(self.names)):
            own = f"address add 10.78.0.{index + 1}/24 dev {name}"
            lost = [f"neigh add 10.78.0.{n + 1} lladdr 02:00:00:00:00:01 dev {name}" for n in range(len(self.names))]
            self.configure(index, f"link add {name} up type veth peer void", "link set void up", own, *lost)

    def prefix(self, index):
        """Runs a command there. UCX finds its devices in /sys, so that must be the namespace's own."""
        own = f'mount --make-rprivate /sys && mount -t sysfs none /sys && hostname host{index} && exec "$@"'
        private = ["unshare", "--mount", "--uts", "--propagation=unchanged", "sh", "-c", own, "-"]
        return ["nsenter", f"--net=/run/netns/{self.names[index]}", *private]

    def cut_off(self, index):
        """Drops all that the host sends or is sent, in silence."""
        return self.filtered(index, 'iifname "wire" drop', 'oifname "wire" drop')

    @contextlib.contextmanager
    def filtered(self, index, incoming, outgoing="accept"):
        """By one rule of nftables for each direction."""
        nft = ["nsenter", f"--net=/run/netns/{self.names[index]}", "nft"]
        rules = f"""table ip cut {{
            chain incoming {{ type filter hook input priority 0; {incoming}; }}
            chain outgoing {{ type filter hook postrouting priority 0; {outgoing}; }}
        }}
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
