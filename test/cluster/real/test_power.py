"""The power fails in the middle of a job. A guest then loses all that its kernel has not written."""

import pytest

from harness import MIB, wait_for
from jobs import MOUNT, WORK, boot, cluster, mount_nfs, on_each, status_of

STORE = "/store/project"
MOUNT_ALONE = f"cistern mount {STORE} {MOUNT} --cache /ssd/cache:1G"
# So that all is still undrained at the cut.
SLOW_DRAIN = "--drain-limit 10KB/s"


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    with cluster(tmp_path_factory, "6.1") as machines:
        yield machines


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with boot(tmp_path_factory, "6.1", 1) as machines:
        machines[0].as_root(f"install -d -o runner -g runner {STORE}; sync")
        yield machines


def cut_power(machines, *victims):
    for victim in victims:
        victim.cut_power()
    machines.power_on(*victims)


@pytest.mark.parametrize(("step", "moment"), [(100, "after"), (200, "within"), (300, "draining"), (400, "unsynced")])
def test_after_a_cut_of_the_only_node_nothing_is_torn_and_a_plain_recover_drains_all_that_was_synced(
    alone, step, moment
):
    (node,), promises = alone, alone.share / "promises"

    def await_promise(text):
        wait_for(lambda: promises.exists() and f"{text}\n" in promises.read_text(), text, 200)

    node.run(f"{WORK} make_data {STORE}/data-{step} 4; sync")
    node.run(f"{MOUNT_ALONE} {SLOW_DRAIN if moment == 'unsynced' else ''}; {WORK} read_data {MOUNT}/data-{step} 4")
    node.run(f"{WORK} write {MOUNT}/metrics-{step} metrics 3000000")
    node.spawn(f"{WORK} save {MOUNT} {step} /share/promises")
    await_promise(f"{step + 1} {'model' if moment == 'within' else 'latest'}")
    if moment == "draining":
        node.spawn(f"cistern drain {MOUNT}")
        node.run(f"until test -e {STORE}/step-{step}; do sleep 0.01; done")
    cut_power(alone, node)

    node.run(f"{WORK} audit {STORE}; cistern recover --cache /ssd/cache; {WORK} audit {STORE} /share/promises")
    node.run(f"{WORK} verify {STORE}/metrics-{step} metrics 3000000")
    # What was read was in the cache's catalogue at the cut, but perhaps not on its disk.
    node.run(f"{MOUNT_ALONE}; {WORK} read_data {MOUNT}/data-{step} 4; cistern unmount {MOUNT}")


def test_a_journal_that_outlasts_the_data_of_its_end_holds_back_nothing_that_was_synced(alone):
    (node,) = alone
    node.run(f"""{MOUNT_ALONE} {SLOW_DRAIN}; cd {MOUNT}; mkdir tail
        {WORK} write tail/synced synced 1000000 sync; {WORK} write shard shard 3000000; touch marker
        sync /ssd/cache/cistern-cache/journal/*.log""")
    cut_power(alone, node)
    assert "1 lost: shard" in node.run("cistern recover --cache /ssd/cache")
    node.run(f"cd {STORE}; {WORK} verify tail/synced synced 1000000; test ! -e shard; test ! -e marker")


def test_after_a_cut_of_all_nodes_one_nodes_fsync_has_saved_the_others_closed_files(job):
    a, b = job.nodes
    job.mount(SLOW_DRAIN)
    a.run(f"mkdir {MOUNT}/step")
    on_each(job.nodes, f"{WORK} write {MOUNT}/step/shard-$NODE shard$NODE {4 * MIB}")
    b.run(f"{WORK} write {MOUNT}/latest latest 10 sync")
    cut_power(job.machines, a, b)
    assert job.server.run(f"ls {job.disk}") == ""
    mount_nfs(job.nodes)
    on_each(job.nodes, f"cistern recover --cache /ssd/{job.name}")
    job.server.run(f"""cd {job.disk}; {WORK} verify latest latest 10
        for node in 1 2; do {WORK} verify step/shard-$node shard$node {4 * MIB}; done""")
    assert job.leftovers() == []


@pytest.mark.parametrize("victim", [0, 1], ids=["sequencer", "follower"])
def test_after_a_cut_of_one_node_the_other_drains_what_it_had_synced_and_takes_it_back(job, victim):
    writer, survivor = job.nodes[victim], job.nodes[1 - victim]
    promises = job.machines.share / job.name
    job.mount("--fsync peer")
    writer.spawn(f"{WORK} save {MOUNT} 1 /share/{job.name}")
    wait_for(lambda: promises.exists() and "2 latest" in promises.read_text(), "two checkpoints", 200)
    cut_power(job.machines, writer)
    survivor.run(f"cistern drain {MOUNT}")
    job.server.run(f"{WORK} audit {job.disk} /share/{job.name}")
    mount_nfs([writer])
    writer.run(job.mount_command("--fsync peer"))
    assert status_of(writer)["members"] == 2
    job.assert_all_agree()
    job.unmount()
