"""An ordinary user's Apptainer container, whose image is on the mount, and which reads and writes there."""

import shutil

import pytest

from harness import NOBODY
from programs import PREFIX, needs_programs

pytestmark = [needs_programs, pytest.mark.parametrize("guest", [[PREFIX]], indirect=True, ids=[""])]
SCRIPT = "cat /data/sample; mkdir /data/step; cp /data/sample /data/step/shard; test ! -e /usr/bin"


@pytest.fixture
def user(guest):
    return *guest.prefix, "env", f"--chdir={guest.home}", f"HOME={guest.home}", f"APPTAINER_TMPDIR={guest.home}"


@pytest.fixture
def project(tasks, guest, user):
    tasks.environment["PATH"] += f":{PREFIX}/bin"
    tasks.run(
        *user,
        "sh",
        "-ec",
        f"""mkdir -p root/bin root/data project; echo sample > project/sample
        cp {shutil.which("busybox")} root/bin; for name in sh cat cp mkdir; do ln -s busybox root/bin/$name; done
        apptainer build project/image.sif root""",
    )
    return guest.home / "project"


def container(root):
    return "apptainer", "exec", "--containall", "--bind", f"{root}:/data", f"{root}/image.sif", "sh", "-ec", SCRIPT


def assert_saved(project):
    assert ((project / "step/shard").read_text(), (project / "step/shard").stat().st_uid) == ("sample\n", NOBODY)


def test_a_container_runs_in_place(tasks, user, project):
    assert tasks.run(*user, "cistern", "run", "--in-place", project, "--", *container(project)).stdout == "sample\n"
    assert_saved(project)


def test_a_container_binds_a_mount_that_has_been_started(tasks, guest, user, project):
    tasks.run(*user, "cistern", "start", project, guest.home / "mount")
    assert tasks.run(*user, *container(guest.home / "mount")).stdout == "sample\n"
    tasks.run(*user, "cistern", "stop", guest.home / "mount")
    assert_saved(project)
