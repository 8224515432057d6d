"""PyTorch itself, on two nodes."""

import os
import random
import shutil
import subprocess
import time
import uuid
from pathlib import Path

import pytest

from checks import assert_all_agree, on_any_kernel
from harness import Dataset, slurm_task, wait_for

PYTHON = os.environ.get("PYTORCH_PYTHON")
SCRIPT = Path(__file__).parents[2] / "pytorch/train.py"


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


@pytest.mark.slow
@pytest.mark.deadline(900)
@pytest.mark.skipif(not PYTHON, reason="needs PYTORCH_PYTHON, which `tools/dev test --full` sets with conda")
def test_training_goes_on_through_a_hundred_killed_daemons(start, store, folder):
    for index in range(64):
        (store.disk / f"sample{index}").write_bytes(bytes([index]) * 100_000)
    job = start(2)
    ranks = [
        subprocess.Popen(
            [PYTHON, SCRIPT.with_name("endure.py"), node.path, str(node.rank), folder / "meeting"], stdin=-1
        )
        for node in job
    ]
    try:
        wait_for(lambda: (job[0] / "endured/log").exists(), "the first step", 100)
        dice = random.Random(1)
        for _ in range(100):
            time.sleep(dice.uniform(0.3, 1))
            dice.choice(job.nodes).kill_daemon()
            assert [rank.poll() for rank in ranks] == [None, None]
        ranks[0].stdin.close()
        assert [rank.wait(100) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert_all_agree(job, store)
    assert sum(node.status()["restarts"] for node in job) == 100
    lines = (store.disk / "endured/log").read_text().split()
    assert sorted(lines) == sorted(f"{step}:{rank}" for step in range(len(lines) // 2) for rank in (0, 1))


@pytest.mark.slow
@pytest.mark.skipif(not PYTHON, reason="needs PYTORCH_PYTHON, which `tools/dev test --full` sets with conda")
def test_the_example_sampler_gives_each_file_once_an_epoch_and_plans_it(tasks, store):
    data = Dataset(store.disk, "train", 100, 5000, 3)
    (store.disk / 'train/a "b",1').write_bytes(b"odd")
    script = f"{PYTHON} {Path(__file__).parents[3]}/docs/example/cistern_sampler.py $0/train; cistern status $0"
    printed = tasks.run("cistern", "run", "--in-place", store.path, "--", "sh", "-ec", script, store.path).stdout
    assert printed.count(f"101 files, {data.bytes + 3} bytes") == 2
    assert "101 of 101 reads made" in printed


@pytest.mark.slow
@pytest.mark.deadline(600)
@pytest.mark.skipif(not PYTHON, reason="needs PYTORCH_PYTHON, which `tools/dev test --full` sets with conda")
def test_four_jobs_in_one_project_directory_all_succeed(tasks, store):
    (store.disk / "model.py").write_text("import torch\ndef make(): return torch.nn.Linear(8, 1000)\n")
    command = "cistern", "run", "--in-place", store.path, "--", "env", "-u", "PYTHONDONTWRITEBYTECODE", PYTHON
    names = "abcd"
    started = [
        tasks.spawn(*command, SCRIPT.with_name("sweep.py"), name, env=slurm_task(job=ord(name)), cwd=store.path)
        for name in names
    ]
    for task in started:
        task.stdout.readline()
    for task in started:
        print(file=task.stdin, flush=True)
    for task in started:
        tasks.finish(task)
    assert sorted(str(path.relative_to(store.disk)) for path in store.disk.glob("runs/*/*/*")) == [
        f"runs/{name}/step-{step}/model.pt" for name in names for step in (2, 3)
    ]
    assert (os.readlink(store.disk / "latest").endswith("step-3"), len(os.listdir(store.disk / "__pycache__"))) == (
        True,
        1,
    )
    lines = sorted((store.disk / "results.csv").read_text().split())
    assert lines == [f"{name},{step}" for name in names for step in (1, 2, 3)]
