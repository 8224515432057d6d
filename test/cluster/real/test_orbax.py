"""Orbax, with one JAX process on each of two nodes, as an ordinary user."""

import os
from pathlib import Path

import pytest

from harness import slurm_task
from programs import PREFIX, PYTHON, needs_programs

SCRIPT = Path(__file__).with_name("orbax_job.py")


@needs_programs
@pytest.mark.deadline(600)
@pytest.mark.parametrize("guest", [[PREFIX, SCRIPT.parent]], indirect=True, ids=[""])
def test_checkpoints_are_saved_rotated_and_restored_through_the_mount_and_from_the_bare_store(two_hosts, guest, tasks):
    # JAX opens ports of its own, so it gets a network of its own, in which its host's name is loopback.
    host = *guest.as_root, *two_hosts.prefix(0), "sh", "-c", 'hostname localhost; exec "$@"', "sh"
    user = *host, *guest.prefix[len(guest.as_root) :], "env", f"HOME={guest.home}"
    run = guest.home / "run"

    def train(launch, last_step):
        command = *user, "cistern", "run", "--in-place", guest.home, "--", PYTHON, SCRIPT, run, last_step
        started = [
            tasks.spawn(*command, n, 7000 + launch, env=slurm_task(step=launch, nodes=2, node=n)) for n in (0, 1)
        ]
        return {tasks.finish(task).stdout.splitlines()[-1] for task in started}

    assert (train(0, 3), sorted(os.listdir(run))) == ({"restored 0"}, ["2", "3"])
    assert (train(1, 5), sorted(os.listdir(run))) == ({"restored 3"}, ["4", "5"])
    assert tasks.run(*user, PYTHON, SCRIPT, run, 5).stdout == "restored 5\n"
