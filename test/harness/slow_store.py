"""Runs and steers test/slow_store."""

import collections
import contextlib
import json
import os
import subprocess

from .support import BUILD, detach, is_mounted, wait_for


class SlowStore:
    """`path` is the slow view; `disk` is the same tree at full speed, for preparing and checking it."""

    def __init__(self, folder, kind="plain"):
        self.kind = kind
        self.tick_ns = 10**9 if kind in ("lustre", "beegfs") else 1
        self.disk, self.path = folder / "disk", folder / "store"
        self.disk.mkdir(parents=True)
        self.path.mkdir()
        self.process = subprocess.Popen([BUILD / "slow_store", self.disk, self.path, kind])
        wait_for(lambda: is_mounted(self.path) or self.process.poll() is not None, "the slow store to mount")
        assert is_mounted(self.path), "the slow store can't mount"

    def set(self, **settings):
        for name, value in settings.items():
            os.getxattr(self.path, f"user.{name}={int(value)}")

    def counts(self):
        return collections.Counter(json.loads(os.getxattr(self.path, "user.counts")))

    def calls(self):
        others = "changes", "held", "streams", "most_streams", "read_bytes", "write_bytes"
        return sum(count for name, count in self.counts().items() if name not in others)

    @contextlib.contextmanager
    def paused(self):
        self.set(paused=1)
        try:
            yield
        finally:
            self.set(paused=0)

    def step(self):
        """Lets a change that is held through."""
        before = self.counts()["changes"]
        self.set(steps=1)
        wait_for(lambda: self.counts()["changes"] > before, "a change to end")

    def step_until(self, finished, audit):
        """After `set(steps=0)`: lets changes through one by one, and calls `audit` after each. Returns their number."""
        steps = 0
        while wait_for(lambda: finished() or self.counts()["held"], "the next change", 60) and not finished():
            self.step()
            audit()
            steps += 1
        self.set(steps=-1)
        return steps

    def close(self):
        self.process.kill()
        self.process.wait()
        detach(self.path)
