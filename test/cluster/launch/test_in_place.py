"""`cistern run --in-place`, as a user without privilege."""

import errno
import os
import shutil
import subprocess
import time

import pytest

from harness import NOBODY, is_mounted, slurm_task

PROJECT_GROUP = 4321


@pytest.fixture
def project(folder):
    """Another user's, and open to a group of the guest's."""
    path = folder / "project"
    path.mkdir()
    (path / "data").write_text("data\n")
    for name, mode in (path, 0o2770), (path / "data", 0o660):
        os.chown(name, 1234, PROJECT_GROUP)
        name.chmod(mode)
    return path


@pytest.fixture
def member(guest):
    """The guest, who can't gain privilege through a setuid helper."""
    return [*guest.prefix[:-1], f"--groups={PROJECT_GROUP}", "--no-new-privs"]


def in_place(directory, script):
    return "cistern", "run", "--in-place", directory, "--", "sh", "-ec", script


def test_no_path_changes_and_no_setuid_helper_is_needed(tasks, guest, member, project):
    assert "--in-place" in tasks.run(*member, "cistern", "mount", project, guest.home / "m", status=1).stderr
    script = f"""
        stat -f -c %T . {project}; id -u; grep CapEff /proc/self/status
        echo more >> data; mkdir run; cp -a data run/copy; ln -s {project}/run/copy last; cat last
        cistern drain .; cistern where run/copy"""
    printed = tasks.run(*member, "env", f"--chdir={project}", *in_place(project, script)).stdout.split()
    assert [word[:4] for word in printed[:2]] == ["fuse", "fuse"]
    assert printed[2:7] == [str(NOBODY), "CapEff:", "0" * 16, "data", "more"]
    assert "drained:" in printed
    assert ((project / "last").read_text(), os.readlink(project / "last")) == ("data\nmore\n", f"{project}/run/copy")
    owners = [(path.stat().st_uid, path.stat().st_gid) for path in (project / "data", project / "run/copy")]
    assert owners == [(1234, PROJECT_GROUP), (NOBODY, PROJECT_GROUP)]


def test_what_the_store_refuses_stays_refused(tasks, member, project):
    (project / "secret").write_text("secret")
    (project / "secret").chmod(0o600)
    assert "denied" in tasks.run(*member, *in_place(project, f"cat {project}/secret"), status=1).stderr


@pytest.mark.parametrize("who", ["guest", "root"])
def test_a_nodes_tasks_share_the_namespace_and_nobody_else_sees_it(tasks, member, project, who):
    prefix = member if who == "guest" else ()
    script = f"mkdir -p {project}/ck; readlink /proc/self/ns/mnt; cat"
    started = [tasks.spawn(*prefix, *in_place(project, script), env=slurm_task(tasks=3)) for _ in range(3)]
    assert (len({task.stdout.readline() for task in started}), len(tasks.daemons())) == (1, 1)
    assert (is_mounted(project), (project / "ck").exists()) == (False, False)
    assert "slurm-77.0" in tasks.run(*prefix, "cistern", "status", project).stdout
    for task in started:
        tasks.finish(task)
    assert (sorted(os.listdir(project)), tasks.processes()) == (["ck", "data"], [])


def test_two_jobs_cover_one_directory_and_each_finds_its_own_daemon(tasks, member, project):
    script = f"cistern status {project} | grep ^job; cat"
    started = {job: tasks.spawn(*member, *in_place(project, script), env=slurm_task(job=job)) for job in (1, 2)}
    assert all(f"slurm-{job}.0" in task.stdout.readline() for job, task in started.items())
    assert "2 of your jobs" in tasks.run(*member, "cistern", "status", project, status=1).stderr
    for task in started.values():
        tasks.finish(task)


@pytest.mark.parametrize("inner", ["--in-place", "mount"])
def test_a_second_run_nests_inside(tasks, guest, member, project, inner):
    runs, place = guest.home / "runs", guest.home / ("runs" if inner == "--in-place" else "mount")
    subprocess.run([*member, "mkdir", runs], check=True)
    script = f"cp {project}/data {place}/$$; cistern status {project}; cistern status {place}"
    second = "cistern", "run", runs, inner if inner == "--in-place" else place, "--", "sh", "-ec", script
    command = *member, "cistern", "run", "--in-place", project, "--", *second
    for task in [tasks.spawn(*command, env=slurm_task(tasks=2)) for _ in range(2)]:
        tasks.finish(task)
    assert [file.read_text() for file in runs.iterdir()] == ["data\n"] * 2


def test_a_process_that_is_left_behind_does_not_keep_the_daemon(tasks, member, project):
    tasks.run(*member, *in_place(project, f"cd {project}; echo saved > file; sleep 100 < file > /dev/null 2>&1 &"))
    assert (tasks.daemons(), (project / "file").read_text()) == ([], "saved\n")


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_root_can_be_written_though_a_change_overtakes_the_kernels_first_look_at_it(tasks, guest, member, project):
    """The second node's answers to its kernel are late, and the first keeps changing the root."""
    busy = f"until [ -e {guest.home}/over ]; do mkdir {project}/x; rmdir {project}/x; done"
    first = tasks.spawn(*member, *in_place(project, busy), env=slurm_task(nodes=2))
    late = "strace", "-fo", "/dev/null", "--seccomp-bpf", "-e", "trace=writev", "-e", "inject=writev:delay_enter=50ms"
    script = f"echo made > {project}/file; touch {guest.home}/over"
    # LeakSanitizer does not work under strace.
    unchecked = {"ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":detect_leaks=0"}
    tasks.run(*member, *late, *in_place(project, script), env=slurm_task(nodes=2, node=1) | unchecked)
    tasks.finish(first)
    assert (project / "file").read_text() == "made\n"


@pytest.mark.deadline(30)
def test_a_command_whose_mount_the_kernel_takes_away_is_stopped_with_all_its_processes(tasks, store):
    project = store.path / "project"
    project.mkdir()
    script = f"echo saved > {project}/before; sleep 1000 & echo; read go; echo bare > {project}/marker"
    task = tasks.spawn(*in_place(project, script))
    task.stdout.readline()
    time.sleep(1.1)  # until the kernel looks the name up again
    store.set(fail_getattr=errno.ENOENT)  # On older kernels any error will do.
    assert not os.path.exists(project)
    store.set(fail_getattr=0)
    assert "has been taken away" in task.stderr.readline()
    tasks.finish(task, status=1)
    assert (os.listdir(store.disk / "project"), tasks.processes()) == (["before"], [])
