"""What programs do in the guests: `workloads.py FUNCTION ARGUMENT...`. A file's bytes follow from a seed."""

import fcntl
import json
import mmap
import os
import random
import signal
import stat
import subprocess
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MIB = 1 << 20
SHARDS = {"model": 9 * MIB + 5, "optimizer": 3 * MIB, "meta": 700}


def content(seed, size):
    """No two blocks of 4 KiB are alike, in one file or in two. Quick enough for an emulated processor."""
    noise = random.Random(seed).randbytes(4096 - 16)
    return b"".join(b"%016x" % block + noise for block in range(size // 4096 + 1))[:size]


def put(path, data, sync=False):
    with open(path, "wb") as file:
        file.write(data)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def write(path, seed, size, sync=""):
    put(path, content(seed, int(size)), bool(sync))


def verify(path, seed, size):
    found = Path(path).read_bytes()
    if found != content(seed, int(size)):
        sys.exit(f"{path} has the wrong bytes: {len(found)} for {size}, of which {found.count(0)} are zero")


def dataset(large):
    return {f"small-{n}": 1000 + 3001 * n for n in range(100)} | {"medium": 5 * MIB + 1, "large": int(large) * MIB + 7}


def make_data(folder, large):
    os.makedirs(folder)
    for name, size in dataset(large).items():
        write(f"{folder}/{name}", name, size)


def read_data(folder, large):
    assert sorted(os.listdir(folder)) == sorted(dataset(large))
    for name, size in dataset(large).items():
        verify(f"{folder}/{name}", name, size)


def map_files(folder):
    """Shared mappings of the dataset, of new files, small and large, and of one that is patched."""
    for name, size in dataset(40).items():
        with open(f"{folder}/data/{name}", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
            assert view[:] == content(name, size), name
    for size in 5000, 40 * MIB:
        with open(f"{folder}/mapped-{size}", "w+b") as file:
            file.truncate(size)
            view = mmap.mmap(file.fileno(), size)
        view[:] = content("mapped", size)
        view.close()
        verify(f"{folder}/mapped-{size}", "mapped", size)
    wanted = bytearray(content("patched", 40 * MIB))
    put(f"{folder}/patched", wanted)
    with open(f"{folder}/patched", "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
        view[MIB - 3 : MIB + 3] = wanted[MIB - 3 : MIB + 3] = b"patch!"
        view.flush()
    assert Path(f"{folder}/patched").read_bytes() == wanted


def mix_writes(folder):
    """A descriptor that can only write goes past the page cache, which readers and a mapping use meanwhile."""
    path = Path(folder, "mixed")
    path.write_bytes(b"a" * 5000)
    assert path.read_bytes() == b"a" * 5000
    writer = os.open(path, os.O_WRONLY)
    for letter in b"b", b"c":
        os.pwrite(writer, letter, 0)
        assert path.read_bytes() == letter + b"a" * 4999
    with open(path, "r+b", buffering=0) as file, mmap.mmap(file.fileno(), 0) as view:
        view[1:2] = b"m"
        os.pwrite(writer, b"d", 2)
        os.pwrite(writer, b"end", 5000)
        assert view[:4] == b"cmda" and file.read() == b"cmd" + b"a" * 4997 + b"end"
    os.close(writer)
    assert path.read_bytes()[:4] == b"cmda"
    path.unlink()


def outlive_daemons(root):
    """Kills the daemon three times, under a descriptor, a mapping, a lock, a working directory and a thread's calls."""

    def status():
        return json.loads(subprocess.check_output(["cistern", "status", "--json", root]))

    def keep_calling():
        while not done.is_set():
            os.mkdir("draft")
            os.rename("draft", "final")
            os.rmdir("final")

    os.mkdir(f"{root}/endured")
    os.chdir(f"{root}/endured")
    data, done = content("endured", 3_000_000), threading.Event()
    with open("file", "wb", 0) as file, open(f"{root}/data/large", "rb") as large, ThreadPoolExecutor() as pool:
        mapping = mmap.mmap(large.fileno(), 0, prot=mmap.PROT_READ)
        fcntl.flock(file, fcntl.LOCK_EX)
        calling = pool.submit(keep_calling)
        try:
            for part in range(3):
                file.write(data[part * 1_000_000 :][:1_000_000])
                os.kill(status()["pid"], signal.SIGKILL)
                assert os.listdir("/proc/self/cwd")
        finally:
            done.set()
        calling.result()
        assert mapping[:] == content("large", len(mapping))
        assert subprocess.run(["flock", "-n", "file", "true"], check=False).returncode == 1
    assert status()["restarts"] == 3


def tree(root):
    """A line for each name: its mode, and a file's size, links, mtime and checksum."""
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(set(folders) - {".cistern"})
        for path in (Path(folder, name) for name in sorted(folders + files)):
            found = path.lstat()
            more = os.readlink(path) if stat.S_ISLNK(found.st_mode) else ""
            if stat.S_ISREG(found.st_mode):
                more = f"{found.st_size} {found.st_nlink} {found.st_mtime_ns} {zlib.crc32(path.read_bytes()):08x}"
            print(path.relative_to(root), stat.filemode(found.st_mode), more)


def save(root, first, promises):
    """Checkpoints without end, of which only the small files are synced. Each is noted once it has been."""
    with open(promises, "a", buffering=1) as note:
        for step in range(int(first), int(first) + 99):
            os.mkdir(f"{root}/step-{step}.tmp")
            for name, size in SHARDS.items():
                write(f"{root}/step-{step}.tmp/{name}", f"{step}{name}", size, "sync" if name != "optimizer" else "")
                note.write(f"{step} {name}\n" if name != "optimizer" else "")
            os.rename(f"{root}/step-{step}.tmp", f"{root}/step-{step}")
            put(f"{root}/latest.tmp", b"%d" % step, sync=True)
            os.rename(f"{root}/latest.tmp", f"{root}/latest")
            folder = os.open(root, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
            note.write(f"{step} latest\n")
            time.sleep(1)


def audit(root, promises=os.devnull):
    """Nothing is torn, `latest` names a whole checkpoint, and each promise is kept."""
    root = Path(root)
    for folder in root.glob("step-*"):
        step = folder.name.removeprefix("step-").removesuffix(".tmp")
        shards = [name for name in os.listdir(folder) if not name.startswith(".cistern-")]
        assert folder.suffix == ".tmp" or sorted(shards) == sorted(SHARDS), f"{folder} is torn: {shards}"
        for name in shards:
            verify(folder / name, f"{step}{name}", SHARDS[name])
    latest = int((root / "latest").read_text()) if (root / "latest").exists() else -1
    assert latest < 0 or (root / f"step-{latest}").exists(), f"latest is {latest}, which is not there"
    for step, name in map(str.split, Path(promises).read_text().splitlines()):
        is_there = any((root / f"step-{step}{end}/{name}").exists() for end in ("", ".tmp"))
        assert latest >= int(step) if name == "latest" else is_there, f"{name} of step {step} is lost"


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
