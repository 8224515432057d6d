"""A scratch folder with slow stores and jobs, which all end with it."""

import contextlib

from harness import Job, SlowStore, workspace


class Site:
    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        self.store = self.slow_store("store")
        self.jobs = 0

    @classmethod
    @contextlib.contextmanager
    def new(cls):
        with workspace() as (folder, cleanup):
            yield cls(folder, cleanup)

    def slow_store(self, name):
        store = SlowStore(self.folder / name)
        self.cleanup.callback(store.close)
        return store

    def job(self, nodes, backing=None):
        self.jobs += 1
        job = Job(self.folder / f"job{self.jobs}", backing or self.store.path, nodes)
        job.folder.mkdir()
        self.cleanup.callback(job.close)
        return job
