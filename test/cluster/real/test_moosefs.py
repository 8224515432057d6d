"""The model test on MooseFS, a real distributed file system, with a client for each node."""

import os
import subprocess
import time

import pytest

from harness import UNPACKED, detach, is_mounted, wait_for
from test_model import CALLS, compare

PACKAGES = UNPACKED / "moosefs"
UNCACHED = "mfsattrcacheto=0,mfsentrycacheto=0,mfsdirentrycacheto=0,mfsxattrcacheto=0,mfscachemode=NO"


class MooseFs:
    """Its servers and clients are on one host of the test's own network. `disk` is a client that caches nothing."""

    kind, tick_ns = "moosefs", 10**9
    lacks = "punch", "allocate", "rename_without_replacing"

    def __init__(self, folder, hosts):
        self.folder, self.processes, self.mounts = folder / "moosefs", [], []
        self.prefix = "nsenter", f"--net=/run/netns/{hosts.add(1).names[0]}"

    def spawn(self, program, *arguments):
        libraries = ":".join(str(library.parent) for library in PACKAGES.rglob("libmfsio.so*"))
        command = *self.prefix, next(PACKAGES.glob(f"usr/*bin/{program}")), *arguments
        self.processes.append(subprocess.Popen(command, env=os.environ | {"LD_LIBRARY_PATH": libraries}))

    def serve(self, program, **settings):
        data = self.folder / program
        data.mkdir(parents=True)
        (data / "metadata.mfs").write_text("MFSM NEW")
        settings |= {"WORKING_USER": "root", "WORKING_GROUP": "root", "DATA_PATH": data, "NICE_LEVEL": 0}
        (data / "settings").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
        self.spawn(program, "-f", "-c", data / "settings")

    def start(self):
        (self.folder / "chunks").mkdir(parents=True)
        (self.folder / "exports").write_text("* / rw,alldirs,admin,maproot=0:0\n")
        (self.folder / "disks").write_text(f"{self.folder}/chunks\n")
        self.serve("mfsmaster", EXPORTS_FILENAME=self.folder / "exports")
        listening = *self.prefix, "ss", "-Htl", "sport = 9421"
        wait_for(lambda: subprocess.check_output(listening), "the master")
        self.serve("mfschunkserver", MASTER_HOST="10.77.0.1", HDD_CONF_FILENAME=self.folder / "disks")
        self.disk = self.mount("-o", UNCACHED)
        wait_for(lambda: os.statvfs(self.disk).f_bavail, "the chunk server", 60)

    def mount(self, *options):
        path = self.folder / f"client-{len(self.mounts)}"
        path.mkdir()
        self.mounts.append(path)
        self.spawn("mfsmount", path, "-f", "-H", "10.77.0.1", *options)
        wait_for(lambda: is_mounted(path), "a client to mount")
        return path

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        for path in self.mounts:
            detach(path)


@pytest.fixture
def moosefs(folder, hosts):
    if not PACKAGES.exists():
        pytest.skip("needs MooseFS, which `tools/dev test --real` fetches")
    moosefs = MooseFs(folder, hosts)
    try:
        moosefs.start()
        yield moosefs
    finally:
        moosefs.close()


@pytest.fixture
def start(moosefs, plan_job):
    def with_a_client_each(nodes, client_options=()):
        job = plan_job(nodes)
        for node in job:
            node.backing = moosefs.mount(*client_options)
        return job.mount()

    return with_a_client_each


def test_a_time_that_is_set_just_after_a_write_has_drained_stays(moosefs, start):
    paths = [moosefs.disk / str(number) for number in range(10)]
    for path in paths:
        path.write_bytes(bytes(9000))
        os.utime(path, (1, 1))
    _, writer = start(2)
    for path in paths:
        with open(writer.path / path.name, "r+b") as file:
            file.write(b"patch")
        writer.drain()
        os.utime(writer.path / path.name, (5, 5))
        writer.drain()
    # A client reports the times of its writes once a second.
    time.sleep(2.5)
    assert [path.stat().st_mtime for path in paths] == [5] * len(paths)


def test_a_node_whose_client_remembers_a_name_patches_the_file_that_has_it_now(moosefs, start):
    for name in "model", "next":
        (moosefs.disk / name).write_bytes(name.encode() * 1000)
    first, writer = start(2, ("-o", "mfsentrycacheto=4"))
    (first.path / "model").rename(first.path / "last")
    (first.path / "next").rename(first.path / "model")
    (writer.backing / "model").stat()
    first.drain()
    with open(writer.path / "model", "r+b") as file:
        file.write(b"NEXT")
    writer.drain()
    assert [(moosefs.disk / name).read_bytes()[:5] for name in ("last", "model")] == [b"model", b"NEXTn"]


@pytest.mark.deadline(600)
@pytest.mark.parametrize("seed", range(3))
def test_random_calls_on_any_node_give_what_a_plain_directory_gives(moosefs, start, folder, seed):
    compare(start, moosefs, folder / "plain", f"moosefs {seed}", CALLS, ())
