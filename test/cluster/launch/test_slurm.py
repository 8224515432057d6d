"""Jobs of a user without privilege, under a real Slurm."""

import fcntl
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import MIB, NOBODY, Guest, Slurm, wait_for

ROOT = Path(__file__).parents[3]
PYTHON = os.environ.get("PYTORCH_PYTHON")

pytestmark = [pytest.mark.slow, pytest.mark.deadline(600)]
needs_pytorch = pytest.mark.skipif(
    not PYTHON, reason="needs PYTORCH_PYTHON, which `tools/dev test --full` sets with conda"
)


@pytest.fixture
def slurm(folder, store, tasks):
    if os.geteuid() != 0 or not shutil.which("slurmctld") or not shutil.which("munged"):
        pytest.skip("needs root, Slurm and munge")
    os.chown(store.disk, NOBODY, NOBODY)
    guest = Guest(folder, *([Path(PYTHON).parents[2]] if PYTHON else []))
    tasks.environment["PATH"] = f"{Path(PYTHON or '/usr/bin/python3').parent}:{tasks.environment['PATH']}"
    shutil.copytree(ROOT / "docs/example", guest.home, dirs_exist_ok=True)
    # One at a time, since control groups are named after nodes and jobs.
    with open(__file__) as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        slurm = Slurm(folder, tasks, guest)
        yield slurm
        slurm.close()
    guest.close()


def newest_checkpoint(store):
    """Every one that shows is whole."""
    folders = list((store.disk / "run").glob("epoch-*"))
    assert all(len(os.listdir(folder)) == 5 and (folder / ".metadata").exists() for folder in folders)
    return max((int(folder.name[6:]) for folder in folders), default=0)


def saved(output):
    return [int(epoch) for epoch in re.findall(r"saved epoch-(\d+)", output)]


@needs_pytorch
def test_the_readmes_script_trains_is_cancelled_and_resumes_in_a_second_job(slurm, store):
    assert f"```sh\n{(slurm.home / 'train.sbatch').read_text()}```" in (ROOT / "README.md").read_text()
    store.set(latency_us=1000, bandwidth=20 * MIB)
    first = slurm.submit("train.sbatch", store.path, 10_000)
    slurm.await_output(first, "saved epoch-3\n")
    slurm.run("scancel", first)
    last = saved(slurm.await_end(first, "CANCELLED"))[-1]
    resumed = max(int(marker.parent.name[6:]) for marker in store.disk.glob("run/*/.metadata"))
    assert resumed >= last

    output = slurm.await_end(slurm.submit("train.sbatch", store.path, resumed + 2))
    assert (f"resumed from epoch-{resumed}\n" in output, newest_checkpoint(store)) == (True, resumed + 2)
    assert (sorted(os.listdir(store.disk)), slurm.mounts()) == (["data", "run"], [])


@needs_pytorch
def test_a_job_that_saves_on_the_warning_and_requeues_resumes_from_that_save_with_wiped_caches(slurm, store):
    store.set(latency_us=1000, bandwidth=2 * MIB)
    job = slurm.submit("train.sbatch", store.path, 10_000)
    slurm.await_output(job, "saved epoch-2\n")
    slurm.run("scancel", "--signal=USR1", job)
    wait_for(lambda: slurm.fact(job, "JobState") == "PENDING", "the requeue", 120, 0.3)
    slurm.await_idle()
    last = saved(slurm.output(job))[-1]
    assert newest_checkpoint(store) == last

    # Else it would wait for two minutes.
    slurm.tasks.run(*slurm.as_root, "scontrol", "update", f"JobId={job}", "StartTime=now")
    slurm.await_output(job, f"resumed from epoch-{last}\n(.*\n)*saved epoch-{last + 1}\n")
    slurm.run("scancel", job)
    slurm.await_end(job, "CANCELLED")


@pytest.mark.parametrize("option", ["--wait=1", "--kill-on-bad-exit"])
@pytest.mark.parametrize("failing", [0, 7, 15])
def test_one_rank_that_fails_loses_no_finished_checkpoint(slurm, store, option, failing):
    store.set(bandwidth=4 * MIB)
    (slurm.home / "task").write_text(f"""
        cd m
        mkdir -p ck; head -c 1M /dev/zero > ck/.$SLURM_PROCID; mv ck/.$SLURM_PROCID ck/$SLURM_PROCID
        until [ $(ls ck | wc -l) = 16 ]; do sleep 0.2; done
        [ $SLURM_LOCALID != 0 ] || cistern status . | grep '^job'
        [ $SLURM_PROCID != {failing} ] || exit 1
        sleep 500""")
    job = slurm.submit(
        "--nodes=2", script=f"srun --overcommit --ntasks=16 {option} cistern run {store.path} m -- sh task"
    )
    assert slurm.await_end(job, "FAILED").count("on 2 nodes") == 2
    assert ([file.stat().st_size for file in (store.disk / "ck").iterdir()], slurm.mounts()) == ([MIB] * 16, [])


def test_start_serves_several_steps_and_a_container_that_binds_the_mount(slurm, store):
    (store.disk / "data").write_bytes(bytes(8 * MIB))
    container = f"unshare --user --map-root-user --mount sh -ec 'mount --bind m {store.path}; "
    container += f"cp {store.path}/data {store.path}/$SLURM_PROCID'"
    script = f"""set -e
        cistern start {store.path} m
        srun cmp m/data {store.disk}/data
        srun --ntasks=2 --ntasks-per-node=1 {container}
        cistern status m --all
        cistern stop m
        test -f {store.disk}/1"""
    output = slurm.await_end(slurm.submit("--nodes=2", "--ntasks-per-node=2", "--cpus-per-task=1", script=script))
    assert ("node0" in output, "node1" in output, store.counts()["read_bytes"] < 9 * MIB) == (True, True, True)
    assert (sorted(os.listdir(store.disk)), slurm.mounts()) == (["0", "1", "data"], [])


