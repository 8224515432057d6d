"""However its tasks are started, a job's nodes make one job, or are refused."""

import json
import os
import shutil

import pytest

from harness import slurm_task, wait_for

LEFT_BY_TORCHRUN = {
    "TORCHELASTIC_RUN_ID": "none",
    "GROUP_RANK": "0",
    "WORLD_SIZE": "8",
    "LOCAL_WORLD_SIZE": "8",
    "RANK": "3",
}
TASKS = {"a": 1, "b": 2, "c": 1}
# What a task is told on the host with that number and so many tasks, and the options that it needs.
LAUNCHERS = {
    "Open MPI": lambda _, here: (
        {"OMPI_COMM_WORLD_SIZE": 4, "OMPI_COMM_WORLD_LOCAL_SIZE": here, "PMIX_NAMESPACE": 1},
        (),
    ),
    "Hydra": lambda _, here: ({"PMI_SIZE": 4, "MPI_LOCALNRANKS": here}, ()),
    "Hydra, counted": lambda _, here: ({"PMI_SIZE": 9, "MPI_LOCALNRANKS": here}, ("--nodes", 3)),
    "Flux": lambda *_: ({"FLUX_JOB_ID": "ƒ2", "FLUX_JOB_NNODES": 3, "FLUX_JOB_SIZE": 4, "FLUX_TASK_LOCAL_ID": 0}, ()),
    "PALS": lambda node, here: ({"PALS_APID": "x", "PALS_NODEID": node, "PALS_LOCAL_SIZE": here}, ("--nodes", 3)),
    "Kubernetes": lambda node, _: ({"JOB_COMPLETION_INDEX": node}, ("--nodes", 3)),
}


def show_status(store, at, *options):
    return "cistern", "run", store.path, at, *options, "--", "sh", "-ec", f"cistern status {at} --json; cat"


def assert_one_job(tasks, started, nodes):
    statuses = [json.loads(task.stdout.readline() or pytest.fail(task.stderr.read())) for task in started]
    assert {(status["members"], status["rank"]) for status in statuses} == {(nodes, rank) for rank in range(nodes)}
    for task in started:
        tasks.finish(task)


def launch(tasks, store, launcher, layout):
    if os.geteuid() != 0:
        pytest.skip("needs root, to name hosts")
    started = []
    for node, (host, here) in enumerate(layout.items()):
        variables, options = LAUNCHERS[launcher](node, here)
        named = "unshare", "--uts", "sh", "-c", f'hostname {host}; exec "$@"', "sh"
        variables = {name: str(value) for name, value in variables.items()}
        command = *named, *show_status(store, host, *options, "--meet-timeout", 100)
        started += [tasks.spawn(*command, env=variables) for _ in range(here)]
    return started


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_nodes_number_themselves(tasks, store, launcher):
    assert_one_job(tasks, launch(tasks, store, launcher, TASKS), 3)
    assert os.listdir(store.disk) == []


def test_a_launch_without_an_id_is_not_misled_by_what_a_killed_one_left(tasks, store):
    launch(tasks, store, "Hydra", {"gone": 2})
    (answer,) = wait_for(lambda: list(store.disk.glob(".cistern/default/host-*")), "its answer")
    tasks.kill()
    os.utime(store.path / answer.relative_to(store.disk), (1e9, 1e9))
    assert_one_job(tasks, launch(tasks, store, "Hydra", {"a": 2, "b": 2}), 2)


def test_a_step_of_a_job_that_a_training_process_submitted_is_one_job(tasks, store, folder):
    # A parent of that name, which has all the variables too.
    parent = shutil.copy("/bin/sh", folder / "slurmstepd"), "-c", '"$@"; exit', "-"
    stale = LEFT_BY_TORCHRUN | {"CISTERN_VIEWS": "0123:", "CISTERN_VIEWS_JOB": "76"}
    started = [
        tasks.spawn(*parent, *show_status(store, f"m{n}"), env=slurm_task(nodes=2, node=n) | stale) for n in (0, 1)
    ]
    wait_for(lambda: os.path.ismount(folder / "m0"), "a mount that is in no view")
    assert_one_job(tasks, started, 2)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"RANK": "0", "WORLD_SIZE": "16", "LOCAL_WORLD_SIZE": "8"}, "WORLD_SIZE=16"),
        ({"JOB_COMPLETION_INDEX": "1"}, "Kubernetes"),
        (slurm_task(nodes=2) | LEFT_BY_TORCHRUN, "torchrun"),
    ],
    ids=["unknown", "uncounted", "ambiguous"],
)
def test_a_task_that_cannot_tell_its_job_is_refused_until_flags_do(tasks, store, variables, cause):
    errors = tasks.run("cistern", "run", store.path, "m", "--", "true", env=variables, status=2).stderr
    assert (cause in errors, "--nodes 1" in errors, errors.count("\n")) == (True, True, 1)
    tasks.run("cistern", "run", store.path, "m", "--nodes", 1, "--", "true", env=variables)


def test_mounting_on_only_a_part_of_an_allocation_is_refused(tasks, store):
    in_salloc = slurm_task(step=0xFFFFFFFA, SLURM_JOB_NUM_NODES=2)
    errors = tasks.run("cistern", "run", store.path, "m", "--", "srun", "x", env=in_salloc, status=2).stderr
    assert "after the launcher" in errors
    heterogeneous = {"SLURM_JOB_ID": "77", "SLURM_HET_SIZE": "2"}
    assert "heterogeneous" in tasks.run("cistern", "start", store.path, "m", env=heterogeneous, status=2).stderr
