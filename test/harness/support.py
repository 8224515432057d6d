"""Small things about files and mounts."""

import contextlib
import hashlib
import os
import random
import signal
import stat
import subprocess
import tempfile
import threading
import time
from pathlib import Path

BUILD = Path(os.environ.get("BUILD_DIR", Path(__file__).parents[2] / "build/release")).absolute()
# Where tools/dev puts what it fetches.
UNPACKED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "cistern"
MIB = 1 << 20

# Protocol Buffers' headers annotate containers that its uninstrumented library then grows.
# Deep stacks, which are mostly Asio's, make each allocation slow.
os.environ.setdefault("ASAN_OPTIONS", "detect_container_overflow=0:malloc_context_size=10")
# A shell has its background jobs ignore it, and so all that they start.
signal.signal(signal.SIGINT, signal.default_int_handler)
# These may run inside a job, but are no part of it.
for _name in list(os.environ):
    if _name.startswith(("SLURM_", "PBS_", "LSB_", "LSF_", "OMPI_", "TORCHELASTIC_", "PMI", "MPI_", "PALS_", "FLUX_")):
        del os.environ[_name]
for _name in "RANK", "WORLD_SIZE", "JOB_COMPLETION_INDEX":
    os.environ.pop(_name, None)


def blob(seed, size):
    return random.Random(str(seed)).randbytes(size)


def wait_for(condition, what, timeout=30, pause=0.01):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(pause)
    return result


def is_mounted(path):
    """Asks the mount table, since the mount itself may be dead."""
    escaped = os.fsencode(path)
    for special in b"\\ \t\n":
        escaped = escaped.replace(bytes([special]), b"\\%03o" % special)
    return any(line.split()[4] == escaped for line in Path("/proc/self/mountinfo").read_bytes().splitlines())


def detach(path):
    if is_mounted(path):
        subprocess.run(["fusermount3", "-uz", path], check=False, timeout=30)


@contextlib.contextmanager
def workspace(deadline=900):
    """A scratch folder, and a stack for what must end before it goes. The deadline ends those too."""
    with tempfile.TemporaryDirectory(prefix="cistern-") as folder, contextlib.ExitStack() as cleanup:
        timer = threading.Timer(deadline, cleanup.close)
        timer.daemon = True
        timer.start()
        yield Path(folder).resolve(), cleanup


def evict(path, sync=False):
    """Drops a file's pages from memory; unwritten ones only with `sync`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if sync:
            os.fdatasync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)


def snapshot(root, times=True, tick_ns=1):
    """Names, bytes, modes and times of a tree, without the folder where nodes meet."""
    found = {}
    for directory, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".cistern"]
        for path in (Path(directory, name) for name in folders + files):
            status = path.lstat()
            content = None
            if stat.S_ISLNK(status.st_mode):
                content = os.readlink(path)
            elif stat.S_ISREG(status.st_mode):
                content = status.st_size, hashlib.sha1(path.read_bytes()).hexdigest()
            elif not stat.S_ISDIR(status.st_mode):
                content = status.st_rdev
            found[str(path.relative_to(root))] = (
                oct(status.st_mode),
                content,
                status.st_mtime_ns // tick_ns if times else None,
            )
    return found
