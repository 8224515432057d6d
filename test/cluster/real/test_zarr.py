"""zarr, which writes each chunk of an array to a file of its own, under another name at first."""

import subprocess
from pathlib import Path

import pytest

from programs import PYTHON, needs_programs

SCRIPT = Path(__file__).with_name("zarr_job.py")


def run(*arguments):
    return subprocess.run([PYTHON, SCRIPT, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout


@needs_programs
@pytest.mark.deadline(600)
def test_an_array_of_many_chunks_from_two_nodes_is_whole_in_the_mounts_and_on_the_store(plan_job, store):
    job = plan_job(2).mount()
    run(job[0] / "array", "create")
    job.each(lambda node: run(node / "array", "fill", str(node.rank)))
    assert run(job[1] / "array", "check") == "20000\n"
    job.unmount()
    assert run(store.disk / "array", "check") == "20000\n"
    assert sum(path.is_file() for path in store.disk.rglob("*")) == 20_001
