"""One node on Debian's kernels, as an ordinary user."""

import json
import sys

import pytest

from harness import MIB
from jobs import MOUNT, WORK, boot, status_of

STORE = "/store/project"


@pytest.fixture(scope="module", params=["6.1", "6.12"])
def series(request):
    return request.param


@pytest.fixture(scope="module")
def node(series, tmp_path_factory):
    with boot(tmp_path_factory, series, 1) as (node,):
        assert node.run("uname -r").startswith(f"{series}.")
        node.as_root(f"""install -d -o runner -g runner {STORE}; install -d -g team -m 2775 {STORE}/team
            echo theirs > {STORE}/team/roots""")
        node.run(f"{WORK} make_data {STORE}/data 40")
        yield node
        assert node.run(f"find {STORE} -name '.cistern*'; grep cistern /proc/mounts || true") == ""


def use(root):
    """Reads, maps and runs files there, and writes as a member of a group."""
    return f"""{WORK} read_data {root}/data 40; {WORK} map_files {root}; {WORK} mix_writes {root}
        echo mine > {root}/team/mine
        cp /bin/true {root}/program; {root}/program; if (echo >> {root}/team/roots) 2> /dev/null; then false; fi"""


def assert_used(node):
    script = (
        f"{WORK} verify mapped-{40 * MIB} mapped {40 * MIB}; stat -c %U:%G team/mine; rm mapped-* team/mine program"
    )
    assert node.run(f"cd {STORE}; {script}") == "runner:team\n"


def test_doctor_finds_no_problem(node):
    found = {finding["check"]: finding["level"] for finding in json.loads(node.run(f"cistern doctor {STORE} --json"))}
    assert [found[check] for check in ("fuse", "in place", "store", "network")] == ["ok"] * 4


def test_files_are_read_mapped_and_written_in_place(node):
    node.run(f"cistern run --in-place {STORE} -- bash -ec '{use(STORE)}'")
    assert_used(node)


def test_files_are_read_mapped_and_written_in_a_mount(node):
    node.run(f"cistern mount {STORE} {MOUNT}; {use(MOUNT)}; cistern drain {MOUNT}")
    assert node.run(f"{WORK} tree {MOUNT}") == node.run(f"{WORK} tree {STORE}")
    node.run(f"{WORK} write {MOUNT}/late late 9000000; fusermount3 -u {MOUNT}; cistern unmount {MOUNT}")
    node.run(f"{WORK} verify {STORE}/late late 9000000")
    assert_used(node)


@pytest.mark.parametrize("place", ["--in-place", MOUNT])
def test_a_program_goes_on_when_its_daemon_is_killed(node, place):
    root = STORE if place == "--in-place" else MOUNT
    node.run(f"cistern run {STORE} {place} -- {WORK} outlive_daemons {root}")
    node.run(f"{WORK} verify {STORE}/endured/file endured 3000000; rm -r {STORE}/endured")


def test_a_mount_goes_on_from_one_that_was_killed(node):
    node.run(f"cistern mount {STORE} {MOUNT} --drain-limit 10KB/s; {WORK} write {MOUNT}/orphan orphan 9000000")
    node.run(f"pkill -KILL -u runner -x cistern-super; cistern mount {STORE} {MOUNT}; cistern unmount {MOUNT}")
    node.run(f"{WORK} verify {STORE}/orphan orphan 9000000")


def test_without_user_namespaces_the_systems_helper_mounts_though_condas_comes_first(node):
    setting = "/proc/sys/user/max_user_namespaces"
    before = node.as_root(f"cat {setting}; echo 0 > {setting}").strip()
    try:
        assert "user namespaces" in node.spawn(f"cistern run --in-place {STORE} -- true").finish(1).stderr
        node.run(f"""test -x {sys.prefix}/sbin/fusermount3; PATH={sys.prefix}/sbin:$PATH
            cistern run {STORE} {MOUNT} -- cp {MOUNT}/data/medium {MOUNT}/copy; cmp {STORE}/data/medium {STORE}/copy""")
    finally:
        node.as_root(f"echo {before} > {setting}")


def test_a_daemon_that_root_starts_for_a_user_has_passthrough_where_the_kernel_does(node, series):
    node.as_root(f"cistern mount {STORE} {MOUNT} --user runner")
    node.run(f"cistern warm {MOUNT}/data/large")
    before = status_of(node)
    node.run(f"{WORK} verify {MOUNT}/data/large large {40 * MIB + 7}")
    through_daemon = status_of(node)["read_bytes"]["local"] - before["read_bytes"]["local"]
    assert (before["passthrough"], through_daemon < MIB) == (series == "6.12",) * 2
    node.run(f"{use(MOUNT)}; cistern unmount {MOUNT}")
    assert_used(node)


def test_the_bypass_serves_an_ordinary_user_of_a_read_only_mount(node):
    script = f"cistern warm {STORE}/data/large >&2; {WORK} read_data {STORE}/data 40; cistern status {STORE} --json"
    status = json.loads(node.run(f"cistern run --read-only --bypass --in-place {STORE} -- bash -ec '{script}'"))
    assert status["bypass"]["read_bytes"] >= 39 * MIB and "by itself" in status["passthrough_reason"]
