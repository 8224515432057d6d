"""A training loop that saves checkpoints by the clock."""

import time

from .support import blob


class Saver:
    """Each node writes one shard of `size` bytes for each step."""

    def __init__(self, job, period, size, name="ck{step}-{rank}"):
        self.job, self.period, self.size, self.name = job, period, size, name
        self.step, self.due = 0, time.monotonic()
        self.content = blob("shard", size)

    def names(self):
        return [self.name.format(step=self.step, rank=node.rank) for node in self.job]

    def save(self, times=1):
        """Returns as soon as the last is closed."""
        for _ in range(times):
            time.sleep(max(0, self.due - time.monotonic()))
            self.step, self.due = self.step + 1, self.due + self.period
            self.job.each(lambda node: (node / self.names()[node.rank]).write_bytes(self.content))

    def checkpoints(self):
        return self.job[0].status()["checkpoints"]
