"""The kernel's NFS server, with root squashed, and a client for each node."""

import pytest

from harness import MIB
from jobs import MOUNT, WORK, cluster, mount_nfs, on_each, status_of


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    with cluster(tmp_path_factory, "6.1") as machines:
        yield machines


@pytest.fixture(params=["3", "4.2"])
def version(request, machines):
    mount_nfs(machines[1:], request.param)
    return request.param


def save(job, name):
    a, b = job.nodes
    a.run(f"mkdir {MOUNT}/{name}.tmp")
    on_each(job.nodes, f"{WORK} write {MOUNT}/{name}.tmp/rank-$NODE {name}$NODE 6000000")
    b.run(f"""cd {MOUNT}; mv {name}.tmp {name}; echo {name} > latest.tmp; mv latest.tmp latest
        ln -sfn {name} link; echo {name} >> log""")


def test_the_store_equals_the_mounts_after_each_drain(job, version):
    a, b = job.nodes
    job.server.run(f"{WORK} make_data {job.disk}/data 8")
    a.as_root(f"if touch {job.backing}/roots; then false; fi")
    # So that the clients remember them as absent.
    on_each(job.nodes, f"ls {job.backing}/.cistern {job.backing}/latest", status=2)
    job.mount("--read-source peers")
    on_each(job.nodes, f"{WORK} read_data {MOUNT}/data 8")
    stored = int(job.server.run(f"cat {job.disk}/data/* | wc -c"))
    assert sum(status_of(node)["read_bytes"]["backing"] for node in job.nodes) == stored

    save(job, "step-1")
    job.assert_all_agree()
    save(job, "step-2")
    a.run(f"{WORK} write {MOUNT}/step-1/rank-2 new 5000000")
    b.run(f"""cd {MOUNT}; echo patch | dd of=step-1/rank-1 bs=1 seek=4095 conv=notrunc status=none
        echo more >> data/small-1; ln step-2/rank-1 hard; chmod 600 data/small-2; truncate -s 10 data/small-3""")
    job.assert_all_agree()

    b.run(f"cd {MOUNT}; echo new > x; mv x data/medium; rm -r step-1; mv data moved")
    a.run(f"{WORK} verify {MOUNT}/moved/large large {8 * MIB + 7}")
    job.assert_all_agree()
    kept_open = f"cd {MOUNT}; exec 3< moved/large; rm -r moved; cistern drain . --timeout 100; wc -c <&3"
    assert int(a.run(kept_open)) == 8 * MIB + 7
    job.assert_all_agree()

    job.server.run(f"cd {job.disk}; echo outside > latest.new; mv latest.new latest; echo outside >> log")
    assert b.run(f"cd {MOUNT}; cistern refresh .; cat latest; tail -n 1 log") == "outside\n" * 2
    save(job, "step-3")
    job.unmount()
    job.server.run(f"{WORK} verify {job.disk}/step-3/rank-2 step-32 6000000")
    assert job.leftovers() == []


def test_trees_that_are_deleted_while_the_daemons_read_them_leave_no_silly_names(job, version):
    a, b = job.nodes
    job.server.run(f"cd {job.disk}; for tree in 1 2 3; do mkdir $tree; {WORK} write $tree/file file {24 * MIB}; done")
    job.mount()
    for tree in 1, 2, 3:
        script = f"exec 3< {MOUNT}/{tree}/file; touch /share/{job.name}-{tree}; wc -c <&3"
        reading = (a, b)[tree % 2].spawn(script)
        a.run(f"""until test -e /share/{job.name}-{tree}; do sleep 0.05; done
            rm -r {MOUNT}/{tree}; cistern drain {MOUNT} --timeout 100""")
        assert int(reading.finish().stdout) == 24 * MIB
    job.unmount()
    assert job.server.run(f"ls -A {job.disk}") == ""


def test_jobs_run_in_place_one_after_the_other(job, version):
    for turn in range(3):
        script = f"echo {turn} >> {job.backing}/log-$NODE"
        on_each(job.nodes, f"cistern run {job.place} --in-place {job.backing} -- sh -c '{script}'")
    assert (job.server.run(f"cat {job.disk}/log-*"), job.leftovers()) == ("0\n1\n2\n" * 2, [])


def test_acls_are_kept_and_inherited_as_on_the_bare_store(job, version):
    """Under version 4 the clients see them only as NFS 4's."""
    (node, _), trees = job.nodes, ("bare", "mounted")
    for tree in trees:
        job.server.run(f"""mkdir {job.disk}/{tree}; cd {job.disk}/{tree}
            for file in rewritten closed; do echo old > $file; setfacl -m u:nobody:rw $file; done
            mkdir private; setfacl -m d:u:nobody:rx,d:g::-,d:o::- private""")
    job.mount()
    script = """echo new > rewritten; echo new > closed; chmod 600 closed
        echo new > private/file; echo new > private/opened; chmod 644 private/opened"""
    node.run(f"umask 0; cd {job.backing}/bare; {script}; cd {MOUNT}/mounted; {script}")
    job.unmount()
    bare, mounted = (job.server.run(f"cd {job.disk}/{tree}; getfacl rewritten closed private/*") for tree in trees)
    assert (mounted, bare.count("user:nobody")) == (bare, 4)
