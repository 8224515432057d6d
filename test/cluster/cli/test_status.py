"""`status`, and progress on a terminal."""

import contextlib
import errno
import json
import os
import pty
import re
import subprocess
import time

import pytest

from harness import BUILD, MIB, blob, cistern, wait_for


def on_terminal(*arguments):
    """What the command draws."""
    ours, theirs = pty.openpty()
    with subprocess.Popen([BUILD / "cistern", *map(str, arguments)], stdout=theirs, stderr=theirs):
        os.close(theirs)
        drawn = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while part := terminal.read(4096):
                drawn += part
    return drawn.decode()


def test_it_says_what_is_undrained_for_how_long_and_since_when(start, store):
    (node,) = start(1)
    assert "undrained    nothing" in cistern("status", node.path).stdout
    store.set(bandwidth=2 * MIB)
    before = time.time()
    (node / "weights").write_bytes(blob(0, 64 * MIB))
    after = time.time()
    wait_for(lambda: node.status()["drain"]["bytes_to_upload"] <= 52 * MIB, "part of the upload")
    drain = node.status()["drain"]
    assert before <= drain["complete_until"] <= after
    assert 0 < drain["bytes_per_second"] < 3 * MIB
    assert drain["seconds_left"] == pytest.approx(drain["bytes_to_upload"] / drain["bytes_per_second"], rel=0.1)
    text = cistern("status", node.path).stdout
    assert re.search(
        r"64.0 MiB in 2 changes.*: weights\ndrain +uploading .* MiB at .*iB/s, about .* left\nsafe up to ", text
    )


def test_it_says_what_holds_the_drain_back(start, store):
    (node,) = start(1)
    (node / "ck").mkdir()
    assert "waiting for the writes to pause" in cistern("status", node.path).stdout
    store.set(fail_write=errno.EDQUOT)
    (node / "ck/file").write_bytes(b"data")
    cistern("drain", node.path, "--timeout", 1, check=False)
    assert re.search("held up by .*ck/file.*quota", cistern("status", node.path).stdout)
    store.set(fail_write=0)


def test_it_asks_nothing_of_a_store_that_hangs(tasks, store):
    (store.disk / "project").mkdir()
    project = store.path / "project"
    script = f"echo > {project}/file; echo; read; cistern status {project} --all; cat"
    task = tasks.spawn("cistern", "run", "--in-place", project, "--job", "named", "--", "bash", "-c", script)
    task.stdout.readline()
    with store.paused():
        time.sleep(1.5)  # for what the kernel remembers of the store to expire
        print(file=task.stdin, flush=True)
        assert "in place" in task.stdout.readline()
        assert "named" in tasks.run("cistern", "status", project).stdout
    tasks.finish(task)


def test_all_nodes_are_shown_and_one_that_is_silent_is_named(start, store):
    (store.disk / "data").write_bytes(blob(0, MIB))
    job = a, _, c = start(3)
    (c / "data").read_bytes()
    statuses = json.loads(cistern("status", c.path, "--all", "--json").stdout)
    assert [status["pid"] for status in statuses] == [node.pid for node in job]
    assert "1.0 MiB from the backing store" in cistern("status", a.path, "--all").stdout
    with c.stopped():
        assert "2  does not answer" in cistern("status", a.path, "--all").stdout
        assert "does not answer" in cistern("status", c.path, check=False).stderr


def test_watching_ends_with_the_mount(start):
    (node,) = start(1)
    with subprocess.Popen([BUILD / "cistern", "status", node.path, "--watch", "--json"], stdout=-1) as watch:
        assert [json.loads(watch.stdout.readline())["pid"] for _ in range(2)] == [node.pid] * 2
        node.unmount()
        watch.stdout.read()
    assert watch.returncode == 0


@pytest.mark.parametrize(
    ("note", "cause"),
    [(None, "no status"), ("", "damaged"), ('{"format": 1}', "damaged"), ('{"format": 2}', "newer")],
)
def test_a_job_directory_without_a_good_status_gets_one_line(folder, note, cause):
    if note is not None:
        (folder / "status").write_text(note)
    result = cistern("status", "--job-dir", folder, check=False)
    assert (result.returncode, cause in result.stderr, result.stderr.count("\n")) == (1, True, 1)


def test_a_name_stays_text_in_the_job_directorys_status(start, store):
    a, _ = start(2)
    os.mkdir(os.fsencode(a.path) + b'/"\n\xff\x1b')
    job_directory = store.path / ".cistern/default"
    wait_for(lambda: r'"\x0a\xff\x1b' in cistern("status", "--job-dir", job_directory, check=False).stdout, "the note")
    assert str(job_directory) in cistern("status", "--job-dir", store.path).stdout


def test_long_waits_draw_progress_on_a_terminal_only(start, store, folder):
    (node,) = start(1)
    store.set(bandwidth=4 * MIB)
    (node / "file").write_bytes(blob(0, 24 * MIB))
    assert cistern("drain", node.path, "--timeout", 1, check=False).stderr.count("\r") == 0
    drawn = on_terminal("drain", node.path)
    assert re.search(r"draining \[#+-+\] .* at .*iB/s, about \d+ s left", drawn)
    assert drawn.endswith("\r\x1b[K")
    options = "--nodes", 2, "--listen", "127.0.0.1", "--meet-timeout", 2, "--cache", folder / "other"
    assert "1 of 2 nodes" in on_terminal("mount", store.path, folder / "alone", *options)


def test_logs_stay_small(start, store):
    (node,) = start(1)
    for _ in range(5000):
        with contextlib.suppress(PermissionError):
            (node / ".cistern").mkdir()
    with open(f"/proc/{node.pid}/fd/2", "ab") as printed:
        printed.write(bytes(MIB))
    logs = node.cache / "cistern-cache"
    wait_for(lambda: sum(log.stat().st_size for log in logs.glob("*.log")) < 400_000, "the logs to be cut")
    assert (logs / "cisternd.1.log").exists()


def test_a_healthy_job_logs_no_error(start):
    job = start(2)
    (job[0] / "file").write_text("data")
    job[0].drain()
    assert [line for node in job for line in node.log().splitlines() if "error]" in line.lower()] == []
