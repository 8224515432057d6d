"""`start` and `stop` without Slurm; test_slurm.py has them with it."""

import os
import signal
import time

import pytest

from harness import is_mounted, wait_for


@pytest.mark.parametrize("launcher", [(), ("--launcher", "env A=b")], ids=["alone", "launched"])
def test_a_mount_lasts_from_start_to_stop(tasks, store, folder, launcher):
    for turn in "first", "second":
        tasks.run("cistern", "start", store.path, "m", *launcher)
        assert "mounted already" in tasks.run("cistern", "start", store.path, "m", *launcher).stderr
        assert (
            tasks.run("cistern", "start", store.path, "m", "--read-only", *launcher, status=1).stderr.count("\n") == 1
        )
        (folder / "m" / turn).write_text(turn)
        with open(folder / "m" / turn):
            errors = tasks.run("cistern", "stop", "m", status=1).stderr
            assert ("busy" in errors, f"on {os.uname().nodename}:" in errors) == (True, bool(launcher))
        tasks.run("cistern", "stop", "m")
        assert (is_mounted(folder / "m"), tasks.processes(), (store.disk / turn).read_text()) == (False, [], turn)


@pytest.mark.parametrize(("launcher", "cause"), [("env", "backing directory"), ("no-such-launcher", "not found")])
def test_a_start_that_fails_says_why(tasks, launcher, cause):
    errors = tasks.run("cistern", "start", "missing", "m", "--launcher", launcher, status=1).stderr
    assert (cause in errors, errors.count("\n"), tasks.processes()) == (True, 1, [])


def test_several_nodes_without_slurm_need_a_launcher(tasks, store):
    job = {"LSB_JOBID": "1", "LSB_MCPU_HOSTS": "a 1 b 1"}
    assert "--launcher" in tasks.run("cistern", "start", store.path, "m", env=job, status=2).stderr


def test_after_sigterm_the_mount_stays_for_as_long_as_the_job_has_a_process(tasks, store, folder):
    job = {"PBS_JOBID": f"{os.getpid()}.test"}
    tasks.run("cistern", "start", store.path, "m", env=job)
    saver = tasks.spawn("sh", "-c", "cat; echo saved > m/file", env=job)
    os.kill(*tasks.daemons(), signal.SIGTERM)
    time.sleep(1)
    tasks.finish(saver)
    wait_for(lambda: not tasks.daemons(), "the daemon to end")
    assert (is_mounted(folder / "m"), (store.disk / "file").read_text()) == (False, "saved\n")
