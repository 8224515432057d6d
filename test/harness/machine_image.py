"""A Debian kernel that tools/dev has unpacked, made ready to boot with this machine's own files as its root."""

import fcntl
import re
import shutil
import subprocess
from pathlib import Path

from .support import UNPACKED

BOOT_MODULES = "virtio_pci", "9pnet_virtio", "9p", "overlay"
INIT = """#!/busybox sh
/busybox mkdir -p /bin /host /nfs /kernel /memory /new && /busybox --install -s /bin
for module in /modules/*; do insmod $module; done
nine=trans=virtio,version=9p2000.L,msize=512000
for layer in host nfs kernel; do mount -t 9p -o $nine,ro,cache=loose $layer /$layer; done
mount -t tmpfs -o mode=755 memory /memory && mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/host:/nfs:/kernel,upperdir=/memory/upper,workdir=/memory/work root /new
mkdir -p /new/share && mount -t 9p -o $nine share /new/share
mount -t devtmpfs dev /new/dev
exec switch_root /new "$BOOT_SCRIPT"
"""


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


def move_into_usr(layer):
    """In the root, these are links into /usr, which would hide a lower layer's."""
    for folder in layer / "lib", layer / "sbin":
        if folder.exists():
            shutil.copytree(folder, layer / "usr" / folder.name, True, copy_function=shutil.move, dirs_exist_ok=True)
            shutil.rmtree(folder)


class MachineImage:
    def __init__(self, series):
        self.folder = UNPACKED / f"linux-{series}"
        self.layers = {"host": Path("/"), "nfs": UNPACKED / "nfs", "kernel": self.folder}
        self.kernel, self.initramfs = next(self.folder.glob("boot/vmlinuz-*")), self.folder / "initramfs"
        with open(UNPACKED / "nfs/packages") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            move_into_usr(self.layers["nfs"])
            if not self.initramfs.exists():
                self.prepare()

    def prepare(self):
        version = self.kernel.name.removeprefix("vmlinuz-")
        move_into_usr(self.folder)
        base = self.folder / "usr"
        output_of("depmod", "-b", base, version)
        order = output_of("modprobe", "-d", base, "-S", version, "-a", "--show-depends", *BOOT_MODULES, text=True)
        early = self.folder / "early"
        (early / "modules").mkdir(parents=True, exist_ok=True)
        for index, module in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", order))):
            (early / f"modules/{index:02}.ko").write_bytes(output_of("xz", "-dcf", module))
        shutil.copy(shutil.which("busybox"), early)
        (early / "init").write_text(INIT)
        (early / "init").chmod(0o755)
        self.initramfs.write_bytes(output_of("sh", "-c", "find . | cpio --quiet -o -H newc", cwd=early))
