"""The listings that a named cache keeps from job to job."""

import os
import time

import pytest

from checks import age
from harness import snapshot


@pytest.fixture
def tree(store):
    for package in range(20):
        (store.disk / f"env/{package}").mkdir(parents=True)
        for module in range(10):
            (store.disk / f"env/{package}/{module}.py").write_text(f"{package} {module}")
    age(*store.disk.rglob("*"))
    time.sleep(0.05)
    return store


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_second_job_hardly_calls_the_store(start, tree, nodes):
    before = tree.calls()
    expected = snapshot(tree.path / "env")
    direct = tree.calls() - before
    for _ in range(2):
        job = start(nodes, "--recheck", "1d", apart=True)
        before = tree.calls()
        assert job.each(lambda node: snapshot(node / "env")) == [expected] * nodes
        made = tree.calls() - before
        job.unmount()
    assert made < 0.05 * direct


def test_what_a_job_has_changed_shows_in_the_next_whatever_its_recheck_was(start, tree):
    for recheck, name in ("1d", "a"), ("30", "b"), ("1d", "c"):
        job = start(1, "--recheck", recheck)
        assert snapshot(job[0] / "env") == snapshot(tree.disk / "env")
        (job[0] / "env/3" / name).write_text(name)
        (job[0] / "env/4/0.py").write_text(name)
        job.unmount()
    assert snapshot(start(1, "--recheck", "1d")[0] / "env") == snapshot(tree.disk / "env")


@pytest.mark.parametrize("way", ["refresh", "the default", "damage"])
@pytest.mark.sampled(2)
def test_a_change_from_outside_shows_unless_the_listing_is_trusted(start, tree, way):
    job = start(1, "--recheck", "1d")
    snapshot(job[0] / "env")
    job.unmount()
    (tree.path / "env/3/new").touch()
    job = start(1, "--recheck", "1d")
    assert "new" not in os.listdir(job[0] / "env/3")
    job.unmount()
    for file in job[0].cache.glob("cistern-listings/*/*") if way == "damage" else ():
        file.write_bytes(file.read_bytes().replace(b".py", b".px") + b"x")
    (node,) = start(1, "--recheck", "30" if way == "the default" else "1d")
    if way == "refresh":
        node.refresh()
    assert snapshot(node / "env") == snapshot(tree.disk / "env")
    node.unmount()
    assert snapshot(start(1, "--recheck", "1d")[0] / "env") == snapshot(tree.disk / "env")
