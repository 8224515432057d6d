"""A user without privilege who can use FUSE, as on a cluster. Needs root."""

import os
import stat
import subprocess
import sys
from pathlib import Path

from .support import BUILD

NOBODY = 65534


class Guest:
    """Has a mount namespace of its own, with a FUSE device that is open to all, and a way to the programs."""

    def __init__(self, folder, *also_needed):
        folder.chmod(0o755)
        private = folder / "private"
        private.mkdir()
        script = [f"mount -t tmpfs tmpfs {private}", f"mknod -m 666 {private}/fuse c 10 229"]
        script += [f"mount --bind {private}/fuse /dev/fuse"]
        needed = BUILD, Path(sys.prefix), *also_needed
        for index, path in enumerate(needed):
            script += [f"mkdir {private}/{index}", f"mount --bind {path} {private}/{index}"]
        closed = {above for path in needed for above in path.parents if not above.stat().st_mode & stat.S_IXOTH}
        script += [f"mount -t tmpfs tmpfs {above}" for above in sorted(closed)[:1]]
        for index, path in enumerate(needed):
            script += [f"mkdir -p {path}", f"mount --bind {private}/{index} {path}"]
        command = ["unshare", "--mount", "sh", "-ec", "; ".join([*script, "echo", "exec cat"])]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline(), "can't set up the namespace"
        self.as_root = ["nsenter", f"--target={self.holder.pid}", "--mount"]
        self.prefix = [*self.as_root, *as_user(NOBODY)]
        self.home = folder / "home"
        self.home.mkdir()
        os.chown(self.home, NOBODY, NOBODY)

    def close(self):
        self.holder.communicate()


def as_user(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
