import collections
import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from harness import Guest, Hosts, Job, SlowStore, Tasks

DEADLINE_SECONDS = 150

pytest.register_assert_rewrite("checkpoints", "checks")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Before `-m` selects."""
    seen = collections.Counter()
    for item in items:
        if (sampled := item.get_closest_marker("sampled")) and not item.get_closest_marker("slow"):
            if seen[item.function] % sampled.args[0]:
                item.add_marker(pytest.mark.slow)
            seen[item.function] += 1


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    item.failed = getattr(item, "failed", False) or report.failed
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"no test may be skipped in CI: {report.longrepr}"


@pytest.fixture
def folder(monkeypatch, tmp_path):
    if not os.access("/dev/fuse", os.R_OK | os.W_OK) or not shutil.which("fusermount3"):
        pytest.skip("needs /dev/fuse and fusermount3")
    path = Path(tempfile.mkdtemp(prefix="cistern-test-")).resolve()
    monkeypatch.setenv("HOME", str(tmp_path))
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture
def hosts(folder):
    """It must come before `store` among a test's arguments."""
    if os.geteuid() != 0 or not shutil.which("ip") or not shutil.which("nft"):
        pytest.skip("needs root, iproute2 and nftables")
    hosts = Hosts(folder)
    yield hosts
    hosts.close()


@pytest.fixture
def store(folder, request):
    """A test chooses what it imitates with `on_stores`."""
    store = SlowStore(folder, getattr(request, "param", "plain"))
    yield store
    store.close()


def start_deadline(request, store, close):
    """A call on a hung mount can't be interrupted, so the daemons are killed."""
    marked = request.node.get_closest_marker("deadline")
    seconds = marked.args[0] if marked else DEADLINE_SECONDS

    def expire():
        print(f"the test ran for over {seconds} s; its daemons are killed")
        store.process.kill()  # first, since a daemon that waits for it can't die
        close()

    deadline = threading.Timer(seconds, expire)
    deadline.start()
    return deadline


def assert_no_report(printed):
    for report in "Sanitizer", "runtime error", "Assertion", "terminate called":
        assert report not in printed


@pytest.fixture
def plan_job(folder, store, request):
    """Makes jobs that end with the test."""
    jobs = []

    def close():
        for job in jobs:
            job.close()

    def plan(nodes, backing=store.path):
        jobs.append(Job(folder, backing, nodes))
        return jobs[-1]

    deadline = start_deadline(request, store, close)
    yield plan
    try:
        if not request.node.failed:
            store.set(paused=0, steps=-1, bandwidth=0)
            for job in jobs:
                job.unmount()
    finally:
        deadline.cancel()
        close()
        nodes = [node for job in jobs for node in job]
        for node in nodes:
            print(f"--- rank {node.rank}\n{node.log()}{node.log('stderr.log')}")
    for node in nodes:
        assert_no_report(node.log("stderr.log"))


@pytest.fixture
def tasks(folder, store, request):
    tasks = Tasks(folder)
    deadline = start_deadline(request, store, tasks.close)
    yield tasks
    deadline.cancel()
    store.set(paused=0)
    tasks.close()
    print(tasks.logs("cisternd.log"), tasks.logs("stderr.log"))
    assert_no_report(tasks.logs("stderr.log"))


@pytest.fixture
def guest(folder, store, request):
    """A test may name further folders that the user needs as its parameter."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to be another user")
    guest = Guest(folder, *getattr(request, "param", ()))
    yield guest
    guest.close()


@pytest.fixture
def start(plan_job):
    """start(nodes, *options) mounts a job over the slow store."""
    return lambda nodes, *options, **settings: plan_job(nodes).mount(*options, **settings)


@pytest.fixture
def mount_tmpfs(folder):
    """mount_tmpfs(path, size) gives a small disk. It must come before `start` and `plan_job` among the arguments."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to mount a small disk")
    mounted = []

    def mount(path, size):
        path.mkdir(exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path], check=True)
        mounted.append(path)
        return path

    yield mount
    for path in mounted:
        subprocess.run(["umount", "--lazy", path], check=False)


@pytest.fixture
def slow_disk(folder):
    """It must come before `start` and `plan_job` among a test's arguments."""
    disk = SlowStore(folder / "slow")
    yield disk
    disk.close()
