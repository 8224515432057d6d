"""`cistern run`, with the variables that launchers set."""

import errno
import fcntl
import json
import os
import re
import shutil
import signal
import sys
import time

import pytest

from harness import MIB, is_mounted, slurm_task, wait_for

PID = (
    "cistern status m --json | python -c 'import json, sys; print(json.load(sys.stdin)[\"pid\"], flush=True)'".replace(
        "python", sys.executable
    )
)
# A handler may run inside `print`, which is not reentrant; and one that is due as a call begins waits for its end.
COUNT_SIGNALS = """
import os, select, signal
for number in signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM, signal.SIGQUIT:
    signal.signal(number, lambda number, _: os.write(1, b"%d\\n" % number))
os.write(1, b"\\n")
while not select.select([0], [], [], 0.05)[0]:
    pass
open("m/saved", "w").write("saved")
"""


def run(store, script, *options, at="m"):
    return "cistern", "run", store.path, at, *options, "--", "sh", "-ec", script


def test_a_command_gets_its_words_and_streams_and_what_it_wrote_has_drained(tasks, store, folder):
    (store.disk / "data").write_text("data ")
    store.set(bandwidth=20 * MIB)
    script = 'cat m/data -; echo "$@" >&2; mkdir m/ck; head -c 8M /dev/zero > m/ck/shard'
    task = tasks.spawn(*run(store, script), "sh", "--help", "--", "a b")
    assert task.communicate("input") == ("data input", "--help -- a b\n")
    assert (task.returncode, (store.disk / "ck/shard").stat().st_size) == (0, 8 * MIB)
    assert (is_mounted(folder / "m"), tasks.processes(), sorted(os.listdir(store.disk))) == (False, [], ["ck", "data"])


