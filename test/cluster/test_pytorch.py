"""PyTorch itself, on two nodes."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from checks import assert_all_agree, on_any_kernel

PYTHON = os.environ.get("PYTORCH_PYTHON")
SCRIPT = Path(__file__).parents[1] / "pytorch/train.py"


def run(*arguments):
    return subprocess.run([PYTHON, SCRIPT, *arguments], check=True, stdout=subprocess.PIPE, timeout=200).stdout


@pytest.mark.slow
@pytest.mark.deadline(600)
@pytest.mark.skipif(not PYTHON, reason="needs PYTORCH_PYTHON, which `tools/dev test --full` sets with conda")
@on_any_kernel
def test_training_that_saves_rotates_and_resumes_ends_as_on_a_plain_directory(start, store, folder, kernel):
    def train(*roots):
        meeting = folder / str(uuid.uuid4())
        ranks = [
            subprocess.Popen([PYTHON, SCRIPT, "train", root, str(rank), meeting]) for rank, root in enumerate(roots)
        ]
        try:
            assert [rank.wait(250) for rank in ranks] == [0, 0]
        finally:
            for rank in ranks:
                rank.kill()

    def result(root):
        return (
            run("verify", root),
            sorted((root / "run/log").read_text().splitlines()),
            sorted(os.listdir(root / "run")),
        )

    run("prepare", store.disk)
    plain = Path(shutil.copytree(store.disk, folder / "plain"))
    job = a, b = start(2, *kernel)
    for roots in (plain, plain), (plain, plain), (a.path, b.path), (b.path, a.path):
        train(*roots)
    assert_all_agree(job, store)
    assert result(store.disk) == result(plain)
