"""Only the job's own daemons are served, and only its user can get at what they keep."""

import contextlib
import os
import shutil
import socket
import stat
from pathlib import Path

import pytest

from checks import assert_all_agree
from harness import blob, cistern, wait_for


def test_a_daemon_with_another_secret_is_refused_and_logged(start, store, folder):
    job = start(2)
    shutil.copytree(store.disk / ".cistern/default", folder / "forged")
    (folder / "forged/secret").write_bytes(blob("guess", 32))
    (folder / "forged/rank-1").unlink()
    options = "--nodes", 2, "--rank", 1, "--listen", "127.0.0.1", "--job-dir", folder / "forged", "--meet-timeout", 1
    result = cistern("mount", store.path, folder / "stranger", "--cache", folder / "its cache", *options, check=False)
    assert (result.returncode, "secret" in result.stderr) == (1, True)
    wait_for(lambda: "refused a peer" in job[0].log(), "the refusal")
    assert job[0].status()["epoch"] == 1


@pytest.mark.slow
def test_garbage_on_a_daemons_port_is_refused_and_logged(start, store):
    job = a, b = start(2)
    if "UCX 1.13 aborts" in a.log():
        return  # With that version the warning is all that is promised.
    host, port = a.status()["address"].split(":")
    for garbage in b"GET / HTTP/1.0\r\n\r\n" * 10, bytes(1000), *(blob(seed, 5000) for seed in range(20)):
        with socket.create_connection((host, int(port))) as stranger, contextlib.suppress(OSError):
            stranger.sendall(garbage)
            stranger.shutdown(socket.SHUT_WR)
            stranger.settimeout(1)
            stranger.recv(1)
    (b / "file").write_bytes(b"data")
    assert_all_agree(job, store)
    assert "refused a peer" in a.log()


def test_a_secret_that_others_can_read_is_refused(store, folder):
    (folder / "job").mkdir()
    (folder / "job/secret").write_bytes(bytes(32))
    (folder / "job/secret").chmod(0o644)
    result = cistern(
        "mount", store.path, folder / "mount", "--cache", folder / "cache", "--job-dir", folder / "job", check=False
    )
    assert (result.returncode, "not yours alone" in result.stderr) == (1, True)


def test_the_cache_the_secret_and_the_control_socket_are_private(start, store, folder):
    (folder / "cache0/cistern-cache").mkdir(mode=0o777, parents=True)
    a, _ = start(2)
    for path in a.cache / "cistern-cache", store.disk / ".cistern/default/secret", Path(f"/tmp/cistern-{os.geteuid()}"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
