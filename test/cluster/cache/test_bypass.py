"""`cistern run --bypass`: programs read the cache's files themselves, and can't tell."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from harness import BUILD, MIB, NOBODY, blob, cistern

SIZE = 9 * MIB + 123
PRELUDE = """
import ctypes, mmap, os, random, subprocess, sys
MIB = 1 << 20
blob = lambda seed, size: random.Random(str(seed)).randbytes(size)
SIZE = 9 * MIB + 123
DATA = blob("large", SIZE)
def pause():
    print(flush=True)
    input()
def cached_files():
    links = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
    return [link for link in links if os.path.exists(link) and "/chunks-" in os.readlink(link)]
"""


def lay_down(path, seed, size=SIZE):
    path.write_bytes(blob(seed, size))
    os.utime(path, (1.6e9, 1.6e9))


@pytest.fixture
def mount(tasks, start, store):
    """`tasks` comes first, so that it detaches no mount while the job is still ending."""

    def mount(nodes=1, **settings):
        lay_down(store.disk / "large", "large")
        lay_down(store.disk / "other", "other")
        job = start(nodes, "--no-passthrough", **settings)
        cistern("warm", "--everywhere", job[0].path)
        return job

    return mount


@pytest.fixture
def program(tasks, store):
    """Starts Python under --bypass, in a mount."""

    def program(node, script):
        command = "cistern", "run", "--bypass", store.path, node.path, "--", "env", f"--chdir={node.path}"
        return tasks.spawn(*command, sys.executable, "-c", PRELUDE + textwrap.dedent(script))

    return program


def await_pause(process):
    assert process.stdout.readline() == "\n", process.communicate()[1]


def resume(tasks, process):
    process.stdin.write("\n")
    return tasks.finish(process)


def bypassed(node):
    return tuple(node.status()["bypass"].values())


def test_reads_and_mappings_go_past_the_daemon_and_are_counted(mount, program, tasks):
    (node,) = mount()
    script = """
        assert open("large", "rb").read() == DATA
        fd = os.open("large", os.O_RDONLY)
        assert os.pread(fd, 2 * MIB, 5) == DATA[5 : 5 + 2 * MIB]
        parts = bytearray(3), bytearray(MIB - 3)
        assert os.preadv(fd, parts, 100) == MIB and b"".join(parts) == DATA[100 : MIB + 100]
        whole = ctypes.create_string_buffer(MIB)
        part = (ctypes.c_size_t * 2)(ctypes.addressof(whole), MIB)
        assert ctypes.CDLL(None).preadv2(fd, part, 1, ctypes.c_long(7), 0) == MIB and whole.raw == DATA[7 : MIB + 7]
        assert os.readv(fd, parts) == MIB and b"".join(parts) == DATA[:MIB]
        assert (os.pread(fd, MIB, SIZE - 3), os.pread(fd, MIB, SIZE + 1)) == (DATA[-3:], b"")
        assert mmap.mmap(fd, 0, access=mmap.ACCESS_READ)[:] == DATA
        private = mmap.mmap(fd, 0, access=mmap.ACCESS_COPY)
        private[:5] = b"spoil"
        assert os.read(fd, MIB) == DATA[MIB : 2 * MIB] and os.pread(fd, MIB, 0) == DATA[:MIB]
        assert os.open("other", os.O_RDONLY) < 10
        os.close(fd)
        assert not cached_files()
    """
    tasks.finish(program(node, script))
    assert bypassed(node) == (SIZE + 7 * MIB + 3, 2 * SIZE)
    assert node.read_bytes("local") == 0
    assert "straight from the cache" in cistern("status", node.path).stdout


def test_small_reads_and_small_uncached_or_written_files_go_through_the_mount(mount, program, tasks, store):
    (node,) = mount()
    lay_down(store.disk / "small", "small", MIB + 1)
    lay_down(store.disk / "uncached", "uncached")
    (node / "written").write_bytes(blob("written", SIZE))
    node.drain()
    node.refresh()
    cistern("warm", node / "small")
    script = """
        for name in "small", "uncached", "written":
            assert open(name, "rb").read() == blob(name, os.path.getsize(name))
        with open("large", "rb", buffering=0) as file:
            assert b"".join(iter(lambda: file.read(8192), b"")) == DATA
        with open("other", "r+b") as file:
            mmap.mmap(file.fileno(), 0)[:3] = b"new"
        assert open("other", "rb").read() == b"new" + blob("other", SIZE)[3:]
    """
    tasks.finish(program(node, script))
    assert bypassed(node) == (0, 0)


def test_dup_fork_and_exec_share_one_offset(mount, program, tasks):
    (node,) = mount()
    script = """
        fd = os.open("large", os.O_RDONLY)
        assert os.read(fd, MIB) == DATA[:MIB]
        assert os.read(os.dup(fd), MIB) == DATA[MIB : 2 * MIB]
        if os.fork() == 0:
            os._exit(os.read(fd, MIB) != DATA[2 * MIB : 3 * MIB])
        assert os.wait()[1] == 0
        dd = "dd", "bs=1M", "count=1", "status=none"
        assert subprocess.check_output(dd, stdin=fd) == DATA[3 * MIB : 4 * MIB]
        assert subprocess.check_output(dd, stdin=fd, env={"PATH": os.defpath}) == DATA[4 * MIB : 5 * MIB]
        assert os.lseek(fd, 10, os.SEEK_CUR) == 5 * MIB + 10
        assert os.read(fd, SIZE) == DATA[5 * MIB + 10 :]
        assert (os.lseek(fd, 0, os.SEEK_CUR), os.read(fd, 1)) == (SIZE, b"")
    """
    tasks.finish(program(node, script))
    assert bypassed(node) == (SIZE - MIB - 10, 0)


def test_descriptors_that_change_behind_the_librarys_back_give_their_own_bytes(mount, program, tasks):
    (node,) = mount()
    script = """
        fd = os.open("large", os.O_RDONLY)
        assert os.read(fd, MIB) == DATA[:MIB]
        os.dup2(os.open("other", os.O_RDONLY), fd)
        assert os.read(fd, MIB) == blob("other", SIZE)[:MIB]
        assert os.read(fd, MIB) == blob("other", SIZE)[MIB : 2 * MIB]

        (own,) = (int(os.path.basename(link)) for link in cached_files())
        os.dup2(os.open("/dev/zero", os.O_RDONLY), own)
        assert os.read(fd, MIB) == blob("other", SIZE)[2 * MIB : 3 * MIB]
        os.close(fd)
        assert os.read(own, 3) == bytes(3)
    """
    tasks.finish(program(node, script))
    assert bypassed(node)[0] >= 2 * MIB


def test_threads_children_and_signal_handlers_that_share_a_descriptor_read_each_block_once(mount, tasks, store):
    (store.disk / "numbers").write_bytes(b"".join(number.to_bytes(8, "little") * 4096 for number in range(4096)))
    (node,) = mount()
    tasks.run("cistern", "run", "--bypass", store.path, node.path, "--", BUILD / "shared_reader", node / "numbers")
    assert bypassed(node)[0] > 64 * MIB


@pytest.mark.parametrize("change", ["write", "truncate", "append"])
def test_a_read_sees_a_change_on_its_node_at_once(mount, program, tasks, change):
    (node,) = mount()
    script = f"""
        fd = os.open("large", os.O_RDONLY)
        assert os.pread(fd, MIB, 0) == DATA[:MIB] and cached_files()
        pause()
        now = dict(write=b"new" + DATA[3:], truncate=DATA[:5], append=DATA + b"new")["{change}"]
        assert os.read(fd, 2 * SIZE) == now and os.lseek(fd, 0, os.SEEK_CUR) == len(now)
    """
    reader = program(node, script)
    await_pause(reader)
    if change == "truncate":
        os.truncate(node / "large", 5)
    else:
        with open(node / "large", "r+b" if change == "write" else "ab") as file:
            file.write(b"new")
    resume(tasks, reader)


def test_a_lock_shows_what_another_node_has_rewritten(mount, program, tasks):
    a, b = mount(2)
    script = """
        import fcntl
        fd = os.open("large", os.O_RDONLY)
        assert os.pread(fd, MIB, 0) == DATA[:MIB] and cached_files()
        pause()
        fcntl.flock(fd, fcntl.LOCK_SH)
        assert os.pread(fd, MIB, 0) == b"new" + DATA[3:MIB]
    """
    reader = program(a, script)
    await_pause(reader)
    with open(b / "large", "r+b") as file:
        file.write(b"new")
    resume(tasks, reader)


def test_a_file_that_is_replaced_outside_keeps_its_old_readers_and_gets_new_ones(mount, program, tasks, store):
    (node,) = mount()
    script = """
        old = os.open("large", os.O_RDONLY)
        assert os.read(old, MIB) == DATA[:MIB]
        pause()
        assert open("large", "rb").read() == open("large", "rb").read() == blob("new", SIZE)
        assert os.read(old, MIB) == DATA[MIB : 2 * MIB]
    """
    reader = program(node, script)
    await_pause(reader)
    (store.disk / "new").write_bytes(blob("new", SIZE))
    (store.disk / "new").rename(store.disk / "large")
    node.refresh()
    resume(tasks, reader)


@pytest.mark.parametrize("restarts", [False, True], ids=["by its daemon", "by the next"])
def test_eviction_leaves_mappings_and_descriptors_their_bytes(mount, tasks, restarts):
    (node,) = mount(cache="32M")
    script = """
        fd = os.open("large", os.O_RDONLY)
        mapped = mmap.mmap(fd, 0, access=mmap.ACCESS_READ)
        assert cached_files()
        pause()
        assert mapped[:] == DATA
    """
    if restarts:
        script += "    assert os.pread(fd, SIZE, 0) == DATA"
    else:
        script = script.replace("pause()", "os.close(fd); pause()")
    environment = {"LD_PRELOAD": str(BUILD / "libcistern-bypass.so")}
    reader = tasks.spawn(sys.executable, "-c", PRELUDE + textwrap.dedent(script), cwd=node.path, env=environment)
    await_pause(reader)
    if restarts:
        node.crash()
        node.mount_again()
    (node / "checkpoint").write_bytes(blob(0, 28 * MIB))
    resume(tasks, reader)


def test_open_files_leave_half_of_the_cache_to_a_save(mount, tasks, program):
    (node,) = mount(cache="32M")
    script = """
        descriptors = {name: os.open(name, os.O_RDONLY) for name in ("large", "other")}
        assert all(os.read(fd, SIZE) == blob(name, SIZE) for name, fd in descriptors.items())
        assert len(cached_files()) == 1
        pause()
    """
    reader = program(node, script)
    await_pause(reader)
    (node / "checkpoint").write_bytes(blob(0, node.status()["cache"]["capacity_bytes"] // 2))
    assert node.status()["overflow"]["backing_bytes"] == 0
    resume(tasks, reader)


def test_with_a_dead_daemon_reads_fail_or_are_right_and_never_hang(mount, tasks):
    (node,) = mount()
    script = """
        granted, fresh = os.open("large", os.O_RDONLY), os.open("other", os.O_RDONLY)
        assert os.read(granted, MIB) == DATA[:MIB]
        pause()
        assert os.read(granted, MIB) == DATA[MIB : 2 * MIB]
        try:
            os.read(fresh, MIB)
        except OSError as error:
            print(error.strerror)
    """
    environment = {"LD_PRELOAD": str(BUILD / "libcistern-bypass.so")}
    reader = tasks.spawn(sys.executable, "-c", PRELUDE + textwrap.dedent(script), cwd=node.path, env=environment)
    await_pause(reader)
    node.crash()
    assert "not connected" in resume(tasks, reader).stdout


def test_a_new_daemon_revokes_what_its_predecessor_has_granted(mount, program, tasks):
    (node,) = mount()
    script = """
        large = os.open("large", os.O_RDONLY)
        assert os.pread(large, MIB, 0) == DATA[:MIB]
        pause()
        assert os.pread(large, MIB, 0) == b"new" + DATA[3:MIB]
    """
    reader = program(node, script)
    await_pause(reader)
    assert bypassed(node)[0] == MIB
    node.kill_daemon()
    with open(node / "large", "r+b") as file:
        file.write(b"new")
    resume(tasks, reader)


def test_many_open_files_leave_the_program_most_of_its_descriptors(mount, program, tasks):
    (node,) = mount()
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        for _ in range(110):
            assert os.read(os.open("large", os.O_RDONLY), MIB) == DATA[:MIB]
    """
    tasks.finish(program(node, script))
    assert bypassed(node) == (8 * MIB, 0)


