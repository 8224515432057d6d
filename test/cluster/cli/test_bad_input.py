"""Each mistake gets one line with its cause and remedy, and leaves nothing mounted."""

import os
import shutil
import subprocess

import pytest

from harness import BUILD, cistern, detach, is_mounted, wait_for


@pytest.fixture
def refuse(plan_job, store, folder):
    def refuse(status, cause, *options, backing=store.path, mount_point=folder / "refused", **how):
        was_mounted = is_mounted(mount_point)
        cache = [] if "--cache" in options else ["--cache", folder / "own cache"]
        result = cistern("mount", backing, mount_point, *cache, *options, check=False, **how)
        is_now_mounted = is_mounted(mount_point)
        if not was_mounted:
            detach(mount_point)
        assert (result.returncode, result.stdout, is_now_mounted) == (status, "", was_mounted), result.stderr
        assert result.stderr.count("\n") == 1
        assert cause in result.stderr
        assert "; " in result.stderr or ": give" in result.stderr or "so with" in result.stderr, "no remedy"

    return refuse


def as_root_with(*tools):
    if os.geteuid() != 0 or not all(map(shutil.which, tools)):
        pytest.skip(f"needs root and {', '.join(tools)}")


def test_a_missing_backing_directory(refuse, folder):
    refuse(1, "No such file", backing=folder / "missing")
    refuse(1, r"odd\x0a\xff", backing=folder / os.fsdecode(b"odd\n\xff"))
    (folder / "file").touch()
    refuse(1, "Not a directory", backing=folder / "file")


def test_an_unreadable_backing_directory(refuse, folder):
    (folder / "closed").mkdir(0)
    powerless = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    refuse(1, "Permission denied", backing=folder / "closed", prefix=powerless)


def test_a_busy_mount_point(refuse, start, folder):
    (node,) = start(1)
    refuse(1, "busy", mount_point=node.path)
    assert node.status()["pid"] == node.pid
    (folder / "full").mkdir()
    (folder / "full/file").touch()
    refuse(1, "holds files", mount_point=folder / "full")
    refuse(1, "not a directory", mount_point=folder / "full/file")


def test_a_mount_point_or_cache_inside_the_backing_directory(refuse, store, folder):
    refuse(1, "inside the backing directory", mount_point=store.path / "inner")
    (folder / "alias").symlink_to(store.path)
    refuse(1, "inside the backing directory", mount_point=folder / "alias/inner")
    refuse(1, "inside the backing directory", "--cache", store.path / "cache")
    assert os.listdir(store.disk) == []


def test_a_cache_in_use_by_another_daemon_is_not_recovered(start):
    (node,) = start(1)
    (node / "file").write_bytes(b"data")
    assert "in use by another daemon" in cistern("recover", "--cache", node.cache, check=False).stderr
    assert (node / "file").read_bytes() == b"data"


def test_a_cache_of_a_newer_format_is_left_untouched(refuse, folder):
    (folder / "newer/cistern-cache/data").mkdir(parents=True)
    (folder / "newer/cistern-cache/format").write_text("cistern cache format 3\n")
    refuse(1, "newer format", "--cache", folder / "newer")
    assert sorted(os.listdir(folder / "newer/cistern-cache")) == ["data", "format"]


@pytest.mark.parametrize("size", ["lots", "", "-1G", "1,5G", "10X", "1M", "1e99G"])
def test_a_malformed_size(refuse, folder, size):
    refuse(2, "--cache", "--cache", f"{folder}/cache:{size}")


def test_malformed_options(refuse):
    refuse(2, "--rank", "--nodes", 2, "--rank", 2)
    refuse(2, "is a size", "--cache", "100G")
    refuse(2, "--nodes", "--nodes", 0)
    refuse(2, "--nodes", env=os.environ | {"CISTERN_NODES": "many"})
    refuse(2, "--peer-timeout", "--peer-timeout", -1)
    refuse(2, "--copies", "--copies", 2)
    refuse(2, "--copies", "--nodes", 2, "--copies", 0)
    refuse(2, "--fsync", "--fsync", "always")
    refuse(2, "--job", "--job", "../other")
    refuse(2, "--unknown", "--unknown")
    refuse(1, "port", "--listen", "127.0.0.1:99999")


@pytest.mark.parametrize("rank", [0, 1])
def test_a_duplicate_rank(refuse, start, rank):
    a, b = start(2)
    refuse(1, f"rank {rank}", "--nodes", 2, "--rank", rank, "--listen", "127.0.0.1")
    (a / "file").touch()
    assert (b / "file").exists()


@pytest.mark.parametrize("rank", [0, 1])
def test_nodes_that_never_arrive(refuse, store, rank):
    refuse(1, "never arrived", "--nodes", 3, "--rank", rank, "--listen", "127.0.0.1", "--meet-timeout", 1)
    assert os.listdir(store.disk) == []


def test_a_node_that_disagrees_with_rank_0_and_a_mount_that_is_interrupted(refuse, store, folder):
    meeting = ["--listen", "127.0.0.1", "--job-dir", folder / "job"]
    command = [BUILD / "cistern", "mount", store.path, folder / "first", "--cache", folder / "cache", "--nodes", "2"]
    with subprocess.Popen([*command, *meeting]) as first:
        try:
            refuse(1, "--nodes 2", "--nodes", 3, "--rank", 1, *meeting)
            refuse(1, "another backing directory", "--nodes", 2, "--rank", 1, *meeting, backing=folder / "cache")
        finally:
            first.terminate()
    wait_for(lambda: not (folder / "job").exists(), "the daemon to give up")


def test_no_fuse_device(refuse):
    as_root_with("unshare")
    hide_devices = 'mount -t tmpfs none /dev && mknod /dev/null c 1 3 && exec "$@"'
    refuse(1, "/dev/fuse", prefix=["unshare", "--mount", "sh", "-c", hide_devices, "-"])


@pytest.mark.parametrize("command", ["status", "drain", "unmount"])
def test_a_command_on_what_is_no_mount(folder, command):
    result = cistern(command, folder, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "not one of your Cistern mounts" in result.stderr
    assert cistern(command, check=False).returncode == (0 if command == "status" else 2)
