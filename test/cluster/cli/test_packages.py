"""Cistern as it is installed, away from the checkout."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import MIB, blob, slurm_task

ROOT = Path(__file__).parents[3]
INSTALLER = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")

pytestmark = [pytest.mark.slow, pytest.mark.deadline(3600)]


def call(*command, **how):
    subprocess.run(command, check=True, timeout=3000, **how)


def assert_runs_a_job(tasks, store, prefix):
    """Two nodes read a file once between them, and save a checkpoint."""
    (store.disk / "data").write_bytes(blob(0, 8 * MIB))
    script = f"command -v cistern; cd {store.path}; mkdir -p ck; cp data ck/$SLURM_NODEID; "
    script += "until [ $(ls ck | wc -l) = 2 ]; do sleep 0.1; done"
    command = "cistern", "run", "--in-place", store.path, "--", "sh", "-ec", script
    started = [
        tasks.spawn(*command, env=slurm_task(nodes=2, node=node, PATH=f"{prefix}/bin:/usr/bin:/bin"))
        for node in range(2)
    ]
    assert [tasks.finish(task).stdout for task in started] == [f"{prefix}/bin/cistern\n"] * 2
    assert [file.read_bytes() == blob(0, 8 * MIB) for file in (store.disk / "ck").iterdir()] == [True, True]
    assert store.counts()["read_bytes"] < 9 * MIB
    preloaded = tasks.run(f"{prefix}/bin/cistern", "run", "--bypass", store.path, "m", "--", "printenv", "LD_PRELOAD")
    assert Path(preloaded.stdout.strip()).is_relative_to(prefix) and preloaded.stderr == ""
    for name in (
        "man/man1/cistern.1*",
        "zsh/*/_cistern",
        "bash-completion/*/cistern",
        "cistern/slurm/prolog",
        "doc/cistern/LICENSE",
    ):
        assert list((prefix / "share").glob(name)), name


def test_a_clone_installs_and_can_then_be_deleted(tasks, store, folder):
    call("git", "clone", "--quiet", ROOT.as_uri(), folder / "clone")
    call("clone/tools/dev", "install", "prefix", cwd=folder)
    shutil.rmtree(folder / "clone")
    assert_runs_a_job(tasks, store, folder / "prefix")


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("dpkg"), reason="needs root and dpkg")
def test_the_debian_package_has_all_that_it_needs(tasks, store, folder):
    call(ROOT / "tools/dev", "package", "deb")
    (package,) = (ROOT / "build/packages").glob("cistern_*.deb")
    depends = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    assert all(name in depends for name in ("fuse3", "libucx", "librocksdb"))
    call("apt-get", "install", "--simulate", "--quiet", package)
    call("dpkg-deb", "--extract", package, folder / "root")
    assert_runs_a_job(tasks, store, folder / "root/usr")

    call("dpkg-deb", "--control", package, folder / "control")
    profile, in_root = folder / "root/etc/apparmor.d/cistern", os.environ | {"DPKG_ROOT": str(folder / "root")}
    (profile.parent / "abi").mkdir(parents=True)
    for version in "3.0", "4.0":
        (profile.parent / "abi" / version).touch()
        call(folder / "control/postinst", "configure", env=in_root)
        assert profile.is_symlink() == (version == "4.0")
    assert "userns," in (folder / "root" / profile.readlink().relative_to("/")).read_text()
    call(folder / "control/prerm", "remove", env=in_root)
    assert not profile.is_symlink()


@pytest.mark.skipif(not INSTALLER, reason="needs micromamba, mamba or conda")
def test_the_conda_package_brings_all_that_it_needs(tasks, store, folder):
    call(ROOT / "tools/dev", "package", "conda")
    channels = "--override-channels", "--channel", ROOT / "build/packages", "--channel", "conda-forge"
    call(INSTALLER, "create", "--yes", "--quiet", "--prefix", folder / "prefix", *channels, "cistern")
    assert_runs_a_job(tasks, store, folder / "prefix")
