"""`orbax_job.py DIRECTORY LAST_STEP [PROCESS PORT]`: goes on from the latest checkpoint, saving each step."""

import sys

import jax
import numpy
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

directory, last_step, *place = sys.argv[1:]
if place:
    address = f"127.0.0.1:{place[1]}"
    jax.distributed.initialize(address, 2, int(place[0]), coordinator_bind_address=address)
sharding = NamedSharding(Mesh(numpy.array(jax.devices()), ("rows",)), PartitionSpec("rows"))


def weights_at(step):
    return {f"layer{n}": numpy.arange(1 << 18, dtype="float32").reshape(512, 512) * (n + 1) + step for n in range(4)}


def state_at(step):
    return {
        name: jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)
        for name, whole in weights_at(step).items()
    }


with ocp.CheckpointManager(directory, options=ocp.CheckpointManagerOptions(max_to_keep=2)) as manager:
    latest = manager.latest_step() or 0
    if latest:
        for name, layer in manager.restore(latest, args=ocp.args.StandardRestore(state_at(0))).items():
            for shard in layer.addressable_shards:
                numpy.testing.assert_array_equal(shard.data, weights_at(latest)[name][shard.index])
    for step in range(latest + 1, int(last_step) + 1):
        manager.save(step, args=ocp.args.StandardSave(state_at(step)))
print(f"restored {latest}")
