"""The main job: an ordinary user trains on two nodes, over RDMA, with a real dataset on NFS.

The dataset is Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research; MIT licence), from Debian's package.
"""

import gzip
import json
from pathlib import Path

import pytest

from harness import MIB, UNPACKED
from jobs import cluster, on_each, packets_received, start_rdma
from programs import PYTHON, needs_programs

DATASET = UNPACKED / "fashion-mnist/usr/share/datasets/fashion-mnist"
PIXELS, SHARD_SAMPLES, EPOCHS = 28 * 28, 5000, 2


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    with cluster(tmp_path_factory, "6.12") as machines:
        start_rdma(machines[1:])
        yield machines


def write_shards(folder):
    """Each sample is its label and then its pixels. Returns the bytes that a rank reads."""
    folder.mkdir()
    for name, source, count in ("train", "train", 60_000), ("test", "t10k", SHARD_SAMPLES):
        images = gzip.decompress((DATASET / f"{source}-images-idx3-ubyte.gz").read_bytes())[16:]
        labels = gzip.decompress((DATASET / f"{source}-labels-idx1-ubyte.gz").read_bytes())[8:]
        for first in range(0, count, SHARD_SAMPLES):
            samples = (
                labels[n : n + 1] + images[n * PIXELS : (n + 1) * PIXELS] for n in range(first, first + SHARD_SAMPLES)
            )
            (folder / f"{name}-{first:05}").write_bytes(b"".join(samples))
    return sum(shard.stat().st_size for shard in folder.iterdir())


def bytes_served(server):
    return int(server.run("awk '/^io / { print $2 }' /proc/net/rpc/nfsd"))


@needs_programs
def test_the_dataset_is_read_from_nfs_once_and_checkpoints_are_copied_and_drained(job):
    size = write_shards(job.machines.share / "data")
    job.server.run(f"cp -r /share/data {job.disk}")
    served, packets = bytes_served(job.server), [packets_received(node)[0] for node in job.nodes]

    # As srun starts them, at a site that has set up UCX for MPI.
    variables = {"SLURM_JOB_ID": 1, "SLURM_STEP_NUM_NODES": 2, "UCX_NET_DEVICES": "rxe0:1", "UCX_TLS": "rc,sm,self"}
    train = f"{PYTHON} {Path(__file__).with_name('fashion_job.py')} {job.backing} $SLURM_NODEID {EPOCHS}"
    script = f"""export SLURM_NODEID=$((NODE - 1)) SLURM_JOB_END_TIME=$(($(date +%s) + 3600))
        cistern run --in-place {job.backing} --fsync peer --read-source peers -- \\
            sh -ec '{train}; cistern status {job.backing} --json'"""
    results = on_each(job.nodes, script, **variables)

    statuses = [json.loads(result.stdout.splitlines()[1]) for result in results]
    assert sum(status["read_bytes"]["backing"] for status in statuses) == size
    # In each of 13 files, a client may read two windows of 128 KiB ahead, into the chunk that the other node fetches.
    # The job directory is read too.
    assert size <= bytes_served(job.server) - served < size + 13 * 256 * 1024 + 4096
    for node, result, before in zip(job.nodes, results, packets, strict=True):
        outcome, status = map(json.loads, result.stdout.splitlines())
        received = status["transport_bytes"]["rc_verbs"]["received"]
        print(f"node{node.number}: {outcome}, {status['read_bytes']}, {status['transport_bytes']}")
        assert (outcome["accuracy"] > 0.65, result.stderr, status["transport"]) == (True, "", "rc_verbs")
        assert status["read_bytes"]["peer"] + status["read_bytes"]["backing"] >= size
        # Beyond what it has read, that is the other's shards.
        assert received >= status["read_bytes"]["peer"] + EPOCHS * 4 * MIB
        assert (packets_received(node)[0] - before) * 4096 >= received
    drained = job.server.run(f"cd {job.disk}; find . -path ./data -prune -o -type f -size +4M -print | sort").split()
    assert drained == [f"./epoch-{epoch}/shard-{rank}.npz" for epoch in (1, 2) for rank in (0, 1)]
    check = f"import glob, zipfile; assert not any(zipfile.ZipFile(f).testzip() for f in glob.glob('{job.disk}/e*/*'))"
    job.server.run(f'python3 -IS -c "{check}"')
    assert job.leftovers() == []
