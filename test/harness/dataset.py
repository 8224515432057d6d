"""Many files of one size, and programs that read them as training does."""

import json
import random
import time

from .job import cistern
from .support import blob, evict


class Dataset:
    def __init__(self, root, folder, count, size, folders=1):
        self.size = size
        self.names = [f"{folder}/{index % folders}/{index}.bin" for index in range(count)]
        self.bytes = count * size
        for name in self.names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(blob(name, size))
        # What has only just changed is not kept for another job.
        time.sleep(0.05)

    def shuffled(self, seed):
        return random.Random(seed).sample(self.names, len(self.names))

    def read(self, node, names=None):
        """Checks each file, and keeps it out of the kernel's cache, so that the daemon sees every read."""
        for name in self.names if names is None else names:
            assert (node / name).read_bytes() == blob(name, self.size), name
            evict(node / name)

    def held(self, node, names, tier=None):
        """How many of these the node has."""
        found = json.loads(cistern("where", "--json", *(node / name for name in names)).stdout)
        return (
            sum(
                place["cached_bytes"]
                for file in found
                for place in file["nodes"]
                if place["rank"] == node.rank and tier in (None, place["tier"])
            )
            / self.size
        )