@pytest.mark.parametrize("ending", ["cancelled", "forgot to stop"])
def test_a_started_mount_drains_when_the_job_ends_without_stop(slurm, store, ending):
    (slurm.home / "task").write_text("""
        save() { sleep 6; mkdir -p m/ck; echo saved > m/ck/$SLURM_PROCID; exit; }
        trap save TERM; echo ready
        [ $1 = cancelled ] || save
        sleep 500 & wait""")
    job = slurm.submit("--nodes=2", "--ntasks=2", script=f"cistern start {store.path} m; srun sh task {ending}")
    slurm.await_output(job, "ready\nready")
    if ending == "cancelled":
        slurm.run("scancel", job)
    slurm.await_end(job, "CANCELLED" if ending == "cancelled" else "COMPLETED")
    assert (sorted(os.listdir(store.disk / "ck")), slurm.mounts()) == (["0", "1"], [])


def test_the_elements_of_an_array_share_a_node_and_a_mount_point(slurm, store):
    task = "echo > m/$SLURM_ARRAY_TASK_ID; touch at$SLURM_ARRAY_TASK_ID; until [ $(ls at? | wc -l) = 3 ]; "
    task += "do sleep 0.2; done; cistern status m"
    slurm.submit(
        "--array=0-2", "--nodelist=node0", "--time=0:30", script=f"srun cistern run {store.path} m -- sh -c '{task}'"
    )
    wait_for(lambda: not slurm.run("squeue", "--noheader"), "the array", 120, 0.3)
    assert sorted(os.listdir(store.disk)) == ["0", "1", "2"]


def test_the_daemon_has_the_cpus_of_all_the_steps_tasks(slurm, store):
    task = "env -u OMP_NUM_THREADS nproc; "
    task += "taskset -cp $(cistern status m --json | cut -d, -f1 | cut -d: -f2) | tr , - | cut -d: -f2"
    job = slurm.submit(
        "--nodes=1", "--ntasks=2", script=f"srun --cpu-bind=threads cistern run {store.path} m -- sh -c '{task}'"
    )
    words = slurm.await_end(job).split()
    assert (words.count("1"), sum("-" in word for word in words)) == (2, 2)


def test_the_time_limit_is_known(slurm, store):
    task = "until cistern status m | grep ^ending; do sleep 1; done"
    output = slurm.await_end(
        slurm.submit("--nodes=2", "--time=1", script=f"srun cistern run {store.path} m -- sh -c '{task}'")
    )
    assert output.count("may end soon") == 2


@pytest.mark.parametrize("fate", ["drains", "slow store", "killed daemon", "no such directory"])
def test_the_prolog_gives_passthrough_and_the_epilog_leaves_the_nodes_clean_and_in_service(slurm, store, fate):
    store.set(bandwidth=MIB if fate == "slow store" else 0)
    (slurm.home / "task").write_text(f"""set -e
        cd {slurm.folder}/$SLURMD_NODENAME/mounts/$SLURM_JOB_ID
        cistern status . --json > {slurm.home}/$SLURMD_NODENAME.json
        head -c 8M /dev/zero > $SLURMD_NODENAME; echo written; sleep 2""")
    backing = "/missing" if fate == "no such directory" else store.path
    job = slurm.submit("--nodes=2", f"--comment=cistern:{backing}", script="srun sh task")
    if fate == "killed daemon":
        slurm.await_output(job, "(?s)written.*written")
        slurm.tasks.kill_mounts()
    slurm.await_end(job, "FAILED" if fate == "no such directory" else "COMPLETED")
    assert (slurm.mounts(), list(slurm.folder.glob("*/mounts/*"))) == ([], [])
    if fate in ("drains", "slow store"):
        statuses = "".join(file.read_text() for file in slurm.home.glob("node*.json"))
        assert (statuses.count('"members":2'), "CAP_SYS_ADMIN" in statuses) == (2, False)
        assert bool(slurm.tasks.daemons()) == (fate == "slow store")
    if fate != "no such directory":
        wait_for(lambda: not slurm.tasks.daemons(), "the drain", 60)
        assert [(file.stat().st_size, file.stat().st_uid) for file in store.disk.iterdir()] == [(8 * MIB, NOBODY)] * 2


@needs_pytorch
@pytest.mark.parametrize(
    "launch",
    [
        "mpirun --mca oob_tcp_if_include lo --oversubscribe --bind-to none --map-by node -n 4",
        "srun --ntasks=2 --ntasks-per-node=1 torchrun --nnodes=2 --nproc-per-node=2 "
        "--rdzv-backend=c10d --rdzv-endpoint=node0:29400 --no-python",
    ],
    ids=["mpirun", "torchrun"],
)
def test_other_launchers_start_one_job_of_two_nodes(slurm, store, launch):
    task = f"cistern status {store.path} | grep ^job; exec python train.py {store.path} 2"
    script = f"{launch} cistern run --in-place {store.path} -- sh -c '{task}'"
    output = slurm.await_end(slurm.submit("--nodes=2", "--ntasks-per-node=2", script=script))
    assert (output.count("on 2 nodes"), newest_checkpoint(store), sorted(os.listdir(store.disk))) == (
        4,
        2,
        ["data", "run"],
    )
