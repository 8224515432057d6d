"""`cistern bench`. How well it measures is for the benchmarks to say."""

import errno
import json
import os
import signal
import subprocess

import pytest

from harness import BUILD, MIB, cistern, wait_for

BRIEF = "--size", "16M", "--repeats", 5, "--epochs", 2


def results(directory, *options):
    return json.loads(cistern("bench", directory, *BRIEF, "--json", *options).stdout)


@pytest.mark.slow
def test_it_runs_every_experiment_on_a_mount_and_leaves_nothing(start, store):
    (node,) = start(1)
    found = results(node.path, "--fsync")
    assert [(row["experiment"], row["file_bytes"]) for row in found[:3]] == [
        ("read", MIB),
        ("read", 10 * MIB),
        ("checkpoint", 8 * MIB),
    ]
    assert all(row["count"] == 5 and 0 < row["mean_seconds"] <= row["p99_seconds"] for row in found[:3])
    needs = {row["experiment"]: round(row["needed_bytes_per_second"] / 1e6) for row in found[3:]}
    assert needs == {"unet3d": 3177, "resnet50": 205, "cosmoflow": 808}
    assert all(len(row["utilisation"]) == 2 and all(0 < u <= 1 for u in row["utilisation"]) for row in found[3:])
    node.drain()
    assert os.listdir(store.disk) == []


def test_every_epoch_reads_the_kept_dataset_from_the_file_system_and_a_cap_bounds_utilisation(store):
    (made,) = results(store.disk, "--only", "Cosmoflow", "--keep")
    store.set(bandwidth=made["needed_bytes_per_second"] // 40)
    (found,) = results(store.path, "--only", "cosmoflow", "--keep", "--speed", 0.1)
    assert store.counts()["write_bytes"] == 0
    assert store.counts()["read_bytes"] == 2 * found["files"] * found["file_bytes"]
    assert min(found["utilisation"]) < 0.5
    assert os.listdir(store.disk) == ["cistern-bench"]


def test_people_get_a_line_for_each_result(tmp_path):
    lines = cistern("bench", tmp_path, *BRIEF, "--only", "checkpoint,resnet50").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["checkpoint", "resnet50"]
    assert "p99" in lines[0] and "%" in lines[1]


@pytest.mark.parametrize("experiment", ["checkpoint", "unet3d"])
def test_a_signal_ends_it_and_leaves_nothing(tmp_path, experiment):
    endless = "--repeats", "1000000", "--time", "1h", "--epochs", "1000", "--speed", "0.001"
    with subprocess.Popen([BUILD / "cistern", "bench", tmp_path, "--size=16M", "--only", experiment, *endless]) as run:
        wait_for(lambda: any(files for _, _, files in os.walk(tmp_path)), "its first file")
        run.send_signal(signal.SIGTERM)
        assert run.wait(30) == 1
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("call", "code", "said"), [("write", errno.ENOSPC, "--size"), ("read", errno.EIO, "can't read")]
)
def test_a_failing_directory_gets_one_line(store, call, code, said):
    store.set(**{f"fail_{call}": code})
    result = cistern("bench", store.path, *BRIEF, "--only", "resnet50", check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert said in result.stderr and os.listdir(store.disk) == []


@pytest.mark.parametrize(
    "option", ["--size=1M", "--size=2P", "--size=much", "--only=bert", "--speed=0", "--speed=nan", "--repeats=-1"]
)
def test_a_bad_option_is_refused_by_name(tmp_path, option):
    result = cistern("bench", tmp_path, option, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert option.split("=")[0] in result.stderr
