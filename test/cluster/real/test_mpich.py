"""MPICH's own `mpiexec`, on two hosts."""

import json
import shlex

import pytest

from harness import NOBODY, UNPACKED

MPIEXEC = UNPACKED / "mpich/usr/bin/mpiexec.hydra"
pytestmark = pytest.mark.parametrize("guest", [[MPIEXEC.parent]], indirect=True, ids=[""])


@pytest.fixture
def mpiexec(two_hosts, store, guest, tasks, folder):
    """It runs as root, which only stands in for sshd; the tasks run as an ordinary user."""
    if not MPIEXEC.exists():
        pytest.skip("needs MPICH, which `tools/dev test --real` fetches")
    cases = "".join(f'host{n}) exec {shlex.join(two_hosts.prefix(n))} sh -c "$*";;\n' for n in range(2))
    (folder / "rsh").write_text(f"#!/bin/sh\nhost=$1; shift\ncase $host in\n{cases}esac\n")
    (folder / "rsh").chmod(0o755)
    del tasks.environment["CISTERN_LISTEN"]
    launch = MPIEXEC, "-launcher", "rsh", "-launcher-exec", folder / "rsh", "-localhost", "10.77.0.1"
    as_user = guest.prefix[len(guest.as_root) :]
    return lambda layout: (*guest.as_root, *two_hosts.prefix(0), *launch, "-hosts", layout, *as_user)


def test_its_tasks_make_one_job_launch_after_launch(mpiexec, tasks, guest):
    script = """echo $PMI_RANK > $0/$1-$PMI_RANK; until test $(ls $0 | grep -c $1) = $PMI_SIZE; do sleep 0.1; done
        cistern status $0 --json > $0/status-$PMI_RANK"""
    for name, layout, count in ("first", "host0:2,host1:1", 3), ("second", "host1:2,host0:2", 4):
        tasks.run(
            *mpiexec(layout), "cistern", "run", "--in-place", guest.home, "--", "sh", "-ec", script, guest.home, name
        )
        statuses = [json.loads((guest.home / f"status-{rank}").read_text()) for rank in range(count)]
        assert {(status["host"], status["job"]) for status in statuses} == {("host0", "default"), ("host1", "default")}
        assert ({status["rank"] for status in statuses}, len({status["pid"] for status in statuses})) == ({0, 1}, 2)
        assert [file.stat().st_uid for file in guest.home.glob(f"{name}-*")] == [NOBODY] * count


def test_doctor_checks_both_hosts_and_reports_once(mpiexec, tasks, guest):
    printed = tasks.run(*mpiexec("host0:2,host1:2"), "cistern", "doctor", guest.home).stdout
    assert (printed.count("on host0, host1:"), printed.count("over tcp/wire")) == (1, 2)