@pytest.mark.parametrize(("namespaces", "served"), [("-Urmpf", SIZE), ("-Urmpfn", 0)], ids=["host's network", "own"])
def test_an_ordinary_user_reads_in_place_from_a_container_that_can_not_see_the_cache(tasks, guest, namespaces, served):
    project = guest.home / "project"
    project.mkdir()
    lay_down(project / "large", "large")
    os.chown(project, NOBODY, NOBODY)
    inside = f"mount -t tmpfs tmpfs {tasks.scratch}; dd if={project}/large bs=1M status=none | cksum"
    script = f"cistern warm {project} >&2; unshare {namespaces} sh -ec '{inside}'; cistern status {project} --json"
    environment = {"ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":verify_asan_link_order=0"}
    command = "cistern", "run", "--bypass", "--in-place", project, "--", "sh", "-ec", script
    checksum, status = tasks.run(*guest.prefix, *command, env=environment).stdout.splitlines()
    assert checksum.split()[:2] == subprocess.check_output(["cksum", project / "large"], text=True).split()[:2]
    assert json.loads(status)["bypass"]["read_bytes"] == served


def test_other_preloaded_libraries_stay_and_it_needs_no_other(tasks, store):
    command = "cistern", "run", "--bypass", store.path, "m", "--", "printenv", "LD_PRELOAD"
    environment = {"LD_PRELOAD": "libm.so.6", "ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":verify_asan_link_order=0"}
    library = BUILD / "libcistern-bypass.so"
    assert tasks.run(*command, env=environment).stdout == f"libm.so.6:{library}\n"
    assert b"GLIBC_" not in library.read_bytes() and b"libstdc++.so" not in library.read_bytes()


def test_a_missing_library_is_named_before_anything_is_mounted(tasks, store, folder):
    lone = shutil.copy(BUILD / "cistern", folder)
    errors = tasks.run(lone, "run", "--bypass", store.path, "m", "--", "true", status=1).stderr
    assert "libcistern-bypass.so" in errors and not (folder / "m").exists()


@pytest.mark.slow
@pytest.mark.skipif("PYTORCH_PYTHON" not in os.environ, reason="needs PYTORCH_PYTHON, which `--full` sets with conda")
def test_pytorch_safetensors_and_hdf5_load_the_same_tensors(tasks, start, store):
    script = os.environ["PYTORCH_PYTHON"], os.path.join(os.path.dirname(__file__), "../../pytorch/formats.py")
    tasks.run(*script, "save", store.disk)
    (node,) = start(1, "--no-passthrough")
    cistern("warm", node.path)
    for loader in "torch", "torch-mapped", "safetensors", "hdf5", "loader":
        before = sum(bypassed(node))
        tasks.run("cistern", "run", "--bypass", store.path, node.path, "--", *script, loader, node.path)
        assert sum(bypassed(node)) - before > 8 * MIB, loader