@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("kill -KILL $$", 137)])
def test_a_command_that_fails_gives_its_status_after_the_drain(tasks, store, ending, status):
    tasks.run(*run(store, f"echo saved > m/file; {ending}"), status=status)
    assert (store.disk / "file").read_text() == "saved\n"


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["m", "python", "train.py"], 2, "`--`"),
        (["m", "--"], 2, "`--`"),
        (["--", "true"], 2, "MOUNTPOINT"),
        (["m", "--in-place", "--", "true"], 2, "leave MOUNTPOINT out"),
        (["m", "--cpus", "x", "--", "true"], 2, "--cpus"),
        (["m", "--cpus", "1000", "--", "true"], 1, "--cpus"),
        (["m", "--time-left", "soon", "--", "true"], 2, "--time-left"),
        (["m", "--", "no-such-program"], 127, "no-such-program"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing_running(tasks, store, words, status, cause):
    errors = tasks.run("cistern", "run", store.path, *words, status=status).stderr
    assert (cause in errors, errors.count("\n")) == (True, 1)
    wait_for(lambda: not tasks.daemons(), "a daemon that has given its error to exit", 5)


def test_data_that_cannot_drain_fails_a_command_that_succeeded(tasks, store):
    script = f"echo mine > m/file; echo theirs > {store.path}/file"
    assert "file" in tasks.run(*run(store, script, "--on-conflict", "hold"), status=3).stderr
    assert (store.disk / "file").read_text() == "theirs\n"


def test_eight_tasks_share_one_daemon_however_late_some_come(tasks, store):
    environment = slurm_task(tasks=8)
    started = [tasks.spawn(*run(store, f"{PID}; echo > m/{index}"), env=environment) for index in range(7)]
    pids = {task.stdout.readline() for task in started}
    pids.add(tasks.run(*run(store, PID), env=environment).stdout)
    for task in started:
        tasks.finish(task)
    assert (len(pids), tasks.daemons(), sorted(os.listdir(store.disk))) == (1, [], list("0123456"))


def test_tasks_that_wait_for_a_mount_all_hear_why_it_failed(tasks, store):
    environment = slurm_task(nodes=2, tasks=3)
    started = [tasks.spawn(*run(store, "true", "--meet-timeout", 3), env=environment) for _ in range(3)]
    assert all("never arrived" in tasks.finish(task, 1).stderr for task in started)


def test_a_task_that_fails_first_waits_for_another_nodes_checkpoint(tasks, store):
    store.set(bandwidth=4 * MIB)
    writer = tasks.spawn(
        *run(store, "mkdir m0/ck; head -c 8M /dev/zero > m0/ck/shard; echo; cat", at="m0"), env=slurm_task(nodes=2)
    )
    failing = tasks.spawn(*run(store, "cat; exit 1", at="m1"), env=slurm_task(nodes=2, node=1))
    writer.stdout.readline()
    tasks.finish(failing, 1)
    tasks.kill()
    assert (store.disk / "ck/shard").stat().st_size == 8 * MIB


def test_a_task_that_ends_does_not_cut_anothers_checkpoint_in_two(tasks, store):
    script = "mkdir m/ck; echo; for shard in 1 2 3 4 5 6; do echo > m/ck/$shard; sleep 0.3; done; cat"
    writer = tasks.spawn(*run(store, script), env=slurm_task(tasks=2))
    writer.stdout.readline()
    early = tasks.spawn(*run(store, "true"), env=slurm_task(tasks=2))
    wait_for((store.disk / "ck").exists, "the checkpoint")
    assert len(os.listdir(store.disk / "ck")) == 6
    tasks.finish(early)
    tasks.finish(writer)


@pytest.mark.parametrize("to", ["the task", "its group", "all of the step"])
def test_each_signal_reaches_the_command_once_and_the_mount_outlasts_it(tasks, store, to):
    task = tasks.spawn("cistern", "run", store.path, "m", "--", sys.executable, "-c", COUNT_SIGNALS)
    task.stdout.readline()
    for number in (
        signal.SIGUSR1,
        signal.SIGTERM,
        signal.SIGUSR1,
        signal.SIGINT,
        signal.SIGHUP,
        signal.SIGALRM,
        signal.SIGQUIT,
    ):
        for process in {"the task": [task.pid], "its group": [-task.pid], "all of the step": tasks.processes()}[to]:
            os.kill(process, number)
        assert int(task.stdout.readline()) == number
        time.sleep(0.5)
    assert (tasks.finish(task).stdout, (store.disk / "saved").read_text()) == ("", "saved")


def test_a_task_that_is_killed_takes_its_command_along_and_the_daemon_drains_and_ends(tasks, store, folder):
    task = tasks.spawn(*run(store, "echo saved > m/file; echo; exec sleep 100"))
    task.stdout.readline()
    assert "cistern run" in tasks.run("cistern", "unmount", "m", status=1).stderr
    task.kill()
    wait_for(lambda: not tasks.processes(), "all to end")
    assert (is_mounted(folder / "m"), (store.disk / "file").read_text()) == (False, "saved\n")


def test_a_daemon_that_dies_fails_the_task(tasks, store):
    task = tasks.spawn(*run(store, "echo; cat"))
    task.stdout.readline()
    tasks.kill_mounts()
    assert "cistern recover" in tasks.finish(task, 3).stderr


def test_two_runs_nest(tasks, store, folder):
    (folder / "other").mkdir()
    inner = "cistern", "run", folder / "other", "n", "--", "sh", "-c", "echo > m/$$; cp m/$$ n/"
    started = [tasks.spawn("cistern", "run", store.path, "m", "--", *inner, env=slurm_task(tasks=2)) for _ in range(2)]
    for task in started:
        tasks.finish(task)
    assert sorted(os.listdir(store.disk)) == sorted(os.listdir(folder / "other")) != []


@pytest.mark.parametrize("other", [{"job": 78}, {"step": 1}], ids=["array", "steps"])
def test_two_jobs_on_one_node_may_name_the_same_mount_point(tasks, store, other):
    first = tasks.spawn(*run(store, f"{PID}; cat; echo > m/first"), env=slurm_task())
    pid = first.stdout.readline()
    second = tasks.spawn(*run(store, f"{PID}; cat; echo > m/second"), env=slurm_task(**other))
    assert second.stdout.readline() not in ("", pid)
    tasks.finish(first)
    tasks.finish(second)
    assert sorted(os.listdir(store.disk)) == ["first", "second"]


def test_a_run_uses_a_mount_that_is_there_and_leaves_it(tasks, store, folder):
    tasks.run("cistern", "mount", store.path, "m")
    pid = tasks.run(*run(store, f"{PID}; mkdir m/ck; echo > m/ck/file"), env=slurm_task()).stdout
    assert ([int(pid)], (store.disk / "ck/file").exists()) == (tasks.daemons(), True)
    tasks.run("cistern", "unmount", "m")


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("wiped", [False, True])
@pytest.mark.sampled(3)
def test_a_later_job_is_told_what_a_killed_one_has_left(tasks, store, nodes, wiped):
    def launch(script, job):
        variables = [slurm_task(job, nodes=nodes, node=node) for node in range(nodes)]
        return [
            tasks.spawn(*run(store, script.format(f"m{node}"), at=f"m{node}"), env=env)
            for node, env in enumerate(variables)
        ]

    def note():
        process = tasks.spawn("cistern", "status", "--job-dir", job_directory, "--json")
        return json.loads(process.communicate()[0] or "null")

    job_directory = store.path / ".cistern/slurm-77.0"
    launch("mkdir -p {0}/ck; echo lost > {0}/ck/shard; cat", 77)
    wait_for(
        lambda: (
            list(store.disk.glob(".cistern-*"))
            and (note() or {}).get("holders")
            and "ck/shard" in note()["drain"]["first_paths"]
        ),
        "the note",
    )
    tasks.kill()
    wait_for(lambda: not tasks.processes(), "the job to die")
    caches = [holder["cache"] for holder in note()["holders"]]
    assert "ck/shard" in tasks.run("cistern", "status", "--job-dir", job_directory).stdout
    for cache in caches if wiped else []:
        shutil.rmtree(cache)

    printed = [tasks.finish(task).stderr for task in launch("ls {0}; echo > {0}/new", 78)]
    assert "ck/shard" in printed[0] and caches[0] in printed[0]
    if not wiped:
        tasks.run("cistern", "recover")
        assert ((store.disk / "ck/shard").read_text(), (store.disk / ".cistern").exists()) == ("lost\n", False)


def test_a_job_that_still_runs_is_not_taken_for_dead(tasks, store):
    (store.disk / "closed").mkdir()
    first = tasks.spawn(*run(store, "mkdir m/closed/ck; cat", "--time-left", 30), env=slurm_task())
    store.set(fail_closed=errno.EIO)
    note = store.disk / ".cistern/slurm-77.0/status"
    wait_for(lambda: note.exists() and "closed/ck" in note.read_text(), "the note")
    assert tasks.run(*run(store, "true", at="n"), env=slurm_task(job=78)).stderr == ""
    store.set(fail_closed=0)
    tasks.finish(first)


def test_nodes_meet_in_the_home_directory_if_the_store_is_read_only(tasks, store, guest):
    (store.disk / "data").write_text("data")
    command = [*guest.prefix, "cistern", "run", store.disk, "--in-place", "--", "cat", store.disk / "data"]
    started = [tasks.spawn(*command, env=slurm_task(nodes=2, node=node, HOME=guest.home)) for node in range(2)]
    assert [tasks.finish(task).stdout for task in started] == ["data", "data"]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_the_daemon_runs_on_the_steps_cpus_or_those_given_and_the_command_keeps_its_own(tasks, store):
    one, other = sorted(os.sched_getaffinity(0))[:2]
    bound = slurm_task(SLURM_CPU_BIND_TYPE="mask_cpu:", SLURM_CPU_BIND_LIST=f"{1 << one:#x},{1 << other:#x}")
    for options, cpus in ((), {one, other}), (("--cpus", other), {other}):
        task = tasks.spawn("taskset", "-c", one, *run(store, f"{PID}; nproc; cat", *options), env=bound)
        threads = os.listdir(f"/proc/{int(task.stdout.readline())}/task")
        assert (all(os.sched_getaffinity(int(thread)) == cpus for thread in threads), task.stdout.readline()) == (
            True,
            "1\n",
        )
        tasks.finish(task)


def test_old_default_caches_go_unless_they_hold_something(tasks, store):
    (store.disk / "data").write_text("data")
    store.set(fail_write=errno.EIO)
    task = tasks.spawn(
        *run(store, "grep -q . m/data; echo > m/file; echo; cat", "--job", "default"),
        env=slurm_task(job=10**7 + os.getpid()),
    )
    task.stdout.readline()
    tasks.kill()
    store.set(fail_write=0)
    (precious,) = tasks.scratch.glob("*/*/cistern-cache")
    with open(precious / "format") as held:
        fcntl.flock(held, fcntl.LOCK_SH)  # until the daemon has died
    tasks.run(*run(store, "true", at="n"))
    assert [file.name[:4] for file in (precious / "data").iterdir()] == ["blob"]
    (empty,) = set(tasks.scratch.glob("*/*/cistern-cache")) - {precious}
    for cache in precious, empty:
        os.utime(cache, (0, time.time() - 8 * 86400))
    tasks.run(*run(store, "true", at="o"))
    assert (precious.exists(), empty.parent.exists()) == (True, False)


def test_a_mount_point_that_is_made_is_not_open_to_others(tasks, store, folder):
    tasks.run(*run(store, "true", at="above/m"))
    assert [(folder / name).stat().st_mode & 0o022 for name in ("above", "above/m")] == [0, 0]


def test_a_command_that_starts_in_the_mount_point_starts_in_the_mount(tasks, store, folder):
    (folder / "m").mkdir()
    tasks.run(*run(store, "echo > file", at="."), cwd=folder / "m")
    assert (os.listdir(store.disk), os.listdir(folder / "m")) == (["file"], [])


def test_a_batch_script_is_told_that_its_other_nodes_get_no_mount(tasks, store):
    batch = {"SLURM_JOB_ID": "77", "SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_END_TIME": str(2**32)}
    assert (
        "after the launcher"
        in tasks.run("cistern", "run", store.path, "m", "--", "srun", "x", env=batch, status=2).stderr
    )
    assert "only one" in tasks.run(*run(store, "true"), env=batch).stderr
    assert tasks.run(*run(store, "true", "--nodes", 1), env=batch).stderr == ""


def test_a_task_dies_of_ctrl_c_as_its_command_did_but_after_the_drain(tasks, store):
    task = tasks.spawn(*run(store, "echo > m/file; echo; exec sleep 100"))
    task.stdout.readline()
    os.killpg(task.pid, signal.SIGINT)
    task.wait(60)
    assert (task.returncode, os.listdir(store.disk)) == (-signal.SIGINT, ["file"])


def test_each_file_whose_writer_was_killed_is_named(tasks, store):
    script = "for name in first second; do sh -c 'exec > m/$0; printf half; kill $$' $name || true; done"
    errors = tasks.run(*run(store, script)).stderr
    assert re.findall(r"killed while it was writing \W?(\w+)", errors) == ["first", "second"]


def test_ctrl_c_during_the_drain_says_that_it_goes_on(tasks, store):
    store.set(bandwidth=MIB)
    task = tasks.spawn(*run(store, "head -c 8M /dev/zero > m/file"))
    wait_for(lambda: store.counts()["write_bytes"] > 2 * MIB, "the drain")
    task.send_signal(signal.SIGINT)
    assert task.wait(60) == -signal.SIGINT
    assert "the drain goes on" in task.stderr.readline()
    wait_for(lambda: (store.disk / "file").exists(), "the file")


def test_a_read_only_run_does_not_get_a_mount_that_can_be_written(tasks, store):
    tasks.run("cistern", "mount", store.path, "m")
    assert "--read-only" in tasks.run(*run(store, "echo > m/file", "--read-only"), status=1).stderr


def test_a_run_that_shares_a_mount_says_which_of_its_options_are_ignored(tasks, store):
    tasks.run("cistern", "mount", store.path, "m", "--cache", "one")
    assert tasks.run(*run(store, "true", "--cache", "one")).stderr == ""
    said = tasks.run(*run(store, "true", "--cache", "other", "--report", "io.html")).stderr
    assert re.findall(r"(--\w+) is ignored", said) == ["--report", "--cache"]


def test_what_a_nameless_job_left_is_named_and_the_advice_for_a_conflict_works(tasks, store):
    task = tasks.spawn(*run(store, "mkdir m/ck; echo old > m/ck/file; echo; cat"))
    task.stdout.readline()
    tasks.kill()
    wait_for(lambda: not tasks.processes(), "the job to die")
    assert "cistern recover" in tasks.run(*run(store, "true", at="n")).stderr
    (store.path / "ck").mkdir()
    (store.path / "ck/file").write_text("newer")
    errors = tasks.run(*run(store, "true"), status=3).stderr
    assert ("killed daemon" in errors, "`cistern recover --give-up`" in errors, "cistern drain" in errors) == (
        True,
        True,
        False,
    )
    tasks.run("cistern", "recover", "--give-up")
    assert (tasks.run(*run(store, "true")).stderr, (store.disk / "ck/file").read_text()) == ("", "newer")
